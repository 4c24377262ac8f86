//! Converts a decoded frame to what the other operators read: a luma pyramid, and chroma at half
//! size.
//!
//! Luma is 8-bit and full range, whatever the frame's depth and range. The frame is downscaled by
//! an integer factor with a box filter, and each level of the pyramid halves the previous one in
//! the same way. Sizes round up, and borders are replicated.

use super::{CommandQueue, DeviceFrame, Error, Image, Result, require, require_same_size};
use crate::frame::{Format, Matrix, Range};
use crate::geometry::Size;

pub(crate) const MAX_LEVELS: usize = 7;
const MAX_FACTOR: u32 = 64;

/// The chroma of grey.
pub(crate) const NEUTRAL: [u8; 2] = [128; 2];

/// The smallest integer factor that reduces the area of `frame` to at most that of `limit`.
pub fn downscale_factor(frame: Size, limit: Size) -> u32 {
    (1..MAX_FACTOR)
        .find(|&factor| frame.div_ceil(factor).area() <= limit.area())
        .unwrap_or(MAX_FACTOR)
}

/// An image at full size, followed by successive halvings. There are at least two levels.
pub struct Pyramid<Q: CommandQueue> {
    pub(crate) levels: Vec<Image<Q, u8>>,
}

impl<Q: CommandQueue> Pyramid<Q> {
    pub fn zeroed(queue: &mut Q, size: Size) -> Result<Self> {
        let levels = Self::sizes(size).map(|size| Image::zeroed(queue, size));
        Ok(Self {
            levels: levels.collect::<Result<_>>()?,
        })
    }

    /// The size of each level. Halving stops when a level would be too small to match patches in.
    pub fn sizes(size: Size) -> impl Iterator<Item = Size> {
        let useful =
            |size: Size| size.width.max(size.height) >= 20 && size.width.min(size.height) >= 10;
        (0..MAX_LEVELS)
            .take_while(move |&level| level < 2 || useful(size.div_ceil(1 << level)))
            .map(move |level| size.div_ceil(1 << level))
    }

    pub fn size(&self) -> Size {
        self.levels[0].size()
    }

    /// From the finest to the coarsest.
    pub fn levels(&self) -> &[Image<Q, u8>] {
        &self.levels
    }
}

pub struct Job<'a, Q: CommandQueue> {
    /// Must be YUV or grey.
    pub frame: &'a DeviceFrame<Q>,
    /// The downscale factor, from 1 to 64.
    pub factor: u32,
    /// Its size must be the frame's divided by `factor`, rounded up.
    pub luma: &'a mut Pyramid<Q>,
    /// Receives Cb and Cr without range conversion, at the size of the pyramid's second level.
    pub chroma: Option<&'a mut Image<Q, [u8; 2]>>,
}

impl<Q: CommandQueue> Job<'_, Q> {
    pub(crate) fn checked_format(&self) -> Result<Format> {
        let format = *self.frame.format()?;
        if format.matrix == Matrix::Rgb {
            return Err(Error::Refused(
                "luma cannot be prepared from an RGB picture".into(),
            ));
        }
        require((1..=MAX_FACTOR).contains(&self.factor), || {
            format!("a picture cannot be reduced by a factor of {}", self.factor)
        })?;
        require_same_size(format.size.div_ceil(self.factor), self.luma.size())?;
        if let Some(chroma) = &self.chroma {
            require_same_size(chroma.size(), self.luma.levels[1].size())?;
        }
        Ok(format)
    }
}

/// Converts the sum of a block of 8-bit samples to their mean in full range, in fixed point.
#[derive(Clone, Copy, bytemuck::NoUninit)]
#[repr(C)]
pub(crate) struct LumaScale {
    gain: i32,
    bias: i32,
}

impl LumaScale {
    const SHIFT: u32 = 20;

    pub(crate) fn new(range: Range, factor: u32) -> Self {
        let (black, stretch) = match range {
            Range::Limited => (16.0, 255.0 / 219.0),
            Range::Full => (0.0, 1.0),
        };
        let fixed = |value: f64| (value * f64::from(1 << Self::SHIFT)).round() as i32;
        Self {
            gain: fixed(stretch / f64::from(factor * factor)),
            bias: fixed(0.5 - black * stretch),
        }
    }

    #[inline(always)]
    pub(crate) fn apply(self, sum: i32) -> u8 {
        (sum.wrapping_mul(self.gain).wrapping_add(self.bias) >> Self::SHIFT).clamp(0, 255) as u8
    }
}

pub trait LumaPyramid: CommandQueue {
    fn luma_pyramid<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;

    /// Builds the pyramid of a grey image whose rows have no padding, and waits. For `sightd op`
    /// and tests.
    fn pyramid_from_grey(&mut self, size: Size, pixels: &[u8]) -> Result<Pyramid<Self>> {
        let frame = crate::frame::Frame::from_grey(size, pixels.to_vec())
            .map_err(|error| Error::Refused(error.to_string()))?;
        let (mut device_frame, mut luma) = (DeviceFrame::default(), Pyramid::zeroed(self, size)?);
        self.load(&frame, &mut device_frame)?;
        self.luma_pyramid([Job {
            frame: &device_frame,
            factor: 1,
            luma: &mut luma,
            chroma: None,
        }])?;
        self.wait()?;
        Ok(luma)
    }
}
