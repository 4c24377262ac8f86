// From a decoded frame to a network's input, a thread a pixel. See src/ops/letterbox.rs.
#include "tensor.cuh"

struct Axis {
    int start, len, source_len;
    float step, reach;

    INLINE bool covers(int position) const { return (u32)(position - start) < (u32)len; }
};

// The source pixels behind one canvas pixel, along one axis.
struct Taps {
    float centre, reach;
    int first, end;

    INLINE Taps(const Axis& axis, int position) : centre((position - axis.start + 0.5f) * axis.step), reach(axis.reach) {
        first = max((int)(centre - reach + 0.5f), 0);
        end = min((int)(centre + reach + 0.5f), axis.source_len);
    }

    INLINE float weight(int tap) const { return fmaxf(reach - fabsf(tap + 0.5f - centre), 0.0f); }
};

struct Plan {
    float colour[3][4];
    float gain[3], bias[3];
    Axis across, down;
    float padding;
};

struct LetterboxJob {
    Samples components[3];
    Values planes;
    Plan plan;
    u16 width, height;
};

template <class Sample> INLINE void filter(const LetterboxJob& job, const Taps& across, const Taps& down, float (&means)[3]) {
    float total = 0.0f;
    for (int y = down.first; y < down.end; y++) {
        const u8* rows[3];
#pragma unroll
        for (int c = 0; c < 3; c++) rows[c] = job.components[c].bytes + (y >> job.components[c].shift_y) * job.components[c].pitch;
        const float row_weight = down.weight(y);
        for (int x = across.first; x < across.end; x++) {
            const float weight = row_weight * across.weight(x);
            total += weight;
#pragma unroll
            for (int c = 0; c < 3; c++) {
                const Samples& component = job.components[c];
                means[c] = fmaf(weight, __ldg((const Sample*)(rows[c] + (x >> component.shift_x) * component.step)), means[c]);
            }
        }
    }
    const float share = 1.0f / total;
    for (float& mean : means) mean *= share;
}

KERNEL(letterbox, LetterboxJob, 256) {
    const LetterboxJob& job = batch.mine();
    const Plan& plan = job.plan;
    const int x = grid_x(), y = grid_y();
    if (x >= job.width || y >= job.height) return;

    const bool inside = plan.across.covers(x) && plan.down.covers(y);
    float means[3] = {};
    if (inside) {
        const Taps across(plan.across, x), down(plan.down, y);
        if (job.components[0].bits == 8) filter<u8>(job, across, down, means);
        else filter<u16>(job, across, down, means);
    }
#pragma unroll
    for (int plane = 0; plane < 3; plane++) {
        const float* row = plan.colour[plane];
        const float colour = fmaf(row[0], means[0], fmaf(row[1], means[1], fmaf(row[2], means[2], row[3])));
        const float value = fmaf(clamp(colour, 0.0f, 255.0f), plan.gain[plane], plan.bias[plane]);
        job.planes.store((plane * job.height + y) * job.width + x, inside ? value : plan.padding);
    }
}
