//! FAST-9 corner detection (Rosten and Drummond), into a list that stays on the device.
//!
//! A pixel is a corner when nine contiguous pixels, of the sixteen on a circle of radius three, are
//! all brighter or all darker than it by more than the threshold. The corners and their scores are
//! those of OpenCV's `FAST`.

use bytemuck::{Pod, Zeroable};

use super::{Buffer, CommandQueue, Image, List, Result, require, require_same_size};
use crate::geometry::Size;

/// Corners are ranked within square cells of this many pixels, which spreads them over the image.
pub const CELL: u32 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable, serde::Serialize)]
#[repr(C)]
pub struct Corner {
    pub x: u16,
    pub y: u16,
    /// The highest threshold at which this is still a corner.
    pub score: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Params {
    pub threshold: u8,
    /// Non-maximum suppression: keeps only the corners that score higher than all eight neighbours.
    pub suppress: bool,
}

impl Params {
    /// The most corners that a cell can hold.
    pub fn per_cell(self) -> usize {
        (CELL * CELL) as usize / if self.suppress { 4 } else { 1 }
    }
}

/// Each cell's corners, before selection.
pub struct Scratch<Q: CommandQueue> {
    size: Size,
    /// For each cell, how many corners it has.
    pub(crate) counts: Buffer<Q, u32>,
    /// For each cell, `depth` sort keys in descending order. A key has the score in its high bits,
    /// and the complement of the position within the cell in its low bits.
    pub(crate) keys: Buffer<Q, u32>,
    pub(crate) depth: usize,
}

impl<Q: CommandQueue> Scratch<Q> {
    /// For images of `size`, and lists of up to `capacity`.
    pub fn new(queue: &mut Q, size: Size, params: Params, capacity: usize) -> Result<Self> {
        let cells = size.div_ceil(CELL).area();
        let depth = params.per_cell().min(capacity + 1);
        Ok(Self {
            size,
            counts: queue.zeroed(cells)?,
            keys: queue.zeroed(cells * depth)?,
            depth,
        })
    }
}

pub struct Job<'a, Q: CommandQueue> {
    pub image: &'a Image<Q, u8>,
    pub params: Params,
    pub scratch: &'a mut Scratch<Q>,
    pub corners: &'a mut List<Q, Corner>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn check(&self) -> Result<()> {
        require_same_size(self.image.size(), self.scratch.size)?;
        let depth = self.params.per_cell().min(self.corners.capacity() + 1);
        require(self.scratch.depth >= depth, || {
            "FAST's scratch was made for a shorter list".into()
        })
    }
}

pub trait Fast: CommandQueue {
    /// Lists the corners cell by cell, in raster order. Within a cell the strongest is first, and
    /// ties are in raster order.
    ///
    /// If the list is too short, every cell keeps its strongest corner before any keeps its second,
    /// and so on. The last entries go to the higher scores, then to the earlier cells. The list's
    /// overflow counts the corners that were dropped.
    fn fast<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
