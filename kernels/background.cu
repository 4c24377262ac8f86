// The running background. src/backend/cpu/background.rs is the reference, and explains the constants.
#include "background.cuh"
#include "field.cuh"

constexpr int NODE_SPACING = 32, UNIT_GAIN = 256, PEDESTAL = 64 * LEVEL, SUDDEN_GAIN = 12, LEAST_SAMPLES = 16;
constexpr int FAST = 16, GRACE = 32;

struct BackgroundJob {
    Scene scene;
    Field flow;
    Plane<Cell> after;
    Plane<int> gains;
    Plane<u8> mask;
    const Cell* before;  // laid out as `after`; null on the first frame
    const float2* owed_before;
    float2* owed_after;
    const Similarity* camera;
    u16 threshold, elapsed, hold, rate;
};

// The cell that the camera has brought to a place, and the flow there less the camera's.
INLINE bool recall(const BackgroundJob& job, const Similarity& camera, int x, int y, Cell& cell, int2& flow) {
    flow = make_int2(0, 0);
    if (moves(camera)) {
        const float2 drift = camera.shift_at(2 * x + 1, 2 * y + 1), owed = *job.owed_before;
        x -= whole(drift.x * 0.5f + owed.x), y -= whole(drift.y * 0.5f + owed.y);
        flow = make_int2(-whole(drift.x * UNITS_PER_PIXEL), -whole(drift.y * UNITS_PER_PIXEL));
    }
    if (!job.after.contains(x, y)) return false;
    const short2 vector = job.flow.at(2 * x, 2 * y);
    flow.x += vector.x, flow.y += vector.y;
    cell = job.before[y * job.after.pitch + x];
    return true;
}

// The median change of luma at 8x8 places, or 0 if too few of them are still.
template <class Place> INLINE int median_gain(const BackgroundJob& job, Place place) {
    const Similarity camera = *job.camera;
    int gains[2], count = 0;
    for (int half = 0; half < 2; half++) {
        const int2 at = place(threadIdx.x % 8, 4 * half + threadIdx.x / 8);
        Cell cell;
        int2 flow;
        const bool counts = job.after.contains(at.x, at.y) && recall(job, camera, at.x, at.y, cell, flow) &&
                            !cell.has_moved() && abs(flow.x) + abs(flow.y) < 2 * FAST;
        gains[half] = 1 << 16;
        if (counts) {
            const int now = job.scene.luma.at(at.x, at.y) * LEVEL + PEDESTAL, then = cell.colour[0] + PEDESTAL;
            gains[half] = (now * UNIT_GAIN + then / 2) / then;
        }
        count += __popc(__ballot_sync(FULL_WARP, counts));
    }
    return count < LEAST_SAMPLES ? 0 : warp_median(gains[0], gains[1], count);
}

// A warp for each node.
KERNEL(measure_gains, BackgroundJob, 128) {
    const BackgroundJob& job = batch.mine();
    const int node_x = blockIdx.x, node_y = grid_y();
    if (!job.before || !job.gains.contains(node_x, node_y)) return;
    int gain = median_gain(job, [&](int column, int row) {
        return make_int2(node_x * NODE_SPACING + 8 * column - 28, node_y * NODE_SPACING + 8 * row - 28);
    });
    if (!gain) gain = median_gain(job, [&](int column, int row) {
        return make_int2(job.after.width * (2 * column + 1) / 16, job.after.height * (2 * row + 1) / 16);
    });
    if (threadIdx.x == 0) job.gains.at(node_x, node_y) = gain ? gain : UNIT_GAIN;
}

INLINE int gain_at(const Plane<int>& gains, u32 x, u32 y) {
    const auto blend = [](int first, int second, int along) { return first * (NODE_SPACING - along) + second * along; };
    const int* top = &gains.at(x / NODE_SPACING, y / NODE_SPACING);
    const auto node = [&](int right) { return blend(top[right], top[gains.pitch + right], y % NODE_SPACING); };
    return (blend(node(0), node(1), x % NODE_SPACING) + 512) >> 10;
}

INLINE Cell updated(const BackgroundJob& job, Cell cell, Cell now, int2 flow, int gain, bool camera_moves) {
    const int unlit = cell.colour[0];
    const int lit = clamp((((unlit + PEDESTAL) * gain + UNIT_GAIN / 2) >> 8) - PEDESTAL, 0, 255 * LEVEL);
    cell.colour[0] = lit;
    int distance = 0;
    for (int channel = 0; channel < 3; channel++) distance += abs(now.colour[channel] - cell.colour[channel]);
    const int slack = (cell.edge >> 3) * (camera_moves ? 3 : 1);
    const int doubt = cell.age == 0 ? abs(lit - unlit) / 2 : 0;
    const int limit = job.threshold * LEVEL + 2 * cell.noise + slack + doubt;
    now.noise = cell.noise;

    if (distance <= limit) {
        if (abs(gain - UNIT_GAIN) > SUDDEN_GAIN) return now;
        const auto learn = [&](int old, int fresh) { return old + (((fresh - old) * job.rate + 2048) >> 12); };
        for (int channel = 0; channel < 3; channel++) now.colour[channel] = learn(cell.colour[channel], now.colour[channel]);
        now.edge = learn(cell.edge, now.edge);
        now.noise = learn(cell.noise, min(distance, 32 * LEVEL));
        return now;
    }

    cell.travel[0] = clamp(cell.travel[0] + flow.x, -32767, 32767);
    cell.travel[1] = clamp(cell.travel[1] + flow.y, -32767, 32767);
    const bool is_fast = cell.has_moved() && abs(flow.x) + abs(flow.y) >= FAST;
    const int age = is_fast || cell.age == 0 ? 1 : cell.age + job.elapsed;
    const int allowed = cell.has_moved() ? job.hold : GRACE + 2 * cell.distance_travelled();
    cell.age = age;
    return age > max(allowed, 1) ? now : cell;
}

INLINE float2 still_owed(const BackgroundJob& job) {
    if (!job.before) return make_float2(0, 0);
    if (!moves(*job.camera)) return *job.owed_before;
    const float2 drift = job.camera->shift_at(job.after.width / 2 * 2 + 1, job.after.height / 2 * 2 + 1);
    const float across = drift.x * 0.5f + job.owed_before->x, down = drift.y * 0.5f + job.owed_before->y;
    return make_float2(across - rintf(across), down - rintf(down));
}

KERNEL(update, BackgroundJob, 256) {
    const BackgroundJob& job = batch.mine();
    const int x = grid_x(), y = grid_y();
    if (!job.after.contains(x, y)) return;
    const Similarity camera = *job.camera;
    Cell now = job.scene.cell(x, y), then;
    int2 flow;
    if (job.before && recall(job, camera, x, y, then, flow))
        now = updated(job, then, now, flow, gain_at(job.gains, x, y), moves(camera));
    job.after.at(x, y) = now;
    job.mask.at(x, y) = now.age > 0;
    if (x == 0 && y == 0) *job.owed_after = still_owed(job);
}
