//! A part of a frame as a view of the frame's own planes. Nothing is copied.

use std::marker::PhantomData;
use std::ops::{Deref, Range};

use super::{CommandQueue, DeviceFrame, Result, require};
use crate::frame::Format;
use crate::geometry::{Rect, Size};

/// Every operator that reads a [`DeviceFrame`] reads a crop as it would read the cropped image.
pub struct Crop<'a, Q: CommandQueue> {
    view: DeviceFrame<Q>,
    rect: Rect,
    source: PhantomData<&'a DeviceFrame<Q>>,
}

impl<Q: CommandQueue> DeviceFrame<Q> {
    /// The smallest crop that holds all of `region` that is inside the frame. A crop consists of
    /// whole pixels and starts on a chroma sample, so it can be slightly larger than `region`.
    pub fn crop(&self, region: Rect) -> Result<Crop<'_, Q>> {
        let format = self.format()?;
        let inside = region.intersection(Rect::covering(format.size));
        let is_finite = (region.right() + region.bottom()).is_finite();
        require(is_finite && inside.area() > 0.0, || {
            format!("{region:?} is not a region of a frame of {}", format.size)
        })?;
        let [_, chroma, _] = format.components;
        let columns = whole_pixels(inside.x..inside.right(), chroma.shift_x, format.size.width);
        let rows = whole_pixels(
            inside.y..inside.bottom(),
            chroma.shift_y,
            format.size.height,
        );

        let size = Size::new(columns.end - columns.start, rows.end - rows.start);
        let mut components = format.components;
        for component in &mut components {
            component.offset += (rows.start >> component.shift_y) as usize * component.pitch
                + (columns.start >> component.shift_x) as usize * component.step;
        }
        Ok(Crop {
            view: DeviceFrame {
                format: Some(Format {
                    size,
                    components,
                    ..*format
                }),
                pixels: Q::alias(&self.pixels),
            },
            rect: Rect {
                x: columns.start as f32,
                y: rows.start as f32,
                ..Rect::covering(size)
            },
            source: PhantomData,
        })
    }
}

/// Rounds `span` outward to whole pixels below `limit`, starting at a multiple of `1 << shift`.
fn whole_pixels(span: Range<f32>, shift: u32, limit: u32) -> Range<u32> {
    let start = (span.start as u32).min(limit - 1) >> shift << shift;
    start..(span.end.ceil() as u32).clamp(start + 1, limit)
}

impl<Q: CommandQueue> Crop<'_, Q> {
    /// Where the crop lies in its frame.
    pub fn rect(&self) -> Rect {
        self.rect
    }
}

impl<Q: CommandQueue> Deref for Crop<'_, Q> {
    type Target = DeviceFrame<Q>;

    fn deref(&self) -> &DeviceFrame<Q> {
        &self.view
    }
}
