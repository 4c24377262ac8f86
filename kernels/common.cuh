// Types and helpers for every kernel. The structs mirror src/backend/cuda/arguments.rs.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef short i16;
typedef long long i64;

#define INLINE __device__ __forceinline__

constexpr u32 FULL_WARP = 0xffffffff;

// The jobs are passed as kernel parameters, so a batch needs no upload. blockIdx.z selects the job.
template <class Job> struct Batch {
    Job jobs[4096 / sizeof(Job)];

    INLINE const Job& job() const { return jobs[blockIdx.z]; }
};

// The grid is as large as the batch's largest job needs, so each kernel checks its own bounds.
#define KERNEL(name, Job, threads) \
    extern "C" __global__ void __launch_bounds__(threads) name(const __grid_constant__ Batch<Job> batch)

template <class T> INLINE T clamp(T value, T low, T high) { return min(max(value, low), high); }

INLINE int grid_x() { return blockIdx.x * blockDim.x + threadIdx.x; }
INLINE int grid_y() { return blockIdx.y * blockDim.y + threadIdx.y; }
INLINE int thread_rank() { return threadIdx.y * blockDim.x + threadIdx.x; }

template <class T> struct Plane {
    T* values;
    int pitch;  // in values
    u16 width, height;

    INLINE bool contains(int x, int y) const { return (u32)x < width && (u32)y < height; }
    INLINE T* row(int y) const { return values + y * pitch; }
    INLINE T& at(int x, int y) const { return values[y * pitch + x]; }
    INLINE T clamped(int x, int y) const { return at(clamp(x, 0, width - 1), clamp(y, 0, height - 1)); }
};

template <class T> struct List {
    T* items;
    u32* counts;  // the length, then the overflow
    u32 capacity, unused;

    INLINE u32 size() const { return counts[0]; }

    INLINE void set_found(u32 found) const {
        counts[0] = min(found, capacity);
        counts[1] = found - min(found, capacity);
    }
};

// One component of a decoded frame.
struct Samples {
    const u8* bytes;
    int pitch;
    u16 width, height;
    u8 step, shift_x, shift_y, bits;
    u32 unused;

    // The nearest sample, at the frame's own depth.
    INLINE int clamped(int x, int y) const {
        const u8* sample = bytes + clamp(y, 0, height - 1) * pitch + clamp(x, 0, width - 1) * step;
        return bits == 8 ? *sample : *(const u16*)sample;
    }
};

template <class T> INLINE T warp_sum(T value) {
    for (int distance = 16; distance > 0; distance /= 2) value += __shfl_xor_sync(FULL_WARP, value, distance);
    return value;
}
