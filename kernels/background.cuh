// The background model's cells. See src/ops/background.rs.
#pragma once
#include "common.cuh"

constexpr int UNITS_PER_LEVEL = 64;

struct __align__(16) Cell {
    i16 colour[3], edge, noise, travel[2];
    u16 age;

    INLINE int distance_travelled() const { return abs(travel[0]) + abs(travel[1]); }
    INLINE bool has_moved() const { return distance_travelled() > 64; }
};

struct CoarseFrame {
    Plane<u8> luma;
    Plane<uchar2> chroma;

    // A cell initialised from this frame alone.
    INLINE Cell cell(int x, int y) const {
        const int across = luma.at(min(x + 1, luma.width - 1), y) - luma.at(max(x - 1, 0), y);
        const int down = luma.at(x, min(y + 1, luma.height - 1)) - luma.at(x, max(y - 1, 0));
        const uchar2 colour = chroma.at(x, y);
        const auto to_units = [](int level) { return (i16)(level * UNITS_PER_LEVEL); };
        return {{to_units(luma.at(x, y)), to_units(colour.x), to_units(colour.y)}, to_units(abs(across) + abs(down))};
    }
};
