//! A flow field from tracked corners alone, for streams that cannot afford dense flow.

use super::flow_field::FlowField;
use super::lucas_kanade::PointPair;
use super::{Buffer, CommandQueue, List, Result};
use crate::geometry::Similarity;

/// How far a corner's motion reaches, in pixels.
pub const REACH: i32 = 24;

pub struct Job<'a, Q: CommandQueue> {
    pub pairs: &'a List<Q, PointPair>,
    /// One value: the camera's own motion.
    pub camera_motion: &'a Buffer<Q, Similarity>,
    /// Over the picture that the corners were found in.
    pub field: &'a mut FlowField<Q>,
}

pub trait SparseFlow: CommandQueue {
    /// A cell moves with the nearest tracked corner within [`REACH`] of its centre, the earlier of
    /// two that are equally near. With none, it moves with the camera.
    fn sparse_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
