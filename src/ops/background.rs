//! Background subtraction: a running-average model of the empty scene, and the foreground mask of
//! what differs from it. docs/internals/operators/motion.md describes the method.
//!
//! The model has one cell for each pixel of the pyramid's second level.

use bytemuck::{Pod, Zeroable};

use super::flow_field::FlowField;
use super::{Buffer, CommandQueue, Image, Result, require, require_same_size};
use crate::geometry::{Similarity, Size, Vec2};

/// Cells hold luma and chroma in fixed point, with this many units per 8-bit level.
pub(crate) const UNITS_PER_LEVEL: i32 = 64;
pub(crate) const TICKS_PER_SECOND: u32 = 64;

/// Changes of illumination are measured on a grid of nodes, this many cells apart.
pub(crate) const NODE_SPACING: u32 = 32;

/// A cell counts as having moved once its summed flow exceeds this, in 32nds of a pixel.
const MIN_TRAVEL: i32 = 64;

/// The background model of 2x2 pixels. Mirrors `Cell` in kernels/background.cuh.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(16))]
pub struct Cell {
    /// Y, Cb and Cr.
    pub colour: [i16; 3],
    /// The magnitude of the luma gradient.
    pub edge: i16,
    /// The running mean of the frame's distance from `colour`.
    pub noise: i16,
    /// The flow through the cell without the camera motion, summed since the cell became
    /// foreground. Flow that does not explain the cell's change is left out.
    pub travel: [i16; 2],
    /// Ticks spent as foreground since fast flow last passed through the cell. Zero means
    /// background.
    pub age: u16,
}

impl Cell {
    pub(crate) fn distance_travelled(&self) -> i32 {
        i32::from(self.travel[0]).abs() + i32::from(self.travel[1]).abs()
    }

    pub(crate) fn has_moved(&self) -> bool {
        self.distance_travelled() > MIN_TRAVEL
    }
}

pub struct BackgroundModel<Q: CommandQueue> {
    pub(crate) cells: Image<Q, Cell>,
    /// The model is shifted by whole cells to follow the camera motion. This is the remainder,
    /// which carries over to the next frame.
    pub(crate) subcell_offset: Buffer<Q, Vec2>,
    /// The illumination gain since the previous frame around each node, in 256ths.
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
            subcell_offset: queue.zeroed(1)?,
            gains: Image::zeroed(queue, nodes)?,
        })
    }
}

/// The current frame at the size of the pyramid's second level, which is also the model's size.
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
    /// The distance from the model above which a cell is foreground, in 8-bit levels summed over
    /// luma and chroma.
    pub threshold: u16,
    /// Ticks since the previous frame.
    pub elapsed: u16,
    /// Ticks for which an object that has stopped stays foreground.
    pub hold: u16,
    /// The learning rate: the weight of the current frame in the running average, in 4096ths.
    pub rate: u16,
}

pub struct Job<'a, Q: CommandQueue> {
    pub frame: CoarseFrame<'a, Q>,
    /// The previous frame's luma, at the size of `frame`.
    pub previous_luma: &'a Image<Q, u8>,
    pub params: UpdateParams,
    /// The model after the previous frame. With `None`, the current frame initialises the model.
    pub before: Option<&'a BackgroundModel<Q>>,
    /// From the previous frame to this one, in the pixels of the pyramid's first level.
    pub flow: &'a FlowField<Q>,
    pub camera_motion: &'a Buffer<Q, Similarity>,
    pub after: &'a mut BackgroundModel<Q>,
    /// 1 for foreground and 0 for background.
    pub mask: &'a mut Image<Q, u8>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn check(&self) -> Result<()> {
        let size = self.after.cells.size();
        self.frame.require_size(size)?;
        require_same_size(size, self.previous_luma.size())?;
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
    /// Compensates the model for camera motion and illumination, writes the foreground mask, and
    /// updates the background cells.
    fn update_background<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()>;
}
