// Box propagation and colour histograms. src/backend/cpu/box_flow.rs is the reference.
#include "background.cuh"
#include "flow_field.cuh"
#include "box_flow.cuh"

constexpr int HISTORY_FRAMES = 32, HISTORY_SHIFT = 2;
constexpr int BINS = 36, SAMPLES = 128, NEUTRAL_RANGE = 6;
constexpr int WARPS = 4;

struct FlowHistory {
    Plane<short2> first_slot;
    u32 newest, unused;

    INLINE FlowField field(int age) const {
        FlowField field = {first_slot, HISTORY_SHIFT};
        field.vectors.values += (u64)((newest + HISTORY_FRAMES - age) % HISTORY_FRAMES) * first_slot.pitch * first_slot.height;
        return field;
    }
};

struct RecordFlowJob {
    FlowField flow;
    FlowHistory history;
    const Similarity* camera_motion;
    u32* moving;
};

KERNEL(record_flow, RecordFlowJob, 256) {
    const RecordFlowJob& job = batch.job();
    const Plane<short2> slot = job.history.field(0).vectors;
    bool differs = false;
    if (slot.contains(grid_x(), grid_y())) {
        const int x = (grid_x() << HISTORY_SHIFT) + 2, y = (grid_y() << HISTORY_SHIFT) + 2;
        const short2 vector = slot.at(grid_x(), grid_y()) = job.flow.at(x, y);
        const float2 camera_shift = job.camera_motion->shift_at(x, y);
        const float pixel = 1.f / UNITS_PER_PIXEL;
        differs = fabsf(vector.x * pixel - camera_shift.x) + fabsf(vector.y * pixel - camera_shift.y) > 0.5f;
    }
    const u32 moving = __ballot_sync(FULL_WARP, differs), parity = job.history.newest % 2;
    if (threadIdx.x == 0 && moving) atomicAdd(job.moving + parity, __popc(moving));
    if (grid_x() == 0 && grid_y() == 0) job.moving[1 - parity] = 0;
}

struct Displacement {
    float total_x, total_y, shift_x, shift_y, spread;
    u32 valid;
};

struct BoxFlowJob {
    CoarseFrame frame;
    FlowField flow;
    FlowHistory history;
    const BoxQuery* queries;
    Displacement* displacement;
    u32* appearances;
    u32 count, appearance_count;
};

INLINE Displacement propagate(const BoxFlowJob& job, const BoxQuery& query) {
    Displacement displacement = {};
    for (int age = clamp<u32>(query.frames, 1, HISTORY_FRAMES) - 1; age >= 0; age--) {
        const Rect core = query.rect.shifted(displacement.total_x, displacement.total_y)
                              .part({0.25f, 0.2f, 0.5f, 0.5f})
                              .within(2 * job.frame.luma.width, 2 * job.frame.luma.height);
        displacement.valid = core.width * core.height > 0;
        if (!displacement.valid) break;
        const FlowField field = age == 0 ? job.flow : job.history.field(age);
        const int2 upper = core.sample(threadIdx.x, 8), lower = core.sample(threadIdx.x + 32, 8);
        const short2 first = field.at(upper.x, upper.y), second = field.at(lower.x, lower.y);
        const auto median = [](int a, int b) { return warp_median(a + 32768, b + 32768, 64) - 32768; };
        const int across = median(first.x, second.x), down = median(first.y, second.y);
        const auto distance = [&](short2 vector) { return min(abs(vector.x - across) + abs(vector.y - down), 65535); };
        displacement.spread = (float)warp_median(distance(first), distance(second), 64) / UNITS_PER_PIXEL;
        displacement.shift_x = (float)across / UNITS_PER_PIXEL, displacement.shift_y = (float)down / UNITS_PER_PIXEL;
        if (query.frames > 0) displacement.total_x += displacement.shift_x, displacement.total_y += displacement.shift_y;
    }
    return displacement;
}

// Each bin is a byte. Atomics work on words, so four bins share one.
INLINE void histogram(const CoarseFrame& frame, Rect rect, u32* counts) {
    const auto chroma_bin = [](int chroma) { return (chroma >= 128 - NEUTRAL_RANGE) + (chroma > 128 + NEUTRAL_RANGE); };
    for (int index = threadIdx.x; index < 2 * SAMPLES; index += 32) {
        const int half = index / SAMPLES;
        const int2 at = rect.part({0.25f, half ? 0.5f : 0.1f, 0.5f, 0.4f}).sample(index % SAMPLES, SAMPLES / 8);
        const uchar2 chroma = frame.chroma.clamped(at.x >> 1, at.y >> 1);
        const int bin = half * BINS + (frame.luma.clamped(at.x >> 1, at.y >> 1) >> 6) * 9 + chroma_bin(chroma.x) * 3 + chroma_bin(chroma.y);
        atomicAdd(counts + bin / 4, 1u << 8 * (bin % 4));
    }
}

// One warp per box.
KERNEL(box_flow, BoxFlowJob, 32 * WARPS) {
    const BoxFlowJob& job = batch.job();
    const u32 index = grid_y();
    if (index >= job.count) return;
    const BoxQuery query = job.queries[index];
    const Displacement displacement = propagate(job, query);
    if (threadIdx.x == 0) job.displacement[index] = displacement;
    if (index >= job.appearance_count) return;

    constexpr int WORDS = 2 * BINS / 4;
    __shared__ u32 by_warp[WARPS][32];
    u32* counts = by_warp[threadIdx.y];
    counts[threadIdx.x] = 0;
    __syncwarp();
    histogram(job.frame, query.rect.shifted(displacement.total_x, displacement.total_y), counts);
    __syncwarp();
    if (threadIdx.x < WORDS) job.appearances[index * WORDS + threadIdx.x] = counts[threadIdx.x];
}
