// Moves boxes with the flow inside them. src/backend/cpu/follow.rs is the reference.
#include "background.cuh"
#include "field.cuh"
#include "follow.cuh"

constexpr int HISTORY = 32, HISTORY_SHIFT = 2;
constexpr int BINS = 36, SAMPLES = 128, GREY = 6;
constexpr int WARPS = 4;

struct History {
    Plane<short2> first_slot;
    u32 newest, unused;

    INLINE Field field(int back) const {
        Field field = {first_slot, HISTORY_SHIFT};
        field.vectors.values += (u64)((newest + HISTORY - back) % HISTORY) * first_slot.pitch * first_slot.height;
        return field;
    }
};

struct RememberJob {
    Field flow;
    History history;
    const Similarity* camera;
    u32* moving;
};

KERNEL(remember, RememberJob, 256) {
    const RememberJob& job = batch.mine();
    const Plane<short2> slot = job.history.field(0).vectors;
    bool differs = false;
    if (slot.contains(grid_x(), grid_y())) {
        const int x = (grid_x() << HISTORY_SHIFT) + 2, y = (grid_y() << HISTORY_SHIFT) + 2;
        const short2 vector = slot.at(grid_x(), grid_y()) = job.flow.at(x, y);
        const float2 drift = job.camera->shift_at(x, y);
        const float pixel = 1.f / UNITS_PER_PIXEL;
        differs = fabsf(vector.x * pixel - drift.x) + fabsf(vector.y * pixel - drift.y) > 0.5f;
    }
    const u32 moving = __ballot_sync(FULL_WARP, differs), turn = job.history.newest % 2;
    if (threadIdx.x == 0 && moving) atomicAdd(job.moving + turn, __popc(moving));
    if (grid_x() == 0 && grid_y() == 0) job.moving[1 - turn] = 0;
}

struct Followed {
    float carried_x, carried_y, shift_x, shift_y, spread;
    u32 measured;
};

struct FollowJob {
    Scene scene;
    Field flow;
    History history;
    const Query* queries;
    Followed* followed;
    u32* appearances;
    u32 count, described;
};

INLINE Followed follow_box(const FollowJob& job, const Query& query) {
    Followed followed = {};
    for (int back = clamp<u32>(query.frames, 1, HISTORY) - 1; back >= 0; back--) {
        const Rect core = query.rect.shifted(followed.carried_x, followed.carried_y)
                              .part({0.25f, 0.2f, 0.5f, 0.5f})
                              .within(2 * job.scene.luma.width, 2 * job.scene.luma.height);
        followed.measured = core.width * core.height > 0;
        if (!followed.measured) break;
        const Field field = back == 0 ? job.flow : job.history.field(back);
        const int2 upper = core.sample(threadIdx.x, 8), lower = core.sample(threadIdx.x + 32, 8);
        const short2 first = field.at(upper.x, upper.y), second = field.at(lower.x, lower.y);
        const auto median = [](int a, int b) { return warp_median(a + 32768, b + 32768, 64) - 32768; };
        const int across = median(first.x, second.x), down = median(first.y, second.y);
        const auto distance = [&](short2 vector) { return min(abs(vector.x - across) + abs(vector.y - down), 65535); };
        followed.spread = (float)warp_median(distance(first), distance(second), 64) / UNITS_PER_PIXEL;
        followed.shift_x = (float)across / UNITS_PER_PIXEL, followed.shift_y = (float)down / UNITS_PER_PIXEL;
        if (query.frames > 0) followed.carried_x += followed.shift_x, followed.carried_y += followed.shift_y;
    }
    return followed;
}

// Counts are bytes, added to four to a word.
INLINE void describe(const Scene& scene, Rect rect, u32* counts) {
    const auto tint = [](int chroma) { return (chroma >= 128 - GREY) + (chroma > 128 + GREY); };
    for (int index = threadIdx.x; index < 2 * SAMPLES; index += 32) {
        const int half = index / SAMPLES;
        const int2 at = rect.part({0.25f, half ? 0.5f : 0.1f, 0.5f, 0.4f}).sample(index % SAMPLES, SAMPLES / 8);
        const uchar2 chroma = scene.chroma.clamped(at.x >> 1, at.y >> 1);
        const int bin = half * BINS + (scene.luma.clamped(at.x >> 1, at.y >> 1) >> 6) * 9 + tint(chroma.x) * 3 + tint(chroma.y);
        atomicAdd(counts + bin / 4, 1u << 8 * (bin % 4));
    }
}

// A warp for each box.
KERNEL(follow, FollowJob, 32 * WARPS) {
    const FollowJob& job = batch.mine();
    const u32 index = grid_y();
    if (index >= job.count) return;
    const Query query = job.queries[index];
    const Followed followed = follow_box(job, query);
    if (threadIdx.x == 0) job.followed[index] = followed;
    if (index >= job.described) return;

    constexpr int WORDS = 2 * BINS / 4;
    __shared__ u32 by_warp[WARPS][32];
    u32* counts = by_warp[threadIdx.y];
    counts[threadIdx.x] = 0;
    __syncwarp();
    describe(job.scene, query.rect.shifted(followed.carried_x, followed.carried_y), counts);
    __syncwarp();
    if (threadIdx.x < WORDS) job.appearances[index * WORDS + threadIdx.x] = counts[threadIdx.x];
}
