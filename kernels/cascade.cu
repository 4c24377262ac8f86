// The window scan of a Haar cascade. See src/ops/cascade/.
//
// A block takes one tile of windows on one level. It downscales the pixels that it needs and builds
// their summed-area tables in shared memory, so no level or table is ever stored in global memory.
// After each stage the surviving windows are compacted, and the fewer they are, the more lanes
// share the trees of each.
#include "cascade.cuh"

#ifndef WINDOW_WIDTH
#define WINDOW_WIDTH 20
#define WINDOW_HEIGHT 20
#define TILTED 1
#define COLUMNS 32
#define ROWS 16
#endif

constexpr int THREADS = 256;
constexpr int SPAN_X = 2 * (COLUMNS - 1) + WINDOW_WIDTH, SPAN_Y = 2 * (ROWS - 1) + WINDOW_HEIGHT;
constexpr int HALF = SPAN_X / 2 + 1, PITCH = 2 * HALF + 1, TABLE = PITCH * (SPAN_Y + 1);
constexpr int PIXEL_PITCH = ((SPAN_X + 3) / 4 | 1) * 4;
constexpr int WINDOWS = 32 * ROWS;  // numbered as if every row had 32
constexpr i64 INNER_AREA = (WINDOW_WIDTH - 2) * (WINDOW_HEIGHT - 2), MIN_STD_DEV = 10;

struct __align__(16) Node {
    u16 corners[3][4];
    i16 weights[3];
    u16 others;
    u32 first_other;
    float threshold;
    int below, above;
};

struct Stage {
    int first_root, trees, threshold;
};

struct ScanJob {
    Round round;
    Plane<u8> image;
    const Node* nodes[2];
    const Stage* stages;
    u64 stage_count;
};

struct Tile {
    int left, top;      // the first window
    int step;
    int width, height;  // pixels

    INLINE int word_offset(int x, int y) const { return y * PITCH + (x >> (step - 1)) + (x & (step - 1)) * HALF; }
    INLINE int first_word(int window) const { return window / 32 * step * PITCH + window % 32; }

    INLINE u32 inner_sum(const u32* table, int window) const {
        constexpr int RIGHT = WINDOW_WIDTH - 1, BOTTOM = WINDOW_HEIGHT - 1;
        const u32* first = table + first_word(window);
        return first[word_offset(1, 1)] - first[word_offset(RIGHT, 1)] - first[word_offset(1, BOTTOM)] + first[word_offset(RIGHT, BOTTOM)];
    }
};

// The bilinear tap for pixel `at` when `whole` pixels are downscaled to `shrunk`: the first source
// pixel, and the weight of the next in 256ths.
INLINE ushort2 tap(u32 at, u32 whole, u32 shrunk) {
    const u32 position = (2 * at + 1) * whole - shrunk;
    return make_ushort2(position / (2 * shrunk), (position % (2 * shrunk) * 256 + shrunk) / (2 * shrunk));
}

INLINE void shrink(const Plane<u8> image, const Level& level, const Tile& tile, ushort2* taps, u8* pixels) {
    for (int i = threadIdx.x; i < tile.width + tile.height; i += THREADS)
        taps[i] = i < tile.width ? tap(tile.left * tile.step + i, image.width, level.width)
                                 : tap(tile.top * tile.step + i - tile.width, image.height, level.height);
    __syncthreads();
    const int rows_at_once = THREADS / tile.width, x = threadIdx.x % tile.width, first_row = threadIdx.x / tile.width;
    const int before = taps[x].x, after = min(before + 1, image.width - 1), across = taps[x].y;
#pragma unroll 4
    for (int y = first_row < rows_at_once ? first_row : tile.height; y < tile.height; y += rows_at_once) {
        const ushort2 down = taps[tile.width + y];
        const auto blend = [&](const u8* row) { return __ldg(row + before) * (256 - across) + __ldg(row + after) * across; };
        const int upper = blend(image.row(down.x)), lower = blend(image.row(min(down.x + 1, image.height - 1)));
        pixels[y * PIXEL_PITCH + x] = (upper * (256 - down.y) + lower * down.y + (1 << 15)) >> 16;
    }
    __syncthreads();
}

template <bool SQUARED> INLINE void sum_rows(const Tile& tile, const u8* __restrict__ pixels, u32* __restrict__ table) {
    for (int y = threadIdx.x; y < tile.height; y += THREADS) {
        u32 sum = table[tile.word_offset(0, y + 1)] = 0;
#pragma unroll 4
        for (int x = 0; x < tile.width; x++) {
            const u32 pixel = pixels[y * PIXEL_PITCH + x];
            table[tile.word_offset(x + 1, y + 1)] = sum += SQUARED ? pixel * pixel : pixel;
        }
    }
    for (int x = threadIdx.x; x < PITCH; x += THREADS) table[x] = 0;
    __syncthreads();
}

INLINE void sum_columns(const Tile& tile, u32* table) {
    for (int x = threadIdx.x; x <= tile.width; x += THREADS) {
        u32 *word = table + tile.word_offset(x, 0), sum = 0;
#pragma unroll 8
        for (int y = 1; y <= tile.height; y++) word[y * PITCH] = sum += word[y * PITCH];
    }
    __syncthreads();
}

// The tilted table holds the row sums accumulated along one diagonal, minus those along the other.
INLINE void sum_diagonals(const Tile& tile, const u32* __restrict__ rows, u32* __restrict__ tilted) {
    for (int diagonal = threadIdx.x; diagonal <= tile.width + tile.height; diagonal += THREADS) {
        u32 sum = 0;
        for (int y = max(diagonal - tile.width, 0); y <= min(diagonal, tile.height); y++)
            tilted[tile.word_offset(diagonal - y, y)] = sum += rows[tile.word_offset(diagonal - y, y)];
    }
    __syncthreads();
    for (int offset = threadIdx.x - tile.height; offset <= tile.width; offset += THREADS) {
        u32 sum = 0;
        for (int y = max(1 - offset, 0); y <= min(tile.width - offset, tile.height); y++)
            tilted[tile.word_offset(offset + y, y)] -= sum += rows[tile.word_offset(offset + y - 1, y)];
    }
    __syncthreads();
}

// The sum of the leaves that a window reaches in every `stride`th tree of a stage.
INLINE int sum_leaves(const Node* nodes, const Stage& stage, int first, int stride, const u32* window, float norm) {
    int sum = 0;
    for (int tree = first; tree < stage.trees; tree += stride) {
        int next = 2 * (stage.first_root + tree) + 1;
        do {
            union {
                uint4 words[sizeof(Node) / 16];
                Node node;
            } loaded;
#pragma unroll
            for (int i = 0; i < sizeof(Node) / 16; i++) loaded.words[i] = __ldg((const uint4*)(nodes + (next >> 1)) + i);
            const Node& node = loaded.node;
            const auto term = [&](int i) {
                const u16* corners = node.corners[i];
                return node.weights[i] * int(window[corners[0]] - window[corners[1]] - window[corners[2]] + window[corners[3]]);
            };
            int value = term(0) + term(1);
            if (node.weights[2]) value += term(2);
            next = value * norm < node.threshold ? node.below : node.above;
        } while (next & 1);
        sum += next;
    }
    return sum;
}

KERNEL(scan, ScanJob, THREADS) {
    const ScanJob& job = batch.job();
    const int index = job.round.first_tile + blockIdx.x;
    if (index >= job.round.end_tile || job.round.can_skip()) return;
    const Level level = job.round.level_of(index);
    const int tile_x = (index - level.first_tile) % level.tiles_across, tile_y = (index - level.first_tile) / level.tiles_across;
    const int columns = min(level.across - tile_x * COLUMNS, COLUMNS), rows = min(level.down - tile_y * ROWS, ROWS);
    const Tile tile = {tile_x * COLUMNS, tile_y * ROWS, level.step, (columns - 1) * level.step + WINDOW_WIDTH,
                       (rows - 1) * level.step + WINDOW_HEIGHT};
    const auto exists = [&](int window) { return window % 32 < columns && window / 32 < rows; };

    __shared__ u32 tables[(1 + TILTED) * TABLE];
    __shared__ u8 pixels[SPAN_Y * PIXEL_PITCH];
    __shared__ ushort2 taps[SPAN_X + SPAN_Y];
    __shared__ float norms[WINDOWS];
    __shared__ u16 survivors[2][WINDOWS];
    __shared__ int counts[3];  // of this stage's windows, of the next's, and one being cleared
    __shared__ WindowMasks masks[ROWS];

    if (threadIdx.x < 3) counts[threadIdx.x] = 0;
    shrink(job.image, level, tile, taps, pixels);
    sum_rows<true>(tile, pixels, tables);
    sum_columns(tile, tables);
    for (int window = threadIdx.x; window < WINDOWS; window += THREADS)
        if (exists(window)) norms[window] = __uint_as_float(tile.inner_sum(tables, window));
    __syncthreads();
    sum_rows<false>(tile, pixels, tables);
    if (TILTED) sum_diagonals(tile, tables, tables + TABLE);
    sum_columns(tile, tables);

    const Node* nodes = job.nodes[tile.step - 1];
    const int lane = threadIdx.x % 32;
    for (int window = threadIdx.x; window < WINDOWS; window += THREADS) {
        bool textured = false, passed = false;
        if (exists(window)) {
            const i64 sum = tile.inner_sum(tables, window), variance = INNER_AREA * __float_as_uint(norms[window]) - sum * sum;
            textured = variance > MIN_STD_DEV * MIN_STD_DEV * INNER_AREA * INNER_AREA;
            if (textured) {
                const float norm = norms[window] = 1 / sqrtf(variance);
                passed = sum_leaves(nodes, job.stages[0], 0, 1, tables + tile.first_word(window), norm) >= job.stages[0].threshold;
            }
        }
        // Like OpenCV, skip a window that follows an odd number of consecutive first-stage
        // failures. If those may have begun in another tile, grouping.cu decides.
        const u32 failed = __ballot_sync(FULL_WARP, textured && !passed), others = ~failed & ((1u << lane) - 1);
        if (passed && !(others && (lane + __clz(others)) % 2)) survivors[1][atomicAdd(&counts[1], 1)] = window;
        if (lane == 0) masks[window / 32] = {failed, 0};
    }
    __syncthreads();

    // Every thread reads the same count and runs the same iterations, whether it has a window or
    // not. So all threads reach each shuffle and barrier, for any number of survivors.
    int number = 1;
    for (; number < job.stage_count && counts[number % 3]; number++) {
        const Stage stage = job.stages[number];
        const int count = counts[number % 3], sharing = min(31 - __clz(max(THREADS / count, 1)), 5), lanes = 1 << sharing;
        for (int first = 0; first < count; first += THREADS >> sharing) {
            const int slot = first + (threadIdx.x >> sharing), part = threadIdx.x & (lanes - 1);
            const int window = slot < count ? survivors[number % 2][slot] : 0;
            int sum = slot < count ? sum_leaves(nodes, stage, part, lanes, tables + tile.first_word(window), norms[window]) : 0;
            for (int distance = 1; distance < lanes; distance *= 2) sum += __shfl_xor_sync(FULL_WARP, sum, distance);
            if (slot < count && part == 0 && sum >= stage.threshold)
                survivors[1 - number % 2][atomicAdd(&counts[(number + 1) % 3], 1)] = window;
        }
        if (threadIdx.x == 0) counts[(number + 2) % 3] = 0;
        __syncthreads();
    }

    for (int slot = threadIdx.x; slot < counts[number % 3]; slot += THREADS) {
        const int window = survivors[number % 2][slot];
        atomicOr(&masks[window / 32].passed_all, 1u << window % 32);
    }
    __syncthreads();
    if (threadIdx.x < ROWS)
        job.round.masks[level.first_tile * ROWS + (tile.top + threadIdx.x) * level.tiles_across + tile_x] = masks[threadIdx.x];
}
