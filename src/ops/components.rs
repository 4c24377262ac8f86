//! Connected-component labelling of a mask, with a bounding box for each component.

use bytemuck::{Pod, Zeroable};

use super::{Buffer, CommandQueue, Image, List, Result, require_same_size};
use crate::geometry::{Rect, Size};

/// The label of a pixel that is not set.
pub const UNSET: u32 = u32::MAX;

/// A box in whole pixels. `right` and `bottom` are exclusive.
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
    /// The index of its first pixel in the label image's buffer.
    pub label: u32,
}

/// A component's area and bounds while they are accumulated. Its top row follows from its label.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct ComponentStats {
    pub(crate) area: u32,
    pub(crate) left: u32,
    pub(crate) right: u32,
    pub(crate) bottom: u32,
}

/// The label of every pixel, and the scratch memory for computing them.
pub struct LabelImage<Q: CommandQueue> {
    pub(crate) image: Image<Q, u32>,
    /// Indexed by half of a component's label, which is unique because two runs never start at
    /// adjacent pixels.
    pub(crate) stats: Buffer<Q, ComponentStats>,
    /// One bit per pixel, set for the first pixel of each component. Each row starts a new word.
    pub(crate) root_bits: Buffer<Q, u32>,
}

impl<Q: CommandQueue> LabelImage<Q> {
    pub fn new(queue: &mut Q, size: Size) -> Result<Self> {
        let image = Image::zeroed(queue, size)?;
        Ok(Self {
            stats: queue.zeroed(image.buffer().capacity() / 2)?,
            root_bits: queue
                .zeroed(size.width.div_ceil(u32::BITS) as usize * size.height as usize)?,
            image,
        })
    }

    #[cfg(feature = "internals")]
    pub fn image(&self) -> &Image<Q, u32> {
        &self.image
    }
}

pub struct Job<'a, Q: CommandQueue> {
    /// A pixel is set if it is not zero.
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
    /// Labels with 8-connectivity. The list is in label order, which is raster order.
    ///
    /// If it overflows, the large components are kept: those that reach `min_area` doubled as often
    /// as it takes for them to fit. The first of the others fill the remaining room.
    fn components<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;
}
