// One batch item of a network's input or output. Mirrors `TensorSlot` in
// src/backend/cuda/tensor.rs.
#pragma once
#include "common.cuh"

enum Scalar : u32 { F32, F16, I64 };

struct TensorSlot {
    void* first;
    Scalar scalar;
    u32 unused;

    INLINE float load(int index) const {
        if (scalar == F32) return ((const float*)first)[index];
        if (scalar == I64) return ((const i64*)first)[index];
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(((const u16*)first)[index]));
        return value;
    }

    // The tensor must be F32 or F16.
    INLINE void store(int index, float value) const {
        if (scalar == F32) ((float*)first)[index] = value;
        else asm("cvt.rn.f16.f32 %0, %1;" : "=h"(((u16*)first)[index]) : "f"(value));
    }
};
