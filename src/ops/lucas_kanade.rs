//! Pyramidal Lucas-Kanade: where each corner of one picture went in the next.
//!
//! A window of 16x16 pixels is matched from the coarsest level to the finest, less its mean, so a
//! change of light does not move it. The result is then tracked back in the same way, and is lost
//! unless it lands within half a pixel of the corner. Sums are whole numbers and the rest is done
//! in one order, so both back ends give the same bits.

use bytemuck::{Pod, Zeroable};

use super::fast::Corner;
use super::luma_pyramid::Pyramid;
use super::{CommandQueue, Image, List, Result, require, require_same_size};
use crate::geometry::Vec2;

/// Steps of position in a pixel.
pub const SUBPIXELS: i32 = 256;
/// The most levels that are used. Each doubles the reach, which is about 6 pixels on the first.
pub const LEVELS: usize = 4;

/// A corner and its motion, in [`SUBPIXELS`] of the finest level.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct PointPair {
    /// The centre of the corner's pixel.
    pub from: [i32; 2],
    /// [`LOST`](Self::LOST) where tracking failed.
    pub shift: [i32; 2],
}

impl PointPair {
    pub const LOST: [i32; 2] = [i32::MIN; 2];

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
    /// Gets one pair for each corner, in their order.
    pub pairs: &'a mut List<Q, PointPair>,
}

impl<'a, Q: CommandQueue> Job<'a, Q> {
    /// The levels to use of `previous` and of `next`.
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
