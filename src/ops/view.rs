//! Cuts a view: a small RGB copy of a region of a frame, which outlives the frame. Also measures how
//! sharp a view is. docs/internals/operators/view.md describes the method.
//!
//! All arithmetic on the device is in integers, so the back ends agree exactly.

use std::marker::PhantomData;
use std::ops::Deref;

use bytemuck::{Pod, Zeroable};

use super::letterbox::to_rgb;
use super::{Buffer, CommandQueue, DeviceFrame, Image, Result, require};
use crate::frame::{Format, Matrix};

/// The colour matrix is in fixed point, with this many bits after the point.
pub(crate) const COLOUR_BITS: u32 = 20;
/// Coarse detail is measured between pixels that are this far apart.
pub(crate) const COARSE_STEP: usize = 4;
/// Added to the mean coarse detail, in squared grey levels, so that noise does not look sharp.
const NOISE_FLOOR: f32 = 64.0;

/// Red, green and blue.
pub type Pixel = [u8; 3];

/// For red, green and blue: the weights of a frame's three components, and then an offset.
pub(crate) fn colour_matrix(format: &Format) -> [[i32; 4]; 3] {
    let fixed = |value: f32| (value * (1 << COLOUR_BITS) as f32).round() as i32;
    to_rgb(format).map(|row| row.map(fixed))
}

/// Sums of squared differences in a view's green, each across and then down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Detail {
    /// Between neighbouring pixels.
    pub fine: [u64; 2],
    /// Between pixels that are [`COARSE_STEP`] apart.
    pub coarse: [u64; 2],
}

impl Detail {
    /// From 0.2 to 1, whatever the contrast, for a view of `area` pixels. The worse axis counts,
    /// since motion blurs only one.
    pub fn sharpness(&self, area: usize) -> f32 {
        let floor = NOISE_FLOOR * area as f32;
        let ratio = |axis: usize| self.fine[axis] as f32 / (self.coarse[axis] as f32 + floor);
        // The root of the ratio is 1/2 for edges that are one pixel wide, and 1/4 for ramps.
        ((ratio(0).min(ratio(1)).sqrt() - 0.2) / 0.3).clamp(0.2, 1.0)
    }
}

pub struct Job<'a, Q: CommandQueue> {
    pub region: &'a DeviceFrame<Q>,
    /// Of any size. Each of its pixels becomes the mean of the area of `region` that it covers.
    pub view: &'a mut Image<Q, Pixel>,
}

pub trait CutViews: CommandQueue {
    fn cut_views<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;

    /// Writes one value for each view to the start of `details`.
    fn measure_detail(
        &mut self,
        views: &[&Image<Self, Pixel>],
        details: &mut Buffer<Self, Detail>,
    ) -> Result<()>;

    /// The bytes of `view`, for a [`ViewFrame`] that `view` outlives.
    fn pixels_of(view: &Image<Self, Pixel>) -> Result<Self::Pixels>;
}

/// A view as a frame, which every operator that reads frames can read.
pub struct ViewFrame<'a, Q: CommandQueue> {
    frame: DeviceFrame<Q>,
    view: PhantomData<&'a Image<Q, Pixel>>,
}

impl<Q: CutViews> Image<Q, Pixel> {
    /// The work that writes the view must have been waited for, or be on the same queue.
    pub fn as_frame(&self) -> Result<ViewFrame<'_, Q>> {
        require(self.pitch() == self.size().width as usize, || {
            "a view with padded rows is no frame".into()
        })?;
        let frame = DeviceFrame {
            format: Some(Format::packed(self.size(), Matrix::Rgb)),
            pixels: Q::pixels_of(self)?,
        };
        Ok(ViewFrame {
            frame,
            view: PhantomData,
        })
    }
}

impl<Q: CommandQueue> Deref for ViewFrame<'_, Q> {
    type Target = DeviceFrame<Q>;

    fn deref(&self) -> &DeviceFrame<Q> {
        &self.frame
    }
}
