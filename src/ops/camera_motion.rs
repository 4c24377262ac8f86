//! The camera's own motion, fitted to tracked corners.
//!
//! A fixed set of guesses is tried, each through two pairs. The one whose agreeing pairs cover most
//! of the picture wins, which is the background's even where an object has more corners. Least
//! squares over the pairs that agree then refines it.

use super::lucas_kanade::PointPair;
use super::{Buffer, CommandQueue, List, Result, require};
use crate::geometry::{Similarity, Size};

/// The longest list of pairs. With it, every sum of the fit is exact in 64 bits.
pub const MAX_PAIRS: usize = 1024;

pub struct Job<'a, Q: CommandQueue> {
    pub pairs: &'a List<Q, PointPair>,
    /// Of the picture that the corners were found in.
    pub size: Size,
    /// Gets one value, in that picture's pixels.
    pub motion: &'a mut Buffer<Q, Similarity>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn check(&self) -> Result<()> {
        require(
            self.pairs.capacity() <= MAX_PAIRS && self.size.area() > 0,
            || format!("camera motion needs a picture, and at most {MAX_PAIRS} pairs"),
        )?;
        self.motion.require_capacity(1)
    }
}

pub trait CameraMotion: CommandQueue {
    /// The result is exactly the identity where too few pairs agree, where those that do cover only
    /// a small part of the picture, or where no point would move by an eighth of a pixel.
    fn camera_motion<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
