// Camera motion by RANSAC, with one block per image and one thread per hypothesis.
// src/backend/cpu/camera_motion.rs does the same arithmetic in the same order, and explains the
// constants.
#include "block.cuh"
#include "corners.cuh"

constexpr int HYPOTHESES = 128, MAX_PAIRS = 1024, GRID = 8;
constexpr int MIN_INLIERS = 10, MIN_CELLS = 10, MIN_COLUMNS = 5, MIN_ROWS = 3;
constexpr float LOOSE = 1, TIGHT = 0.5f, MIN_SHIFT = 0.125f;

struct CameraMotionJob {
    List<PointPair> pairs;
    Similarity* motion;
    int width, height;
};

struct Sums {
    i64 count, x, y, u, v, squares, dot, cross;

    INLINE void add(const PointPair& pair) {
        const i64 px = pair.from.x, py = pair.from.y, pu = pair.shift.x, pv = pair.shift.y;
        count += 1, x += px, y += py, u += pu, v += pv;
        squares += px * px + py * py, dot += px * pu + py * pv, cross += px * pv - py * pu;
    }

    INLINE Sums over_warp() const {
        return {warp_sum(count), warp_sum(x),       warp_sum(y),       warp_sum(u),
                warp_sum(v),     warp_sum(squares), warp_sum(dot), warp_sum(cross)};
    }

    INLINE Similarity fit() const {
        const double n = count, sx = x, sy = y, su = u, sv = v;
        const double variance = fmax(n * squares - (sx * sx + sy * sy), 1.0);
        const double zoom = (n * dot - (sx * su + sy * sv)) / variance;
        const double rotation = (n * cross - (sx * sv - sy * su)) / variance;
        return {float(1 + zoom), float(rotation), float((su - zoom * sx + rotation * sy) / (n * SUBPIXELS)),
                float((sv - rotation * sx - zoom * sy) / (n * SUBPIXELS))};
    }
};

INLINE bool is_inlier(const Similarity& motion, const PointPair& pair, float tolerance) {
    constexpr float PIXEL = 1.0f / SUBPIXELS;
    const float2 shift = motion.shift_at(pair.from.x * PIXEL, pair.from.y * PIXEL);
    const float dx = shift.x - pair.shift.x * PIXEL, dy = shift.y - pair.shift.y * PIXEL;
    return dx * dx + dy * dy <= tolerance * tolerance;
}

INLINE bool is_widespread(u64 covered) {
    u32 columns = 0, rows = 0;
    for (int row = 0; row < GRID; row++) {
        const u32 cells = covered >> GRID * row & 255;
        columns |= cells, rows += cells != 0;
    }
    return __popcll(covered) >= MIN_CELLS && __popc(columns) >= MIN_COLUMNS && rows >= MIN_ROWS;
}

// Compacts the tracked pairs in order, and computes each one's coverage cell. Returns their number.
INLINE int load_tracked(const CameraMotionJob& job, PointPair* pairs, u8* cells) {
    int count = 0;
    for (u32 first = 0; first < job.pairs.size(); first += HYPOTHESES) {
        const u32 index = first + threadIdx.x;
        const bool tracked = index < job.pairs.size() && job.pairs.items[index].is_tracked();
        const Scan<int> scan = block_scan<HYPOTHESES, int>(tracked);
        if (tracked) {
            const PointPair pair = pairs[count + scan.before] = job.pairs.items[index];
            const auto along = [](int at, int side) { return clamp(at / SUBPIXELS * GRID / side, 0, GRID - 1); };
            cells[count + scan.before] = along(pair.from.y, job.height) * GRID + along(pair.from.x, job.width);
        }
        count += scan.total;
    }
    return count;
}

// Refines the transform by least squares over its inliers. One warp calls this.
INLINE Similarity refined(Similarity motion, const PointPair* pairs, int count) {
#pragma unroll 1
    for (int round = 0; round < 3; round++) {
        Sums sums = {};
        for (int index = threadIdx.x % 32; index < count; index += 32)
            if (is_inlier(motion, pairs[index], round < 2 ? LOOSE : TIGHT)) sums.add(pairs[index]);
        sums = sums.over_warp();
        if (sums.count >= MIN_INLIERS) motion = sums.fit();
    }
    return motion;
}

KERNEL(camera_motion, CameraMotionJob, HYPOTHESES) {
    const CameraMotionJob& job = batch.job();
    __shared__ PointPair pairs[MAX_PAIRS];
    __shared__ u8 cells[MAX_PAIRS];
    __shared__ u32 best_rank;
    __shared__ Similarity best;
    if (threadIdx.x == 0) best_rank = 0, *job.motion = {1, 0, 0, 0};
    const int count = load_tracked(job, pairs, cells);
    if (count < MIN_INLIERS) return;
    __syncthreads();

    Sums two = {};
    two.add(pairs[__umulhi((threadIdx.x + 1) * 0xc13fa9a9, count)]);
    two.add(pairs[__umulhi((threadIdx.x + 1) * 0x91e10da5, count)]);
    const Similarity hypothesis = two.fit();
    u64 covered = 0;
    int inliers = 0;
    for (int index = 0; index < count; index++)
        if (is_inlier(hypothesis, pairs[index], LOOSE)) covered |= 1ull << cells[index], inliers++;
    const u32 rank = (__popcll(covered) * 2 * MAX_PAIRS + inliers) * HYPOTHESES + threadIdx.x;
    atomicMax(&best_rank, rank);
    __syncthreads();

    if (rank == best_rank) best = hypothesis;
    const bool accepted = rank == best_rank && inliers >= max(MIN_INLIERS, count / 4) && is_widespread(covered);
    if (!__syncthreads_or(accepted) || threadIdx.x >= 32) return;
    const Similarity motion = refined(best, pairs, count);
    const float2 shift = motion.shift_at(threadIdx.x % 2 * job.width, threadIdx.x / 2 % 2 * job.height);
    if (__any_sync(FULL_WARP, shift.x * shift.x + shift.y * shift.y > MIN_SHIFT * MIN_SHIFT) && threadIdx.x == 0) *job.motion = motion;
}
