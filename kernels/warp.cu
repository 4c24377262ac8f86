// Turns, stretches and masks a frame, with one thread per cell of 2x2 pixels. See src/ops/warp.rs.
#include "common.cuh"

struct Axis {
    int start, step;

    INLINE int at(int index) const { return start + index * step; }
};

struct Mapping {
    Axis luma[2], chroma[2];
    u16 transpose, grey;
    u32 black;
};

struct WarpJob {
    Samples y, cb, cr;
    Plane<uchar2> luma, chroma;  // both in pairs of bytes
    Plane<u8> mask;              // null when there is none
    Mapping mapping;
};

INLINE int level(const Samples& samples, int x, int y) { return min(samples.clamped(x, y) >> (samples.bits - 8), 255); }

INLINE u8 interpolate(const Samples& samples, const Axis (&axes)[2], bool transpose, int column, int row) {
    const int across = axes[0].at(column), down = axes[1].at(row);
    const int fixed_x = transpose ? down : across, fixed_y = transpose ? across : down;
    const int x = fixed_x >> 16, y = fixed_y >> 16, right = fixed_x >> 8 & 255, lower = fixed_y >> 8 & 255;
    if (right == 0 && lower == 0) return level(samples, x, y);
    const int top = level(samples, x, y) * (256 - right) + level(samples, x + 1, y) * right;
    const int bottom = level(samples, x, y + 1) * (256 - right) + level(samples, x + 1, y + 1) * right;
    return (top * (256 - lower) + bottom * lower + (1 << 15)) >> 16;
}

KERNEL(warp, WarpJob, 256) {
    const WarpJob& job = batch.job();
    const Mapping& mapping = job.mapping;
    const int x = grid_x(), y = grid_y();
    if (!job.chroma.contains(x, y)) return;

    const bool masked = job.mask.values && job.mask.at(x, y);
    for (int row = 2 * y; row < 2 * y + 2; row++) {
        job.luma.at(x, row) = masked ? make_uchar2(mapping.black, mapping.black)
                                     : make_uchar2(interpolate(job.y, mapping.luma, mapping.transpose, 2 * x, row),
                                                   interpolate(job.y, mapping.luma, mapping.transpose, 2 * x + 1, row));
    }
    job.chroma.at(x, y) = masked || mapping.grey
                              ? make_uchar2(128, 128)
                              : make_uchar2(interpolate(job.cb, mapping.chroma, mapping.transpose, x, y),
                                            interpolate(job.cr, mapping.chroma, mapping.transpose, x, y));
}

struct ClearJob {
    Plane<u8> mask, image;
};

KERNEL(clear_masked, ClearJob, 256) {
    const ClearJob& job = batch.job();
    const int x = grid_x(), y = grid_y();
    if (!job.image.contains(x, y)) return;
    if (job.mask.at((u32)x * job.mask.width / job.image.width, (u32)y * job.mask.height / job.image.height))
        job.image.at(x, y) = 0;
}
