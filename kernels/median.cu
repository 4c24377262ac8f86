// The masked median, as a sorting network in registers. See src/ops/median.rs.
//
// Holes are replaced alternately by the maximum and the minimum key, which keeps the median of the
// valid pixels in the middle of the sorted window. A thread has two vertically adjacent windows,
// and sorts their shared rows once. The compiler removes the exchanges that cannot affect the
// middle.
#include "common.cuh"

#ifndef SIDE
#define SIDE 5
#define PIXEL_BYTES 4
#endif

constexpr u32 HOLE = 0xffffffff;  // the key of no valid pixel

#if PIXEL_BYTES == 4
typedef float Pixel;
constexpr u32 SIGN = 1u << 31;

INLINE u32 to_key(float pixel) {
    const u32 bits = __float_as_uint(pixel);
    return pixel != pixel ? HOLE : bits & SIGN ? ~bits : bits | SIGN;
}
INLINE float from_key(u32 key) { return __uint_as_float(key & SIGN ? key ^ SIGN : ~key); }
#else
#if PIXEL_BYTES == 2
typedef u16 Pixel;
#else
typedef u8 Pixel;
#endif
INLINE u32 to_key(Pixel pixel) { return pixel; }
INLINE Pixel from_key(u32 key) { return key; }
#endif

constexpr int RADIUS = SIDE / 2, SHARED = SIDE * (SIDE - 1);
constexpr int COLUMNS = 32, ROWS = 16, THREADS = COLUMNS * ROWS / 2;
constexpr int PITCH = COLUMNS + SIDE - 1, TILE = PITCH * (ROWS + SIDE - 1);

struct MedianJob {
    Plane<Pixel> source;
    Plane<u8> valid;  // null when there is no mask
    Plane<Pixel> target;
    u64 holes_only;
};

// Batcher's merge exchange sort. Every index is a compile-time constant, so the keys stay in
// registers.
template <int N> INLINE void sort(u32 (&keys)[N]) {
    constexpr int BITS = 2 + (N > 4) + (N > 8) + (N > 16) + (N > 32) + (N > 64) + (N > 128);
#pragma unroll
    for (int p = BITS - 1; p >= 0; p--) {
#pragma unroll
        for (int q = BITS; q > 0; q--) {
            const int distance = q == BITS ? 1 << p : (1 << q) - (1 << p);
#pragma unroll
            for (int low = 0; low < N; low++) {
                if (q <= p || low + distance >= N || (low >> p & 1) != (q < BITS)) continue;
                const u32 a = keys[low], b = keys[low + distance];
                keys[low] = min(a, b);
                keys[low + distance] = max(a, b);
            }
        }
    }
}

// The state of replacing a window's holes alternately by the maximum and the minimum key.
struct HoleFiller {
    u32 next = HOLE, min_key = HOLE;

    // Reads N keys from whole rows of a window.
    template <int N> INLINE void gather(const u32* first, bool has_holes, u32 (&keys)[N]) {
#pragma unroll
        for (int i = 0; i < N; i++) keys[i] = first[i / SIDE * PITCH + i % SIDE];
        if (!has_holes) return;
#pragma unroll
        for (int i = 0; i < N; i++) {
            min_key = min(min_key, keys[i]);
            const bool hole = keys[i] == HOLE;
            keys[i] = hole ? next : keys[i];
            next = hole ? ~next : next;
        }
    }
};

// Returns whether the tile has a hole.
INLINE bool load_tile(const MedianJob& job, int left, int top, u32* tile) {
    bool has_holes = false;
    for (int index = thread_rank(); index < TILE; index += THREADS) {
        const int x = left + index % PITCH - RADIUS, y = top + index / PITCH - RADIUS;
        const u32 key = to_key(job.source.clamped(x, y));
        tile[index] = !job.valid.values || job.valid.clamped(x, y) ? key : HOLE;
        has_holes |= tile[index] == HOLE;
    }
    return __syncthreads_or(has_holes);
}

KERNEL(median, MedianJob, THREADS) {
    const MedianJob& job = batch.job();
    const int left = blockIdx.x * COLUMNS, top = blockIdx.y * ROWS;
    if (!job.source.contains(left, top)) return;
    __shared__ u32 tile[TILE];
    const bool has_holes = load_tile(job, left, top, tile);

    const int x = left + threadIdx.x, y = top + 2 * threadIdx.y;
    if (!job.source.contains(x, y)) return;
    const u32* window = tile + 2 * threadIdx.y * PITCH + threadIdx.x;
    const u32* centre = window + RADIUS * PITCH + RADIUS;
    const bool wanted[2] = {!job.holes_only || centre[0] == HOLE, !job.holes_only || centre[PITCH] == HOLE};

    u32 medians[2] = {HOLE, HOLE};
    if (wanted[0] || wanted[1]) {
        u32 shared[SHARED];
        HoleFiller between;
        between.gather(window + PITCH, has_holes, shared);
        sort(shared);
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
            u32 own[SIDE];
            HoleFiller filler = between;
            filler.gather(window + lower * SIDE * PITCH, has_holes, own);
            sort(own);
            // The median of two sorted lists together, without merging them.
            u32 middle = shared[SIDE * SIDE / 2];
#pragma unroll
            for (int i = 0; i < SIDE; i++) middle = min(middle, max(shared[SIDE * SIDE / 2 - 1 - i], own[i]));
            if (wanted[lower] && !(has_holes && filler.min_key == HOLE)) medians[lower] = middle;
        }
    }
#pragma unroll
    for (int lower = 0; lower < 2; lower++)
        if (y + lower < job.source.height)
            job.target.at(x, y + lower) = medians[lower] == HOLE ? job.source.at(x, y + lower) : from_key(medians[lower]);
}
