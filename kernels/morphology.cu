// Morphology. Erosion is computed as the dilation of the complement. See src/ops/morphology.rs.
#include "common.cuh"

#ifndef WIDTH
#define WIDTH 7
#define HEIGHT 5
#define PIXEL_BYTES 2
#endif

#if PIXEL_BYTES == 2
typedef u16 Pixel;
#else
typedef u8 Pixel;
#endif

constexpr int THREADS = 256;

struct Pass {
    Plane<Pixel> source, target;
    u16 anchor_x, anchor_y;
    u32 flip;  // all of a pixel's bits to erode, zero to dilate
};

constexpr int RUN = 16;

// The maxima of RUN consecutive windows of N values, as in the van Herk/Gil-Werman algorithm.
// Neighbouring windows share a middle, and differ by running maxima to its left and right, so a
// result takes about 3 + N / RUN comparisons.
template <int N, class Load> INLINE void slide(Load load, u32 (&maxima)[RUN]) {
    constexpr int GROUP = N < RUN ? N : RUN;
#pragma unroll
    for (int first = 0; first < RUN; first += GROUP) {
        const int last = min(first + GROUP, RUN) - 1;
        u32 running_max = 0;
#pragma unroll
        for (int i = N - 1; i >= 0; i--) {
            running_max = max(running_max, load(first + i));
            if (first + i <= last) maxima[first + i] = running_max;
        }
        running_max = 0;
#pragma unroll
        for (int i = 1; i < GROUP; i++) {
            if (first + i > last) continue;
            running_max = max(running_max, load(first + i + N - 1));
            maxima[first + i] = max(maxima[first + i], running_max);
        }
    }
}

// A rectangle is separable: each thread filters part of one column, then part of one row of those
// results.
KERNEL(rectangle, Pass, THREADS) {
    constexpr int COLUMNS = (THREADS - WIDTH + 1) / RUN * RUN;
    const Pass& job = batch.job();
    const Plane<Pixel> source = job.source, target = job.target;
    const int left = blockIdx.x * COLUMNS, top = blockIdx.y * RUN;
    if (!source.contains(left, top)) return;
    __shared__ u32 tile[RUN][THREADS + 1];
    u32 maxima[RUN];

    const Pixel* column = source.values + clamp<int>(left + threadIdx.x - job.anchor_x, 0, source.width - 1);
    const int first_row = top - job.anchor_y, last_row = source.height - 1;
    slide<HEIGHT>([&](int i) { return __ldg(column + clamp(first_row + i, 0, last_row) * source.pitch) ^ job.flip; }, maxima);
#pragma unroll
    for (int row = 0; row < RUN; row++) tile[row][threadIdx.x] = maxima[row];
    __syncthreads();

    const bool inside = threadIdx.x < COLUMNS;
    u32* part = &tile[threadIdx.x % RUN][threadIdx.x / RUN * RUN];
    if (inside) slide<WIDTH>([&](int i) { return part[i]; }, maxima);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < RUN; i++)
        if (inside) part[i] = maxima[i];
    __syncthreads();

    const int x = left + threadIdx.x;
#pragma unroll
    for (int row = 0; row < RUN; row++)
        if (inside && target.contains(x, top + row)) target.at(x, top + row) = tile[row][threadIdx.x] ^ job.flip;
}

struct ShapePass {
    Pass pass;
    u64 rows[63];
};

// An arbitrary element, as runs along its rows. The tile holds maxima over spans of 1, 2, 4...
// pixels in turn, and the longest span that fits a run covers it in two reads: one at each end.
KERNEL(shape, ShapePass, THREADS) {
    constexpr int COLUMNS = 64, ROWS = 32, EACH = COLUMNS * ROWS / THREADS;
    constexpr int PITCH = COLUMNS + WIDTH - 1, TILE = PITCH * (ROWS + HEIGHT - 1);
    const Pass& job = batch.job().pass;
    const int left = blockIdx.x * COLUMNS, top = blockIdx.y * ROWS;
    if (!job.source.contains(left, top)) return;
    __shared__ Pixel tiles[2][TILE];
    __shared__ u64 taps[HEIGHT];

    for (int index = threadIdx.x; index < TILE; index += THREADS)
        tiles[0][index] = job.source.clamped(left + index % PITCH - job.anchor_x, top + index / PITCH - job.anchor_y) ^ job.flip;

    const int column = threadIdx.x % COLUMNS, row = threadIdx.x / COLUMNS * EACH;
    u32 maxima[EACH] = {};
    u64 starts = threadIdx.x < HEIGHT ? batch.job().rows[threadIdx.x] : 0;  // where `span` cells begin
    for (int level = 0, span = 1;; level++, span *= 2) {
        const u64 longer = starts & starts >> span;
        if (threadIdx.x < HEIGHT) taps[threadIdx.x] = starts & ((~(starts << 1) & ~longer) | (~(starts >> 1) & ~(longer << span)));
        starts = longer;
        const bool more = __syncthreads_or(longer != 0);

        const Pixel* spans = tiles[level % 2];
        for (int dy = 0; dy < HEIGHT; dy++)
            for (u64 rest = taps[dy]; rest; rest &= rest - 1) {
                const Pixel* first = spans + (row + dy) * PITCH + column + __ffsll(rest) - 1;
#pragma unroll
                for (int i = 0; i < EACH; i++) maxima[i] = max(maxima[i], (u32)first[i * PITCH]);
            }
        if (!more) break;
        for (int index = threadIdx.x; index < TILE; index += THREADS)
            tiles[1 - level % 2][index] = max((u32)spans[index], (u32)spans[min(index + span, TILE - 1)]);
        __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < EACH; i++)
        if (job.target.contains(left + column, top + row + i)) job.target.at(left + column, top + row + i) = maxima[i] ^ job.flip;
}
