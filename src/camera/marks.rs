//! Marks an event's object and rule on its snapshot, and cuts the object out.

use std::convert::Infallible;

use embedded_graphics::mono_font::{MonoTextStyleBuilder, iso_8859_1};
use embedded_graphics::pixelcolor::Rgb888;
use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{PrimitiveStyleBuilder, Rectangle, StrokeAlignment};
use embedded_graphics::text::{Baseline, Text};
use image::{Rgb, RgbImage, imageops};

use crate::annotate::draw_polyline;
use crate::geometry::{Rect, Vec2};

const OBJECT_COLOUR: Rgb888 = Rgb888::new(255, 32, 32);
const RULE_COLOUR: Rgb888 = Rgb888::new(255, 220, 0);
/// A crop has this share of the box's longer side around it, and at least [`MIN_CROP_BORDER`] pixels.
const CROP_BORDER: f32 = 0.2;
const MIN_CROP_BORDER: f32 = 16.0;

/// What one event draws. Coordinates are fractions of the picture, whose size may not be the
/// analysed frame's.
#[derive(Clone, Debug, PartialEq)]
pub struct Mark {
    /// The object's box and its caption.
    pub object: Option<(Rect, String)>,
    /// The outline of the line or the zone, if the event has one.
    pub rule: Vec<Vec2>,
}

impl Mark {
    /// The object and a border around it. `None` if the event has no object in the picture.
    pub fn crop(&self, image: &RgbImage) -> Option<RgbImage> {
        let whole = Rect::new(0.0, 0.0, image.width() as f32, image.height() as f32);
        let (rect, _) = self.object.as_ref()?;
        let rect = rect.scaled(Vec2::new(whole.width, whole.height));
        let border = 2.0 * (CROP_BORDER * rect.width.max(rect.height)).max(MIN_CROP_BORDER);
        let part = Rect::around(rect.centre(), rect.width + border, rect.height + border);
        let part = part.intersection(whole);
        let [x, y, width, height] = [part.x, part.y, part.width, part.height].map(|at| at as u32);
        (width > 0 && height > 0).then(|| imageops::crop_imm(image, x, y, width, height).to_image())
    }
}

/// Draws the rules first, so that none covers an object.
pub fn draw(image: &mut RgbImage, marks: &[&Mark]) {
    let mut canvas = Canvas(image);
    for mark in marks {
        let Ok(()) = canvas.draw_rule(&mark.rule);
    }
    for (rect, caption) in marks.iter().filter_map(|mark| mark.object.as_ref()) {
        let Ok(()) = canvas.draw_object(*rect, caption);
    }
}

struct Canvas<'a>(&'a mut RgbImage);

impl Canvas<'_> {
    fn point(&self, at: Vec2) -> Point {
        let pixel = |fraction: f32, side: u32| {
            ((fraction * side as f32).round() as i32).clamp(0, side as i32 - 1)
        };
        Point::new(pixel(at.x, self.0.width()), pixel(at.y, self.0.height()))
    }

    fn stroke_width(&self) -> u32 {
        (self.0.height() / 270).max(2)
    }

    fn draw_rule(&mut self, outline: &[Vec2]) -> Result<(), Infallible> {
        let points: Vec<_> = outline.iter().map(|&at| self.point(at)).collect();
        let width = self.stroke_width();
        draw_polyline(self, &points, width, RULE_COLOUR)
    }

    /// The frame and the caption lie outside the box, so that they hide none of a small object.
    fn draw_object(&mut self, rect: Rect, caption: &str) -> Result<(), Infallible> {
        let top_left = self.point(Vec2::new(rect.x, rect.y));
        let bottom_right = self.point(Vec2::new(rect.right(), rect.bottom()));
        let frame = PrimitiveStyleBuilder::new()
            .stroke_color(OBJECT_COLOUR)
            .stroke_width(self.stroke_width())
            .stroke_alignment(StrokeAlignment::Outside);
        Rectangle::with_corners(top_left, bottom_right)
            .into_styled(frame.build())
            .draw(self)?;

        let font = match self.0.height() {
            ..360 => &iso_8859_1::FONT_6X10,
            _ => &iso_8859_1::FONT_10X20,
        };
        let style = MonoTextStyleBuilder::new()
            .font(font)
            .text_color(Rgb888::WHITE)
            .background_color(OBJECT_COLOUR);
        let width = (font.character_size.width as usize * caption.chars().count()) as i32;
        let x = top_left.x.min(self.0.width() as i32 - width).max(0);
        let above = top_left.y - font.character_size.height as i32;
        let y = if above < 0 { bottom_right.y + 1 } else { above };
        Text::with_baseline(caption, Point::new(x, y), style.build(), Baseline::Top).draw(self)?;
        Ok(())
    }
}

impl OriginDimensions for Canvas<'_> {
    fn size(&self) -> Size {
        Size::new(self.0.width(), self.0.height())
    }
}

impl DrawTarget for Canvas<'_> {
    type Color = Rgb888;
    type Error = Infallible;

    fn draw_iter<I: IntoIterator<Item = Pixel<Rgb888>>>(
        &mut self,
        pixels: I,
    ) -> Result<(), Infallible> {
        for Pixel(at, colour) in pixels {
            if let Ok((x, y)) = <(u32, u32)>::try_from(at)
                && let Some(pixel) = self.0.get_pixel_mut_checked(x, y)
            {
                *pixel = Rgb([colour.r(), colour.g(), colour.b()]);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_zone_that_fills_most_of_a_4k_picture_is_outlined() {
        let corners = [(0.1, 0.1), (0.9, 0.1), (0.9, 0.9), (0.1, 0.9), (0.1, 0.1)];
        let mark = Mark {
            object: None,
            rule: corners.map(|(x, y)| Vec2::new(x, y)).to_vec(),
        };
        let mut image = RgbImage::new(3840, 2160);
        draw(&mut image, &[&mark]);
        for side in [(1920, 216), (3456, 1080), (1920, 1944), (384, 1080)] {
            assert_eq!(image[side], Rgb([255, 220, 0]), "{side:?}");
        }
        assert_eq!(image[(1920, 1080)], Rgb([0, 0, 0]));
    }
}
