// The flow field, and helpers for the kernels that read it. See src/ops/flow_field.rs.
#pragma once
#include "corners.cuh"

constexpr int UNITS_PER_PIXEL = 32;

struct FlowField {
    Plane<short2> vectors;
    u32 shift, unused;

    // The vector at a pixel of the image, or at the nearest one.
    INLINE short2 at(int x, int y) const { return vectors.clamped(x >> shift, y >> shift); }
};

INLINE bool is_moving(const Similarity& camera_motion) { return camera_motion.cos != 1 || camera_motion.sin != 0 || camera_motion.x != 0 || camera_motion.y != 0; }

INLINE int to_int(float value) { return __float2int_rn(clamp(value, -65536.f, 65536.f)); }

// The median of the n valid values among the 64 that a warp holds, two per lane: the one at index n
// / 2 in ascending order. Valid values must be from 0 to 65535, and the others larger.
INLINE int warp_median(int first, int second, int n) {
    int median = 0;
    for (int bit = 1 << 15; bit > 0; bit /= 2) {
        const int trial = median | bit;
        const int below = __popc(__ballot_sync(FULL_WARP, first < trial)) + __popc(__ballot_sync(FULL_WARP, second < trial));
        if (below <= n / 2) median = trial;
    }
    return median;
}
