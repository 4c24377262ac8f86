//! Preprocessing for a network, in one pass over a decoded frame: resize, convert to RGB, pad and
//! normalise.
//!
//! Resizing is between pixel centres. Chroma is upsampled by replication, as in the decoders that
//! training images come through. RGB is clamped, and rounded only where [`Resampling`] says so. The
//! back ends agree on a rounded colour exactly, and on any other to a thousandth of a grey level.

use bytemuck::NoUninit;

use super::tensor::{Scalar, Tensor};
use super::{CommandQueue, DeviceFrame, Error, Result, require};
use crate::frame::{Format, MAX_SIDE, Matrix, Range};
use crate::geometry::{Rect, Size};

/// How a frame is fitted to the size of a network's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Stretch,
    /// Keeps the aspect ratio, and pads on the right or at the bottom.
    TopLeft,
    /// Keeps the aspect ratio, and pads equally on both sides.
    Centre,
    /// Resizes the frame to more than the input, which takes its centre.
    Crop(CentreCrop),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CentreCrop {
    pub resized: Size,
    /// One side then has the length in `resized`, and the other is longer.
    pub keeps_aspect_ratio: bool,
    /// torchvision rounds half a pixel of margin to even, and `transformers` rounds it down.
    pub rounds_to_even: bool,
}

impl CentreCrop {
    fn content(self, frame_size: Size, input_size: Size) -> Rect {
        let mut size = self.resized;
        if self.keeps_aspect_ratio {
            let scaled = |side: u32, to: u32, from: u32| {
                (u64::from(side) * u64::from(to) / u64::from(from)) as u32
            };
            size = size.max(Size::new(
                scaled(frame_size.width, size.height, frame_size.height),
                scaled(frame_size.height, size.width, frame_size.width),
            ));
        }
        let start = |side: u32, kept: u32| {
            let margin = (side as f32 - kept as f32) / 2.0;
            if self.rounds_to_even {
                -margin.round_ties_even()
            } else {
                -margin.floor()
            }
        };
        Rect {
            x: start(size.width, input_size.width),
            y: start(size.height, input_size.height),
            ..Rect::covering(size)
        }
    }
}

impl Fit {
    /// The rectangle that the frame covers, in whole pixels of the network's input.
    pub fn content(self, frame_size: Size, input_size: Size) -> Rect {
        let scale = frame_size.scale_to(input_size);
        let fitted = |side: u32, rounding: f32| {
            (side as f32 * scale.x.min(scale.y) + rounding)
                .floor()
                .max(1.0)
        };
        let margin = |side: u32, used: f32| ((side as f32 - used) / 2.0).floor();
        match self {
            Self::Stretch => Rect::covering(input_size),
            Self::Crop(crop) => crop.content(frame_size, input_size),
            Self::TopLeft => Rect::new(
                0.0,
                0.0,
                fitted(frame_size.width, 0.01),
                fitted(frame_size.height, 0.01),
            ),
            Self::Centre => {
                let (width, height) = (
                    fitted(frame_size.width, 0.5),
                    fitted(frame_size.height, 0.5),
                );
                Rect::new(
                    margin(input_size.width, width),
                    margin(input_size.height, height),
                    width,
                    height,
                )
            }
        }
    }
}

/// The filter that a frame is resized with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resampling {
    /// Between the four nearest pixels, as in OpenCV.
    Bilinear,
    /// Bilinear, with the filter widened when downscaling.
    Antialiased,
    /// Bit for bit as Pillow resizes an RGB image: antialiased, across and then down, with each pass
    /// rounded to 8 bits. A classifier's close calls depend on that rounding.
    PillowBilinear,
    /// The same with Keys' cubic filter, for a = -0.5.
    PillowBicubic,
}

impl Resampling {
    pub fn bilinear(antialias: bool) -> Self {
        if antialias {
            Self::Antialiased
        } else {
            Self::Bilinear
        }
    }

    pub(crate) fn is_rounded(self) -> bool {
        matches!(self, Self::PillowBilinear | Self::PillowBicubic)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Params {
    pub fit: Fit,
    pub resampling: Resampling,
    /// The planes are blue, green and red, instead of red, green and blue.
    pub bgr: bool,
    /// Each plane holds its colour, from 0 to 255, times `gain` plus `bias`.
    pub gain: [f32; 3],
    pub bias: [f32; 3],
    /// The value of every plane outside the frame. `gain` and `bias` do not apply to it.
    pub padding: f32,
}

impl Params {
    /// Stretched RGB from 0 to 255, without normalisation.
    pub const RGB: Self = Self {
        fit: Fit::Stretch,
        resampling: Resampling::Bilinear,
        bgr: false,
        gain: [1.0; 3],
        bias: [0.0; 3],
        padding: 0.0,
    };
}

/// The resize and the colour conversion of one frame. Mirrors `Transform` in kernels/letterbox.cu.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(crate) struct Transform {
    /// The colour matrix: for each plane, the weights of the frame's three components, then an
    /// offset.
    colour: [[f32; 4]; 3],
    gain: [f32; 3],
    bias: [f32; 3],
    pub(crate) horizontal: Axis,
    pub(crate) vertical: Axis,
    pub(crate) padding: f32,
}

/// Pillow's precision, at which a weighted sum of bytes still fits 32 bits.
pub(crate) const WEIGHT_BITS: u32 = 22;

/// The resize along one axis.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(crate) struct Axis {
    /// The frame covers `len` output pixels, from `start`.
    start: i32,
    len: i32,
    source_len: i32,
    /// Source pixels per output pixel.
    step: f32,
    /// The radius of the filter, in source pixels.
    radius: f32,
    /// 1 for the cubic filter, and 0 for the triangle.
    is_cubic: u32,
}

impl Axis {
    fn new(start: f32, len: f32, source_len: u32, resampling: Resampling) -> Self {
        let step = source_len as f32 / len;
        Self {
            start: start as i32,
            len: len as i32,
            source_len: source_len as i32,
            step,
            radius: match resampling {
                Resampling::Bilinear => 1.0,
                Resampling::Antialiased | Resampling::PillowBilinear => step.max(1.0),
                Resampling::PillowBicubic => 2.0 * step.max(1.0),
            },
            is_cubic: (resampling == Resampling::PillowBicubic).into(),
        }
    }

    /// The filter taps of one output pixel: source positions, with weights that sum to 1. A padding
    /// pixel has none.
    pub(crate) fn taps(&self, position: usize) -> Vec<(usize, f32)> {
        let position = position as i32 - self.start;
        if !(0..self.len).contains(&position) {
            return Vec::new();
        }
        let centre = (position as f32 + 0.5) * self.step;
        let first = ((centre - self.radius + 0.5) as i32).max(0);
        let end = ((centre + self.radius + 0.5) as i32).min(self.source_len);
        let weight = |tap: i32| (self.radius - (tap as f32 + 0.5 - centre).abs()).max(0.0);
        let total: f32 = (first..end).map(weight).sum();
        (first..end)
            .map(|tap| (tap as usize, weight(tap) / total))
            .collect()
    }

    /// The same with Pillow's filters, whose weights have [`WEIGHT_BITS`] after the point. They take
    /// doubles to compute: with floats, some would round the other way.
    pub(crate) fn fixed_point_taps(&self, position: usize) -> Vec<(usize, i32)> {
        let taps: Vec<_> = self.taps(position).iter().map(|&(tap, _)| tap).collect();
        let step = f64::from(self.source_len) / f64::from(self.len);
        let centre = (position as f64 - f64::from(self.start) + 0.5) * step;
        let weight = |tap: usize| match (tap as f64 + 0.5 - centre).abs() / step.max(1.0) {
            x if self.is_cubic == 0 => (1.0 - x).max(0.0),
            x @ ..1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            x @ ..2.0 => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
            _ => 0.0,
        };
        let gain = f64::from(1 << WEIGHT_BITS) / taps.iter().copied().map(weight).sum::<f64>();
        let fixed = |tap| (tap, (weight(tap) * gain).round() as i32);
        taps.into_iter().map(fixed).collect()
    }
}

impl Transform {
    pub(crate) fn new(params: &Params, format: &Format, input_size: Size) -> Self {
        let content = params.fit.content(format.size, input_size);
        let mut colour = to_rgb(format);
        if params.bgr {
            colour.reverse();
        }
        Self {
            colour,
            gain: params.gain,
            bias: params.bias,
            horizontal: Axis::new(
                content.x,
                content.width,
                format.size.width,
                params.resampling,
            ),
            vertical: Axis::new(
                content.y,
                content.height,
                format.size.height,
                params.resampling,
            ),
            padding: params.padding,
        }
    }

    /// Converts filtered samples to the colour of each plane, which is not clamped.
    #[inline(always)]
    pub(crate) fn colours(&self, samples: [f32; 3]) -> [f32; 3] {
        self.colour
            .map(|[a, b, c, constant]| a * samples[0] + b * samples[1] + c * samples[2] + constant)
    }

    #[inline(always)]
    pub(crate) fn normalised(&self, plane: usize, colour: f32) -> f32 {
        colour.clamp(0.0, 255.0) * self.gain[plane] + self.bias[plane]
    }
}

/// The affine map from a frame's samples to red, green and blue from 0 to 255.
pub(super) fn to_rgb(format: &Format) -> [[f32; 4]; 3] {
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
    // The luma coefficients Kr and Kb of each ITU-R recommendation.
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

/// Checks that `input` can hold `count` images, and returns their size.
pub(crate) fn checked_input_size<Q: CommandQueue>(input: &Tensor<Q>, count: usize) -> Result<Size> {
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
    /// Writes one frame to each of the first slots of `input`, a float tensor in NCHW layout.
    fn letterbox(
        &mut self,
        params: &Params,
        frames: &[&DeviceFrame<Self>],
        input: &mut Tensor<Self>,
    ) -> Result<()>;
}
