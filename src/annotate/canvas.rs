//! Copies a frame into an I420 image, and draws annotations on it.

use std::convert::Infallible;

use anyhow::{Result, bail};
use embedded_graphics::mono_font::{MonoTextStyleBuilder, iso_8859_1};
use embedded_graphics::pixelcolor::raw::RawU24;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{PrimitiveStyle, Rectangle};
use embedded_graphics::text::{Baseline, Text};
use gstreamer as gst;
use gstreamer_video::{
    VideoColorMatrix, VideoColorPrimaries, VideoColorRange, VideoColorimetry, VideoFormat,
    VideoInfo, VideoTransferFunction,
};

use super::draw_polyline;
use crate::frame::{Depth, Format, Frame, Location, Matrix, Range};
use crate::geometry::{self, Rect, Vec2};

/// One tracked object, in the frame's pixels.
#[derive(Clone, Copy, Debug)]
pub struct Annotation<'a> {
    pub id: u64,
    pub label: &'a str,
    pub rect: Rect,
    /// Its recent positions, oldest first.
    pub trail: &'a [Vec2],
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Yuv([u8; 3]);

impl PixelColor for Yuv {
    type Raw = RawU24;
}

const NEUTRAL_CHROMA: u8 = 128;
const BLACK: Yuv = Yuv([16, NEUTRAL_CHROMA, NEUTRAL_CHROMA]);

/// A bright colour for a track. Consecutive ids are a golden angle of hue apart, so they differ the
/// most.
fn colour_of(id: u64) -> Yuv {
    let (sin, cos) = ((id % 1000) as f32 * 2.4).sin_cos();
    let chroma = |part: f32| (f32::from(NEUTRAL_CHROMA) + 70.0 * part) as u8;
    Yuv([170, chroma(cos), chroma(sin)])
}

pub(super) struct Canvas {
    info: VideoInfo,
    bytes: Vec<u8>,
}

impl Canvas {
    pub fn new(format: &Format) -> Result<Self> {
        let range = match format.range {
            Range::Full => VideoColorRange::Range0_255,
            Range::Limited => VideoColorRange::Range16_235,
        };
        let (matrix, primaries) = match format.matrix {
            Matrix::Bt709 => (VideoColorMatrix::Bt709, VideoColorPrimaries::Bt709),
            Matrix::Bt2020 => (VideoColorMatrix::Bt2020, VideoColorPrimaries::Bt2020),
            _ => (VideoColorMatrix::Bt601, VideoColorPrimaries::Smpte170m),
        };
        let colours = VideoColorimetry::new(range, matrix, VideoTransferFunction::Bt709, primaries);
        // H.264 in 4:2:0 needs even sides, and x264 needs at least one whole macroblock.
        let side = |pixels: u32| pixels.next_multiple_of(2).max(16);
        let info = VideoInfo::builder(
            VideoFormat::I420,
            side(format.size.width),
            side(format.size.height),
        )
        .colorimetry(&colours)
        .build()?;
        Ok(Self {
            info,
            bytes: Vec::new(),
        })
    }

    pub fn caps(&self) -> Result<gst::Caps> {
        Ok(self.info.to_caps()?)
    }

    pub fn paint(&mut self, frame: &Frame, annotations: &[Annotation]) -> Result<Vec<u8>> {
        let (Location::Pageable(source) | Location::Pinned(source)) = frame.location() else {
            bail!("a frame in GPU memory cannot be annotated");
        };
        let format = frame.format();
        let planes = match format.matrix {
            Matrix::Rgb => bail!("an RGB frame cannot be annotated"),
            Matrix::Grey => 1,
            _ => 3,
        };
        self.bytes = vec![NEUTRAL_CHROMA; self.info.size()];
        for plane in 0..planes {
            self.copy_plane(plane, source, format);
        }
        let own_size = geometry::Size::new(self.info.width(), self.info.height());
        for annotation in annotations {
            let Ok(()) = self.draw_annotation(annotation, format.size.scale_to(own_size));
        }
        Ok(std::mem::take(&mut self.bytes))
    }

    /// Copies one plane, with nearest-neighbour scaling, and keeps the top eight bits of each
    /// sample.
    fn copy_plane(&mut self, plane: u8, source: &[u8], format: &Format) {
        let component = format.components[usize::from(plane)];
        let from = component.size(format.size);
        let (width, height) = (self.info.comp_width(plane), self.info.comp_height(plane));
        let columns: Vec<usize> = (0..width)
            .map(|x| (x * from.width / width) as usize * component.step)
            .collect();
        let rows = self.bytes[self.info.comp_offset(plane)..]
            .chunks_mut(self.info.comp_stride(plane) as usize);
        for (y, row) in (0..height).zip(rows) {
            let source =
                &source[component.offset + (y * from.height / height) as usize * component.pitch..];
            for (sample, &at) in row.iter_mut().zip(&columns) {
                *sample = match format.depth {
                    Depth::Byte => source[at],
                    Depth::Word { bits } => {
                        (u16::from_le_bytes([source[at], source[at + 1]]) >> (bits - 8)) as u8
                    }
                };
            }
        }
    }

    fn draw_annotation(&mut self, annotation: &Annotation, scale: Vec2) -> Result<(), Infallible> {
        let (width, height) = (self.info.width(), self.info.height());
        // Points are clamped, since drawing a line takes time even for its part outside the image.
        let point = |at: Vec2| {
            let at = at.scaled(scale);
            Point::new(
                (at.x as i32).clamp(0, width as i32 - 1),
                (at.y as i32).clamp(0, height as i32 - 1),
            )
        };
        let colour = colour_of(annotation.id);
        let stroke = PrimitiveStyle::with_stroke(colour, (height / 360).max(2));
        let trail: Vec<Point> = annotation.trail.iter().copied().map(point).collect();
        draw_polyline(self, &trail, stroke.stroke_width, colour)?;
        let corner = point(Vec2::new(annotation.rect.x, annotation.rect.y));
        let opposite = point(Vec2::new(annotation.rect.right(), annotation.rect.bottom()));
        Rectangle::with_corners(corner, opposite)
            .into_styled(stroke)
            .draw(self)?;

        let font = if height > 720 {
            &iso_8859_1::FONT_10X20
        } else {
            &iso_8859_1::FONT_7X13_BOLD
        };
        let style = MonoTextStyleBuilder::new()
            .font(font)
            .text_color(BLACK)
            .background_color(colour);
        let above = Point::new(
            corner.x,
            (corner.y - font.character_size.height as i32).max(0),
        );
        let name = format!("{} {}", annotation.label, annotation.id);
        Text::with_baseline(&name, above, style.build(), Baseline::Top).draw(self)?;
        Ok(())
    }
}

impl OriginDimensions for Canvas {
    fn size(&self) -> Size {
        Size::new(self.info.width(), self.info.height())
    }
}

impl DrawTarget for Canvas {
    type Color = Yuv;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Yuv>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        let bounds = self.bounding_box();
        for Pixel(at, Yuv(colour)) in pixels.into_iter().filter(|pixel| bounds.contains(pixel.0)) {
            for (plane, value) in (0..).zip(colour) {
                let shift = u8::from(plane > 0);
                let offset = (at.y >> shift) * self.info.comp_stride(plane) + (at.x >> shift);
                self.bytes[self.info.comp_offset(plane) + offset as usize] = value;
            }
        }
        Ok(())
    }
}
