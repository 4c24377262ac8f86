// FAST-9 corners. See src/ops/fast.rs.
#include "block.cuh"
#include "corners.cuh"

constexpr int CELL = 32, PLACE_BITS = 10, PLACE_MASK = (1 << PLACE_BITS) - 1, SCORES = 256;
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

// Nine neighbours in a row include one of any two opposite ones. Returns a bit in each byte whose
// pixel passes that test both across and down.
INLINE u32 four_candidates(const u32* word, u32 threshold) {
    const u32 centres = word[0], bar = threshold * 0x01010101;
    const auto differs = [&](u32 others) { return __vsetgtu4(__vabsdiffu4(centres, others), bar); };
    return (differs(word[-RADIUS * WORDS]) | differs(word[RADIUS * WORDS])) &
           (differs(__funnelshift_r(word[-1], centres, 8)) | differs(__funnelshift_r(centres, word[1], 24)));
}

// The greatest difference that nine neighbours in a row all reach. The low half of each word
// looks for brighter ones and the high half for darker ones.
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

// A pixel that is no corner counts as one that scores zero.
INLINE bool beats_neighbours(const u8* strength) {
    int rival = max(1, max(strength[-1], strength[1]));
#pragma unroll
    for (int dx = -1; dx <= 1; dx++) rival = max(rival, max(strength[dx - SIDE], strength[dx + SIDE]));
    return *strength > rival;
}

// A block lists the corners of one cell, strongest first. Only the few pixels that pass a cheap
// test are scored, and they are packed together first so that no lane idles.
KERNEL(find, FastJob, FIND_THREADS) {
    const FastJob& job = batch.mine();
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
        found[atomicAdd(&found_count, 1)] = (strengths[index] - 1) << PLACE_BITS | (PLACE_MASK - (y * CELL + x));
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
    u32 sure, tied;
};

// How many of a cell's corners come before `cut`, and how many are at it, when all corners are
// ordered by their rank in their cell and then by falling score.
INLINE Split split(const FastJob& job, int cell, u32 cut) {
    const u32 count = job.counts[cell], rank = cut / SCORES;
    if (count <= rank) return {count, 0};
    const u32 score = job.keys[cell * job.depth + rank] >> PLACE_BITS, bar = SCORES - 1 - cut % SCORES;
    return {rank + (score > bar), score == bar};
}

// One block a picture finds the cut that fills the list, and writes what comes before it.
KERNEL(select, FastJob, SELECT_THREADS) {
    const FastJob& job = batch.mine();
    const int columns = job.columns(), cells = columns * ((job.image.height + CELL - 1) / CELL);
    const int each = (cells + SELECT_THREADS - 1) / SELECT_THREADS;
    const int first = threadIdx.x * each, end = min(first + each, cells);
    const auto mine = [&](u32 cut) {
        Split sum = {};
        for (int cell = first; cell < end; cell++) {
            const Split one = split(job, cell, cut);
            sum = {sum.sure + one.sure, sum.tied + one.tied};
        }
        return sum;
    };

    constexpr u32 KEEP_ALL = CELL * CELL * SCORES;
    const u32 found = block_sum<SELECT_THREADS>(mine(KEEP_ALL).sure), capacity = job.corners.capacity;
    if (threadIdx.x == 0) job.corners.set_found(found);
    u32 cut = found <= capacity ? KEEP_ALL : 0;
    for (u32 too_far = job.depth * SCORES; cut + 1 < too_far;) {
        const u32 middle = (cut + too_far) / 2;
        (block_sum<SELECT_THREADS>(mine(middle).sure) <= capacity ? cut : too_far) = middle;
    }

    const Split sum = mine(cut);
    const Scan<u32> sure = block_scan<SELECT_THREADS>(sum.sure), tied = block_scan<SELECT_THREADS>(sum.tied);
    const u32 taken = min(capacity - sure.total, tied.before);
    u32 spare = capacity - sure.total - taken;
    Corner* next = job.corners.items + sure.before + taken;
    for (int cell = first; cell < end; cell++) {
        const Split one = split(job, cell, cut);
        const u32 extra = min(one.tied, spare);
        spare -= extra;
        for (u32 rank = 0; rank < one.sure + extra; rank++) {
            const u32 key = __ldg(job.keys + cell * job.depth + rank), place = ~key & PLACE_MASK;
            *next++ = {u16(cell % columns * CELL + place % CELL), u16(cell / columns * CELL + place / CELL), key >> PLACE_BITS};
        }
    }
}
