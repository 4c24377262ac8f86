//! A flow field interpolated from tracked corners, for streams on which dense flow costs too much.

use super::flow_field::FlowField;
use super::lucas_kanade::PointPair;
use super::{Buffer, CommandQueue, List, Result};
use crate::geometry::Similarity;

/// The distance within which a cell takes a corner's displacement, in pixels.
pub(crate) const RADIUS: i32 = 24;

pub struct Job<'a, Q: CommandQueue> {
    pub pairs: &'a List<Q, PointPair>,
    /// Holds one transform.
    pub camera_motion: &'a Buffer<Q, Similarity>,
    /// Covers the image that the corners were found in.
    pub field: &'a mut FlowField<Q>,
}

pub trait SparseFlow: CommandQueue {
    /// Each cell takes the displacement of the nearest tracked corner within 24 pixels of its
    /// centre; on a tie, the earlier corner wins. A cell with no such corner takes the camera
    /// motion.
    fn sparse_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
