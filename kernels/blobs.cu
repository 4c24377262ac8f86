// Turns components into object boxes. src/backend/cpu/blobs.rs is the reference, and explains the
// rules.
#include "background.cuh"
#include "block.cuh"
#include "components.cuh"
#include "box_flow.cuh"

constexpr int MAX_PIECES = 8, MAX_COLUMNS = 4096, THREADS = 256, STILL_TICKS = 20, MIN_TEXTURE_CELLS = 16;
constexpr float MIN_SQUARED_CORRELATION = 0.64f;

struct BlobsJob {
    CoarseFrame frame;
    Plane<u8> mask;
    Plane<u32> labels;
    Plane<Cell> cells;
    List<Component> components;
    List<Bounds> objects;
    Bounds* pieces;
    BoxQuery* queries;
    u64 query_count;
};

struct Column {
    u16 count, top, bottom;

    INLINE int weight() const { return count + max(bottom - top, 0); }
};

struct StillSums {
    i64 edge, difference, inner_cells, now_now, model_model, now_model;

    INLINE bool is_light() const {
        const bool has_same_texture = inner_cells >= MIN_TEXTURE_CELLS && now_model > 0 &&
                                      (float)now_model * (float)now_model > MIN_SQUARED_CORRELATION * ((float)now_now * (float)model_model);
        return has_same_texture || 5 * edge < 3 * difference;
    }
};

struct ComponentSums {
    i64 cells, moved, outline_now, outline_in_model;
    StillSums still;
};

template <class Luma> INLINE int2 gradient(int x, int y, Luma luma) {
    return make_int2(luma(x + 1, y) - luma(x - 1, y), luma(x, y + 1) - luma(x, y - 1));
}

INLINE int dot(int2 a, int2 b) { return a.x * b.x + a.y * b.y; }

// Each warp takes a column, 32 rows at a time. Components are small, so the latency of dependent
// loads matters more than coalescing.
INLINE void measure_component(const BlobsJob& job, const Component& component, Column* columns, ComponentSums& sums) {
    const Bounds bounds = component.bounds;
    const int lane = threadIdx.x % 32;
    u32 cells = 0, moved = 0, outline_now = 0, outline_in_model = 0;
    StillSums still = {};
    bool has_still = false;
    for (int x = bounds.left + threadIdx.x / 32; x < bounds.right; x += THREADS / 32) {
        Column column = {0, 0xffff, 0};
        for (int top = bounds.top; top < bounds.bottom; top += 32) {
            const int y = top + lane;
            const bool member = y < bounds.bottom && job.labels.at(x, y) == component.label && job.mask.at(x, y);
            if (const u32 members = __ballot_sync(FULL_WARP, member))
                column = {(u16)(column.count + __popc(members)), (u16)min(column.top, top + __ffs(members) - 1),
                          (u16)(top + 32 - __clz(members))};
            if (!member) continue;
            const Cell cell = job.cells.at(x, y);
            const Plane<u8>& mask = job.mask;
            cells++, moved += cell.has_moved();
            const bool is_still = cell.age >= STILL_TICKS;
            has_still |= is_still;
            if (!mask.clamped(x - 1, y) | !mask.clamped(x + 1, y) | !mask.clamped(x, y - 1) | !mask.clamped(x, y + 1)) {
                const Cell now = job.frame.cell(x, y);
                outline_now += now.edge / UNITS_PER_LEVEL, outline_in_model += cell.edge / UNITS_PER_LEVEL;
                if (is_still) still.edge += now.edge / UNITS_PER_LEVEL, still.difference += abs(now.colour[0] - cell.colour[0]) / UNITS_PER_LEVEL;
            } else if (is_still) {
                // The neighbours belong to this component or to none, so no other block writes them.
                const int2 now = gradient(x, y, [&](int x, int y) { return (int)job.frame.luma.clamped(x, y); });
                const int2 model = gradient(x, y, [&](int x, int y) { return job.cells.clamped(x, y).colour[0] / UNITS_PER_LEVEL; });
                still.inner_cells++;
                still.now_now += dot(now, now), still.model_model += dot(model, model), still.now_model += dot(now, model);
            }
        }
        if (lane == 0) columns[x - bounds.left] = column;
    }
    const auto add = [&](i64& total, i64 value) {
        value = warp_sum(value);
        if (lane == 0) atomicAdd((u64*)&total, (u64)value);
    };
    add(sums.cells, cells), add(sums.moved, moved);
    add(sums.outline_now, outline_now), add(sums.outline_in_model, outline_in_model);
    if (!__ballot_sync(FULL_WARP, has_still)) return;
    add(sums.still.edge, still.edge), add(sums.still.difference, still.difference), add(sums.still.inner_cells, still.inner_cells);
    add(sums.still.now_now, still.now_now), add(sums.still.model_model, still.model_model), add(sums.still.now_model, still.now_model);
}

INLINE void absorb_into_model(const BlobsJob& job, const Component& component, int min_age) {
    const Bounds bounds = component.bounds;
    for (int y = bounds.top + threadIdx.x / 32; y < bounds.bottom; y += THREADS / 32)
        for (int x = bounds.left + threadIdx.x % 32; x < bounds.right; x += 32) {
            if (job.labels.at(x, y) != component.label || job.cells.at(x, y).age < min_age) continue;
            Cell cell = job.frame.cell(x, y);
            cell.noise = job.cells.at(x, y).noise;
            job.cells.at(x, y) = cell;
        }
}

INLINE int highest_of(const Column* columns, int start, int end) {
    int highest = 0;
    for (int x = start; x < end; x++) highest = max(highest, columns[x].weight());
    return highest;
}

INLINE Bounds trim(const Column* columns, int start, int end, int origin) {
    const int highest = highest_of(columns, start, end);
    if (highest == 0) return {};
    while (7 * columns[start].weight() <= highest) start++;
    while (7 * columns[end - 1].weight() <= highest) end--;
    int top = 0xffff, bottom = 0;
    for (int x = start; x < end; x++) top = min(top, columns[x].top), bottom = max(bottom, columns[x].bottom);
    return {(u16)(origin + start), (u16)top, (u16)(origin + end), (u16)bottom};
}

INLINE void split_at_valleys(const Column* columns, Bounds bounds, Bounds* pieces) {
    const int width = bounds.right - bounds.left, highest = highest_of(columns, 0, width);
    int count = 0, start = 0, peak = 0, valley = 0, valley_at = 0;
    for (int x = 0; x < width; x++) {
        const int weight = columns[x].weight(), lower_side = min(weight, peak);
        if (5 * lower_side >= 2 * highest && 3 * valley < 2 * lower_side && count + 1 < MAX_PIECES) {
            pieces[count++] = trim(columns, start, valley_at, bounds.left);
            start = valley_at, peak = 0;
        }
        if (weight > peak || weight < valley) peak = max(peak, weight), valley = weight, valley_at = x;
    }
    pieces[count] = trim(columns, start, width, bounds.left);
}

// Absorbs, ignores or splits each component. A job's blocks divide its components among them.
KERNEL(split_components, BlobsJob, THREADS) {
    const BlobsJob& job = batch.job();
    __shared__ Column columns[MAX_COLUMNS];
    __shared__ ComponentSums sums;
    for (u32 index = blockIdx.x; index < job.components.size(); index += gridDim.x) {
        const Component component = job.components.items[index];
        Bounds* pieces = job.pieces + index * MAX_PIECES;
        if (threadIdx.x == 0) sums = {};
        if (threadIdx.x < MAX_PIECES) pieces[threadIdx.x] = {};
        __syncthreads();
        measure_component(job, component, columns, sums);
        __syncthreads();
        const bool is_ghost = 5 * sums.outline_in_model > 6 * sums.outline_now;
        if (is_ghost || sums.still.is_light()) absorb_into_model(job, component, is_ghost ? 0 : STILL_TICKS);
        if (!is_ghost && threadIdx.x == 0 && 5 * sums.moved >= sums.cells) split_at_valleys(columns, component.bounds, pieces);
        __syncthreads();
    }
}

// Compacts the pieces into the list of objects, with one thread per component.
KERNEL(list_objects, BlobsJob, THREADS) {
    const BlobsJob& job = batch.job();
    const Bounds* pieces = job.pieces + threadIdx.x * MAX_PIECES;
    const int slots = threadIdx.x < job.components.size() ? MAX_PIECES : 0;
    u32 count = 0;
    for (int i = 0; i < slots; i++) count += pieces[i].right != 0;
    auto [slot, total] = block_scan<THREADS>(count);
    for (int i = 0; i < slots; i++)
        if (pieces[i].right != 0 && slot < job.objects.capacity) job.objects.items[slot++] = pieces[i];
    if (threadIdx.x == 0) job.objects.set_found(total);

    __syncthreads();
    for (u32 index = threadIdx.x; index < job.query_count; index += THREADS) {
        const Bounds box = index < job.objects.size() ? job.objects.items[index] : Bounds{};
        job.queries[index] = {{2.f * box.left, 2.f * box.top, 2.f * (box.right - box.left), 2.f * (box.bottom - box.top)}, 0};
    }
}
