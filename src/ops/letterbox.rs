//! From a decoded frame to a network's input in one pass: resize, colour, padding and normalising.
//!
//! Resizing is bilinear between pixel centres. A chroma sample colours all the pixels that it
//! covers, as in the decoders that training pictures come through. RGB is clamped but not rounded.
//! The back ends agree to a thousandth of a grey level.

use bytemuck::NoUninit;

use super::tensor::{Scalar, Tensor};
use super::{CommandQueue, DeviceFrame, Error, Result, require};
use crate::frame::{Format, MAX_SIDE, Matrix, Range};
use crate::geometry::{Rect, Size};

/// How a picture takes the shape of a network's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Stretch,
    /// It keeps its proportions, with padding at the right or the bottom.
    TopLeft,
    /// It keeps its proportions, with padding on both sides.
    Centre,
}

impl Fit {
    /// The whole pixels of `canvas` that the picture covers.
    pub fn content(self, picture: Size, canvas: Size) -> Rect {
        let scale = picture.scale_to(canvas);
        let fitted = |side: u32, rounding: f32| {
            (side as f32 * scale.x.min(scale.y) + rounding)
                .floor()
                .max(1.0)
        };
        let spare = |side: u32, used: f32| ((side as f32 - used) / 2.0).floor();
        match self {
            Self::Stretch => Rect::covering(canvas),
            Self::TopLeft => Rect::new(
                0.0,
                0.0,
                fitted(picture.width, 0.01),
                fitted(picture.height, 0.01),
            ),
            Self::Centre => {
                let (width, height) = (fitted(picture.width, 0.5), fitted(picture.height, 0.5));
                Rect::new(
                    spare(canvas.width, width),
                    spare(canvas.height, height),
                    width,
                    height,
                )
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    pub fit: Fit,
    /// Widens the filter when shrinking, as Pillow does and OpenCV does not.
    pub antialias: bool,
    /// The planes are blue, green and red, instead of red, green and blue.
    pub bgr: bool,
    /// Each plane holds its colour, from 0 to 255, times `gain` plus `bias`.
    pub gain: [f32; 3],
    pub bias: [f32; 3],
    /// What every plane holds outside the picture.
    pub padding: f32,
}

impl Params {
    /// Red, green and blue from 0 to 255.
    pub const RGB: Self = Self {
        fit: Fit::Stretch,
        antialias: false,
        bgr: false,
        gain: [1.0; 3],
        bias: [0.0; 3],
        padding: 0.0,
    };
}

/// All that is worked out once for a picture. It mirrors `Plan` in kernels/letterbox.cu.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(crate) struct Plan {
    /// For each plane, the weights of the three components, then a constant.
    colour: [[f32; 4]; 3],
    gain: [f32; 3],
    bias: [f32; 3],
    pub(crate) across: Axis,
    pub(crate) down: Axis,
    pub(crate) padding: f32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(crate) struct Axis {
    /// The canvas pixels that the picture covers.
    start: i32,
    len: i32,
    source_len: i32,
    /// Source pixels for each canvas pixel.
    step: f32,
    /// Half the width of the filter, in source pixels.
    reach: f32,
}

impl Axis {
    fn new(start: f32, len: f32, source_len: u32, antialias: bool) -> Self {
        let step = source_len as f32 / len;
        Self {
            start: start as i32,
            len: len as i32,
            source_len: source_len as i32,
            step,
            reach: if antialias { step.max(1.0) } else { 1.0 },
        }
    }

    /// The source pixels behind a canvas pixel, with weights that add up to 1. Padding has none.
    pub(crate) fn taps(&self, position: usize) -> Vec<(usize, f32)> {
        let position = position as i32 - self.start;
        if !(0..self.len).contains(&position) {
            return Vec::new();
        }
        let centre = (position as f32 + 0.5) * self.step;
        let first = ((centre - self.reach + 0.5) as i32).max(0);
        let end = ((centre + self.reach + 0.5) as i32).min(self.source_len);
        let weight = |tap: i32| (self.reach - (tap as f32 + 0.5 - centre).abs()).max(0.0);
        let total: f32 = (first..end).map(weight).sum();
        (first..end)
            .map(|tap| (tap as usize, weight(tap) / total))
            .collect()
    }
}

impl Plan {
    pub(crate) fn new(params: &Params, format: &Format, canvas: Size) -> Self {
        let content = params.fit.content(format.size, canvas);
        let mut colour = to_rgb(format);
        if params.bgr {
            colour.reverse();
        }
        Self {
            colour,
            gain: params.gain,
            bias: params.bias,
            across: Axis::new(
                content.x,
                content.width,
                format.size.width,
                params.antialias,
            ),
            down: Axis::new(
                content.y,
                content.height,
                format.size.height,
                params.antialias,
            ),
            padding: params.padding,
        }
    }

    #[inline(always)]
    pub(crate) fn value(&self, plane: usize, samples: [f32; 3]) -> f32 {
        let [a, b, c, constant] = self.colour[plane];
        let colour = a * samples[0] + b * samples[1] + c * samples[2] + constant;
        colour.clamp(0.0, 255.0) * self.gain[plane] + self.bias[plane]
    }
}

/// The affine map from a frame's samples to red, green and blue from 0 to 255.
fn to_rgb(format: &Format) -> [[f32; 4]; 3] {
    let level = (1u32 << (format.depth.bits() - 8)) as f32;
    let (black, luma_span, chroma_span) = match format.range {
        Range::Limited => (16.0 * level, 219.0 * level, 224.0 * level),
        Range::Full => (0.0, 256.0 * level - 1.0, 256.0 * level - 1.0),
    };
    let luma = 255.0 / luma_span;
    let row = |from_cb: f32, from_cr: f32| {
        let [cb, cr] = [from_cb, from_cr].map(|weight| weight * 255.0 / chroma_span);
        [luma, cb, cr, -black * luma - 128.0 * level * (cb + cr)]
    };
    // The shares of red and blue in luma, from each ITU-R recommendation.
    let (red, blue) = match format.matrix {
        Matrix::Bt601 => (0.299, 0.114),
        Matrix::Bt709 => (0.2126, 0.0722),
        Matrix::Bt2020 => (0.2627, 0.0593),
        Matrix::Grey => return [row(0.0, 0.0); 3],
        Matrix::Rgb => {
            return std::array::from_fn(|plane| {
                let mut row = [0.0, 0.0, 0.0, -black * luma];
                row[plane] = luma;
                row
            });
        }
    };
    let (from_cr, from_cb, green) = (2.0 * (1.0 - red), 2.0 * (1.0 - blue), 1.0 - red - blue);
    [
        row(0.0, from_cr),
        row(-from_cb * blue / green, -from_cr * red / green),
        row(from_cb, 0.0),
    ]
}

/// The size of the pictures in `input`, which must have room for `count` of them.
pub(crate) fn checked_canvas<Q: CommandQueue>(input: &Tensor<Q>, count: usize) -> Result<Size> {
    let &[batch, 3, height, width] = input.shape() else {
        return Err(Error::Refused(format!(
            "a tensor of {:?} holds no pictures",
            input.shape()
        )));
    };
    let is_side = |side| (1..=MAX_SIDE as usize).contains(&side);
    let fits = count <= batch && is_side(width) && is_side(height);
    require(fits && input.scalar() != Scalar::I64, || {
        format!(
            "{count} pictures do not fit a tensor of {:?} {:?}",
            input.shape(),
            input.scalar()
        )
    })?;
    Ok(Size::new(width as u32, height as u32))
}

pub trait Letterbox: CommandQueue {
    /// Fills the first slots of `input`, which is batch by 3 by height by width, and of floats.
    fn letterbox(
        &mut self,
        params: &Params,
        pictures: &[&DeviceFrame<Self>],
        input: &mut Tensor<Self>,
    ) -> Result<()>;
}
