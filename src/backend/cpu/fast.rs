//! FAST-9 corners. Pixels are scored 32 at a time with SIMD, unless a cheap test rejects all 32.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u8x32};
use rayon::prelude::*;

use super::Cpu;
use super::bands::with_scratch;
use super::image::View;
use crate::ops::fast::{self, Corner, Fast, Job};
use crate::ops::{List, Result};

const CELL: usize = fast::CELL as usize;
const RADIUS: usize = 3;
/// The low bits of a sort key hold the corner's position in its cell.
const POSITION_BITS: u32 = 10;
const POSITION_MASK: u32 = (1 << POSITION_BITS) - 1;
const SCORES: usize = 256;

/// The circle's pixels, clockwise from the top, as columns and rows of the 7x7 square around its
/// centre.
const CIRCLE_X: [usize; 16] = [3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0, 0, 0, 1, 2];
const CIRCLE_Y: [usize; 16] = [0, 0, 1, 2, 3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0];

/// One value for each pixel in a row of a cell.
type Lanes<S> = u8x32<S>;

impl Fast for Cpu {
    fn fast<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            job.check()?;
            let (image, params, depth) = (job.image.view(), job.params, job.scratch.depth);
            let columns = image.width.div_ceil(CELL);
            let (counts, keys) = (&mut job.scratch.counts[..], &mut job.scratch.keys[..]);
            let bands = counts
                .par_chunks_mut(columns)
                .zip(keys.par_chunks_mut(columns * depth));
            bands
                .enumerate()
                .with_min_len(4)
                .for_each(|(band, (counts, keys))| {
                    let pitch = (columns + 1) * CELL;
                    with_scratch(pitch * (2 * CELL + 2 * RADIUS + 4), |scratch| {
                        let (strengths, padded) = scratch.split_at_mut(pitch * (CELL + 2));
                        dispatch!(Level::new(), simd => {
                            measure_band(simd, image, band * CELL, params.threshold, strengths, padded);
                            collect_band(simd, strengths, params.suppress, counts, keys);
                        });
                    });
                });
            let cells = Cells {
                counts,
                keys,
                depth,
            };
            cells.select(columns, job.corners);
        }
        Ok(())
    }
}

/// Computes the strengths of one row of cells, with a margin of one pixel. A corner's strength is
/// its score plus one, and any other pixel's is zero.
#[inline(always)]
fn measure_band<S: Simd>(
    simd: S,
    image: View<u8>,
    top: usize,
    threshold: u8,
    strengths: &mut [u8],
    padded: &mut [u8],
) {
    let pitch = strengths.len() / (CELL + 2);
    for (y, row) in padded.chunks_exact_mut(pitch).enumerate() {
        let pixels = image.clamped_row((top + y) as i32 - 1 - RADIUS as i32);
        row[RADIUS..][..image.width].copy_from_slice(pixels);
    }
    strengths.fill(0);
    let threshold = Lanes::splat(simd, threshold);
    for (row, strengths) in strengths.chunks_exact_mut(pitch).enumerate() {
        if !(RADIUS + 1..=image.height.saturating_sub(RADIUS)).contains(&(top + row)) {
            continue;
        }
        let strengths = &mut strengths[1..];
        for (cell, strengths) in strengths.chunks_exact_mut(CELL).enumerate() {
            let square = &padded[row * pitch + cell * CELL..];
            if max_contrast(simd, square, pitch)
                .simd_gt(threshold)
                .any_true()
            {
                above(contrast(simd, square, pitch), threshold).store_slice(strengths);
            }
        }
        strengths[..RADIUS].fill(0);
        strengths[image.width.saturating_sub(RADIUS)..].fill(0);
    }
}

#[inline(always)]
fn lanes<S: Simd>(simd: S, values: &[u8], start: usize) -> Lanes<S> {
    Lanes::from_slice(simd, &values[start..][..CELL])
}

/// Keeps the values that exceed their limits, and zeroes the others.
#[inline(always)]
fn above<S: Simd>(values: Lanes<S>, limits: Lanes<S>) -> Lanes<S> {
    values
        .simd_gt(limits)
        .select(values, Lanes::splat(values.simd, 0))
}

/// An upper bound of [`contrast`], from the circle's top, bottom, left and right. An arc of nine
/// contains one of any two opposite pixels.
#[inline(always)]
fn max_contrast<S: Simd>(simd: S, square: &[u8], pitch: usize) -> Lanes<S> {
    let middle = &square[RADIUS * pitch..][..CELL + 2 * RADIUS];
    let (left, right) = (lanes(simd, middle, 0), lanes(simd, middle, 2 * RADIUS));
    let top = lanes(simd, square, RADIUS);
    let bottom = lanes(simd, square, 2 * RADIUS * pitch + RADIUS);
    let centre = lanes(simd, middle, RADIUS);
    let brighter = top.max(bottom).min(left.max(right)).saturating_sub(centre);
    let darker = centre.saturating_sub(top.min(bottom).max(left.min(right)));
    brighter.max(darker)
}

/// The largest difference from the centre of `square` that nine contiguous pixels of the circle all
/// reach.
#[inline(always)]
fn contrast<S: Simd>(simd: S, square: &[u8], pitch: usize) -> Lanes<S> {
    let row = |y: usize| &square[y * pitch..][..CELL + 2 * RADIUS];
    let rows = [row(0), row(1), row(2), row(3), row(4), row(5), row(6)];
    let centre = lanes(simd, rows[RADIUS], RADIUS);
    let (mut ring, mut inverse) = ([centre; 16], [centre; 16]);
    for i in 0..16 {
        ring[i] = lanes(simd, rows[CIRCLE_Y[i]], CIRCLE_X[i]);
        inverse[i] = !ring[i];
    }
    let brighter = brightest_arc(&ring).saturating_sub(centre);
    brighter.max(brightest_arc(&inverse).saturating_sub(!centre))
}

/// The maximum, over all arcs of nine pixels, of the arc's minimum.
#[inline(always)]
fn brightest_arc<S: Simd>(ring: &[Lanes<S>; 16]) -> Lanes<S> {
    let mut best = Lanes::splat(ring[0].simd, 0);
    let (mut twos, mut fours) = ([best; 8], [best; 8]);
    for i in 0..8 {
        twos[i] = ring[2 * i].min(ring[2 * i + 1]);
    }
    for i in 0..8 {
        fours[i] = twos[i].min(twos[(i + 1) % 8]);
    }
    for i in 0..8 {
        let either_end = ring[(2 * i + 15) % 16].max(ring[(2 * i + 8) % 16]);
        best = best.max(fours[i].min(fours[(i + 2) % 8]).min(either_end));
    }
    best
}

/// Writes each cell's corner count, and its sort keys in descending order.
#[inline(always)]
fn collect_band<S: Simd>(
    simd: S,
    strengths: &[u8],
    suppress: bool,
    counts: &mut [u32],
    keys: &mut [u32],
) {
    let (pitch, depth) = (strengths.len() / (CELL + 2), keys.len() / counts.len());
    let mut found = [0; CELL * CELL];
    for (cell, (count, keys)) in counts
        .iter_mut()
        .zip(keys.chunks_exact_mut(depth))
        .enumerate()
    {
        let mut len = 0;
        for y in 0..CELL {
            let square = &strengths[y * pitch + cell * CELL..];
            let mut kept = survivors(simd, square, pitch, suppress);
            while kept != 0 {
                let x = kept.trailing_zeros() as usize;
                let (score, position) = (square[pitch + 1 + x] - 1, (y * CELL + x) as u32);
                found[len] = u32::from(score) << POSITION_BITS | (POSITION_MASK - position);
                len += 1;
                kept &= kept - 1;
            }
        }
        found[..len].sort_unstable_by(|a, b| b.cmp(a));
        keys[..len.min(depth)].copy_from_slice(&found[..len.min(depth)]);
        *count = len as u32;
    }
}

/// A bit for each corner in a row of a cell. `square` starts above and to the left of that row.
#[inline(always)]
fn survivors<S: Simd>(simd: S, square: &[u8], pitch: usize, suppress: bool) -> u64 {
    let strengths = lanes(simd, square, pitch + 1);
    if !strengths.simd_gt(Lanes::splat(simd, 0)).any_true() {
        return 0;
    }
    // In suppression, a neighbour that is not a corner counts as a corner with a score of zero.
    let mut neighbour_max = Lanes::splat(simd, suppress.into());
    if suppress {
        for (x, y) in [
            (0, 0),
            (1, 0),
            (2, 0),
            (0, 1),
            (2, 1),
            (0, 2),
            (1, 2),
            (2, 2),
        ] {
            neighbour_max = neighbour_max.max(lanes(simd, square, y * pitch + x));
        }
    }
    strengths.simd_gt(neighbour_max).to_bitmask()
}

struct Cells<'a> {
    counts: &'a [u32],
    keys: &'a [u32],
    depth: usize,
}

impl Cells<'_> {
    /// How many of a cell's corners come before `cut`, and how many are at it. Corners are ordered
    /// by their rank within their cell, then by descending score.
    fn split(&self, cell: usize, cut: usize) -> (usize, usize) {
        let (count, rank) = (self.counts[cell] as usize, cut / SCORES);
        if count <= rank {
            return (count, 0);
        }
        let score = (self.keys[cell * self.depth + rank] >> POSITION_BITS) as usize;
        let limit = SCORES - 1 - cut % SCORES;
        (
            rank + usize::from(score > limit),
            usize::from(score == limit),
        )
    }

    /// Finds the cut that fills the list by binary search, and lists the corners before it.
    fn select(&self, columns: usize, corners: &mut List<Cpu, Corner>) {
        let cells = 0..self.counts.len();
        let total = |cut| {
            cells
                .clone()
                .map(|cell| self.split(cell, cut).0)
                .sum::<usize>()
        };
        let (mut cut, mut upper_bound) = (0, self.depth * SCORES);
        while cut + 1 < upper_bound {
            let middle = cut.midpoint(upper_bound);
            if total(middle) <= corners.capacity() {
                cut = middle;
            } else {
                upper_bound = middle;
            }
        }
        let mut spare = corners.capacity() - total(cut);
        corners.assign(cells.clone().flat_map(|cell| {
            let (before_cut, tied) = self.split(cell, cut);
            let tied = tied.min(spare);
            spare -= tied;
            self.keys[cell * self.depth..][..before_cut + tied]
                .iter()
                .map(move |key| {
                    let position = (!key & POSITION_MASK) as usize;
                    Corner {
                        x: (cell % columns * CELL + position % CELL) as u16,
                        y: (cell / columns * CELL + position / CELL) as u16,
                        score: key >> POSITION_BITS,
                    }
                })
        }));
        corners.counts[1] = self.counts.iter().sum::<u32>() - corners.counts[0];
    }
}
