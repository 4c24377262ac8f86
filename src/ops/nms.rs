//! Postprocessing for a detector: scoring, thresholding, greedy non-maximum suppression (NMS)
//! within each class, and mapping the boxes back to the frame.
//!
//! Boxes are listed by descending score, with ties in row order, and are clipped to the frame.
//! Every candidate takes part in suppression, however many there are. The back ends differ only in
//! the last bits of `exp`. An output that is NaN gives [`ScoredBox::NAN_OUTPUT`] alone.

use bytemuck::{NoUninit, Pod, Zeroable};

use super::tensor::Tensor;
use super::{Buffer, CommandQueue, List, Result, require};
use crate::geometry::{Rect, Size, Vec2};

/// The limit on rows times classes, so that a kernel can index the scores in 32 bits.
const MAX_SCORES: usize = 1 << 28;

/// How a row's scores become detections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum Scoring {
    /// The highest class probability, times the objectness in `extra` (YOLOX).
    Objectness,
    /// The highest class probability (YOLOv8).
    Best,
    /// The highest class after a softmax. One more logit, after the classes, means no object
    /// (DETR).
    Softmax,
    /// The sigmoid of each logit, so a row may give several detections (RT-DETR).
    Sigmoid,
    /// One probability, with the class in `extra`.
    Listed,
}

/// What a row's four coordinates mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit)]
#[repr(u32)]
pub enum BoxEncoding {
    /// The centre's offset from the row's grid cell and the logarithm of the size, both in cells.
    /// The rows cover the grid of stride 8, then that of stride 16, and so on.
    Grid,
    /// Centre and size in pixels.
    Centre,
    /// Centre and size in fractions of the input.
    Fractions,
    /// Two corners in pixels.
    Corners,
}

/// A matrix within one batch item of a network's output. `first` and the steps count values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit)]
#[repr(C)]
pub struct StridedView {
    pub output: u32,
    pub first: u32,
    pub row_step: u32,
    pub column_step: u32,
}

impl StridedView {
    /// The whole of an output that has `columns` values in each row.
    pub fn by_rows(output: u32, columns: u32) -> Self {
        Self {
            output,
            first: 0,
            row_step: columns,
            column_step: 1,
        }
    }

    #[inline(always)]
    pub(crate) fn index(&self, row: u32, column: u32) -> usize {
        let step = |count: u32, step: u32| count as usize * step as usize;
        self.first as usize + step(row, self.row_step) + step(column, self.column_step)
    }
}

/// The layout of a detector's outputs. Mirrors `OutputHead` in kernels/nms.cu.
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
    /// One more value per row. [`Scoring`] says what it means.
    pub extra: StridedView,
    /// A box is suppressed if its IoU with a kept box of its class exceeds this. A value of 1 turns
    /// suppression off.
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
        let per_row = if self.scoring == Scoring::Sigmoid {
            self.classes
        } else {
            1
        };
        self.rows as usize * per_row as usize
    }

    fn check<Q: CommandQueue>(&self, outputs: &[Tensor<Q>], slot: usize) -> Result<()> {
        let scores = match self.scoring {
            Scoring::Softmax => self.classes.saturating_add(1),
            Scoring::Listed => 1,
            _ => self.classes,
        };
        let fits = |(view, columns): (StridedView, u32)| {
            outputs.get(view.output as usize).is_some_and(|output| {
                let len = output.slot_bytes() / output.scalar().bytes();
                slot < output.batch()
                    && view.index(self.rows - 1, columns - 1) < len.min(i32::MAX as usize)
            })
        };
        let is_valid = (1..=MAX_SCORES).contains(&(self.rows as usize * self.classes as usize))
            && (self.boxes != BoxEncoding::Grid
                || self.rows as usize <= Self::grid_rows(self.input_size, 4))
            && [
                (self.coordinates, 4),
                (self.scores, scores),
                (self.extra, 1),
            ]
            .into_iter()
            .all(fits);
        require(is_valid, || {
            format!("the network's outputs do not have the layout {self:?}")
        })
    }
}

/// A detection, in the frame's pixels.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct ScoredBox {
    pub rect: Rect,
    pub score: f32,
    pub class: u32,
}

impl ScoredBox {
    /// Says that the first, the middle and the last row all have a score that is NaN.
    pub const NAN_OUTPUT: Self = Self {
        rect: Rect {
            x: 0.0,
            y: 0.0,
            width: 0.0,
            height: 0.0,
        },
        score: 0.0,
        class: u32::MAX,
    };
}

pub struct Params<'a, Q: CommandQueue> {
    pub head: OutputHead,
    pub outputs: &'a [Tensor<Q>],
}

/// Space for every candidate of one frame.
pub struct Scratch<Q: CommandQueue>(pub(crate) List<Q, ScoredBox>);

impl<Q: CommandQueue> Scratch<Q> {
    pub fn new(queue: &mut Q, head: &OutputHead) -> Result<Self> {
        List::with_capacity(queue, head.max_candidates()).map(Self)
    }
}

/// Job `i` reads batch item `i` of the outputs.
pub struct Job<'a, Q: CommandQueue> {
    pub frame_size: Size,
    /// The rectangle of the network's input that the frame covered.
    pub content: Rect,
    /// A candidate's score must exceed this.
    pub threshold: f32,
    /// For each class, whether it is reported (1) or not (0).
    pub class_mask: &'a Buffer<Q, u8>,
    pub scratch: &'a mut Scratch<Q>,
    /// Receives the highest-scoring boxes, up to its capacity.
    pub detections: &'a mut List<Q, ScoredBox>,
}

/// Maps the network's input coordinates to the frame's.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(crate) struct InputToFrame {
    pub(crate) origin: Vec2,
    pub(crate) scale: Vec2,
    /// The whole frame, to which boxes are clipped.
    pub(crate) bounds: Rect,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn checked_transform(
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
        let (bounds, content) = (Rect::covering(self.frame_size), self.content);
        Ok(InputToFrame {
            origin: Vec2::new(content.x, content.y),
            scale: Vec2::new(bounds.width / content.width, bounds.height / content.height),
            bounds,
        })
    }
}

pub trait Nms: CommandQueue {
    fn nms(&mut self, params: &Params<Self>, jobs: &mut [Job<Self>]) -> Result<()>;
}
