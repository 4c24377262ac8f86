//! Draws a thick polyline.

use embedded_graphics::prelude::*;
use embedded_graphics::primitives::{Polyline, Rectangle};

/// Fills a square at each pixel of a thin line. The thick lines of embedded-graphics overflow an
/// `i32` where two sides of about 215 pixels meet.
pub fn draw_polyline<T: DrawTarget>(
    target: &mut T,
    points: &[Point],
    width: u32,
    colour: T::Color,
) -> Result<(), T::Error> {
    for point in Polyline::new(points).points() {
        let square = Rectangle::with_center(point, Size::new_equal(width));
        target.fill_solid(&square, colour)?;
    }
    Ok(())
}
