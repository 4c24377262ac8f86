// The kernel that calls a custom stage. It is appended to the user's file, so it avoids names that
// the file might use.
#pragma once

namespace sightd {

constexpr int MAX_VALUES = 16;
static_assert(SIGHTD_VALUES >= 0 && SIGHTD_VALUES <= MAX_VALUES, "SIGHTD_VALUES must be from 0 to 16");

struct Batch {
    Frame frames[4096 / sizeof(Frame)];
};

extern "C" __global__ void __launch_bounds__(256) sightd_run_stage(const __grid_constant__ Batch batch) {
    const Frame& frame = batch.frames[blockIdx.z];
    const int left = blockIdx.x * blockDim.x, top = blockIdx.y * blockDim.y;
    if (!frame.contains(left, top)) return;
    const int x = left + threadIdx.x, y = top + threadIdx.y;
    if (x == 0 && y == 0) frame.values[MAX_VALUES] = SIGHTD_VALUES;
    sightd_stage(frame, x, y);
}

}  // namespace sightd
