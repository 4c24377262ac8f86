//! Pyramidal Lucas-Kanade: tracks corners from one image to the next.
//!
//! A 16x16 window is matched from the coarsest level to the finest. Its mean is subtracted, so a
//! change of brightness does not move it. A forward-backward check then tracks the result back, and
//! marks the corner as lost unless it returns to within half a pixel. Sums are integers and floats
//! are computed in a fixed order, so both back ends give the same bits.

use bytemuck::{Pod, Zeroable};

use super::fast::Corner;
use super::luma_pyramid::Pyramid;
use super::{CommandQueue, Image, List, Result, require, require_same_size};
use crate::geometry::Vec2;

/// Positions are in fixed point, with this many units per pixel.
pub(crate) const SUBPIXELS: i32 = 256;
/// The maximum number of pyramid levels used. One level tracks about 6 pixels, and each further one
/// doubles that.
pub(crate) const LEVELS: usize = 4;

/// A corner and its displacement, in 256ths of a pixel of the finest level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PointPair {
    /// The centre of the corner's pixel.
    pub from: [i32; 2],
    /// `LOST` where tracking failed.
    pub shift: [i32; 2],
}

impl PointPair {
    pub(crate) const LOST: [i32; 2] = [i32::MIN; 2];

    pub fn is_tracked(&self) -> bool {
        self.shift[0] != Self::LOST[0]
    }
}

pub fn to_pixels(subpixels: [i32; 2]) -> Vec2 {
    Vec2::new(subpixels[0] as f32, subpixels[1] as f32) * (1.0 / SUBPIXELS as f32)
}

pub struct Job<'a, Q: CommandQueue> {
    pub previous: &'a Pyramid<Q>,
    pub next: &'a Pyramid<Q>,
    /// Found on the finest level of `previous`.
    pub corners: &'a List<Q, Corner>,
    /// Receives one pair for each corner, in the same order.
    pub pairs: &'a mut List<Q, PointPair>,
}

impl<'a, Q: CommandQueue> Job<'a, Q> {
    /// Checks the job, and returns the levels to use of `previous` and of `next`.
    pub(crate) fn checked_levels(&self) -> Result<[&'a [Image<Q, u8>]; 2]> {
        require_same_size(self.previous.size(), self.next.size())?;
        require(self.pairs.capacity() >= self.corners.capacity(), || {
            "there is less room for pairs than for corners".into()
        })?;
        Ok([self.previous, self.next].map(|pyramid| {
            let levels = pyramid.levels();
            &levels[..levels.len().min(LEVELS)]
        }))
    }
}

pub trait LucasKanade: CommandQueue {
    fn lucas_kanade<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
