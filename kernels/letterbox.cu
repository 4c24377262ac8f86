// Preprocessing for a network, with one thread per output pixel. See src/ops/letterbox.rs.
#include "tensor.cuh"

struct Axis {
    int start, len, source_len;
    float step, radius;
    u32 is_cubic;

    INLINE bool covers(int position) const { return (u32)(position - start) < (u32)len; }
};

// The filter's taps for one output pixel, along one axis.
struct Taps {
    float radius, unit;
    int first, end;
    // Positions in units of 1 / (2 * len) source pixels, where they are exact. They may wrap around, as
    // only their small differences are used.
    u32 len, exact_centre;

    INLINE Taps(const Axis& axis, int position) : radius(axis.radius), unit(0.5f / axis.len), len(axis.len) {
        const int index = position - axis.start;
        const float centre = (index + 0.5f) * axis.step;
        first = max((int)(centre - radius + 0.5f), 0);
        end = min((int)(centre + radius + 0.5f), axis.source_len);
        exact_centre = (2u * index + 1u) * axis.source_len;
    }

    INLINE float distance(int tap) const { return fabsf((float)(int)((2u * tap + 1u) * len - exact_centre)) * unit; }

    INLINE float triangle(int tap) const { return fmaxf(radius - distance(tap), 0.0f); }

    INLINE float cubic(int tap) const {
        const float x = fminf(distance(tap) * (2.0f / radius), 2.0f);
        return x < 1.0f ? (1.5f * x - 2.5f) * x * x + 1.0f : ((-0.5f * x + 2.5f) * x - 4.0f) * x + 2.0f;
    }
};

struct Transform {
    float colour[3][4];
    float gain[3], bias[3];
    Axis horizontal, vertical;
    float padding;

    INLINE float colour_of(int plane, const float (&samples)[3]) const {
        const float* row = colour[plane];
        return fmaf(row[0], samples[0], fmaf(row[1], samples[1], fmaf(row[2], samples[2], row[3])));
    }
};

struct LetterboxJob {
    Samples components[3];
    TensorSlot planes;
    Transform transform;
    u16 width, height;
};

// Adds the samples under one row's taps to `sums`, and their weights to `total`.
template <class Sample, class Weight>
INLINE void add_row(const LetterboxJob& job, const Taps& horizontal, int y, Weight weight_of, float (&sums)[3], float& total) {
    const u8* rows[3];
#pragma unroll
    for (int c = 0; c < 3; c++) rows[c] = job.components[c].bytes + (y >> job.components[c].shift_y) * job.components[c].pitch;
    for (int x = horizontal.first; x < horizontal.end; x++) {
        const float weight = weight_of(x);
        total += weight;
#pragma unroll
        for (int c = 0; c < 3; c++) {
            const Samples& component = job.components[c];
            sums[c] = fmaf(weight, __ldg((const Sample*)(rows[c] + (x >> component.shift_x) * component.step)), sums[c]);
        }
    }
}

INLINE void divide(float (&sums)[3], float total) {
    const float inverse_total = 1.0f / total;
    for (float& sum : sums) sum *= inverse_total;
}

template <class Sample> INLINE void filter(const LetterboxJob& job, const Taps& horizontal, const Taps& vertical, float (&colours)[3]) {
    float means[3] = {}, total = 0.0f;
    for (int y = vertical.first; y < vertical.end; y++) {
        const float row_weight = vertical.triangle(y);
        add_row<Sample>(job, horizontal, y, [&](int x) { return row_weight * horizontal.triangle(x); }, means, total);
    }
    divide(means, total);
#pragma unroll
    for (int plane = 0; plane < 3; plane++) colours[plane] = clamp(job.transform.colour_of(plane, means), 0.0f, 255.0f);
}

// Mirrors `rounded` in src/ops/letterbox.rs.
INLINE float rounded(float colour) { return clamp(floorf(colour + 0.50005f), 0.0f, 255.0f); }

// Each thread repeats the horizontal pass for its own rows, which saves a second launch and its scratch image.
template <class Sample>
INLINE void filter_in_rounded_passes(const LetterboxJob& job, const Taps& horizontal, const Taps& vertical, float (&colours)[3]) {
    const bool is_cubic = job.transform.horizontal.is_cubic;
    float total = 0.0f;
    for (int y = vertical.first; y < vertical.end; y++) {
        float means[3] = {}, row_total = 0.0f;
        add_row<Sample>(job, horizontal, y, [&](int x) { return is_cubic ? horizontal.cubic(x) : horizontal.triangle(x); }, means, row_total);
        divide(means, row_total);
        const float weight = is_cubic ? vertical.cubic(y) : vertical.triangle(y);
        total += weight;
#pragma unroll
        for (int plane = 0; plane < 3; plane++) colours[plane] = fmaf(weight, rounded(job.transform.colour_of(plane, means)), colours[plane]);
    }
    divide(colours, total);
    for (float& colour : colours) colour = rounded(colour);
}

template <bool IS_ROUNDED> INLINE void write_pixel(const LetterboxJob& job) {
    const Transform& transform = job.transform;
    const int x = grid_x(), y = grid_y();
    if (x >= job.width || y >= job.height) return;

    const bool inside = transform.horizontal.covers(x) && transform.vertical.covers(y);
    float colours[3] = {};
    if (inside) {
        const Taps horizontal(transform.horizontal, x), vertical(transform.vertical, y);
        const bool has_bytes = job.components[0].bits == 8;
        if (IS_ROUNDED && has_bytes) filter_in_rounded_passes<u8>(job, horizontal, vertical, colours);
        else if (IS_ROUNDED) filter_in_rounded_passes<u16>(job, horizontal, vertical, colours);
        else if (has_bytes) filter<u8>(job, horizontal, vertical, colours);
        else filter<u16>(job, horizontal, vertical, colours);
    }
#pragma unroll
    for (int plane = 0; plane < 3; plane++) {
        const float value = fmaf(colours[plane], transform.gain[plane], transform.bias[plane]);
        job.planes.store((plane * job.height + y) * job.width + x, inside ? value : transform.padding);
    }
}

KERNEL(letterbox, LetterboxJob, 256) { write_pixel<false>(batch.job()); }

KERNEL(letterbox_rounded, LetterboxJob, 256) { write_pixel<true>(batch.job()); }
