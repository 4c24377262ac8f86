//! FAST-9. Every pixel is scored, a vector of them at a time, which is cheaper than branching.

use multiversion::multiversion;
use rayon::prelude::*;

use super::Cpu;
use super::bands::with_scratch;
use super::image::View;
use crate::ops::fast::{self, Corner, Fast, Job};
use crate::ops::{List, Result};

const CELL: usize = fast::CELL as usize;
const RADIUS: usize = 3;
/// The bits of a key that hold a corner's place in its cell.
const PLACE_BITS: u32 = 10;
const PLACE_MASK: u32 = (1 << PLACE_BITS) - 1;
const SCORES: usize = 256;

/// Clockwise from the top, as columns and rows of the 7x7 square around a pixel.
const CIRCLE_X: [usize; 16] = [3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0, 0, 0, 1, 2];
const CIRCLE_Y: [usize; 16] = [0, 0, 1, 2, 3, 4, 5, 6, 6, 6, 5, 4, 3, 2, 1, 0];

/// One value for each pixel in a row of a cell.
type Lanes = [u8; CELL];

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
                    with_scratch(pitch * (2 * CELL + 2 * RADIUS + 4), |room| {
                        let (strengths, padded) = room.split_at_mut(pitch * (CELL + 2));
                        measure_band(image, band * CELL, params.threshold, strengths, padded);
                        collect_band(strengths, params.suppress, counts, keys);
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

/// The strengths of a band of cells, with a margin of one pixel. A corner's strength is its score
/// plus one, and any other pixel's is zero.
#[multiversion(targets("x86_64+avx2"))]
fn measure_band(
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
    for (row, strengths) in strengths.chunks_exact_mut(pitch).enumerate() {
        if !(RADIUS + 1..=image.height.saturating_sub(RADIUS)).contains(&(top + row)) {
            continue;
        }
        let strengths = &mut strengths[1..];
        let square = &padded[row * pitch..];
        let circle: [&[u8]; 16] =
            std::array::from_fn(|i| &square[CIRCLE_Y[i] * pitch + CIRCLE_X[i]..][..pitch - CELL]);
        let centres = &square[RADIUS * pitch + RADIUS..][..pitch - CELL];
        for (x, strength) in strengths[..pitch - CELL].iter_mut().enumerate() {
            let mut ring = [0; 16];
            for i in 0..16 {
                ring[i] = circle[i][x];
            }
            let brighter = best_arc(&ring, u8::min, u8::max).saturating_sub(centres[x]);
            let darker = centres[x].saturating_sub(best_arc(&ring, u8::max, u8::min));
            let contrast = brighter.max(darker);
            *strength = if contrast > threshold { contrast } else { 0 };
        }
        strengths[..RADIUS].fill(0);
        strengths[image.width.saturating_sub(RADIUS)..].fill(0);
    }
}

/// The `best`, over every nine neighbours in a row, of their `worst`.
#[inline(always)]
fn best_arc(ring: &[u8; 16], worst: impl Fn(u8, u8) -> u8, best: impl Fn(u8, u8) -> u8) -> u8 {
    let (mut twos, mut fours, mut nines) = ([0; 8], [0; 8], [0; 8]);
    for i in 0..8 {
        twos[i] = worst(ring[2 * i], ring[2 * i + 1]);
    }
    for i in 0..8 {
        fours[i] = worst(twos[i], twos[(i + 1) % 8]);
    }
    for i in 0..8 {
        let either_end = best(ring[(2 * i + 15) % 16], ring[(2 * i + 8) % 16]);
        nines[i] = worst(worst(fours[i], fours[(i + 2) % 8]), either_end);
    }
    let [a, b, c, d, e, f, g, h] = nines;
    best(best(best(a, b), best(c, d)), best(best(e, f), best(g, h)))
}

#[multiversion(targets("x86_64+avx2"))]
fn collect_band(strengths: &[u8], suppress: bool, counts: &mut [u32], keys: &mut [u32]) {
    let (pitch, depth) = (strengths.len() / (CELL + 2), keys.len() / counts.len());
    let mut found = [0; CELL * CELL];
    for (cell, (count, keys)) in counts
        .iter_mut()
        .zip(keys.chunks_exact_mut(depth))
        .enumerate()
    {
        let mut len = 0;
        for y in 0..CELL {
            let kept = survivors(&strengths[y * pitch + cell * CELL..], pitch, suppress);
            for (word, bytes) in kept.as_chunks().0.iter().enumerate() {
                let mut rest = u64::from_le_bytes(*bytes);
                while rest != 0 {
                    let byte = rest.trailing_zeros() as usize / 8;
                    let place = (y * CELL + word * 8 + byte) as u32;
                    found[len] = u32::from(bytes[byte] - 1) << PLACE_BITS | (PLACE_MASK - place);
                    len += 1;
                    rest &= !(0xff << (8 * byte));
                }
            }
        }
        found[..len].sort_unstable_by(|a, b| b.cmp(a));
        keys[..len.min(depth)].copy_from_slice(&found[..len.min(depth)]);
        *count = len as u32;
    }
}

/// A row of a cell's strengths, from `square`, which starts above and to the left of it.
#[inline(always)]
fn survivors(square: &[u8], pitch: usize, suppress: bool) -> Lanes {
    let lanes =
        |x: usize, y: usize| -> Lanes { *square[y * pitch + x..].first_chunk().expect("a margin") };
    let mut kept = lanes(1, 1);
    if suppress && kept != [0; CELL] {
        // A pixel that is no corner counts as one that scores zero.
        let mut rivals = [1; CELL];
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
            let rival = lanes(x, y);
            for i in 0..CELL {
                rivals[i] = rivals[i].max(rival[i]);
            }
        }
        for i in 0..CELL {
            kept[i] = if kept[i] > rivals[i] { kept[i] } else { 0 };
        }
    }
    kept
}

struct Cells<'a> {
    counts: &'a [u32],
    keys: &'a [u32],
    depth: usize,
}

impl Cells<'_> {
    /// How many of a cell's corners come before `cut`, and how many are at it, when all corners
    /// are ordered by their rank in their cell and then by falling score.
    fn split(&self, cell: usize, cut: usize) -> (usize, usize) {
        let (count, rank) = (self.counts[cell] as usize, cut / SCORES);
        if count <= rank {
            return (count, 0);
        }
        let score = (self.keys[cell * self.depth + rank] >> PLACE_BITS) as usize;
        let bar = SCORES - 1 - cut % SCORES;
        (rank + usize::from(score > bar), usize::from(score == bar))
    }

    fn select(&self, columns: usize, corners: &mut List<Cpu, Corner>) {
        let cells = 0..self.counts.len();
        let total = |cut| {
            cells
                .clone()
                .map(|cell| self.split(cell, cut).0)
                .sum::<usize>()
        };
        let (mut cut, mut too_far) = (0, self.depth * SCORES);
        while cut + 1 < too_far {
            let middle = cut.midpoint(too_far);
            *if total(middle) <= corners.capacity() {
                &mut cut
            } else {
                &mut too_far
            } = middle;
        }
        let mut spare = corners.capacity() - total(cut);
        corners.assign(cells.clone().flat_map(|cell| {
            let (sure, tied) = self.split(cell, cut);
            let tied = tied.min(spare);
            spare -= tied;
            self.keys[cell * self.depth..][..sure + tied]
                .iter()
                .map(move |key| {
                    let place = (!key & PLACE_MASK) as usize;
                    Corner {
                        x: (cell % columns * CELL + place % CELL) as u16,
                        y: (cell / columns * CELL + place / CELL) as u16,
                        score: key >> PLACE_BITS,
                    }
                })
        }));
        corners.counts[1] = self.counts.iter().sum::<u32>() - corners.counts[0];
    }
}
