// Connected components by a lock-free union-find. A warp takes 32 pixels of a row, and the first
// pixel of each run among them acts for the whole run.
#include "block.cuh"
#include "components.cuh"

struct __align__(16) ComponentStats {
    u32 area, left, right, bottom;
};

struct ComponentsJob {
    Plane<u8> mask;
    Plane<u32> labels;
    ComponentStats* stats;
    u32* root_bits;
    List<Component> components;
    u32 min_area, words_across;
};

// This thread's pixel, and the run of set pixels around it within the warp.
struct Run {
    int x, y, before, length;
    bool set;
    u32 pixel;

    INLINE Run(const ComponentsJob& job) : x(grid_x()), y(grid_y()), pixel(y * job.labels.pitch + x) {
        set = job.mask.contains(x, y) && job.mask.at(x, y);
        const u32 gaps = ~__ballot_sync(FULL_WARP, set);
        before = min(__clz(gaps << (31 - threadIdx.x)), threadIdx.x + 1) - 1;
        length = min(__clz(__brev(gaps >> threadIdx.x)), 32 - threadIdx.x);
    }

    INLINE bool starts_here() const { return set && before == 0; }
};

INLINE u32 root(const volatile u32* parents, u32 pixel) {
    for (u32 parent; (parent = parents[pixel]) != pixel;) pixel = parent;
    return pixel;
}

INLINE void unite(u32* parents, u32 first, u32 second) {
    while (first != second) {
        const u32 a = root(parents, first), b = root(parents, second);
        first = min(a, b);
        // If another thread has meanwhile given the larger root a parent, unite with that parent
        // instead.
        const u32 displaced = atomicMin(parents + max(a, b), first);
        second = displaced == max(a, b) ? first : displaced;
    }
}

KERNEL(seed, ComponentsJob, 256) {
    const ComponentsJob& job = batch.job();
    const Run run(job);
    if (!job.mask.contains(run.x, run.y)) return;
    job.labels.values[run.pixel] = run.set ? run.pixel - run.before : UNSET;
    if (run.starts_here()) job.stats[run.pixel / 2] = {0, UNSET, 0, 0};
}

KERNEL(link, ComponentsJob, 256) {
    const ComponentsJob& job = batch.job();
    const int x = grid_x(), y = grid_y();
    const auto set = [&](int right, int down) { return job.mask.contains(x + right, y + down) && job.mask.at(x + right, y + down); };
    if (!set(0, 0)) return;
    u32* parents = job.labels.values;
    const u32 pixel = y * job.labels.pitch + x, above = pixel - job.labels.pitch;
    const bool left = set(-1, 0), above_left = set(-1, -1);
    if (left && threadIdx.x == 0) unite(parents, pixel, pixel - 1);
    // Two runs are united once, where they first touch.
    if (set(0, -1)) {
        if (!left || !above_left) unite(parents, pixel, above);
    } else {
        if (above_left && !left) unite(parents, pixel, above - 1);
        if (set(1, -1) && !set(1, 0)) unite(parents, pixel, above + 1);
    }
}

KERNEL(measure, ComponentsJob, 256) {
    const ComponentsJob& job = batch.job();
    const Run run(job);
    u32 label = UNSET;
    if (run.starts_here()) {
        label = root(job.labels.values, run.pixel);
        ComponentStats& entry = job.stats[label / 2];
        atomicAdd(&entry.area, run.length);
        atomicMin(&entry.left, run.x);
        atomicMax(&entry.right, run.x + run.length);
        atomicMax(&entry.bottom, run.y + 1);
    }
    const u32 root_bits = __ballot_sync(FULL_WARP, label == run.pixel);
    label = __shfl_sync(FULL_WARP, label, threadIdx.x - max(run.before, 0));
    if (run.set) job.labels.values[run.pixel] = label;
    if (threadIdx.x == 0 && job.mask.contains(run.x, run.y)) job.root_bits[run.y * job.words_across + blockIdx.x] = root_bits;
}

// Calls `visit` with each large enough component that starts in this thread's share of the mask.
template <class Visit> INLINE void for_thread_components(const ComponentsJob& job, Visit visit) {
    const u32 words = job.words_across * job.mask.height, share = (words + blockDim.x - 1) / blockDim.x;
    for (u32 word = threadIdx.x * share; word < min((threadIdx.x + 1) * share, words); word++)
        for (u32 bits = job.root_bits[word]; bits; bits &= bits - 1) {
            const u32 top = word / job.words_across;
            const u32 label = top * job.labels.pitch + word % job.words_across * 32 + __ffs(bits) - 1;
            const ComponentStats entry = job.stats[label / 2];
            if (entry.area >= job.min_area)
                visit(Component{{(u16)entry.left, (u16)top, (u16)entry.right, (u16)entry.bottom}, entry.area, label});
        }
}

KERNEL(collect, ComponentsJob, 512) {
    const ComponentsJob& job = batch.job();
    const auto count_from = [&](u32 area) {
        u32 count = 0;
        for_thread_components(job, [&](Component component) { count += component.area >= area; });
        return count;
    };
    const u32 count = count_from(job.min_area);
    const Scan<u32> all = block_scan<512>(count);
    if (threadIdx.x == 0) job.components.set_found(all.total);
    // Every large component is listed, and the first of the others fill the remaining room.
    u32 large_area = job.min_area;
    Scan<u32> large = all;
    while (large.total > job.components.capacity) {
        large_area = max(2 * large_area, 1u);
        large = block_scan<512>(count_from(large_area));
    }
    if (count == 0) return;
    const u32 room = job.components.capacity - large.total;
    u32 small_before = all.before - large.before, slot = large.before + min(small_before, room);
    for_thread_components(job, [&](Component component) {
        if (component.area >= large_area || small_before++ < room) job.components.items[slot++] = component;
    });
}
