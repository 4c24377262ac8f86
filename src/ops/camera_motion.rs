//! Camera motion: a similarity transform, fitted to tracked corners by RANSAC with a fixed sequence
//! of samples.
//!
//! Each hypothesis is fitted to two point pairs. The winner is the one whose inliers cover most of
//! the image, and not the one with the most inliers, so the background wins even when an object has
//! more corners. Least squares over the inliers then refines it.

use super::lucas_kanade::PointPair;
use super::{Buffer, CommandQueue, List, Result, require};
use crate::geometry::{Similarity, Size};

/// The maximum number of point pairs. Up to this, every sum of the fit is exact in 64 bits.
pub const MAX_PAIRS: usize = 1024;

pub struct Job<'a, Q: CommandQueue> {
    pub pairs: &'a List<Q, PointPair>,
    /// The size of the image that the corners were found in.
    pub size: Size,
    /// Receives one transform, in that image's pixels.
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
    /// The result is exactly the identity if there are too few inliers, if they cover only a small
    /// part of the image, or if no point would move by more than an eighth of a pixel.
    fn camera_motion<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
