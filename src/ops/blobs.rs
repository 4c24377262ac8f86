//! Turns the connected components of the foreground mask into object boxes.
//! docs/internals/operators/motion.md describes the method.
//!
//! A component whose outline is sharper in the model than in the frame is a ghost, left where an
//! object used to stand, and is absorbed into the model. So are the still cells of a component if
//! they show the background under another light. A component with too few moving cells is ignored.
//! The others are split at their narrow columns, because objects that move side by side often
//! touch.

use super::background::{BackgroundModel, CoarseFrame};
use super::box_flow::BoxQuery;
use super::components::{Bounds, Component, LabelImage};
use super::{Buffer, CommandQueue, Image, List, Result, require, require_same_size};
use crate::frame::MAX_SIDE;

pub const MAX_COMPONENTS: usize = 256;

/// The maximum number of objects that one component is split into.
pub(crate) const MAX_PIECES: usize = 8;

/// Each component's objects, followed by empty boxes.
pub struct Scratch<Q: CommandQueue>(pub(crate) Buffer<Q, [Bounds; MAX_PIECES]>);

impl<Q: CommandQueue> Scratch<Q> {
    pub fn new(queue: &mut Q) -> Result<Self> {
        queue.zeroed(MAX_COMPONENTS).map(Self)
    }
}

pub struct Job<'a, Q: CommandQueue> {
    pub frame: CoarseFrame<'a, Q>,
    /// The foreground mask before morphology.
    pub mask: &'a Image<Q, u8>,
    pub labels: &'a LabelImage<Q>,
    /// The components of `labels`. The list's capacity is at most [`MAX_COMPONENTS`].
    pub components: &'a List<Q, Component>,
    pub model: &'a mut BackgroundModel<Q>,
    pub scratch: &'a mut Scratch<Q>,
    /// Receives the boxes, in cells. They are ordered by component, then from left to right.
    pub objects: &'a mut List<Q, Bounds>,
    /// Receives the first objects' boxes in pixels, for `box_flow`. Unused entries get empty boxes.
    pub queries: &'a mut Buffer<Q, BoxQuery>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn check(&self) -> Result<()> {
        let size = self.model.cells.size();
        self.frame.require_size(size)?;
        require_same_size(size, self.mask.size())?;
        require_same_size(size, self.labels.image.size())?;
        require(size.width <= MAX_SIDE / 2, || {
            format!("a model of {size} is too wide")
        })?;
        self.scratch.0.require_capacity(self.components.capacity())
    }
}

pub trait Blobs: CommandQueue {
    fn blobs<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
