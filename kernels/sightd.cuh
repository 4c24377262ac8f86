// The header for a stage of your own. docs/guide/custom-kernel.md has an example.
//
// Your file includes this one, and defines two things:
//
// constexpr int SIGHTD_VALUES = 2;  // how many numbers it reports, up to 16 __device__ void
// sightd_stage(const sightd::Frame& frame, int x, int y) { ... }
//
// The stage is called once for each pixel of the luma, in blocks of 32x8 threads. Blocks are whole,
// so that barriers and warp functions work: at the right and bottom edges, x and y go past the
// image. All coordinates are pixels of the luma.
#pragma once

namespace sightd {

struct Corner {
    unsigned short x, y;
    unsigned int score;  // FAST's: the highest threshold at which it is still a corner
};

class Frame {
    template <class T> struct Image {
        const T* values;
        int pitch;
        unsigned short width, height;

        __device__ T at(int x, int y) const {
            return values[min(max(y, 0), height - 1) * pitch + min(max(x, 0), width - 1)];
        }
    };

    Image<unsigned char> luma_, mask_;
    Image<short2> flow_;
    unsigned int flow_shift_, : 32;
    const Corner* corners_;
    const unsigned int* corner_count_;
    unsigned int : 32, : 32;

public:
    // The numbers that go into the frame's message. They are zero when the stage begins.
    float* values;
    // The downscale factor from the camera's frame to the luma.
    int factor;
    // The video time since the previous frame, or 0 on the first.
    float seconds;

    __device__ int width() const { return luma_.width; }
    __device__ int height() const { return luma_.height; }
    __device__ bool contains(int x, int y) const { return x >= 0 && y >= 0 && x < width() && y < height(); }

    // The luma, from 0 to 255. Like `flow` and `mask`, it gives the nearest pixel for a position
    // outside the image.
    __device__ int luma(int x, int y) const { return luma_.at(x, y); }

    // How far this pixel of the previous frame has moved, the camera motion included.
    __device__ float2 flow(int x, int y) const {
        const short2 vector = flow_.at(x >> flow_shift_, y >> flow_shift_);
        return make_float2(vector.x / 32.f, vector.y / 32.f);
    }

    // Whether the pixel is in the cleaned motion mask. Never, if the stream has no motion detector.
    __device__ bool mask(int x, int y) const { return mask_.values && mask_.at(x >> 1, y >> 1); }

    // This frame's FAST corners.
    __device__ int corner_count() const { return *corner_count_; }
    __device__ Corner corner(int index) const { return corners_[index]; }
};

}  // namespace sightd
