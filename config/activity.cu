// An example of a stage of your own. Name it in a stream, as `kernel = "activity.cu"`, and each
// frame message gets three numbers in `values`:
//
//   0  the share of the picture that is in the motion mask
//   1  the highest speed inside the mask, in the camera's pixels a second
//   2  how many corners lie inside the mask
#include "sightd.cuh"

constexpr int SIGHTD_VALUES = 3;

__device__ void sightd_stage(const sightd::Frame& frame, int x, int y) {
    const bool moving = frame.contains(x, y) && frame.mask(x, y);

    // One atomic for a block, not for each of its pixels.
    const int count = __syncthreads_count(moving);
    if (count > 0 && threadIdx.x == 0 && threadIdx.y == 0)
        atomicAdd(&frame.values[0], (float)count / (frame.width() * frame.height()));

    if (moving && frame.seconds > 0) {
        const float2 flow = frame.flow(x, y);
        const float speed = hypotf(flow.x, flow.y) * frame.factor / frame.seconds;
        // Floats that are not negative sort as their bits do.
        atomicMax((int*)&frame.values[1], __float_as_int(speed));
    }

    const int index = y * frame.width() + x;
    if (frame.contains(x, y) && index < frame.corner_count()) {
        const sightd::Corner corner = frame.corner(index);
        if (frame.mask(corner.x, corner.y)) atomicAdd(&frame.values[2], 1.f);
    }
}
