// The camera's own motion: a block to a picture, and a thread to a guess.
// src/backend/cpu/camera.rs does the same arithmetic in the same order, and explains the constants.
#include "block.cuh"
#include "corners.cuh"

constexpr int GUESSES = 128, MAX_PAIRS = 1024, GRID = 8;
constexpr int LEAST_PAIRS = 10, LEAST_CELLS = 10, LEAST_COLUMNS = 5, LEAST_ROWS = 3;
constexpr float LOOSE = 1, TIGHT = 0.5f, STILL = 0.125f;

struct CameraJob {
    List<Pair> pairs;
    Similarity* motion;
    int width, height;
};

struct Sums {
    i64 count, x, y, u, v, squares, outward, around;

    INLINE void add(const Pair& pair) {
        const i64 px = pair.from.x, py = pair.from.y, pu = pair.shift.x, pv = pair.shift.y;
        count += 1, x += px, y += py, u += pu, v += pv;
        squares += px * px + py * py, outward += px * pu + py * pv, around += px * pv - py * pu;
    }

    INLINE Sums over_warp() const {
        return {warp_sum(count), warp_sum(x),       warp_sum(y),       warp_sum(u),
                warp_sum(v),     warp_sum(squares), warp_sum(outward), warp_sum(around)};
    }

    INLINE Similarity fit() const {
        const double n = count, sx = x, sy = y, su = u, sv = v;
        const double spread = fmax(n * squares - (sx * sx + sy * sy), 1.0);
        const double zoom = (n * outward - (sx * su + sy * sv)) / spread;
        const double turn = (n * around - (sx * sv - sy * su)) / spread;
        return {float(1 + zoom), float(turn), float((su - zoom * sx + turn * sy) / (n * SUBPIXELS)),
                float((sv - turn * sx - zoom * sy) / (n * SUBPIXELS))};
    }
};

INLINE bool agrees(const Similarity& motion, const Pair& pair, float tolerance) {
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
    return __popcll(covered) >= LEAST_CELLS && __popc(columns) >= LEAST_COLUMNS && rows >= LEAST_ROWS;
}

// Packs the tracked pairs, in order, each with its cell. Returns how many there are.
INLINE int load_tracked(const CameraJob& job, Pair* pairs, u8* cells) {
    int count = 0;
    for (u32 first = 0; first < job.pairs.size(); first += GUESSES) {
        const u32 index = first + threadIdx.x;
        const bool tracked = index < job.pairs.size() && job.pairs.items[index].is_tracked();
        const Scan<int> scan = block_scan<GUESSES, int>(tracked);
        if (tracked) {
            const Pair pair = pairs[count + scan.before] = job.pairs.items[index];
            const auto along = [](int at, int side) { return clamp(at / SUBPIXELS * GRID / side, 0, GRID - 1); };
            cells[count + scan.before] = along(pair.from.y, job.height) * GRID + along(pair.from.x, job.width);
        }
        count += scan.total;
    }
    return count;
}

// By one warp.
INLINE Similarity refined(Similarity motion, const Pair* pairs, int count) {
#pragma unroll 1
    for (int round = 0; round < 3; round++) {
        Sums sums = {};
        for (int index = threadIdx.x % 32; index < count; index += 32)
            if (agrees(motion, pairs[index], round < 2 ? LOOSE : TIGHT)) sums.add(pairs[index]);
        sums = sums.over_warp();
        if (sums.count >= LEAST_PAIRS) motion = sums.fit();
    }
    return motion;
}

KERNEL(camera_motion, CameraJob, GUESSES) {
    const CameraJob& job = batch.mine();
    __shared__ Pair pairs[MAX_PAIRS];
    __shared__ u8 cells[MAX_PAIRS];
    __shared__ u32 best_rank;
    __shared__ Similarity best;
    if (threadIdx.x == 0) best_rank = 0, *job.motion = {1, 0, 0, 0};
    const int count = load_tracked(job, pairs, cells);
    if (count < LEAST_PAIRS) return;
    __syncthreads();

    Sums two = {};
    two.add(pairs[__umulhi((threadIdx.x + 1) * 0xc13fa9a9, count)]);
    two.add(pairs[__umulhi((threadIdx.x + 1) * 0x91e10da5, count)]);
    const Similarity guess = two.fit();
    u64 covered = 0;
    int agreeing = 0;
    for (int index = 0; index < count; index++)
        if (agrees(guess, pairs[index], LOOSE)) covered |= 1ull << cells[index], agreeing++;
    const u32 rank = (__popcll(covered) * 2 * MAX_PAIRS + agreeing) * GUESSES + threadIdx.x;
    atomicMax(&best_rank, rank);
    __syncthreads();

    if (rank == best_rank) best = guess;
    const bool convincing = rank == best_rank && agreeing >= max(LEAST_PAIRS, count / 4) && is_widespread(covered);
    if (!__syncthreads_or(convincing) || threadIdx.x >= 32) return;
    const Similarity motion = refined(best, pairs, count);
    const float2 shift = motion.shift_at(threadIdx.x % 2 * job.width, threadIdx.x / 2 % 2 * job.height);
    if (__any_sync(FULL_WARP, shift.x * shift.x + shift.y * shift.y > STILL * STILL) && threadIdx.x == 0) *job.motion = motion;
}
