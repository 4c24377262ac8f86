// Dense Inverse Search (DIS). src/backend/cpu/flow is the reference, and explains the constants.
// Vectors are in 32nds of a pixel, and pixel errors in 16ths of a grey level.
#include "common.cuh"

constexpr int SIDE = 8;
constexpr float PIXELS = 64;
constexpr int MAX_STEPS = 4, CONVERGED_STEP = 2, MIN_START_DISTANCE = 8;
constexpr float MAX_STEP = 64, DAMPING = 200, RELATIVE_DAMPING = 0.03f;
constexpr float MIN_TEXTURE = 3 * PIXELS, COST_PER_TEXTURE = 0.2f * 256, NOISE_COST = 4 * 256 * PIXELS;
constexpr float MAX_DISAGREEMENT = 16;

// A subpixel offset: its whole pixels, and the bilinear weights of the next column and row in
// 16ths.
struct SubpixelOffset {
    int x, y, right, lower;

    INLINE SubpixelOffset(int2 offset) {
        const int across = (offset.x + 1) >> 1, down = (offset.y + 1) >> 1;
        x = across >> 4, y = down >> 4, right = across & 15, lower = down & 15;
    }
};

// Twelve bytes of a row, of which the first ten are pixels from x on.
struct Strip {
    u32 words[3];

    INLINE Strip(const Plane<u8>& image, int x, int y) {
        const u8* row = image.row(clamp(y, 0, image.height - 1));
        if (x >= 0 && x + 10 <= image.width) {
            const u32* aligned = (const u32*)(row + (x & ~3));
            const u32 shift = 8 * (x & 3), last = shift == 24 ? aligned[3] : 0;
            const u32 first = aligned[0], second = aligned[1], third = aligned[2];
            words[0] = __funnelshift_r(first, second, shift);
            words[1] = __funnelshift_r(second, third, shift);
            words[2] = __funnelshift_r(third, last, shift);
        } else {
            words[0] = words[1] = words[2] = 0;
#pragma unroll
            for (int i = 0; i < 10; i++) words[i / 4] |= row[clamp(x + i, 0, image.width - 1)] << 8 * (i % 4);
        }
    }

    INLINE int operator[](int i) const { return words[i / 4] >> 8 * (i % 4) & 255; }

    // Pixels i and i + 1, in the two low bytes.
    INLINE u32 pair(int i) const { return __funnelshift_r(words[i / 4], words[i / 4 + 1], 8 * (i % 4)); }
};

struct Fit {
    int2 offset;
    float cost, slope_x, slope_y;
};

// Eight neighbouring lanes share a patch, one row each. They all take the same branches.
struct Patch {
    int x, y;  // of this lane's row
    u32 lanes;
    int pixels[SIDE], across[SIDE], down[SIDE];
    float mean_x, mean_y, xx, xy, yy, texture;

    INLINE float total(int value) const {
        for (int distance = SIDE / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(lanes, value, distance);
        return value;
    }

    INLINE Patch(const Plane<u8>& image, int2 corner) : x(corner.x), y(corner.y + threadIdx.x % SIDE) {
        lanes = 0xffu << (threadIdx.x & 24);
        const Strip above(image, x - 1, y - 1), middle(image, x - 1, y), below(image, x - 1, y + 1);
        int sum_x = 0, sum_y = 0, sum_xx = 0, sum_xy = 0, sum_yy = 0;
#pragma unroll
        for (int i = 0; i < SIDE; i++) {
            pixels[i] = 16 * middle[i + 1];
            const int gx = across[i] = middle[i + 2] - middle[i], gy = down[i] = below[i + 1] - above[i + 1];
            sum_x += gx, sum_y += gy, sum_xx += gx * gx, sum_xy += gx * gy, sum_yy += gy * gy;
        }
        const float total_x = total(sum_x), total_y = total(sum_y);
        mean_x = total_x / PIXELS, mean_y = total_y / PIXELS;
        xx = total(sum_xx) - total_x * mean_x;
        xy = total(sum_xy) - total_x * mean_y;
        yy = total(sum_yy) - total_y * mean_y;
        texture = xx + yy;
        const float damping = DAMPING + RELATIVE_DAMPING * texture;
        xx += damping, yy += damping;
    }

    INLINE Fit fit(const Plane<u8>& image, int2 offset) const {
        const SubpixelOffset at(offset);
        const Strip upper(image, x + at.x, y + at.y), lower(image, x + at.x, y + at.y + 1);
        const u32 weights = (16 - at.right) | at.right << 8;
        int sum = 0, squares = 0, slope_x = 0, slope_y = 0;
#pragma unroll
        for (int i = 0; i < SIDE; i++) {
            const int top = __dp4a(upper.pair(i), weights, 0u), bottom = __dp4a(lower.pair(i), weights, 0u);
            const int error = (((16 - at.lower) * top + at.lower * bottom + 8) >> 4) - pixels[i];
            sum += error, squares += error * error, slope_x += error * across[i], slope_y += error * down[i];
        }
        const float errors = total(sum);
        const float cost = total(squares) - errors * (errors / PIXELS);
        const float along_x = total(slope_x) - errors * mean_x;
        return {offset, cost, along_x, total(slope_y) - errors * mean_y};
    }

    INLINE int2 step(const Fit& fit) const {
        const float scale = -4 / (xx * yy - xy * xy);
        const auto to_int = [&](float step) { return __float2int_rn(clamp(step * scale, -MAX_STEP, MAX_STEP)); };
        return make_int2(to_int(yy * fit.slope_x - xy * fit.slope_y), to_int(xx * fit.slope_y - xy * fit.slope_x));
    }
};

struct SearchJob {
    Plane<u8> before, after;
    Plane<float> coarser[2];  // null at the coarsest level
    Plane<float> matched[2];
    Plane<u8> trusted;
};

KERNEL(search, SearchJob, 128) {
    const SearchJob& job = batch.job();
    const int x = grid_x() / SIDE, y = grid_y();
    if (!job.trusted.contains(x, y)) return;
    const int2 corner = make_int2(max(min(4 * x - 2, job.before.width - SIDE), 0),
                                  max(min(4 * y - 2, job.before.height - SIDE), 0));

    // Five of the lanes each fetch one starting point from the coarser level.
    const int lane = threadIdx.x % SIDE;
    int2 own_start = make_int2(0, 0);
    if (job.coarser[0].values && lane < 5) {
        const int column = x / 2 + 2 * ((lane == 2) - (lane == 1)), row = y / 2 + 2 * ((lane == 4) - (lane == 3));
        own_start = make_int2(2 * job.coarser[0].clamped(column, row), 2 * job.coarser[1].clamped(column, row));
    }
    const Patch patch(job.before, corner);

    // Starting points and Gauss-Newton steps share one loop, so that a warp's four patches are
    // evaluated together.
    Fit best = {{}, 3e38f};
    for (int iteration = 0; iteration < 5 + MAX_STEPS; iteration++) {
        int2 next;
        if (iteration < 5) {
            next.x = __shfl_sync(patch.lanes, own_start.x, iteration, SIDE);
            next.y = __shfl_sync(patch.lanes, own_start.y, iteration, SIDE);
            if (iteration > 0 && abs(next.x - best.offset.x) + abs(next.y - best.offset.y) < MIN_START_DISTANCE) continue;
        } else {
            const int2 step = patch.step(best);
            next = make_int2(((best.offset.x + 1) & ~1) + step.x, ((best.offset.y + 1) & ~1) + step.y);
            if (abs(step.x) + abs(step.y) <= CONVERGED_STEP) {
                best.offset = next;
                break;
            }
        }
        const Fit fit = patch.fit(job.after, next);
        if (fit.cost < best.cost) best = fit;
        else if (iteration >= 5) break;
    }
    if (lane != 0) return;
    const bool inside = job.after.contains(corner.x + 4 + (best.offset.x >> 5), corner.y + 4 + (best.offset.y >> 5));
    const bool fits = best.cost < COST_PER_TEXTURE * patch.texture + NOISE_COST;
    job.matched[0].at(x, y) = best.offset.x;
    job.matched[1].at(x, y) = best.offset.y;
    job.trusted.at(x, y) = inside && fits && patch.texture > MIN_TEXTURE;
}

struct DensifyJob {
    Plane<u8> before, after;
    Plane<float> grid[2];
    Plane<short2> field;
    float scale;
    u32 unused;
};

INLINE float weight(const DensifyJob& job, int x, int y, int2 offset) {
    const SubpixelOffset at(offset);
    const auto blend = [&](int row) {
        return (16 - at.right) * job.after.clamped(x + at.x, row) + at.right * job.after.clamped(x + at.x + 1, row);
    };
    const int warped = ((16 - at.lower) * blend(y + at.y) + at.lower * blend(y + at.y + 1) + 8) >> 4;
    const int error = abs(warped - 16 * job.before.at(x, y)) + 16;
    return 1 / (float)(error * error);
}

// A thread takes a column of the four pixels that lie between two rows of patches.
KERNEL(densify, DensifyJob, 128) {
    const DensifyJob& job = batch.job();
    const int x = grid_x(), lower = grid_y();
    if (!job.field.contains(x, max(4 * lower - 2, 0))) return;
    float patches[2][4];
    bool agree = true;
#pragma unroll
    for (int axis = 0; axis < 2; axis++) {
        float* four = patches[axis];
#pragma unroll
        for (int i = 0; i < 4; i++) four[i] = job.grid[axis].clamped(((x + 2) >> 2) - 1 + i % 2, lower - 1 + i / 2);
        agree &= fabsf(four[0] - four[1]) + fabsf(four[0] - four[2]) + fabsf(four[0] - four[3]) <= MAX_DISAGREEMENT;
    }
    const auto to_int = [&](float value) { return clamp(__float2int_rn(value * job.scale), -32768, 32767); };
    const auto mean = [&](const float* four) { return to_int((four[0] + four[1] + four[2] + four[3]) * 0.25f); };
    short2 vector = make_short2(mean(patches[0]), mean(patches[1]));
    for (int y = max(4 * lower - 2, 0); y < min(4 * lower + 2, (int)job.field.height); y++) {
        if (!agree) {
            float total = 0, across = 0, down = 0;
#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float patch_weight = weight(job, x, y, make_int2(patches[0][i], patches[1][i]));
                total += patch_weight, across += patch_weight * patches[0][i], down += patch_weight * patches[1][i];
            }
            vector = make_short2(to_int(across / total), to_int(down / total));
        }
        job.field.at(x, y) = vector;
    }
}
