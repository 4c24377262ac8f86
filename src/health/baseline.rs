//! The baseline of a camera's view, a running average of its healthy frames, and the tests that
//! compare a frame with it.
//!
//! Every test is a ratio or a correlation, so a change of illumination, which scales the image,
//! passes.

use std::time::Duration;

use super::Condition;
use crate::geometry::Size;
use crate::object::Statistics;

/// The time constant of the running average.
const TIME_CONSTANT: Duration = Duration::from_secs(10);

/// A tile with less coarse detail than this, in squared grey levels, is blank.
const MAX_BLANK_DETAIL: f32 = 2.0;
/// Only tiles and blocks whose baseline has more detail than this get a vote.
const MIN_DETAIL: f32 = 16.0;
/// The fraction of the votes that must agree. Passing people and vehicles do not reach it.
const MAJORITY: f32 = 0.7;
/// The fraction of the image that must have a vote, so that one object on a bare wall cannot
/// decide.
const QUORUM: f32 = 0.3;

/// A covered tile has less than this fraction of its baseline's coarse detail.
const MAX_COVERED_RATIO: f32 = 0.1;
/// A tile is blurred if the fraction of fine detail that it has kept is below this times the
/// fraction of coarse detail.
const BLUR_RATIO: f32 = 0.5;

/// The side, in pixels, of the blocks in which thumbnails are compared.
const BLOCK: usize = 6;
/// A block whose gradients correlate less than this with the baseline's shows a different view.
const MIN_CORRELATION: f32 = 0.45;

pub(super) struct Baseline {
    size: Size,
    thumbnail: Vec<f32>,
    /// Fine and coarse detail, by tile.
    tiles: Vec<[f32; 2]>,
}

/// Whether there are enough votes, and enough of them are `true`. A part without a vote gives
/// `None`.
fn has_majority(votes: impl Iterator<Item = Option<bool>>) -> bool {
    let (mut votes_for, mut voters, mut all) = (0.0, 0.0, 0.0);
    for vote in votes {
        votes_for += f32::from(vote == Some(true));
        voters += f32::from(vote.is_some());
        all += 1.0;
    }
    voters > QUORUM * all && votes_for >= MAJORITY * voters
}

/// The differences between a block's row, which starts at `at`, and the pixels `step` further on.
fn gradients<T: Copy + Into<f32>>(levels: &[T], at: usize, step: usize) -> [f32; BLOCK] {
    let (from, to) = (&levels[at..][..BLOCK], &levels[at + step..][..BLOCK]);
    std::array::from_fn(|x| to[x].into() - from[x].into())
}

fn variance<T: Copy + Into<f32>>(levels: &[T]) -> f32 {
    let mean = mean_of(levels, |level| level);
    mean_of(levels, |level| (level - mean).powi(2))
}

/// Keeps a sum for each SIMD lane, since the compiler may not reorder a single sum of floats.
fn mean_of<T: Copy + Into<f32>>(levels: &[T], term: impl Fn(f32) -> f32) -> f32 {
    let mut sums = [0.0; 16];
    for chunk in levels.chunks(sums.len()) {
        for (sum, &level) in sums.iter_mut().zip(chunk) {
            *sum += term(level.into());
        }
    }
    sums.iter().sum::<f32>() / levels.len() as f32
}

impl Baseline {
    pub fn new(current: &Statistics) -> Self {
        Self {
            size: current.thumbnail_size,
            thumbnail: current
                .thumbnail
                .iter()
                .map(|&level| level.into())
                .collect(),
            tiles: current
                .tiles
                .iter()
                .map(|tile| [tile.fine, tile.coarse])
                .collect(),
        }
    }

    pub fn has_size_of(&self, current: &Statistics) -> bool {
        self.size == current.thumbnail_size
    }

    pub fn update(&mut self, current: &Statistics, elapsed: Duration) {
        let rate = elapsed.div_duration_f32(TIME_CONSTANT);
        for (baseline, &level) in self.thumbnail.iter_mut().zip(&current.thumbnail) {
            *baseline += rate * (f32::from(level) - *baseline);
        }
        // A geometric mean, because one car on bare asphalt would dominate an arithmetic mean for a
        // long time.
        let details = current
            .tiles
            .iter()
            .flat_map(|tile| [tile.fine, tile.coarse]);
        for (baseline, current) in self.tiles.as_flattened_mut().iter_mut().zip(details) {
            *baseline = (*baseline + 1.0) * ((current + 1.0) / (*baseline + 1.0)).powf(rate) - 1.0;
        }
    }

    /// `masked` is not zero for each pixel of the thumbnail that is to be left out.
    pub fn fault(&self, current: &Statistics, masked: &[u8]) -> Option<Condition> {
        if current
            .tiles
            .iter()
            .all(|tile| tile.coarse < MAX_BLANK_DETAIL)
        {
            return Some(Condition::Covered);
        }
        // `test` gets the fractions of fine and coarse detail that a tile has kept.
        let most_tiles = |test: &dyn Fn(f32, f32) -> bool| {
            let tiles = self.tiles.iter().zip(&current.tiles);
            has_majority(tiles.map(|(&[fine, coarse], tile)| {
                (coarse > MIN_DETAIL).then(|| test(tile.fine / fine, tile.coarse / coarse))
            }))
        };
        if has_majority(
            self.block_correlations(current, masked)
                .map(|correlation| Some(correlation? < MIN_CORRELATION)),
        ) {
            let is_covered = most_tiles(&|_, coarse| coarse < MAX_COVERED_RATIO);
            return Some(if is_covered {
                Condition::Covered
            } else {
                Condition::Moved
            });
        }
        // A heavy blur leaves only noise as fine detail, and removes the coarse detail too. Unlike
        // darkness, it does not lower the thumbnail's contrast.
        let contrast = self.contrast_ratio(current);
        let is_blurred = |fine: f32, coarse: f32| {
            fine < BLUR_RATIO * coarse.min(1.0) || coarse < BLUR_RATIO * BLUR_RATIO * contrast
        };
        most_tiles(&is_blurred).then_some(Condition::OutOfFocus)
    }

    /// The thumbnail's variance divided by the baseline's, capped at 1.
    fn contrast_ratio(&self, current: &Statistics) -> f32 {
        (variance(&current.thumbnail) / variance(&self.thumbnail)).min(1.0)
    }

    /// For each block with enough detail, the normalised correlation of its gradients with the
    /// baseline's. The lower of the two axes counts, since a pan leaves horizontal edges in place.
    /// Blocks with a `masked` pixel are left out.
    fn block_correlations(
        &self,
        current: &Statistics,
        masked: &[u8],
    ) -> impl Iterator<Item = Option<f32>> {
        let (width, height) = (self.size.width as usize, self.size.height as usize);
        let (columns, rows) = ((width - 1) / BLOCK, (height - 1) / BLOCK);
        let corners = (0..columns * rows)
            .map(move |block| (block / columns * width + block % columns) * BLOCK);
        let starts = move |corner: usize| (0..BLOCK).map(move |row| corner + row * width);
        let is_visible =
            move |&corner: &usize| starts(corner).all(|at| masked[at..][..BLOCK] == [0; BLOCK]);
        corners.filter(is_visible).map(move |corner| {
            let along = |step: usize| {
                let mut sums = [[0.0; BLOCK]; 3];
                for at in starts(corner) {
                    let baseline = gradients(&self.thumbnail, at, step);
                    let gradient = gradients(&current.thumbnail, at, step);
                    for x in 0..BLOCK {
                        sums[0][x] += baseline[x] * gradient[x];
                        sums[1][x] += baseline[x] * baseline[x];
                        sums[2][x] += gradient[x] * gradient[x];
                    }
                }
                let [product, baseline_energy, energy] = sums.map(|sums| sums.iter().sum::<f32>());
                let has_detail = 2.0 * baseline_energy > MIN_DETAIL * (BLOCK * BLOCK) as f32;
                has_detail.then(|| product / (baseline_energy * energy).sqrt().max(1.0))
            };
            [1, width].into_iter().filter_map(along).reduce(f32::min)
        })
    }
}
