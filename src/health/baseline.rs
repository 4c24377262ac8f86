//! What a camera has lately seen, and how a picture can fall short of that.
//!
//! Every comparison is a ratio or a correlation, so that light, which scales a picture, passes.

use std::time::Duration;

use super::Condition;
use crate::geometry::Size;
use crate::object::Statistics;

/// How long the usual picture takes to learn about two thirds of a change.
const LEARNING: Duration = Duration::from_secs(10);

/// A tile with less coarse detail than this, in squared levels, shows nothing.
const BLANK: f32 = 2.0;
/// Only tiles and blocks that usually have more detail than this have a say.
const TELLING: f32 = 16.0;
/// The share of them that must agree, which passers-by do not reach,
const MAJORITY: f32 = 0.7;
/// and the share of the picture that they must be, lest one thing on a bare wall speak for it all.
const QUORUM: f32 = 0.3;

/// A covered tile has less than this share of its usual coarse detail.
const COVERED: f32 = 0.1;
/// A blurred tile has lost this much more of its fine detail than of its coarse.
const BLURRED: f32 = 0.5;

/// The side of the blocks in which thumbnails are compared.
const BLOCK: usize = 6;
/// A block whose gradients correlate less than this with the usual ones shows something else.
const UNLIKE: f32 = 0.45;

pub(super) struct Baseline {
    size: Size,
    thumbnail: Vec<f32>,
    /// Fine and coarse detail, by tile.
    tiles: Vec<[f32; 2]>,
}

/// Whether enough of those that have a say agree. The others give `None`.
fn is_carried(votes: impl Iterator<Item = Option<bool>>) -> bool {
    let (mut ayes, mut voters, mut all) = (0.0, 0.0, 0.0);
    for vote in votes {
        ayes += f32::from(vote == Some(true));
        voters += f32::from(vote.is_some());
        all += 1.0;
    }
    voters > QUORUM * all && ayes >= MAJORITY * voters
}

impl Baseline {
    pub fn new(now: &Statistics) -> Self {
        Self {
            size: now.thumbnail_size,
            thumbnail: now.thumbnail.iter().map(|&level| level.into()).collect(),
            tiles: now
                .tiles
                .iter()
                .map(|tile| [tile.fine, tile.coarse])
                .collect(),
        }
    }

    pub fn fits(&self, now: &Statistics) -> bool {
        self.size == now.thumbnail_size
    }

    pub fn learn(&mut self, now: &Statistics, elapsed: Duration) {
        let (now, rate) = (Self::new(now), elapsed.div_duration_f32(LEARNING));
        for (baseline, now) in self.thumbnail.iter_mut().zip(now.thumbnail) {
            *baseline += rate * (now - *baseline);
        }
        // A geometric mean: one car on bare asphalt would rule an arithmetic one for long after.
        for (baseline, now) in self
            .tiles
            .as_flattened_mut()
            .iter_mut()
            .zip(now.tiles.as_flattened())
        {
            *baseline = (*baseline + 1.0) * ((now + 1.0) / (*baseline + 1.0)).powf(rate) - 1.0;
        }
    }

    pub fn fault(&self, now: &Statistics) -> Option<Condition> {
        if now.tiles.iter().all(|tile| tile.coarse < BLANK) {
            return Some(Condition::Covered);
        }
        // Takes a test of the shares of fine and coarse detail that a tile has kept.
        let most_tiles = |test: &dyn Fn(f32, f32) -> bool| {
            let tiles = self.tiles.iter().zip(&now.tiles);
            is_carried(tiles.map(|(&[fine, coarse], tile)| {
                (coarse > TELLING).then(|| test(tile.fine / fine, tile.coarse / coarse))
            }))
        };
        if is_carried(
            self.likenesses(now)
                .map(|likeness| Some(likeness? < UNLIKE)),
        ) {
            let is_covered = most_tiles(&|_, coarse| coarse < COVERED);
            return Some(if is_covered {
                Condition::Covered
            } else {
                Condition::Moved
            });
        }
        // A heavy blur leaves only noise as fine detail, and takes the coarse detail too. Unlike
        // darkness, it leaves the thumbnail its contrast.
        let contrast = self.contrast_kept(now);
        let is_blurred = |fine: f32, coarse: f32| {
            fine < BLURRED * coarse.min(1.0) || coarse < BLURRED * BLURRED * contrast
        };
        most_tiles(&is_blurred).then_some(Condition::OutOfFocus)
    }

    /// The variance of the thumbnail, over its usual variance, up to 1.
    fn contrast_kept(&self, now: &Statistics) -> f32 {
        let variance = |levels: &[f32]| {
            let mean = levels.iter().sum::<f32>() / levels.len() as f32;
            levels
                .iter()
                .map(|level| (level - mean).powi(2))
                .sum::<f32>()
        };
        (variance(&Self::new(now).thumbnail) / variance(&self.thumbnail)).min(1.0)
    }

    /// For each block, if it has a say, how its gradients correlate with the usual ones. The worse
    /// axis counts, since a pan leaves level edges where they were.
    fn likenesses(&self, now: &Statistics) -> impl Iterator<Item = Option<f32>> {
        let (width, height) = (self.size.width as usize, self.size.height as usize);
        let (across, down) = ((width - 1) / BLOCK, (height - 1) / BLOCK);
        (0..across * down).map(move |block| {
            let corner = (block / across * width + block % across) * BLOCK;
            let along = |step: usize| {
                let (mut both, mut usual_energy, mut energy) = (0.0, 0.0, 0.0);
                for at in
                    (0..BLOCK * BLOCK).map(|index| corner + index / BLOCK * width + index % BLOCK)
                {
                    let baseline = self.thumbnail[at + step] - self.thumbnail[at];
                    let present =
                        f32::from(now.thumbnail[at + step]) - f32::from(now.thumbnail[at]);
                    both += baseline * present;
                    usual_energy += baseline * baseline;
                    energy += present * present;
                }
                let has_a_say = 2.0 * usual_energy > TELLING * (BLOCK * BLOCK) as f32;
                has_a_say.then(|| both / (usual_energy * energy).sqrt().max(1.0))
            };
            [1, width].into_iter().filter_map(along).reduce(f32::min)
        })
    }
}
