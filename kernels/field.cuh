// Dense motion, and what its readers share. See src/ops/field.rs.
#pragma once
#include "corners.cuh"

constexpr int UNITS_PER_PIXEL = 32;

struct Field {
    Plane<short2> vectors;
    u32 shift, unused;

    // The vector at a pixel of the picture, or at the nearest one.
    INLINE short2 at(int x, int y) const { return vectors.clamped(x >> shift, y >> shift); }
};

INLINE bool moves(const Similarity& camera) { return camera.cos != 1 || camera.sin != 0 || camera.x != 0 || camera.y != 0; }

INLINE int whole(float value) { return __float2int_rn(clamp(value, -65536.f, 65536.f)); }

// Of the values that a warp holds two to a lane, the one at index n / 2 among the n that count.
// They must be from 0 to 65535; those that do not count must be larger.
INLINE int warp_median(int first, int second, int n) {
    int median = 0;
    for (int bit = 1 << 15; bit > 0; bit /= 2) {
        const int trial = median | bit;
        const int below = __popc(__ballot_sync(FULL_WARP, first < trial)) + __popc(__ballot_sync(FULL_WARP, second < trial));
        if (below <= n / 2) median = trial;
    }
    return median;
}
