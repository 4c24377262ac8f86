// FAST-9 corners. See src/ops/fast.rs.
#include "block.cuh"
#include "corners.cuh"

constexpr int CELL = 32, POSITION_BITS = 10, POSITION_MASK = (1 << POSITION_BITS) - 1, SCORES = 256;
constexpr int RADIUS = 3, MARGIN = RADIUS + 1, SIDE = CELL + 2 * MARGIN, WORDS = SIDE / 4;
constexpr int FIND_THREADS = 128, SELECT_THREADS = 512;

struct FastJob {
    Plane<u8> image;
    List<Corner> corners;
    u32* counts;
    u32* keys;
    u32 depth;
    u16 threshold, suppress;

    INLINE int columns() const { return (image.width + CELL - 1) / CELL; }
};

INLINE u32 four_pixels(const Plane<u8>& image, int x, int y) {
    const u8* row = image.row(clamp(y, 0, image.height - 1));
    if (x >= 0 && x + 4 <= image.width && (u64)row % 4 == 0) return *(const u32*)(row + x);
    u32 word = 0;
    for (int i = 0; i < 4; i++) word |= row[clamp(x + i, 0, image.width - 1)] << 8 * i;
    return word;
}

// The early rejection test for four pixels: an arc of nine includes one of any two opposite pixels
// of the circle. Returns a bit in each byte whose pixel passes both horizontally and vertically.
INLINE u32 four_candidates(const u32* word, u32 threshold) {
    const u32 centres = word[0], limit = threshold * 0x01010101;
    const auto differs = [&](u32 others) { return __vsetgtu4(__vabsdiffu4(centres, others), limit); };
    return (differs(word[-RADIUS * WORDS]) | differs(word[RADIUS * WORDS])) &
           (differs(__funnelshift_r(word[-1], centres, 8)) | differs(__funnelshift_r(centres, word[1], 24)));
}

// The largest difference from the centre that nine contiguous pixels of the circle all reach. The
// low half of each word tests for brighter pixels and the high half for darker ones.
INLINE int contrast(const u8* centre) {
    constexpr int ACROSS[16] = {0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1};
    u32 ring[16], twos[8], fours[8], best = 0;
#pragma unroll
    for (int i = 0; i < 16; i++) ring[i] = centre[ACROSS[(i + 12) % 16] * SIDE + ACROSS[i]] * 0xffff0001u + (255 << 16);
#pragma unroll
    for (int i = 0; i < 8; i++) twos[i] = __vminu2(ring[2 * i], ring[2 * i + 1]);
#pragma unroll
    for (int i = 0; i < 8; i++) fours[i] = __vminu2(twos[i], twos[(i + 1) % 8]);
#pragma unroll
    for (int i = 0; i < 8; i++) {
        const u32 either_end = __vmaxu2(ring[(2 * i + 15) % 16], ring[(2 * i + 8) % 16]);
        best = __vmaxu2(best, __vminu2(__vminu2(fours[i], fours[(i + 2) % 8]), either_end));
    }
    return max((int)(best & 0xffff) - *centre, (int)(best >> 16) - (255 - *centre));
}

// Non-maximum suppression. A neighbour that is not a corner counts as a corner with a score of
// zero.
INLINE bool beats_neighbours(const u8* strength) {
    int neighbour_max = max(1, max(strength[-1], strength[1]));
#pragma unroll
    for (int dx = -1; dx <= 1; dx++) neighbour_max = max(neighbour_max, max(strength[dx - SIDE], strength[dx + SIDE]));
    return *strength > neighbour_max;
}

// Each block lists the corners of one cell, strongest first. Only the few pixels that pass the
// early test are scored, and they are compacted first so that no lane idles.
KERNEL(find, FastJob, FIND_THREADS) {
    const FastJob& job = batch.job();
    if (!job.image.contains(blockIdx.x * CELL, blockIdx.y * CELL)) return;
    const int left = blockIdx.x * CELL - MARGIN, top = blockIdx.y * CELL - MARGIN;
    __shared__ u32 pixel_words[SIDE * WORDS], strength_words[SIDE * WORDS], found[CELL * CELL];
    __shared__ u16 candidates[(CELL + 2) * SIDE];
    __shared__ int candidate_count, found_count;
    u8* strengths = (u8*)strength_words;  // a corner's score plus one

    for (int index = threadIdx.x; index < SIDE * WORDS; index += FIND_THREADS) {
        pixel_words[index] = four_pixels(job.image, left + index % WORDS * 4, top + index / WORDS);
        strength_words[index] = 0;
    }
    if (threadIdx.x == 0) candidate_count = found_count = 0;
    __syncthreads();

    for (int index = RADIUS * WORDS + threadIdx.x; index < (SIDE - RADIUS) * WORDS; index += FIND_THREADS) {
        const u32 wanted = index % WORDS == 0 ? 0x01000000 : index % WORDS == WORDS - 1 ? 1 : 0x01010101;
        u32 passed = four_candidates(pixel_words + index, job.threshold) & wanted;
        if (!passed) continue;
        for (int slot = atomicAdd(&candidate_count, __popc(passed)); passed; passed &= passed - 1)
            candidates[slot++] = 4 * index + __ffs(passed) / 8;
    }
    __syncthreads();

    for (int slot = threadIdx.x; slot < candidate_count; slot += FIND_THREADS) {
        const int index = candidates[slot], x = left + index % SIDE, y = top + index / SIDE;
        if (min(x, y) < RADIUS || !job.image.contains(x + RADIUS, y + RADIUS)) continue;
        const int strength = contrast((const u8*)pixel_words + index);
        if (strength > job.threshold) strengths[index] = strength;
    }
    __syncthreads();

    for (int slot = threadIdx.x; slot < candidate_count; slot += FIND_THREADS) {
        const int index = candidates[slot];
        const u32 x = index % SIDE - MARGIN, y = index / SIDE - MARGIN;
        if (!strengths[index] || max(x, y) >= CELL || (job.suppress && !beats_neighbours(strengths + index))) continue;
        found[atomicAdd(&found_count, 1)] = (strengths[index] - 1) << POSITION_BITS | (POSITION_MASK - (y * CELL + x));
    }
    __syncthreads();

    const int cell = blockIdx.y * job.columns() + blockIdx.x;
    if (threadIdx.x == 0) job.counts[cell] = found_count;
    for (int slot = threadIdx.x; slot < found_count; slot += FIND_THREADS) {
        u32 rank = 0;
        for (int other = 0; other < found_count; other++) rank += found[other] > found[slot];
        if (rank < job.depth) job.keys[cell * job.depth + rank] = found[slot];
    }
}

struct Split {
    u32 before_cut, tied;
};

// How many of a cell's corners come before `cut`, and how many are at it. Corners are ordered by
// their rank within their cell, then by descending score.
INLINE Split split(const FastJob& job, int cell, u32 cut) {
    const u32 count = job.counts[cell], rank = cut / SCORES;
    if (count <= rank) return {count, 0};
    const u32 score = job.keys[cell * job.depth + rank] >> POSITION_BITS, limit = SCORES - 1 - cut % SCORES;
    return {rank + (score > limit), score == limit};
}

// One block per image finds the cut that fills the list by binary search, and writes the corners
// before it.
KERNEL(select, FastJob, SELECT_THREADS) {
    const FastJob& job = batch.job();
    const int columns = job.columns(), cells = columns * ((job.image.height + CELL - 1) / CELL);
    const int each = (cells + SELECT_THREADS - 1) / SELECT_THREADS;
    const int first = threadIdx.x * each, end = min(first + each, cells);
    const auto split_own_cells = [&](u32 cut) {
        Split sum = {};
        for (int cell = first; cell < end; cell++) {
            const Split one = split(job, cell, cut);
            sum = {sum.before_cut + one.before_cut, sum.tied + one.tied};
        }
        return sum;
    };

    constexpr u32 KEEP_ALL = CELL * CELL * SCORES;
    const u32 found = block_sum<SELECT_THREADS>(split_own_cells(KEEP_ALL).before_cut), capacity = job.corners.capacity;
    if (threadIdx.x == 0) job.corners.set_found(found);
    u32 cut = found <= capacity ? KEEP_ALL : 0;
    for (u32 upper_bound = job.depth * SCORES; cut + 1 < upper_bound;) {
        const u32 middle = (cut + upper_bound) / 2;
        (block_sum<SELECT_THREADS>(split_own_cells(middle).before_cut) <= capacity ? cut : upper_bound) = middle;
    }

    const Split sum = split_own_cells(cut);
    const Scan<u32> before_cut = block_scan<SELECT_THREADS>(sum.before_cut), tied = block_scan<SELECT_THREADS>(sum.tied);
    const u32 taken = min(capacity - before_cut.total, tied.before);
    u32 spare = capacity - before_cut.total - taken;
    Corner* next = job.corners.items + before_cut.before + taken;
    for (int cell = first; cell < end; cell++) {
        const Split one = split(job, cell, cut);
        const u32 extra = min(one.tied, spare);
        spare -= extra;
        for (u32 rank = 0; rank < one.before_cut + extra; rank++) {
            const u32 key = __ldg(job.keys + cell * job.depth + rank), position = ~key & POSITION_MASK;
            *next++ = {u16(cell % columns * CELL + position % CELL), u16(cell / columns * CELL + position / CELL), key >> POSITION_BITS};
        }
    }
}
