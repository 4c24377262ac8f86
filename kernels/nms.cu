// Postprocessing for a detector. `score_candidates` thresholds every row, and `suppress` runs
// greedy non-maximum suppression (NMS) on those that pass. See src/ops/nms.rs.
#include "tensor.cuh"

constexpr int THREADS = 256;

enum Scoring : u32 { OBJECTNESS, BEST, SOFTMAX, SIGMOID, LISTED };
enum BoxEncoding : u32 { GRID, CENTRE, FRACTIONS, CORNERS };

struct Box {
    float x, y, width, height;

    static INLINE Box around(float x, float y, float width, float height) { return {x - width / 2, y - height / 2, width, height}; }

    INLINE float area() const { return width * height; }
    INLINE Box scaled(float across, float down) const { return {x * across, y * down, width * across, height * down}; }

    INLINE Box intersection(const Box& other) const {
        const float left = fmaxf(x, other.x), top = fmaxf(y, other.y);
        const float right = fminf(x + width, other.x + other.width), bottom = fminf(y + height, other.y + other.height);
        return {left, top, fmaxf(right - left, 0.0f), fmaxf(bottom - top, 0.0f)};
    }

    INLINE float iou(const Box& other) const {
        const float common = intersection(other).area();
        return common > 0.0f ? common / (area() + other.area() - common) : 0.0f;
    }
};

struct ScoredBox {
    Box box;
    float score;  // 0 once a candidate is selected or suppressed
    u32 label;    // the class; a candidate adds its row times the number of classes

    // The sort key. It is unique, so the result does not depend on the order in which threads
    // appended their candidates.
    INLINE u64 rank() const { return (u64)__float_as_uint(score) << 32 | ~label; }
};

struct StridedView {
    u32 output, first, row_step, column_step;

    INLINE int index(u32 row, u32 column) const { return first + row * row_step + column * column_step; }
};

struct OutputHead {
    Scoring scoring;
    BoxEncoding boxes;
    u32 rows, classes, width, height;
    StridedView coordinates, scores, extra;
    float iou_threshold;
};

struct NmsJob {
    TensorSlot coordinates, scores, extra;
    List<ScoredBox> candidates, detections;
    const u8* class_mask;
    OutputHead head;
    float threshold;
    float origin_x, origin_y, scale_x, scale_y;
    Box bounds;
};

INLINE Box input_box(const NmsJob& job, u32 row) {
    const OutputHead& head = job.head;
    float v[4];
    for (int column = 0; column < 4; column++) v[column] = job.coordinates.load(head.coordinates.index(row, column));
    if (head.boxes == CORNERS) return {v[0], v[1], v[2] - v[0], v[3] - v[1]};
    if (head.boxes != GRID) {
        const Box box = Box::around(v[0], v[1], v[2], v[3]);
        return head.boxes == FRACTIONS ? box.scaled(head.width, head.height) : box;
    }
    for (u32 stride = 8;; stride *= 2) {
        const u32 across = (head.width + stride - 1) / stride, cells = across * ((head.height + stride - 1) / stride);
        if (row < cells)
            return Box::around((row % across + v[0]) * stride, (row / across + v[1]) * stride, expf(v[2]) * stride, expf(v[3]) * stride);
        row -= cells;
    }
}

__device__ __noinline__ void append(const NmsJob& job, u32 row, u32 label, float score) {
    Box box = input_box(job, row);
    box = Box{box.x - job.origin_x, box.y - job.origin_y, box.width, box.height}.scaled(job.scale_x, job.scale_y);
    if (!isfinite((box.x + box.width) + (box.y + box.height)) || box.intersection(job.bounds).area() <= 0.0f) return;
    job.candidates.items[atomicAdd(job.candidates.counts, 1)] = {box, score, row * job.head.classes + label};
}

KERNEL(score_candidates, NmsJob, THREADS) {
    const NmsJob& job = batch.job();
    const OutputHead& head = job.head;
    // A sigmoid head has a thread for each score, and the others one for each row.
    const u32 row = head.scoring == SIGMOID ? grid_x() / head.classes : grid_x();
    if (row >= head.rows) return;
    const auto score_of = [&](u32 column) { return job.scores.load(head.scores.index(row, column)); };
    const float extra = job.extra.load(head.extra.index(row, 0));

    u32 label = 0;
    float score;
    if (head.scoring == SIGMOID) {
        label = grid_x() % head.classes;
        score = 1.0f / (1.0f + expf(-score_of(label)));
    } else if (head.scoring == LISTED) {
        if (!(extra >= 0.0f && extra < head.classes)) return;
        label = extra;
        score = score_of(0);
    } else {
        // Nearly every row of YOLOX returns here, without reading its class scores.
        if (head.scoring == OBJECTNESS && !(extra > job.threshold)) return;
        score = score_of(0);
        for (u32 column = 1; column < head.classes; column++) {
            const float next = score_of(column);
            if (next > score) score = next, label = column;
        }
        if (head.scoring == OBJECTNESS) score *= extra;
        if (head.scoring == SOFTMAX) {
            float denominator = 0.0f;
            for (u32 column = 0; column <= head.classes; column++) denominator += expf(score_of(column) - score);
            score = 1.0f / denominator;
        }
    }
    if (score > job.threshold && job.class_mask[label]) append(job, row, label, score);
}

INLINE bool is_output_nan(const NmsJob& job) {
    const auto is_nan = [&](u32 row) { return isnan(job.scores.load(job.head.scores.index(row, 0))); };
    return is_nan(0) && is_nan(job.head.rows / 2) && is_nan(job.head.rows - 1);
}

// One block per frame. Each iteration selects the best remaining candidate, so nothing is sorted
// and the time is proportional to the number of boxes kept. Each candidate belongs to one thread.
KERNEL(suppress, NmsJob, THREADS) {
    const NmsJob& job = batch.job();
    const u32 count = job.candidates.size(), classes = job.head.classes;
    const bool suppresses = job.head.iou_threshold < 1.0f;
    __shared__ u64 warp_ranks[THREADS / 32];
    __shared__ ScoredBox selected;

    u32 kept = 0, my_index = 0;
    u64 my_rank = 0;
    for (bool stale = true; kept < job.detections.capacity; kept++) {
        if (stale) {
            my_rank = 0;
            for (u32 index = threadIdx.x; index < count; index += THREADS) {
                ScoredBox& candidate = job.candidates.items[index];
                if (candidate.score == 0.0f) continue;
                if (suppresses && kept > 0 && candidate.label % classes == selected.label &&
                    selected.box.iou(candidate.box) > job.head.iou_threshold)
                    candidate.score = 0.0f;
                else if (candidate.rank() > my_rank)
                    my_rank = candidate.rank(), my_index = index;
            }
        }
        u64 best = my_rank;
        for (int distance = 16; distance > 0; distance /= 2) best = max(best, __shfl_xor_sync(FULL_WARP, best, distance));
        if (threadIdx.x % 32 == 0) warp_ranks[threadIdx.x / 32] = best;
        __syncthreads();
        for (const u64 rank : warp_ranks) best = max(best, rank);
        if (best == 0) break;

        if (best == my_rank) {
            ScoredBox& candidate = job.candidates.items[my_index];
            selected = {candidate.box, candidate.score, candidate.label % classes};
            job.detections.items[kept] = {selected.box.intersection(job.bounds), selected.score, selected.label};
            candidate.score = 0.0f;
        }
        stale = suppresses || best == my_rank;
        __syncthreads();
    }
    // After this barrier every thread has read the count, so it can be cleared for the next batch.
    __syncthreads();
    if (threadIdx.x != 0) return;
    if (is_output_nan(job)) {
        if (job.detections.capacity > 0) job.detections.items[0] = {{0.0f, 0.0f, 0.0f, 0.0f}, 0.0f, ~0u};
        kept = 1;
    }
    job.detections.set_found(kept), job.candidates.set_found(0);
}
