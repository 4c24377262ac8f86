// The queries of box_flow.cu, which blobs.cu also writes. See src/ops/box_flow.rs.
#pragma once
#include "common.cuh"

struct Rect {
    float x, y, width, height;

    INLINE Rect shifted(float across, float down) const { return {x + across, y + down, width, height}; }
    INLINE Rect part(Rect of) const { return {of.x * width + x, of.y * height + y, of.width * width, of.height * height}; }

    INLINE Rect within(float right, float bottom) const {
        const float left = fmaxf(x, 0), top = fmaxf(y, 0);
        return {left, top, fmaxf(fminf(x + width, right) - left, 0), fmaxf(fminf(y + height, bottom) - top, 0)};
    }

    INLINE int2 sample(int index, int rows) const {
        return make_int2(x + width * ((index % 8 + 0.5f) / 8), y + height * ((index / 8 + 0.5f) / rows));
    }
};

struct BoxQuery {
    Rect rect;
    u32 frames;
};
