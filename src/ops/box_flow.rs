//! Moving boxes with the flow inside them: one frame on for tracks, several for late detections.
//!
//! A box moves by the median, on each axis, of 8x8 vectors from its middle. Coordinates are pixels
//! of the pyramid's first level.

use bytemuck::{Pod, Zeroable};

use super::background::CoarseFrame;
use super::flow_field::{FlowField, FlowVector};
use super::{Buffer, CommandQueue, Readback, Result, require};
use crate::geometry::{Rect, Similarity, Size, Vec2};
use crate::object::Appearance;

/// How many frames of flow are kept: half a second at 60 frames a second.
pub const HISTORY_FRAMES: u32 = 32;

/// The history has a vector for every 4x4 pixels.
pub(crate) const HISTORY_SHIFT: u32 = 2;

/// The flow of the latest frames, coarsely.
pub struct FlowHistory<Q: CommandQueue> {
    /// A ring of fields, each of `size`, without padding.
    pub(crate) vectors: Buffer<Q, FlowVector>,
    pub(crate) size: Size,
    pub(crate) newest: u32,
    /// Two counters, used in turn, so that one can be cleared while the other is added to.
    pub(crate) moving: Buffer<Q, u32>,
}

impl<Q: CommandQueue> FlowHistory<Q> {
    pub fn new(queue: &mut Q, picture: Size) -> Result<Self> {
        let size = picture.div_ceil(1 << HISTORY_SHIFT);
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

    /// Asks what share of the newest vectors differ from the camera's by more than half a pixel.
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

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct BoxQuery {
    pub rect: Rect,
    /// How many frames ago the box was there. Beyond [`HISTORY_FRAMES`] it stands still. With 0 it is
    /// measured over the last frame, but not moved.
    pub frames: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Displacement {
    /// All the way to the present.
    pub total: Vec2,
    /// From the previous frame.
    pub shift: Vec2,
    /// The median distance of that frame's vectors from `shift`, as the sum of both axes.
    pub spread: f32,
    /// Zero if the box's middle had left the picture by the previous frame.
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
    /// How many of the queries, from the first, get the appearance of where they end.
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
