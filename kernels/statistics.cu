// Detail and change in each tile of an image, with one block per tile. See src/ops/statistics.rs.
#include "block.cuh"

constexpr int COLUMNS = 8, ROWS = 6, STRONG_CHANGE = 32, THREADS = 256;

struct Tile {
    float fine, coarse, changed, strongly_changed;
};

struct StatisticsJob {
    Plane<u8> fine, previous, coarse;
    Tile* tiles;
};

// Calls `visit` with this thread's pixels of the block's tile. Returns the number of pixels that
// the whole block visits.
template <class Visit> INLINE int for_thread_pixels(const Plane<u8>& image, Visit visit) {
    const int left = (image.width - 1) * blockIdx.x / COLUMNS, right = (image.width - 1) * (blockIdx.x + 1) / COLUMNS;
    const int top = (image.height - 1) * blockIdx.y / ROWS, bottom = (image.height - 1) * (blockIdx.y + 1) / ROWS;
    for (int y = top + 2 * (threadIdx.x / 32); y < bottom; y += 2 * THREADS / 32)
#pragma unroll 4
        for (int x = left + threadIdx.x % 32; x < right; x += 32) visit(x, y);
    return max((right - left) * ((bottom - top + 1) / 2), 1);
}

INLINE int detail_at(const Plane<u8>& image, int x, int y) {
    const int across = image.at(x + 1, y) - image.at(x, y), down = image.at(x, y + 1) - image.at(x, y);
    return across * across + down * down;
}

KERNEL(statistics, StatisticsJob, THREADS) {
    const StatisticsJob& job = batch.job();
    u64 fine = 0, coarse = 0;
    u32 changed = 0, strongly = 0;
    const float pixels = for_thread_pixels(job.fine, [&](int x, int y) {
        const int change = abs(job.fine.at(x, y) - job.previous.at(x, y));
        fine += detail_at(job.fine, x, y), changed += change > 0, strongly += change > STRONG_CHANGE;
    });
    const float coarse_pixels = for_thread_pixels(job.coarse, [&](int x, int y) { coarse += detail_at(job.coarse, x, y); });
    const Tile tile = {block_sum<THREADS>(fine) / pixels, block_sum<THREADS>(coarse) / coarse_pixels,
                       block_sum<THREADS>(changed) / pixels, block_sum<THREADS>(strongly) / pixels};
    if (threadIdx.x == 0) job.tiles[blockIdx.y * COLUMNS + blockIdx.x] = tile;
}
