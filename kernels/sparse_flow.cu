// A flow field from tracked corners, by nearest-neighbour interpolation. See
// src/ops/sparse_flow.rs.
#include "corners.cuh"

constexpr int SIDE = 16, THREADS = SIDE * SIDE, RADIUS = 24, UNITS_PER_PIXEL = 32;

struct SparseFlowJob {
    List<PointPair> pairs;
    const Similarity* camera_motion;
    Plane<short2> vectors;
    u64 shift;
};

INLINE i16 to_units(float pixels) { return clamp(__float2int_rn(pixels * UNITS_PER_PIXEL), -32768, 32767); }

// Each block first collects the few pairs that lie within RADIUS of its cells, and searches only
// those.
KERNEL(sparse_flow, SparseFlowJob, THREADS) {
    const SparseFlowJob& job = batch.job();
    if (!job.vectors.contains(blockIdx.x * SIDE, blockIdx.y * SIDE)) return;
    __shared__ int3 near[THREADS];  // a pixel and an index
    __shared__ int near_count;
    const int shift = job.shift, x = grid_x(), y = grid_y();
    const auto reaches = [&](int at, int block) { return u32(at + RADIUS - (block * SIDE << shift)) <= (SIDE << shift) + 2 * RADIUS; };

    int min_distance = RADIUS * RADIUS + 1, nearest = -1;
    for (u32 first = 0; first < job.pairs.size(); first += THREADS) {
        if (thread_rank() == 0) near_count = 0;
        __syncthreads();
        if (const u32 index = first + thread_rank(); index < job.pairs.size()) {
            const PointPair pair = job.pairs.items[index];
            const int3 corner = make_int3(pair.from.x / SUBPIXELS, pair.from.y / SUBPIXELS, index);
            if (pair.is_tracked() && reaches(corner.x, blockIdx.x) && reaches(corner.y, blockIdx.y)) near[atomicAdd(&near_count, 1)] = corner;
        }
        __syncthreads();
        for (int slot = 0; slot < near_count; slot++) {
            const int dx = ((2 * x + 1) << shift) / 2 - near[slot].x, dy = ((2 * y + 1) << shift) / 2 - near[slot].y;
            const int distance = dx * dx + dy * dy;
            if (distance < min_distance || (distance == min_distance && near[slot].z < nearest)) min_distance = distance, nearest = near[slot].z;
        }
        __syncthreads();
    }

    if (!job.vectors.contains(x, y)) return;
    float2 moved = job.camera_motion->shift_at(((2 * x + 1) << shift) * 0.5f, ((2 * y + 1) << shift) * 0.5f);
    if (nearest >= 0) {
        const int2 subpixels = job.pairs.items[nearest].shift;
        moved = make_float2(subpixels.x * (1.0f / SUBPIXELS), subpixels.y * (1.0f / SUBPIXELS));
    }
    job.vectors.at(x, y) = make_short2(to_units(moved.x), to_units(moved.y));
}
