// Preprocessing for a network, with one thread per output pixel. See src/ops/letterbox.rs.
#include "tensor.cuh"

struct Axis {
    int start, len, source_len;
    float step, radius;
    u32 is_cubic;

    INLINE bool covers(int position) const { return (u32)(position - start) < (u32)len; }
};

// The triangle filter's taps for one output pixel, along one axis.
struct Taps {
    float centre, radius;
    int first, end;

    INLINE Taps(const Axis& axis, int position) : centre((position - axis.start + 0.5f) * axis.step), radius(axis.radius) {
        first = max((int)(centre - radius + 0.5f), 0);
        end = min((int)(centre + radius + 0.5f), axis.source_len);
    }

    INLINE float weight(int tap) const { return fmaxf(radius - fabsf(tap + 0.5f - centre), 0.0f); }
};

constexpr int WEIGHT_BITS = 22;

// The same taps with Pillow's filters and fixed-point weights. Mirrors `Axis::fixed_point_taps`.
struct FixedPointTaps {
    double centre, inverse_width, gain;
    int first, end;
    bool is_cubic;

    INLINE FixedPointTaps(const Axis& axis, int position) : is_cubic(axis.is_cubic) {
        const Taps taps(axis, position);
        first = taps.first;
        end = taps.end;
        const double step = (double)axis.source_len / axis.len;
        centre = (position - axis.start + 0.5) * step;
        inverse_width = step > 1.0 ? 1.0 / step : 1.0;
        double total = 0.0;
        for (int tap = first; tap < end; tap++) total += filter(tap);
        gain = (1 << WEIGHT_BITS) / total;
    }

    INLINE double filter(int tap) const {
        const double x = fabs(tap + 0.5 - centre) * inverse_width;
        if (x < 1.0) return is_cubic ? (1.5 * x - 2.5) * x * x + 1.0 : 1.0 - x;
        return is_cubic && x < 2.0 ? ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0 : 0.0;
    }

    INLINE int weight(int tap) const {
        const double exact = filter(tap) * gain;
        return (int)(exact < 0.0 ? exact - 0.5 : exact + 0.5);
    }
};

struct Transform {
    float colour[3][4];
    float gain[3], bias[3];
    Axis horizontal, vertical;
    float padding;
};

struct LetterboxJob {
    Samples components[3];
    TensorSlot planes;
    Transform transform;
    u16 width, height;
};

template <class Sample> INLINE void filter(const LetterboxJob& job, const Taps& horizontal, const Taps& vertical, float (&colours)[3]) {
    float means[3] = {}, total = 0.0f;
    for (int y = vertical.first; y < vertical.end; y++) {
        const u8* rows[3];
#pragma unroll
        for (int c = 0; c < 3; c++) rows[c] = job.components[c].bytes + (y >> job.components[c].shift_y) * job.components[c].pitch;
        const float row_weight = vertical.weight(y);
        for (int x = horizontal.first; x < horizontal.end; x++) {
            const float weight = row_weight * horizontal.weight(x);
            total += weight;
#pragma unroll
            for (int c = 0; c < 3; c++) {
                const Samples& component = job.components[c];
                means[c] = fmaf(weight, __ldg((const Sample*)(rows[c] + (x >> component.shift_x) * component.step)), means[c]);
            }
        }
    }
    const float inverse_total = 1.0f / total;
    for (float& mean : means) mean *= inverse_total;
#pragma unroll
    for (int plane = 0; plane < 3; plane++) {
        const float* row = job.transform.colour[plane];
        colours[plane] = clamp(fmaf(row[0], means[0], fmaf(row[1], means[1], fmaf(row[2], means[2], row[3]))), 0.0f, 255.0f);
    }
}

// One plane's colour as a byte. The operations are not fused, so that it rounds as on the CPU.
INLINE int colour_byte(const float (&row)[4], const float (&samples)[3]) {
    return clamp((int)(row[0] * samples[0] + row[1] * samples[1] + row[2] * samples[2] + row[3] + 0.5f), 0, 255);
}

INLINE int rounded(int sum) { return clamp((sum + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS, 0, 255); }

// Each thread repeats the horizontal pass for its own rows, which saves a second launch and its scratch image.
INLINE void filter_in_rounded_passes(const LetterboxJob& job, const FixedPointTaps& horizontal, const FixedPointTaps& vertical, float (&colours)[3]) {
    int down[3] = {};
    for (int y = vertical.first; y < vertical.end; y++) {
        int across[3] = {};
        for (int x = horizontal.first; x < horizontal.end; x++) {
            float samples[3];
#pragma unroll
            for (int c = 0; c < 3; c++) samples[c] = job.components[c].clamped(x >> job.components[c].shift_x, y >> job.components[c].shift_y);
            const int weight = horizontal.weight(x);
#pragma unroll
            for (int plane = 0; plane < 3; plane++) across[plane] += weight * colour_byte(job.transform.colour[plane], samples);
        }
        const int weight = vertical.weight(y);
#pragma unroll
        for (int plane = 0; plane < 3; plane++) down[plane] += weight * rounded(across[plane]);
    }
#pragma unroll
    for (int plane = 0; plane < 3; plane++) colours[plane] = rounded(down[plane]);
}

template <bool IS_ROUNDED> INLINE void write_pixel(const LetterboxJob& job) {
    const Transform& transform = job.transform;
    const int x = grid_x(), y = grid_y();
    if (x >= job.width || y >= job.height) return;

    const bool inside = transform.horizontal.covers(x) && transform.vertical.covers(y);
    float colours[3] = {};
    if (inside && IS_ROUNDED) {
        filter_in_rounded_passes(job, FixedPointTaps(transform.horizontal, x), FixedPointTaps(transform.vertical, y), colours);
    } else if (inside) {
        const Taps horizontal(transform.horizontal, x), vertical(transform.vertical, y);
        if (job.components[0].bits == 8) filter<u8>(job, horizontal, vertical, colours);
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
