// Pyramidal Lucas-Kanade, with one warp per corner. src/backend/cpu/lucas_kanade.rs does the same
// arithmetic in the same order, and explains the constants.
#include "corners.cuh"

constexpr int LEVELS = 4, THREADS = 128, MAX_STEPS = 8;
constexpr int SIDE = 16, EACH = SIDE * SIDE / 32;  // a lane has half a column
constexpr int CONVERGED_FINEST = SUBPIXELS / 16, CONVERGED_COARSE = SUBPIXELS / 2, MAX_BACKWARD_ERROR = SUBPIXELS / 2;
constexpr float AREA = SIDE * SIDE, MAX_STEP = 4 * SUBPIXELS, STEP_SCALE = SUBPIXELS / 8, MIN_TEXTURE = 4 * AREA;

struct TrackJob {
    Plane<u8> pyramids[2][LEVELS];
    List<Corner> corners;
    List<PointPair> pairs;
    u64 level_count;
};

template <int ROWS> INLINE void sample(const Plane<u8>& image, int x, int y, int (&samples)[ROWS]) {
    const int lane = threadIdx.x % 32;
    const int left = (x >> 8) - SIDE / 2 + lane % SIDE, top = (y >> 8) - SIDE / 2 + lane / SIDE * EACH;
    const int across = x & 255, down = y & 255, both = (across * down + 128) >> 8;
    const u8* first = image.values + clamp(left, 0, image.width - 1);
    const u8* second = image.values + clamp(left + 1, 0, image.width - 1);
    int upper = 0;
#pragma unroll
    for (int i = 0; i <= ROWS; i++) {
        const int row = clamp(top + i, 0, image.height - 1) * image.pitch;
        const int a = __ldg(first + row), b = __ldg(second + row);
        if (i > 0) samples[i - 1] = (upper + (down - both) * a + both * b) >> 3;
        upper = (256 - across - down + both) * a + (across - both) * b;
    }
}

INLINE float dot(const int (&a)[EACH], const int (&b)[EACH]) {
    int total = 0;
#pragma unroll
    for (int i = 0; i < EACH; i++) total += a[i] * b[i];
    return warp_sum(total);
}

INLINE float sum(const int (&values)[EACH]) {
    int total = 0;
#pragma unroll
    for (int i = 0; i < EACH; i++) total += values[i];
    return warp_sum(total);
}

// Refines `shift` on one level. Returns false if the window has too little texture.
INLINE bool refine(const Plane<u8>& from, const Plane<u8>& to, int x, int y, int converged_step, int2& shift) {
    int tall[EACH + 2], left[EACH], across[EACH], down[EACH];
    sample(from, x, y - SUBPIXELS, tall);
    sample(from, x - SUBPIXELS, y, left);
    sample(from, x + SUBPIXELS, y, across);
#pragma unroll
    for (int i = 0; i < EACH; i++) {
        across[i] = (across[i] - left[i]) >> 4;
        down[i] = (tall[i + 2] - tall[i]) >> 4;
    }
    const float sum_x = sum(across), sum_y = sum(down), mean_x = sum_x / AREA, mean_y = sum_y / AREA;
    const float xx = dot(across, across) - mean_x * sum_x, xy = dot(across, down) - mean_x * sum_y;
    const float yy = dot(down, down) - mean_y * sum_y, determinant = xx * yy - xy * xy;
    if (!(determinant > MIN_TEXTURE * fmaxf(xx + yy, 1))) return false;

    const float scale = STEP_SCALE / determinant;
    const auto to_int = [&](float step) { return __float2int_rn(clamp(step * scale, -MAX_STEP, MAX_STEP)); };
#pragma unroll 1
    for (int count = 0; count < MAX_STEPS; count++) {
        int errors[EACH];
        sample(to, x + shift.x, y + shift.y, errors);
#pragma unroll
        for (int i = 0; i < EACH; i++) errors[i] = tall[i + 1] - errors[i];
        const float total = sum(errors);
        const float mismatch_x = dot(across, errors) - mean_x * total, mismatch_y = dot(down, errors) - mean_y * total;
        const int step_x = to_int(yy * mismatch_x - xy * mismatch_y), step_y = to_int(xx * mismatch_y - xy * mismatch_x);
        shift = make_int2(shift.x + step_x, shift.y + step_y);
        if (max(abs(step_x), abs(step_y)) < converged_step) break;
    }
    return true;
}

INLINE int2 track_forward_backward(const TrackJob& job, int2 point) {
    const int2 lost = make_int2(LOST, LOST);
    int2 forward, shift;
#pragma unroll 1
    for (int direction = 0; direction < 2; direction++) {
        if (direction == 1) {
            forward = shift;
            point = make_int2(point.x + forward.x, point.y + forward.y);
            if (!job.pyramids[1][0].contains(point.x >> 8, point.y >> 8)) return lost;
        }
        shift = make_int2(0, 0);
#pragma unroll 1
        for (int level = job.level_count - 1; level >= 0; level--) {
            shift = make_int2(2 * shift.x, 2 * shift.y);
            const bool textured = refine(job.pyramids[direction][level], job.pyramids[1 - direction][level], point.x >> level,
                                         point.y >> level, level ? CONVERGED_COARSE : CONVERGED_FINEST, shift);
            if (!textured && level == 0) return lost;
        }
    }
    return max(abs(forward.x + shift.x), abs(forward.y + shift.y)) <= MAX_BACKWARD_ERROR ? forward : lost;
}

KERNEL(lucas_kanade, TrackJob, THREADS) {
    const TrackJob& job = batch.job();
    const u32 index = grid_x() / 32;
    if (grid_x() == 0) job.pairs.set_found(job.corners.size());
    if (index >= job.corners.size()) return;
    const Corner corner = job.corners.items[index];
    const int2 from = make_int2(corner.x * SUBPIXELS + SUBPIXELS / 2, corner.y * SUBPIXELS + SUBPIXELS / 2);
    const int2 shift = track_forward_backward(job, from);
    if (threadIdx.x % 32 == 0) job.pairs.items[index] = {from, shift};
}
