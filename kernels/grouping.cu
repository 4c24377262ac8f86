// Groups a cascade's hits into objects. src/backend/cpu/cascade/group.rs explains the rules.
#include "block.cuh"
#include "cascade.cuh"

constexpr int THREADS = 512, MAX_HITS = 1 << 17;

struct __align__(16) Box {
    int x, y, width, height;
};

struct GroupSums {
    int x, y, width, height, hits, open;

    INLINE Box mean() const {
        const float share = 1.0f / hits;
        return {__float2int_rn(x * share), __float2int_rn(y * share), __float2int_rn(width * share), __float2int_rn(height * share)};
    }
};

struct Workspace {
    Box hits[MAX_HITS];      // later, the candidates' means
    int parents[MAX_HITS];   // later, the candidates' hit counts
    GroupSums totals[MAX_HITS];
};

struct Object {
    float x, y, width, height;
    u32 hits;
};

struct GroupJob {
    Round round;
    Workspace* work;
    List<Object> objects;
    int width, height;
    int next_width, next_height;  // the largest window of the rounds to come
    u32 min_neighbors, largest;
};

// Whether OpenCV would skip this window: it does after an odd number of consecutive first-stage
// failures in the row.
INLINE bool is_skipped(const WindowMasks* word, int tile_x, int column, int columns) {
    for (bool odd = false;; odd = !odd) {
        if (column == 0) {
            if (tile_x-- == 0) return odd;
            word--, column = columns;
        }
        if (!(word->failed_first >> --column & 1)) return odd;
    }
}

// Calls `visit` with each hit of the words from `first` to `end`, in order.
template <class Visit> INLINE void for_hits(const Round& round, int first, int end, Visit visit) {
    for (int index = first; index < end; index++) {
        u32 passed = round.masks[index].passed_all;
        if (!passed) continue;
        const Level& level = round.level_of(index / round.rows);
        const int word = index - level.first_tile * round.rows, tile_x = word % level.tiles_across;
        const auto pixel = [&](int window) { return __float2int_rn(window * level.step * level.scale); };
        for (; passed; passed &= passed - 1) {
            const int column = __ffs(passed) - 1;
            if (is_skipped(round.masks + index, tile_x, column, round.columns)) continue;
            visit(Box{pixel(tile_x * round.columns + column), pixel(word / level.tiles_across), level.object_width, level.object_height});
        }
    }
}

// One block lists the hits of all the rounds so far.
KERNEL(list_hits, GroupJob, THREADS) {
    const GroupJob& job = batch.job();
    if (job.round.can_skip()) return;
    const int words = job.round.end_tile * job.round.rows, each = (words + THREADS - 1) / THREADS;
    const int first = threadIdx.x * each, end = min(first + each, words);
    int count = 0;
    for_hits(job.round, first, end, [&](Box) { count++; });
    const Scan<int> scan = block_scan<THREADS>(min(count, MAX_HITS + 1));
    int slot = scan.before;
    for_hits(job.round, first, count ? end : first, [&](Box hit) {
        if (slot >= MAX_HITS) return;
        job.work->hits[slot] = hit, job.work->parents[slot] = slot, job.work->totals[slot] = {};
        slot++;
    });
    if (threadIdx.x == 0) *job.round.status = {min(scan.total, MAX_HITS), scan.total > MAX_HITS, false};
}

INLINE bool sizes_allow(const Box& hit, int width, int height) {
    return 5 * max(hit.width - width, hit.height - height) <= width + height;
}

INLINE bool similar(const Box& hit, const Box& smaller) {
    const int dx = hit.x - smaller.x, dy = hit.y - smaller.y;
    const int far_x = dx + hit.width - smaller.width, far_y = dy + hit.height - smaller.height;
    return 10 * max(max(abs(dx), abs(dy)), max(abs(far_x), abs(far_y))) <= smaller.width + smaller.height;
}

// Union-find with path compression. A parent index only decreases, so a group's root is its first
// hit, whatever the order of the unions.
INLINE int root_of(int* parents, int index) {
    for (int parent; (parent = __ldcg(parents + index)) != index; index = parent) {
        const int grandparent = __ldcg(parents + parent);
        if (grandparent != parent) atomicMin(parents + index, grandparent);
    }
    return index;
}

INLINE void join(int* parents, int a, int b) {
    while ((a = root_of(parents, a)) != (b = root_of(parents, b)))
        if (atomicCAS(parents + max(a, b), max(a, b), min(a, b)) == max(a, b)) return;
}

// A warp compares one hit with those after it, until they are too small.
KERNEL(link_hits, GroupJob, THREADS) {
    const GroupJob& job = batch.job();
    if (job.round.can_skip() || job.min_neighbors == 0) return;
    const int count = job.round.status->hits;
    for (int index = grid_x() / 32; index < count; index += gridDim.x * THREADS / 32) {
        const Box hit = job.work->hits[index];
        for (int other = index + 1 + threadIdx.x % 32; other < count; other += 32) {
            const Box smaller = job.work->hits[other];
            if (!sizes_allow(hit, smaller.width, smaller.height)) break;
            if (similar(hit, smaller)) join(job.work->parents, index, other);
        }
    }
}

INLINE void sum_groups(const GroupJob& job, int count) {
    for (int index = threadIdx.x; index < count; index += THREADS) {
        const Box hit = job.work->hits[index];
        GroupSums& total = job.work->totals[root_of(job.work->parents, index)];
        atomicAdd(&total.x, hit.x), atomicAdd(&total.y, hit.y);
        atomicAdd(&total.width, hit.width), atomicAdd(&total.height, hit.height);
        atomicAdd(&total.hits, 1);
        if (sizes_allow(hit, job.next_width, job.next_height)) atomicOr(&total.open, 1);
    }
    __syncthreads();
}

// Compacts the groups that have enough hits. Raises `max_open_width` to the width of the widest
// group that later hits could still join.
INLINE int pack_candidates(const GroupJob& job, int count, int* max_open_width) {
    int packed = 0;
    for (int first = 0; first < count; first += THREADS) {
        const int index = first + threadIdx.x;
        const GroupSums total = index < count ? job.work->totals[index] : GroupSums{};
        if (total.open) atomicMax(max_open_width, total.mean().width);
        const bool strong = (u32)total.hits > job.min_neighbors;
        const Scan<int> scan = block_scan<THREADS, int>(strong);
        if (strong) job.work->hits[packed + scan.before] = total.mean(), job.work->parents[packed + scan.before] = total.hits;
        packed += scan.total;
    }
    __syncthreads();
    return packed;
}

INLINE bool is_absorbed(const Workspace& work, int index, int candidates) {
    const Box inner = work.hits[index];
    const int hits = work.parents[index];
    const auto within = [](int start, int len, int outer_start, int outer_len) {
        const int margin = (outer_len + 2) / 5;
        return start >= outer_start - margin && start + len <= outer_start + outer_len + margin;
    };
    bool absorbed = false;
    for (int other = 0; other < candidates; other++) {
        const Box outer = work.hits[other];
        absorbed |= other != index && (work.parents[other] > max(hits, 3) || hits < 3) &&
                    within(inner.x, inner.width, outer.x, outer.width) && within(inner.y, inner.height, outer.y, outer.height);
    }
    return absorbed;
}

INLINE void write_object(const GroupJob& job, u32 slot, int candidate) {
    const Box box = job.work->hits[candidate];
    if (slot >= job.objects.capacity) return;
    job.objects.items[slot] = {float(box.x), float(box.y), float(min(box.width, job.width - box.x)),
                               float(min(box.height, job.height - box.y)), u32(job.work->parents[candidate])};
}

KERNEL(list_objects, GroupJob, THREADS) {
    const GroupJob& job = batch.job();
    if (job.round.can_skip()) return;
    __shared__ int max_open_width;
    __shared__ u64 largest;  // an area, then the complement of a candidate's index
    if (threadIdx.x == 0) max_open_width = job.next_width, largest = 0;
    const Status status = *job.round.status;
    sum_groups(job, status.hits);
    const int candidates = pack_candidates(job, status.hits, &max_open_width);

    int found = 0;
    for (int first = 0; first < candidates; first += THREADS) {
        const int index = first + threadIdx.x;
        const bool survives = index < candidates && !(job.min_neighbors && is_absorbed(*job.work, index, candidates));
        const Scan<int> scan = block_scan<THREADS, int>(survives);
        if (survives && job.largest) atomicMax(&largest, u64(job.work->hits[index].width * job.work->hits[index].height) << 32 | ~u32(index));
        if (survives && !job.largest) write_object(job, found + scan.before, index);
        found += scan.total;
    }
    __syncthreads();

    if (threadIdx.x > 0) return;
    const int winner = ~u32(largest);
    if (largest) write_object(job, 0, winner);
    job.objects.set_found(largest ? 1 : found);
    job.objects.counts[1] += status.overflowed;
    job.round.status->finished = status.overflowed || (largest && 3 * max_open_width < 2 * job.work->hits[winner].width);
}
