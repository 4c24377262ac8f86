//! Greyscale morphology: dilation, erosion, opening and closing.

use num_traits::PrimInt;

use super::median::Sample;
use super::{CommandQueue, Error, Image, Result, require, require_same_size};
use crate::geometry::Size;

/// A structuring element and its anchor, the cell that lies on the output pixel.
///
/// It holds one bit per cell. It is built from a predicate and never from bytes with a pitch, so
/// row padding cannot be mistaken for cells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StructuringElement {
    rows: [u64; Self::MAX_SIDE as usize],
    size: Size,
    anchor: [u32; 2],
}

impl StructuringElement {
    pub const MAX_SIDE: u32 = 63;

    /// The element of the cells for which `holds(x, y)` is true, anchored at `(width / 2, height /
    /// 2)`.
    pub fn from_fn(size: Size, holds: impl Fn(u32, u32) -> bool) -> Result<Self> {
        let max_side = Self::MAX_SIDE;
        require(size.width.max(size.height) <= max_side, || {
            format!("an element can be at most {max_side}x{max_side}, not {size}")
        })?;
        let mut rows = [0; _];
        for (y, row) in (0..size.height).zip(&mut rows) {
            *row = (0..size.width).map(|x| u64::from(holds(x, y)) << x).sum();
        }
        require(rows.iter().any(|&row| row != 0), || {
            "the element is empty: none of its pixels is set".into()
        })?;
        let anchor = [size.width / 2, size.height / 2];
        Ok(Self { rows, size, anchor })
    }

    pub fn rectangle(size: Size) -> Result<Self> {
        Self::from_fn(size, |_, _| true)
    }

    pub fn anchored(self, x: u32, y: u32) -> Result<Self> {
        require(x < self.size.width && y < self.size.height, || {
            format!("the anchor {x},{y} is outside the {} element", self.size)
        })?;
        let anchor = [x, y];
        Ok(Self { anchor, ..self })
    }

    pub fn size(&self) -> Size {
        self.size
    }

    pub fn anchor(&self) -> [u32; 2] {
        self.anchor
    }

    /// Bit `x` of row `y` is the cell `(x, y)`.
    pub fn rows(&self) -> &[u64] {
        &self.rows[..self.size.height as usize]
    }

    pub(crate) fn is_rectangle(&self) -> bool {
        let full = |row: &u64| row.count_ones() == self.size.width;
        self.rows().iter().all(full)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The maximum under the element.
    Dilate,
    /// The minimum under the element.
    Erode,
    /// Erodes, then dilates.
    Open,
    /// Dilates, then erodes.
    Close,
}

impl Operation {
    /// Whether the first pass erodes. A second pass does the opposite.
    pub(crate) fn erodes_first(self) -> bool {
        matches!(self, Self::Erode | Self::Open)
    }
}

/// An integer pixel: `u8` or `u16`.
pub trait IntegerPixel: Sample + PrimInt {}

impl IntegerPixel for u8 {}
impl IntegerPixel for u16 {}

pub struct Job<'a, Q: CommandQueue, T> {
    pub source: &'a Image<Q, T>,
    /// Holds the intermediate image of an opening or a closing.
    pub scratch: Option<&'a mut Image<Q, T>>,
    pub target: &'a mut Image<Q, T>,
}

impl<Q: CommandQueue, T: IntegerPixel> Job<'_, Q, T> {
    /// Checks the job, and removes its scratch unless `operation` has two passes.
    pub(crate) fn checked(mut self, operation: Operation) -> Result<Self> {
        require_same_size(self.source.size(), self.target.size())?;
        match (operation, &self.scratch) {
            (Operation::Dilate | Operation::Erode, _) => self.scratch = None,
            (_, Some(scratch)) => require_same_size(self.source.size(), scratch.size())?,
            (_, None) => return Err(Error::Refused("opening and closing need scratch".into())),
        }
        Ok(self)
    }
}

pub trait Morphology: CommandQueue {
    /// Matches OpenCV's `morphologyEx` with a replicated border exactly. As in OpenCV, the element
    /// is not reflected for either pass. An image may be smaller than the element.
    fn morphology<'a, T: IntegerPixel>(
        &mut self,
        operation: Operation,
        element: &StructuringElement,
        jobs: impl IntoIterator<Item = Job<'a, Self, T>>,
    ) -> Result<()>;
}
