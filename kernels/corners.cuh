// Corners, their displacements and the camera motion. The structs mirror src/ops/fast.rs,
// src/ops/lucas_kanade.rs and src/geometry.rs.
#pragma once
#include "common.cuh"

struct __align__(8) Corner {
    u16 x, y;
    u32 score;
};

constexpr int SUBPIXELS = 256;
constexpr int LOST = -0x7fffffff - 1;

// Both in subpixels of the finest level.
struct __align__(16) PointPair {
    int2 from, shift;

    INLINE bool is_tracked() const { return shift.x != LOST; }
};

struct Similarity {
    float cos, sin, x, y;

    // The displacement of a point under this transform.
    INLINE float2 shift_at(float px, float py) const {
        return make_float2(cos * px - sin * py + x - px, sin * px + cos * py + y - py);
    }
};
