// What a cascade's scan and its grouping share. The structs mirror src/backend/cuda/cascade.rs.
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

// A bit for each window in one row of a tile. They lie level by level, each in reading order.
struct __align__(8) Marks {
    u32 failed_first;  // the first stage
    u32 passed_all;
};

struct Status {
    int hits;
    bool overflowed;
    bool settled;  // later rounds have nothing to do
};

// One round of the search of a picture.
struct Round {
    const Level* levels;
    Marks* marks;
    Status* status;
    int level_count, first_tile, end_tile, columns, rows, unused;

    INLINE bool is_needless() const { return first_tile > 0 && status->settled; }

    INLINE const Level& level_of(int tile) const {
        int low = 0;
        for (int high = level_count; low + 1 < high;) {
            const int middle = (low + high) / 2;
            (levels[middle].first_tile <= tile ? low : high) = middle;
        }
        return levels[low];
    }
};
