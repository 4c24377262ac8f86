//! Connected components of a mask, as boxes.

use bytemuck::{Pod, Zeroable};

use super::{Buffer, CommandQueue, Image, List, Result, require_same_size};
use crate::geometry::{Rect, Size};

/// The label of a pixel that is not set.
pub const UNSET: u32 = u32::MAX;

/// Whole pixels. `right` and `bottom` are the first ones outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Bounds {
    pub left: u16,
    pub top: u16,
    pub right: u16,
    pub bottom: u16,
}

impl Bounds {
    pub fn rect(self) -> Rect {
        let [left, top, right, bottom] =
            [self.left, self.top, self.right, self.bottom].map(f32::from);
        Rect::new(left, top, right - left, bottom - top)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Component {
    pub bounds: Bounds,
    pub area: u32,
    /// Where its first pixel is in the buffer of the labels.
    pub label: u32,
}

/// What has been seen of a component so far. Its top row follows from its label.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Tally {
    pub(crate) area: u32,
    pub(crate) left: u32,
    pub(crate) right: u32,
    pub(crate) bottom: u32,
}

/// Every pixel's component, with the scratch that finding them takes.
pub struct LabelImage<Q: CommandQueue> {
    pub(crate) image: Image<Q, u32>,
    /// At half of each component's label: two runs never start side by side.
    pub(crate) tallies: Buffer<Q, Tally>,
    /// A bit for each pixel that is the first of its component, in words that start with rows.
    pub(crate) firsts: Buffer<Q, u32>,
}

impl<Q: CommandQueue> LabelImage<Q> {
    pub fn new(queue: &mut Q, size: Size) -> Result<Self> {
        let image = Image::zeroed(queue, size)?;
        Ok(Self {
            tallies: queue.zeroed(image.buffer().capacity() / 2)?,
            firsts: queue.zeroed(size.width.div_ceil(u32::BITS) as usize * size.height as usize)?,
            image,
        })
    }

    pub fn image(&self) -> &Image<Q, u32> {
        &self.image
    }
}

pub struct Job<'a, Q: CommandQueue> {
    /// Set where it is not zero.
    pub mask: &'a Image<Q, u8>,
    /// Smaller components are labelled but not listed.
    pub min_area: u32,
    pub labels: &'a mut LabelImage<Q>,
    pub components: &'a mut List<Q, Component>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn check(&self) -> Result<()> {
        require_same_size(self.mask.size(), self.labels.image.size())
    }
}

pub trait Components: CommandQueue {
    /// Pixels connect at their sides and corners. The list is in the order of the labels, which is
    /// reading order; over capacity, the first stay.
    fn components<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
