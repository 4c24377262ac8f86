// The whole luma pyramid and half-size chroma, in one pass over the frame. See
// src/ops/luma_pyramid.rs.
#include "common.cuh"

constexpr int MAX_LEVELS = 7;
constexpr int TILE = 1 << (MAX_LEVELS - 1);  // one pixel of the coarsest level
constexpr int THREADS = 256;

struct LumaPyramidJob {
    Samples y, cb, cr;
    Plane<u8> levels[MAX_LEVELS];
    Plane<uchar2> chroma;  // null when it is not wanted
    int gain, bias;
    u16 factor, level_count;
    u32 grey;
};

INLINE int sum_block(const Samples& samples, int x, int y, int across, int down) {
    int sum = 0;
    for (int row = y * down; row < (y + 1) * down; row++)
        for (int column = x * across; column < (x + 1) * across; column++)
            sum += min(samples.clamped(column, row) >> (samples.bits - 8), 255);
    return sum;
}

// Four neighbouring pixels of the finest level, a byte each.
INLINE u32 four_lumas(const LumaPyramidJob& job, int x, int y) {
    const Samples& luma = job.y;
    const int factor = job.factor;
    const u8* first = luma.bytes + y * factor * luma.pitch + x * factor;
    const bool wide = luma.step == 1 && factor <= 2 && ((u64)first | luma.pitch) % (4 * factor) == 0 &&
                      (x + 4) * factor <= luma.width && (y + 1) * factor <= luma.height;
    int sums[4];
    if (wide && factor == 2) {
        const uint2 top = *(const uint2*)first, bottom = *(const uint2*)(first + luma.pitch);
        sums[0] = __dp4a(top.x, 0x0101u, __dp4a(bottom.x, 0x0101u, 0u));
        sums[1] = __dp4a(top.x, 0x01010000u, __dp4a(bottom.x, 0x01010000u, 0u));
        sums[2] = __dp4a(top.y, 0x0101u, __dp4a(bottom.y, 0x0101u, 0u));
        sums[3] = __dp4a(top.y, 0x01010000u, __dp4a(bottom.y, 0x01010000u, 0u));
    } else if (wide) {
        const u32 word = *(const u32*)first;
        for (int i = 0; i < 4; i++) sums[i] = word >> 8 * i & 255;
    } else {
        for (int i = 0; i < 4; i++) sums[i] = sum_block(luma, x + i, y, factor, factor);
    }
    u32 packed = 0;
    for (int i = 0; i < 4; i++) packed |= clamp((sums[i] * job.gain + job.bias) >> 20, 0, 255) << 8 * i;
    return packed;
}

INLINE uchar2 chroma_at(const LumaPyramidJob& job, int x, int y) {
    if (job.grey) return make_uchar2(128, 128);
    const int across = max(2 * job.factor >> job.cb.shift_x, 1), down = max(2 * job.factor >> job.cb.shift_y, 1);
    const u8* first = job.cb.bytes + 2 * y * job.cb.pitch + 4 * x;
    const bool halved_nv12 = across == 2 && down == 2 && job.cb.bits == 8 && job.cb.step == 2 &&
                             job.cr.bytes == job.cb.bytes + 1 && ((u64)first | job.cb.pitch) % 4 == 0;
    if (halved_nv12 && 2 * x + 1 < job.cb.width && 2 * y + 1 < job.cb.height) {
        const u32 top = *(const u32*)first, bottom = *(const u32*)(first + job.cb.pitch);
        return make_uchar2(__dp4a(top, 0x00010001u, __dp4a(bottom, 0x00010001u, 2u)) >> 2,
                           __dp4a(top, 0x01000100u, __dp4a(bottom, 0x01000100u, 2u)) >> 2);
    }
    const int gain = (1 << 20) / (across * down), half = 1 << 19;
    return make_uchar2((sum_block(job.cb, x, y, across, down) * gain + half) >> 20,
                       (sum_block(job.cr, x, y, across, down) * gain + half) >> 20);
}

KERNEL(luma_pyramid, LumaPyramidJob, THREADS) {
    const LumaPyramidJob& job = batch.job();
    const Plane<u8>& finest = job.levels[0];
    if (!finest.contains(blockIdx.x * TILE, blockIdx.y * TILE)) return;
    __shared__ __align__(4) u8 tiles[TILE * TILE * 4 / 3];

    for (int index = threadIdx.x; index < TILE * TILE / 4; index += THREADS) {
        const int x = blockIdx.x * TILE + index % (TILE / 4) * 4, y = blockIdx.y * TILE + index / (TILE / 4);
        if (!finest.contains(x, y)) continue;
        const u32 packed = ((u32*)tiles)[index] = four_lumas(job, x, y);
        if (x + 4 <= finest.width) *(u32*)&finest.at(x, y) = packed;
        else for (int i = 0; x + i < finest.width; i++) finest.at(x + i, y) = packed >> 8 * i;
    }

    u8* finer = tiles;
#pragma unroll
    for (int level = 1; level < MAX_LEVELS; level++) {
        if (level == job.level_count) break;
        __syncthreads();
        const int side = TILE >> level;
        const Plane<u8>&from = job.levels[level - 1], &to = job.levels[level];
        u8* coarser = finer + 4 * side * side;
        for (int index = threadIdx.x; index < side * side; index += THREADS) {
            const int column = index % side, row = index / side;
            const int x = blockIdx.x * side + column, y = blockIdx.y * side + row;
            if (!to.contains(x, y)) continue;
            const u8* top = finer + 4 * row * side + 2 * column;
            const u8* bottom = 2 * y + 1 < from.height ? top + 2 * side : top;
            const int right = 2 * x + 1 < from.width;
            to.at(x, y) = coarser[index] = (top[0] + top[right] + bottom[0] + bottom[right] + 2) >> 2;
            if (level == 1 && job.chroma.values) job.chroma.at(x, y) = chroma_at(job, x, y);
        }
        finer = coarser;
    }
}
