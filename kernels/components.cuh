// The results of components.cu. See src/ops/components.rs.
#pragma once
#include "common.cuh"

constexpr u32 UNSET = 0xffffffff;

struct Bounds {
    u16 left, top, right, bottom;
};

struct Component {
    Bounds bounds;
    u32 area, label;
};
