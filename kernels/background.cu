// Background subtraction. src/backend/cpu/background.rs is the reference, and explains the
// constants.
#include "background.cuh"
#include "flow_field.cuh"

constexpr int NODE_SPACING = 32, UNIT_GAIN = 256, PEDESTAL = 64 * UNITS_PER_LEVEL, MAX_GRADUAL_GAIN = 12, MIN_SAMPLES = 16;
constexpr int MIN_FAST_FLOW = 16, MAX_STATIC_TICKS = 32, UNITS_PER_CELL = 2 * UNITS_PER_PIXEL, MAX_RESIDUAL = 8 * UNITS_PER_LEVEL;

struct BackgroundJob {
    CoarseFrame frame;
    Plane<u8> previous_luma;
    FlowField flow;
    Plane<Cell> after;
    Plane<int> gains;
    Plane<u8> mask;
    const Cell* before;  // laid out as `after`; null on the first frame
    const float2* offset_before;
    float2* offset_after;
    const Similarity* camera_motion;
    u16 threshold, elapsed, hold, rate;
};

// The displacement of a cell by the camera motion, in the flow's units.
INLINE int2 camera_flow(const Similarity& camera_motion, int x, int y) {
    if (!is_moving(camera_motion)) return make_int2(0, 0);
    const float2 pixels = camera_motion.shift_at(2 * x + 1, 2 * y + 1);
    return make_int2(to_int(pixels.x * UNITS_PER_PIXEL), to_int(pixels.y * UNITS_PER_PIXEL));
}

// Fetches the model's cell that the camera motion brings to (x, y), and its flow without the camera
// motion. Returns false if it comes from outside the model.
INLINE bool warped_cell(const BackgroundJob& job, const Similarity& camera_motion, int x, int y, Cell& cell, int2& flow) {
    const int2 of_camera = camera_flow(camera_motion, x, y);
    if (is_moving(camera_motion)) {
        const float2 camera_shift = camera_motion.shift_at(2 * x + 1, 2 * y + 1), subcell_offset = *job.offset_before;
        x -= to_int(camera_shift.x * 0.5f + subcell_offset.x), y -= to_int(camera_shift.y * 0.5f + subcell_offset.y);
    }
    if (!job.after.contains(x, y)) return false;
    const short2 vector = job.flow.at(2 * x, 2 * y);
    flow = make_int2(vector.x - of_camera.x, vector.y - of_camera.y);
    cell = job.before[y * job.after.pitch + x];
    return true;
}

// The median illumination gain at 8x8 sample positions, or 0 if too few of them are static.
template <class Position> INLINE int median_gain(const BackgroundJob& job, Position position) {
    const Similarity camera_motion = *job.camera_motion;
    int gains[2], count = 0;
    for (int half = 0; half < 2; half++) {
        const int2 at = position(threadIdx.x % 8, 4 * half + threadIdx.x / 8);
        Cell cell;
        int2 flow;
        const bool counts = job.after.contains(at.x, at.y) && warped_cell(job, camera_motion, at.x, at.y, cell, flow) &&
                            !cell.has_moved() && abs(flow.x) + abs(flow.y) < 2 * MIN_FAST_FLOW;
        gains[half] = 1 << 16;
        if (counts) {
            const int now = job.frame.luma.at(at.x, at.y) * UNITS_PER_LEVEL + PEDESTAL, then = cell.colour[0] + PEDESTAL;
            gains[half] = (now * UNIT_GAIN + then / 2) / then;
        }
        count += __popc(__ballot_sync(FULL_WARP, counts));
    }
    return count < MIN_SAMPLES ? 0 : warp_median(gains[0], gains[1], count);
}

// One warp per node.
KERNEL(measure_gains, BackgroundJob, 128) {
    const BackgroundJob& job = batch.job();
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

// Bilinear interpolation at a position in the flow's units. The result is in a cell's units.
INLINE int interpolate(const Plane<u8>& luma, int x, int y) {
    const int across = x & (UNITS_PER_CELL - 1), down = y & (UNITS_PER_CELL - 1);
    const int left = (x - across) / UNITS_PER_CELL, top = (y - down) / UNITS_PER_CELL;
    const auto blend = [](int first, int second, int along) { return first * (UNITS_PER_CELL - along) + second * along; };
    const auto row = [&](int y) { return blend(luma.clamped(left, y), luma.clamped(left + 1, y), across); };
    return blend(row(top), row(top + 1), down) / (UNITS_PER_CELL * UNITS_PER_CELL / UNITS_PER_LEVEL);
}

// The flow of this thread's cell if that explains at least half of its change, and otherwise zero.
INLINE int2 verified_flow(const BackgroundJob& job, const Similarity& camera_motion, int now, int2 flow) {
    if (flow.x == 0 && flow.y == 0) return flow;
    const int2 of_camera = camera_flow(camera_motion, grid_x(), grid_y());
    const int now_x = grid_x() * UNITS_PER_CELL, now_y = grid_y() * UNITS_PER_CELL;
    const int then_x = now_x - of_camera.x, then_y = now_y - of_camera.y;
    const int then = interpolate(job.previous_luma, then_x, then_y);
    const int source = interpolate(job.previous_luma, then_x - flow.x, then_y - flow.y);
    const int destination = interpolate(job.frame.luma, now_x + flow.x, now_y + flow.y);
    const int residual = min(abs(now - source), abs(then - destination));
    return residual <= abs(now - then) / 2 + MAX_RESIDUAL ? flow : make_int2(0, 0);
}

INLINE Cell updated(const BackgroundJob& job, Cell cell, Cell now, int2 flow, int gain, const Similarity& camera_motion) {
    const int uncorrected = cell.colour[0];
    const int corrected = clamp((((uncorrected + PEDESTAL) * gain + UNIT_GAIN / 2) >> 8) - PEDESTAL, 0, 255 * UNITS_PER_LEVEL);
    cell.colour[0] = corrected;
    int distance = 0;
    for (int channel = 0; channel < 3; channel++) distance += abs(now.colour[channel] - cell.colour[channel]);
    const int edge_margin = (cell.edge >> 3) * (is_moving(camera_motion) ? 3 : 1);
    const int gain_margin = cell.age == 0 ? abs(corrected - uncorrected) / 2 : 0;
    const int limit = job.threshold * UNITS_PER_LEVEL + 2 * cell.noise + edge_margin + gain_margin;
    now.noise = cell.noise;

    if (distance <= limit) {
        if (abs(gain - UNIT_GAIN) > MAX_GRADUAL_GAIN) return now;
        const auto learn = [&](int old, int fresh) { return old + (((fresh - old) * job.rate + 2048) >> 12); };
        for (int channel = 0; channel < 3; channel++) now.colour[channel] = learn(cell.colour[channel], now.colour[channel]);
        now.edge = learn(cell.edge, now.edge);
        now.noise = learn(cell.noise, min(distance, 32 * UNITS_PER_LEVEL));
        return now;
    }

    flow = verified_flow(job, camera_motion, now.colour[0], flow);
    cell.travel[0] = clamp(cell.travel[0] + flow.x, -32767, 32767);
    cell.travel[1] = clamp(cell.travel[1] + flow.y, -32767, 32767);
    const bool is_fast = cell.has_moved() && abs(flow.x) + abs(flow.y) >= MIN_FAST_FLOW;
    const int age = is_fast || cell.age == 0 ? 1 : cell.age + job.elapsed;
    const int allowed = cell.has_moved() ? job.hold : MAX_STATIC_TICKS + 2 * cell.distance_travelled();
    cell.age = age;
    return age > max(allowed, 1) ? now : cell;
}

INLINE float2 next_subcell_offset(const BackgroundJob& job) {
    if (!job.before) return make_float2(0, 0);
    if (!is_moving(*job.camera_motion)) return *job.offset_before;
    const float2 camera_shift = job.camera_motion->shift_at(job.after.width / 2 * 2 + 1, job.after.height / 2 * 2 + 1);
    const float across = camera_shift.x * 0.5f + job.offset_before->x, down = camera_shift.y * 0.5f + job.offset_before->y;
    return make_float2(across - rintf(across), down - rintf(down));
}

KERNEL(update, BackgroundJob, 256) {
    const BackgroundJob& job = batch.job();
    const int x = grid_x(), y = grid_y();
    if (!job.after.contains(x, y)) return;
    const Similarity camera_motion = *job.camera_motion;
    Cell now = job.frame.cell(x, y), then;
    int2 flow;
    if (job.before && warped_cell(job, camera_motion, x, y, then, flow))
        now = updated(job, then, now, flow, gain_at(job.gains, x, y), camera_motion);
    job.after.at(x, y) = now;
    job.mask.at(x, y) = now.age > 0;
    if (x == 0 && y == 0) *job.offset_after = next_subcell_offset(job);
}
