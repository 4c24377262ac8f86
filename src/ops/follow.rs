//! Moving boxes with the flow inside them: one frame on for tracks, several for late detections.
//!
//! A box moves by the median, on each axis, of 8x8 vectors from its middle. Coordinates are pixels
//! of the pyramid's first level.

use bytemuck::{Pod, Zeroable};

use super::background::Scene;
use super::field::{Field, Vector};
use super::{Buffer, Queue, Result, Ticket, require};
use crate::geometry::{Rect, Similarity, Size, Vec2};
use crate::object::Appearance;

/// How many frames of flow are kept: half a second at 60 frames a second.
pub const HISTORY: u32 = 32;

/// The history has a vector for every 4x4 pixels.
pub(crate) const HISTORY_SHIFT: u32 = 2;

/// The flow of the latest frames, coarsely.
pub struct History<Q: Queue> {
    /// A ring of fields, each of `size`, without padding.
    pub(crate) vectors: Buffer<Q, Vector>,
    pub(crate) size: Size,
    pub(crate) newest: u32,
    /// Two counters, used in turn, so that one can be cleared while the other is added to.
    pub(crate) moving: Buffer<Q, u32>,
}

impl<Q: Queue> History<Q> {
    pub fn new(queue: &mut Q, picture: Size) -> Result<Self> {
        let size = picture.div_ceil(1 << HISTORY_SHIFT);
        Ok(Self {
            vectors: queue.zeroed(size.area() * HISTORY as usize)?,
            size,
            newest: 0,
            moving: queue.zeroed(2)?,
        })
    }

    pub(crate) fn advance(&mut self) {
        self.newest = (self.newest + 1) % HISTORY;
    }

    /// Asks what share of the newest vectors differ from the camera's by more than half a pixel.
    pub fn read_moving(&self, queue: &mut Q) -> Result<MovingTicket> {
        Ok(MovingTicket {
            counts: queue.read(&self.moving, 2)?,
            vectors: self.size.area(),
        })
    }
}

#[must_use]
pub struct MovingTicket {
    counts: Ticket<u32>,
    vectors: usize,
}

impl MovingTicket {
    pub fn share(&self, queue: &impl Queue) -> f32 {
        queue.fetch(&self.counts).iter().sum::<u32>() as f32 / self.vectors as f32
    }
}

pub struct RememberJob<'a, Q: Queue> {
    pub flow: &'a Field<Q>,
    pub camera: &'a Buffer<Q, Similarity>,
    pub history: &'a mut History<Q>,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Query {
    pub rect: Rect,
    /// How many frames ago the box was there. Beyond [`HISTORY`] it stands still. With 0 it is
    /// measured over the last frame, but not moved.
    pub frames: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Followed {
    /// All the way to the present.
    pub carried: Vec2,
    /// From the previous frame.
    pub shift: Vec2,
    /// The median distance of that frame's vectors from `shift`, as the sum of both axes.
    pub spread: f32,
    /// Zero if the box's middle had left the picture by the previous frame.
    pub measured: u32,
}

pub struct Job<'a, Q: Queue> {
    pub scene: Scene<'a, Q>,
    /// From the previous frame to this one. The history must already hold it.
    pub flow: &'a Field<Q>,
    pub history: &'a History<Q>,
    pub queries: &'a Buffer<Q, Query>,
    pub count: usize,
    pub followed: &'a mut Buffer<Q, Followed>,
    /// How many of the queries, from the first, get the appearance of where they end.
    pub described: usize,
    pub appearances: &'a mut Buffer<Q, Appearance>,
}

impl<Q: Queue> Job<'_, Q> {
    pub(crate) fn check(&self) -> Result<()> {
        require(self.described <= self.count, || {
            "more boxes are described than followed".into()
        })?;
        self.scene.require_size(self.scene.luma.size())?;
        self.queries.require_room(self.count)?;
        self.followed.require_room(self.count)?;
        self.appearances.require_room(self.described)
    }
}

pub trait Follow: Queue {
    /// Adds a frame's flow to the history.
    fn remember<'a>(&mut self, jobs: impl IntoIterator<Item = RememberJob<'a, Self>>)
    -> Result<()>;

    fn follow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
