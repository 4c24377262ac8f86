// Types shared by cascade.cu and grouping.cu. The structs mirror src/backend/cuda/cascade.rs.
#pragma once
#include "common.cuh"

struct Level {
    int width, height;
    int across, down;  // windows
    int object_width, object_height;
    float scale;
    int step;
    int first_tile, tiles_across;
};

// One bit for each window in one row of a tile. The masks are stored level by level, each in raster
// order.
struct __align__(8) WindowMasks {
    u32 failed_first;  // the first stage
    u32 passed_all;
};

struct Status {
    int hits;
    bool overflowed;
    bool finished;  // later rounds have nothing to do
};

// One round of the search of an image.
struct Round {
    const Level* levels;
    WindowMasks* masks;
    Status* status;
    int level_count, first_tile, end_tile, columns, rows, unused;

    INLINE bool can_skip() const { return first_tile > 0 && status->finished; }

    INLINE const Level& level_of(int tile) const {
        int low = 0;
        for (int high = level_count; low + 1 < high;) {
            const int middle = (low + high) / 2;
            (levels[middle].first_tile <= tile ? low : high) = middle;
        }
        return levels[low];
    }
};
