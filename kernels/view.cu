// Cuts views, with one thread per pixel of a view, and measures their detail. See src/ops/view.rs.
#include "block.cuh"

constexpr int COLOUR_BITS = 20, COARSE_STEP = 4;

struct Pixel {
    u8 colours[3];
};

struct CutJob {
    Samples components[3];
    Plane<Pixel> view;
    int colour[3][4];
};

// The pixels, of `from` along an axis, that pixel `index` of `to` covers. Their weights sum to `from`.
struct Taps {
    u32 start, end, to;

    INLINE Taps(u32 index, u32 from, u32 to) : start(index * from), end((index + 1) * from), to(to) {}

    INLINE u32 first() const { return start / to; }
    INLINE bool reaches(u32 tap) const { return tap * to < end; }
    INLINE u32 weight(u32 tap) const { return min(end, (tap + 1) * to) - max(start, tap * to); }
};

KERNEL(cut_view, CutJob, 256) {
    const CutJob& job = batch.job();
    const int x = grid_x(), y = grid_y();
    if (!job.view.contains(x, y)) return;

    // The first component has a sample for every pixel.
    const u32 width = job.components[0].width, height = job.components[0].height;
    const Taps horizontal(x, width, job.view.width), vertical(y, height, job.view.height);
    const u64 total = width * height;
    u64 sums[3] = {total / 2, total / 2, total / 2};
    for (u32 row = vertical.first(); vertical.reaches(row); row++) {
        for (u32 column = horizontal.first(); horizontal.reaches(column); column++) {
            const u64 weight = vertical.weight(row) * horizontal.weight(column);
#pragma unroll
            for (int c = 0; c < 3; c++) {
                const Samples& component = job.components[c];
                sums[c] += weight * component.clamped(column >> component.shift_x, row >> component.shift_y);
            }
        }
    }
    const i64 means[3] = {(i64)(sums[0] / total), (i64)(sums[1] / total), (i64)(sums[2] / total)};
#pragma unroll
    for (int c = 0; c < 3; c++) {
        const int* row = job.colour[c];
        const i64 value = row[0] * means[0] + row[1] * means[1] + row[2] * means[2] + row[3] + (1 << (COLOUR_BITS - 1));
        job.view.at(x, y).colours[c] = clamp((int)(value >> COLOUR_BITS), 0, 255);
    }
}

struct DetailJob {
    Plane<Pixel> view;
    u64* sums;  // fine across and down, then coarse across and down
};

// One block per view.
KERNEL(view_detail, DetailJob, 256) {
    const DetailJob& job = batch.job();
    const int width = max(job.view.width - COARSE_STEP, 0), height = max(job.view.height - COARSE_STEP, 0);
    u64 sums[4] = {};
    for (int index = threadIdx.x; index < width * height; index += 256) {
        const int x = index % width, y = index / width, green = job.view.at(x, y).colours[1];
#pragma unroll
        for (int which = 0; which < 4; which++) {
            const int step = which < 2 ? 1 : COARSE_STEP;
            const int difference = green - (which % 2 ? job.view.at(x, y + step) : job.view.at(x + step, y)).colours[1];
            sums[which] += difference * difference;
        }
    }
#pragma unroll
    for (int which = 0; which < 4; which++) {
        const u64 sum = block_sum<256>(sums[which]);
        if (threadIdx.x == 0) job.sums[which] = sum;
    }
}
