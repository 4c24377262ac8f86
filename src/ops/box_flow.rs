//! Propagates boxes with the optical flow inside them: by one frame for tracks, and by several for
//! late detections. It also computes their colour histograms.
//!
//! A box moves by the median, on each axis, of 8x8 vectors sampled from its middle. Coordinates are
//! pixels of the pyramid's first level.

use bytemuck::{Pod, Zeroable};

use super::background::CoarseFrame;
use super::flow_field::{FlowField, FlowVector};
use super::{Buffer, CommandQueue, Readback, Result, require};
use crate::geometry::{Rect, Similarity, Size, Vec2};
use crate::object::Appearance;

/// How many frames of flow are kept: half a second at 60 frames a second.
pub(crate) const HISTORY_FRAMES: u32 = 32;

/// The history has a vector for every 4x4 pixels.
pub(crate) const HISTORY_SHIFT: u32 = 2;

/// The downsampled flow fields of the latest frames.
pub struct FlowHistory<Q: CommandQueue> {
    /// A ring of fields, each of `size`, without padding.
    pub(crate) vectors: Buffer<Q, FlowVector>,
    pub(crate) size: Size,
    pub(crate) newest: u32,
    /// Counts of moving vectors. Frames alternate between the two, so that a kernel can clear one
    /// while it adds to the other.
    pub(crate) moving: Buffer<Q, u32>,
}

impl<Q: CommandQueue> FlowHistory<Q> {
    pub fn new(queue: &mut Q, image: Size) -> Result<Self> {
        let size = image.div_ceil(1 << HISTORY_SHIFT);
        Ok(Self {
            vectors: queue.zeroed(size.area() * HISTORY_FRAMES as usize)?,
            size,
            newest: 0,
            moving: queue.zeroed(2)?,
        })
    }

    pub(crate) fn advance(&mut self) {
        self.newest = (self.newest + 1) % HISTORY_FRAMES;
    }

    /// Starts reading the fraction of the newest vectors that differ from the camera motion by more
    /// than half a pixel.
    pub fn read_moving_fraction(&self, queue: &mut Q) -> Result<MovingFractionReadback> {
        Ok(MovingFractionReadback {
            counts: queue.read(&self.moving, 2)?,
            vectors: self.size.area(),
        })
    }
}

#[must_use]
pub struct MovingFractionReadback {
    counts: Readback<u32>,
    vectors: usize,
}

impl MovingFractionReadback {
    pub fn fraction(&self, queue: &impl CommandQueue) -> f32 {
        queue.fetch(&self.counts).iter().sum::<u32>() as f32 / self.vectors as f32
    }
}

pub struct RecordFlowJob<'a, Q: CommandQueue> {
    pub flow: &'a FlowField<Q>,
    pub camera_motion: &'a Buffer<Q, Similarity>,
    pub history: &'a mut FlowHistory<Q>,
}

/// A box to propagate to the current frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BoxQuery {
    pub rect: Rect,
    /// The age of `rect`, in frames. Motion older than the history is ignored. With 0, the flow of
    /// the last frame is measured but the box is not moved.
    pub frames: u32,
}

/// How a box moved.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Displacement {
    /// The displacement from the query's frame to the current one.
    pub total: Vec2,
    /// The displacement from the previous frame to the current one.
    pub shift: Vec2,
    /// The median L1 distance of the sampled vectors from `shift`.
    pub spread: f32,
    /// Zero if the middle of the box had left the image by the previous frame, so that no flow
    /// could be sampled.
    pub valid: u32,
}

pub struct Job<'a, Q: CommandQueue> {
    pub frame: CoarseFrame<'a, Q>,
    /// From the previous frame to this one. The history must already hold it.
    pub flow: &'a FlowField<Q>,
    pub history: &'a FlowHistory<Q>,
    pub queries: &'a Buffer<Q, BoxQuery>,
    pub count: usize,
    pub displacement: &'a mut Buffer<Q, Displacement>,
    /// The first `appearance_count` queries also get a colour histogram, at their propagated
    /// position.
    pub appearance_count: usize,
    pub appearances: &'a mut Buffer<Q, Appearance>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn check(&self) -> Result<()> {
        require(self.appearance_count <= self.count, || {
            "more boxes are described than followed".into()
        })?;
        self.frame.require_size(self.frame.luma.size())?;
        self.queries.require_capacity(self.count)?;
        self.displacement.require_capacity(self.count)?;
        self.appearances.require_capacity(self.appearance_count)
    }
}

pub trait BoxFlow: CommandQueue {
    /// Adds a frame's flow to the history.
    fn record_flow<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = RecordFlowJob<'a, Self>>,
    ) -> Result<()>;

    fn box_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
