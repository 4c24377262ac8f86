//! From a network's output to boxes: scores, threshold, suppression, and the way back to the picture.
//!
//! Boxes come out best first, ties going to the earlier row, and are cut to the picture. Every
//! candidate takes part in suppression, however many there are. The back ends differ only in the
//! last bits of `exp`.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::tensor::Tensor;
use super::{Buffer, CommandQueue, List, Result, require};
use crate::geometry::{Rect, Size, Vec2};

/// The most rows times classes, so that a kernel can index them.
const MAX_SCORES: usize = 1 << 28;

/// How a row's scores become detections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum Scoring {
    /// The best of the probabilities, times the one in `extra`.
    Objectness,
    /// The best of the probabilities.
    Best,
    /// The best of the logits, among which one more, after the classes, stands for no object.
    Softmax,
    /// Each logit by itself, so that a row may give several detections.
    Sigmoid,
    /// One probability, with the class in `extra`.
    Listed,
}

/// What a row's four coordinates mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum BoxEncoding {
    /// An offset from the row's cell and the logarithm of a size, in cells. The rows run through
    /// grids of 8 pixels, then 16, and so on.
    Grid,
    /// Centre and size in pixels.
    Centre,
    /// Centre and size in fractions of the input.
    Fractions,
    /// Two corners in pixels.
    Corners,
}

/// Where a table of values lies in one picture's part of an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit)]
#[repr(C)]
pub struct StridedView {
    pub output: u32,
    pub first: u32,
    pub row_step: u32,
    pub column_step: u32,
}

impl StridedView {
    #[inline(always)]
    pub(crate) fn index(&self, row: u32, column: u32) -> usize {
        let step = |count: u32, step: u32| count as usize * step as usize;
        self.first as usize + step(row, self.row_step) + step(column, self.column_step)
    }
}

/// The layout of a detector's outputs. It mirrors `OutputHead` in kernels/nms.cu.
#[derive(Clone, Copy, Debug, PartialEq, NoUninit)]
#[repr(C)]
pub struct OutputHead {
    pub scoring: Scoring,
    pub boxes: BoxEncoding,
    pub rows: u32,
    pub classes: u32,
    /// The size of the network's input.
    pub input_size: Size,
    pub coordinates: StridedView,
    pub scores: StridedView,
    /// One more value a row, for the scorings that name it.
    pub extra: StridedView,
    /// A box goes if it overlaps a better one of its class by more than this. At 1 all stay.
    pub iou_threshold: f32,
}

impl OutputHead {
    /// How many rows the first `levels` grids of [`BoxEncoding::Grid`] have.
    pub fn grid_rows(input_size: Size, levels: u32) -> usize {
        (0..levels)
            .map(|level| input_size.div_ceil(8 << level).area())
            .sum()
    }

    pub(crate) fn max_candidates(&self) -> usize {
        let each = if self.scoring == Scoring::Sigmoid {
            self.classes
        } else {
            1
        };
        self.rows as usize * each as usize
    }

    fn check<Q: CommandQueue>(&self, outputs: &[Tensor<Q>], slot: usize) -> Result<()> {
        let scores = match self.scoring {
            Scoring::Softmax => self.classes.saturating_add(1),
            Scoring::Listed => 1,
            _ => self.classes,
        };
        let fits = |(table, columns): (StridedView, u32)| {
            outputs.get(table.output as usize).is_some_and(|output| {
                let len = output.slot_bytes() / output.scalar().bytes();
                slot < output.batch()
                    && table.index(self.rows - 1, columns - 1) < len.min(i32::MAX as usize)
            })
        };
        let is_sound = (1..=MAX_SCORES).contains(&(self.rows as usize * self.classes as usize))
            && (self.boxes != BoxEncoding::Grid
                || self.rows as usize <= Self::grid_rows(self.input_size, 4))
            && [
                (self.coordinates, 4),
                (self.scores, scores),
                (self.extra, 1),
            ]
            .into_iter()
            .all(fits);
        require(is_sound, || {
            format!("the network's outputs do not have the layout {self:?}")
        })
    }
}

/// A detection, in the picture's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ScoredBox {
    pub rect: Rect,
    pub score: f32,
    pub class: u32,
}

pub struct Params<'a, Q: CommandQueue> {
    pub head: OutputHead,
    pub outputs: &'a [Tensor<Q>],
}

/// Room for every candidate of one picture.
pub struct Scratch<Q: CommandQueue>(pub(crate) List<Q, ScoredBox>);

impl<Q: CommandQueue> Scratch<Q> {
    pub fn new(queue: &mut Q, head: &OutputHead) -> Result<Self> {
        List::with_capacity(queue, head.max_candidates()).map(Self)
    }
}

/// The first job reads the outputs' first slot, and so on.
pub struct Job<'a, Q: CommandQueue> {
    pub frame_size: Size,
    /// Where the picture lay in the network's input.
    pub content: Rect,
    /// Only scores above this count.
    pub threshold: f32,
    /// For each class, whether it is reported (1) or not (0).
    pub class_mask: &'a Buffer<Q, u8>,
    pub scratch: &'a mut Scratch<Q>,
    /// Gets the best boxes, as many as it holds.
    pub detections: &'a mut List<Q, ScoredBox>,
}

/// The way from the network's input back to a picture.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(crate) struct InputToFrame {
    pub(crate) origin: Vec2,
    pub(crate) scale: Vec2,
    pub(crate) frame_size: Rect,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn checked_placement(
        &self,
        params: &Params<Q>,
        slot: usize,
    ) -> Result<InputToFrame> {
        params.head.check(params.outputs, slot)?;
        self.class_mask
            .require_capacity(params.head.classes as usize)?;
        self.scratch
            .0
            .items
            .require_capacity(params.head.max_candidates())?;
        require(self.threshold >= 0.0, || {
            format!("a threshold cannot be {}", self.threshold)
        })?;
        let (frame_size, content) = (Rect::covering(self.frame_size), self.content);
        Ok(InputToFrame {
            origin: Vec2::new(content.x, content.y),
            scale: Vec2::new(
                frame_size.width / content.width,
                frame_size.height / content.height,
            ),
            frame_size,
        })
    }
}

pub trait Nms: CommandQueue {
    fn nms(&mut self, params: &Params<Self>, jobs: &mut [Job<Self>]) -> Result<()>;
}
