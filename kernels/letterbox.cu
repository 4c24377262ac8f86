// Preprocessing for a network, with one thread per output pixel. See src/ops/letterbox.rs.
#include "tensor.cuh"

struct Axis {
    int start, len, source_len;
    float step, radius;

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

template <class Sample> INLINE void filter(const LetterboxJob& job, const Taps& horizontal, const Taps& vertical, float (&means)[3]) {
    float total = 0.0f;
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
}

KERNEL(letterbox, LetterboxJob, 256) {
    const LetterboxJob& job = batch.job();
    const Transform& transform = job.transform;
    const int x = grid_x(), y = grid_y();
    if (x >= job.width || y >= job.height) return;

    const bool inside = transform.horizontal.covers(x) && transform.vertical.covers(y);
    float means[3] = {};
    if (inside) {
        const Taps horizontal(transform.horizontal, x), vertical(transform.vertical, y);
        if (job.components[0].bits == 8) filter<u8>(job, horizontal, vertical, means);
        else filter<u16>(job, horizontal, vertical, means);
    }
#pragma unroll
    for (int plane = 0; plane < 3; plane++) {
        const float* row = transform.colour[plane];
        const float colour = fmaf(row[0], means[0], fmaf(row[1], means[1], fmaf(row[2], means[2], row[3])));
        const float value = fmaf(clamp(colour, 0.0f, 255.0f), transform.gain[plane], transform.bias[plane]);
        job.planes.store((plane * job.height + y) * job.width + x, inside ? value : transform.padding);
    }
}
