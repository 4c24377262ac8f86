//! Makes a stream's picture from its decoded frame: turns it upright, stretches its pixels square,
//! and blanks its privacy masks. docs/internals/operators/warp.md describes the method.
//!
//! The picture is 8-bit NV12 in memory of its own. The frame is only read, since a decoder may still
//! predict later frames from it.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::{CommandQueue, DeviceFrame, Image, Result, require, require_same_size};
use crate::frame::{
    Component, Depth, Display, Format, Frame, Matrix, Orientation, PictureSettings, Range,
};
use crate::geometry::Size;

/// Positions in the frame are in fixed point, with this many bits after the point.
pub(crate) const FRACTION_BITS: u32 = 16;
const ROW_ALIGNMENT: usize = 32;
/// How far, in the frame's pixels, a pixel affects the picture: its chroma sample is centred half a
/// pixel from it, and is interpolated over two more.
const REACH: f32 = 2.5;

/// Where the samples along one axis of the picture lie in the frame. Mirrors kernels/warp.cu.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Axis {
    pub start: i32,
    pub step: i32,
}

impl Axis {
    /// The picture has `shown` pixels along the axis, and a sample for every `spacing` of them. The
    /// frame has `decoded` pixels, and a sample for every `1 << shift`.
    fn new(shown: u32, spacing: u32, decoded: u32, shift: u32, is_flipped: bool) -> Self {
        let scale = f64::from(decoded) / f64::from(shown) / f64::from(1 << shift);
        let spacing = f64::from(spacing);
        let (first_centre, step) = if is_flipped {
            (f64::from(shown) - spacing / 2.0, -spacing)
        } else {
            (spacing / 2.0, spacing)
        };
        let fixed = |value: f64| (value * f64::from(1 << FRACTION_BITS)).round() as i32;
        Self {
            start: fixed(first_centre * scale - 0.5),
            step: fixed(step * scale),
        }
    }
}

/// What both back ends compute a picture from, besides the frame's samples and the mask.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Mapping {
    /// The picture's horizontal axis, then its vertical one.
    pub luma: [Axis; 2],
    pub chroma: [Axis; 2],
    /// The picture's horizontal axis is the frame's vertical one.
    pub transpose: u16,
    /// The frame has no chroma.
    pub grey: u16,
    /// The luma inside a mask.
    pub black: u32,
}

/// How the frames of one size and [`Display`] become pictures. Queues can share it, since it never
/// changes.
pub struct Plan<Q: CommandQueue> {
    decoded: Size,
    display: Display,
    /// One value for each cell of 2x2 pixels of the picture. A cell is black unless it is zero.
    pub(crate) mask: Option<Image<Q, u8>>,
}

impl<Q: CommandQueue> Plan<Q> {
    /// Whether the picture differs from `frame` at all.
    pub fn is_needed(settings: &PictureSettings, frame: &Frame) -> bool {
        let display = settings.display_of(frame);
        !settings.masks.is_empty()
            || display.orientation != Orientation::UPRIGHT
            || display.size(frame.size()) != frame.size()
    }

    /// Allocates and uploads the mask, so do not call this for every frame.
    pub fn new(queue: &mut Q, settings: &PictureSettings, frame: &Frame) -> Result<Self> {
        let (decoded, display) = (frame.size(), settings.display_of(frame));
        let size = display.size(decoded);
        let mut mask = None;
        if !settings.masks.is_empty() {
            let stretch = display.orientation.size(decoded).scale_to(size);
            let margin = REACH * stretch.x.max(stretch.y).max(1.0);
            let cells = size.div_ceil(2);
            let masked = settings.masked_cells(cells, margin / 2.0);
            mask = Some(Image::upload(queue, cells, &masked)?);
        }
        Ok(Self {
            decoded,
            display,
            mask,
        })
    }

    /// Whether `frame` is like the one that the plan was made for, with the same `settings`.
    pub fn fits(&self, settings: &PictureSettings, frame: &Frame) -> bool {
        self.decoded == frame.size() && self.display == settings.display_of(frame)
    }

    /// The layout of the picture of a frame of `source` format. Its luma has an even number of rows
    /// and columns in memory, so that a kernel can write whole cells.
    pub fn format(&self, source: &Format) -> Format {
        let size = self.display.size(self.decoded);
        let pitch = (size.width as usize).next_multiple_of(ROW_ALIGNMENT);
        let chroma_offset = pitch * size.height.next_multiple_of(2) as usize;
        let component = |offset, shift: u32| Component {
            offset,
            pitch,
            step: 1 << shift,
            shift_x: shift,
            shift_y: shift,
        };
        Format {
            size,
            components: [
                component(0, 0),
                component(chroma_offset, 1),
                component(chroma_offset + 1, 1),
            ],
            depth: Depth::Byte,
            // With neutral chroma, every matrix gives grey.
            matrix: match source.matrix {
                Matrix::Grey => Matrix::Bt601,
                other => other,
            },
            range: source.range,
        }
    }

    /// Checks `source` against the plan.
    pub(crate) fn mapping(&self, source: &Format) -> Result<Mapping> {
        require(source.matrix != Matrix::Rgb, || {
            "an RGB picture cannot be turned or masked".into()
        })?;
        require_same_size(source.size, self.decoded)?;
        let orientation = self.display.orientation;
        let shown = self.display.size(self.decoded);
        let decoded = orientation.size(self.decoded);
        let axes = |component: Component, spacing| {
            let [shift_x, shift_y] = orientation.transposed([component.shift_x, component.shift_y]);
            let (flip_x, flip_y) = (orientation.flip_x, orientation.flip_y);
            [
                Axis::new(shown.width, spacing, decoded.width, shift_x, flip_x),
                Axis::new(shown.height, spacing, decoded.height, shift_y, flip_y),
            ]
        };
        Ok(Mapping {
            luma: axes(source.components[0], 1),
            chroma: axes(source.components[1], 2),
            transpose: orientation.transpose.into(),
            grey: (source.matrix == Matrix::Grey).into(),
            black: match source.range {
                Range::Limited => 16,
                Range::Full => 0,
            },
        })
    }
}

pub struct Job<'a, Q: CommandQueue> {
    pub plan: &'a Plan<Q>,
    /// Must be YUV or grey.
    pub frame: &'a DeviceFrame<Q>,
    /// Its memory is reused from one job to the next.
    pub picture: &'a mut DeviceFrame<Q>,
}

pub struct ClearJob<'a, Q: CommandQueue> {
    /// It covers the same area as `image`, and may have another size.
    pub mask: &'a Image<Q, u8>,
    pub image: &'a mut Image<Q, u8>,
}

pub trait Warp: CommandQueue {
    /// Empties `picture`, and gives it room for `format`. A later [`warp`](Self::warp) then
    /// allocates no device memory, so one stream's lack of it cannot fail a batch.
    fn reserve_picture(&mut self, format: &Format, picture: &mut DeviceFrame<Self>) -> Result<()>;

    /// Interpolates bilinearly in integers. Without stretching, the luma is copied exactly.
    fn warp<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()>;

    /// Sets each image to zero wherever its mask is not.
    fn clear_masked<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = ClearJob<'a, Self>>,
    ) -> Result<()>;
}

/// Makes the pictures of one stream's frames, and keeps the plan from one frame to the next.
pub struct Warper<Q: CommandQueue> {
    settings: PictureSettings,
    plan: Option<Arc<Plan<Q>>>,
}

impl<Q: Warp> Warper<Q> {
    pub fn new(settings: PictureSettings) -> Self {
        Self {
            settings,
            plan: None,
        }
    }

    /// `None` if the picture is `frame` itself.
    pub fn plan(&mut self, queue: &mut Q, frame: &Frame) -> Result<Option<Arc<Plan<Q>>>> {
        let settings = &self.settings;
        self.plan.take_if(|plan| !plan.fits(settings, frame));
        if self.plan.is_none() && Plan::<Q>::is_needed(settings, frame) {
            self.plan = Some(Arc::new(Plan::new(queue, settings, frame)?));
        }
        Ok(self.plan.clone())
    }

    /// Queues the work that puts the picture of `frame` into `picture`. On a GPU, that is memory of
    /// its own, so the decoder gets its buffer back at the next wait. `scratch` must live until then.
    pub fn load(
        &mut self,
        queue: &mut Q,
        frame: &Frame,
        scratch: &mut DeviceFrame<Q>,
        picture: &mut DeviceFrame<Q>,
    ) -> Result<()> {
        let plan = self.plan(queue, frame)?;
        queue.load(frame, scratch)?;
        let queued = match &plan {
            Some(plan) => queue.warp([Job {
                plan,
                frame: scratch,
                picture,
            }]),
            None => queue.copy(scratch, picture),
        };
        Q::unload(scratch);
        queued
    }
}
