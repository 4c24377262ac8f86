//! Dilation and erosion, and from them opening and closing.

use num_traits::PrimInt;

use super::median::Sample;
use super::{CommandQueue, Error, Image, Result, require, require_same_size};
use crate::geometry::Size;

/// A structuring element, and the cell of it that lies on the pixel being computed.
///
/// It holds a bit for each cell and is built from a rule, never from bytes and a pitch, so padded
/// rows cannot be misread.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StructuringElement {
    rows: [u64; Self::MAX_SIDE as usize],
    size: Size,
    anchor: [u32; 2],
}

impl StructuringElement {
    pub const MAX_SIDE: u32 = 63;

    /// The cells `(x, y)` for which `holds`, anchored at `(width / 2, height / 2)`.
    pub fn from_fn(size: Size, holds: impl Fn(u32, u32) -> bool) -> Result<Self> {
        let largest = Self::MAX_SIDE;
        require(size.width.max(size.height) <= largest, || {
            format!("an element can be at most {largest}x{largest}, not {size}")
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

    pub fn is_rectangle(&self) -> bool {
        let full = |row: &u64| row.count_ones() == self.size.width;
        self.rows().iter().all(full)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    /// The greatest value under the element.
    Dilate,
    /// The least value under the element.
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

/// A whole-numbered pixel: `u8` or `u16`.
pub trait IntegerPixel: Sample + PrimInt {}

impl IntegerPixel for u8 {}
impl IntegerPixel for u16 {}

pub struct Job<'a, Q: CommandQueue, T> {
    pub source: &'a Image<Q, T>,
    /// Holds the picture between the two passes of an opening or a closing.
    pub scratch: Option<&'a mut Image<Q, T>>,
    pub target: &'a mut Image<Q, T>,
}

impl<Q: CommandQueue, T: IntegerPixel> Job<'_, Q, T> {
    /// Checks the job, and leaves it with scratch only if `operation` has two passes.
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
    /// Gives exactly what OpenCV's `morphologyEx` gives with a replicated border. As there, the
    /// element is not mirrored for either pass. A picture may be smaller than the element.
    fn morphology<'a, T: IntegerPixel>(
        &mut self,
        operation: Operation,
        element: &StructuringElement,
        jobs: impl IntoIterator<Item = Job<'a, Self, T>>,
    ) -> Result<()>;
}
