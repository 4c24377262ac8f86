//! A running model of the empty scene, and the mask of what differs from it.
//! docs/internals/operators/motion.md has the method.
//!
//! The model has a cell for each pixel of the pyramid's second level.

use bytemuck::{Pod, Zeroable};

use super::flow_field::FlowField;
use super::{Buffer, CommandQueue, Image, Result, require, require_same_size};
use crate::geometry::{Similarity, Size, Vec2};

/// Cells count levels of luma and chroma in these parts.
pub const LEVEL: i32 = 64;
pub const TICKS_PER_SECOND: u32 = 64;

/// Changes of light are measured at nodes this many cells apart.
pub(crate) const NODE_SPACING: u32 = 32;

/// A cell has moved once the flow through it adds up to more than this, in 32nds of a pixel.
const MOVED: i32 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Cell {
    /// Y, Cb and Cr.
    pub colour: [i16; 3],
    /// The strength of the luma's gradient.
    pub edge: i16,
    /// The usual distance of the picture from `colour`.
    pub noise: i16,
    /// The flow through the cell, less the camera's, summed since it began to differ.
    pub travel: [i16; 2],
    /// Ticks for which it has differed without anything moving fast through it.
    pub age: u16,
}

impl Cell {
    pub(crate) fn distance_travelled(&self) -> i32 {
        i32::from(self.travel[0]).abs() + i32::from(self.travel[1]).abs()
    }

    pub(crate) fn has_moved(&self) -> bool {
        self.distance_travelled() > MOVED
    }
}

pub struct BackgroundModel<Q: CommandQueue> {
    pub(crate) cells: Image<Q, Cell>,
    /// The model follows the camera by whole cells. This is the part of a cell that is still owed.
    pub(crate) owed: Buffer<Q, Vec2>,
    /// How the light changed around each node, in 256ths.
    pub(crate) gains: Image<Q, i32>,
}

impl<Q: CommandQueue> BackgroundModel<Q> {
    pub fn new(queue: &mut Q, size: Size) -> Result<Self> {
        let nodes = Size::new(
            (size.width - 1) / NODE_SPACING + 2,
            (size.height - 1) / NODE_SPACING + 2,
        );
        Ok(Self {
            cells: Image::zeroed(queue, size)?,
            owed: queue.zeroed(1)?,
            gains: Image::zeroed(queue, nodes)?,
        })
    }

    pub fn cells(&self) -> &Image<Q, Cell> {
        &self.cells
    }
}

/// The present frame, at the size of the model.
pub struct CoarseFrame<'a, Q: CommandQueue> {
    pub luma: &'a Image<Q, u8>,
    pub chroma: &'a Image<Q, [u8; 2]>,
}

impl<Q: CommandQueue> CoarseFrame<'_, Q> {
    pub(crate) fn require_size(&self, size: Size) -> Result<()> {
        require_same_size(size, self.luma.size())?;
        require_same_size(size, self.chroma.size())
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct UpdateParams {
    /// How far a cell must be from the model, in levels of luma and chroma together.
    pub threshold: u16,
    /// Ticks since the previous frame.
    pub elapsed: u16,
    /// Ticks for which something that has stopped stays in the mask.
    pub hold: u16,
    /// How much of the present the model takes on, in 4096ths.
    pub rate: u16,
}

pub struct Job<'a, Q: CommandQueue> {
    pub frame: CoarseFrame<'a, Q>,
    pub params: UpdateParams,
    /// With none, the present frame becomes the model.
    pub before: Option<&'a BackgroundModel<Q>>,
    /// From the previous frame to this one, in the pixels of the pyramid's first level.
    pub flow: &'a FlowField<Q>,
    pub camera_motion: &'a Buffer<Q, Similarity>,
    pub after: &'a mut BackgroundModel<Q>,
    /// 1 where the picture differs from the model, else 0.
    pub mask: &'a mut Image<Q, u8>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn check(&self) -> Result<()> {
        let size = self.after.cells.size();
        self.frame.require_size(size)?;
        self.camera_motion.require_capacity(1)?;
        require(self.params.rate <= 4096, || {
            "a model cannot learn more than all".into()
        })?;
        if let Some(before) = self.before {
            require_same_size(size, before.cells.size())?;
        }
        require_same_size(size, self.mask.size())
    }
}

pub trait Background: CommandQueue {
    /// Moves the model with the camera, corrects it for the light, compares, and learns.
    fn update_background<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()>;
}
