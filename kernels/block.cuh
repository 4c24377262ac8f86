// Prefix sum and reduction over a one-dimensional block. Every thread of the block must call them.
#pragma once
#include "common.cuh"

template <class T> struct Scan {
    T before;  // over the threads of lower rank
    T total;
};

// Lanes exchange values only through shuffles, and warps only across barriers: nothing here
// assumes that the lanes of a warp run in lockstep.
template <int THREADS, class T> INLINE Scan<T> block_scan(T value) {
    __shared__ T warps[THREADS / 32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    T through = value;
    for (int distance = 1; distance < 32; distance *= 2) {
        const T lower = __shfl_up_sync(FULL_WARP, through, distance);
        if (lane >= distance) through += lower;
    }
    __syncthreads();
    if (lane == 31) warps[warp] = through;
    __syncthreads();
    Scan<T> scan = {through - value, 0};
    for (int other = 0; other < THREADS / 32; other++) {
        scan.total += warps[other];
        if (other < warp) scan.before += warps[other];
    }
    return scan;
}

template <int THREADS, class T> INLINE T block_sum(T value) { return block_scan<THREADS>(value).total; }
