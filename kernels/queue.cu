// Packs a batch's small results side by side, so that one copy takes them all to the host.
#include "common.cuh"

struct GatherJob {
    const uint4* source;
    uint4* target;
    u64 count;
};

KERNEL(gather, GatherJob, 256) {
    const GatherJob& job = batch.job();
    const u64 index = (u64)blockIdx.x * blockDim.x + threadIdx.x;
    if (index < job.count) job.target[index] = job.source[index];
}
