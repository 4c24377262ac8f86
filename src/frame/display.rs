//! How a decoded frame is meant to be shown: which way up, and with what shape of pixel.

use super::MAX_SIDE;
use crate::geometry::{Size, Vec2};

/// Scaling to even sides leaves pixels up to this far from square, which is not worth resampling.
const MAX_SQUARE_RATIO: f64 = 1.02;
/// No video format has pixels further from square, so a stream that states them is wrong.
const MAX_PLAUSIBLE_RATIO: f64 = 4.0;

/// A turn by right angles, with or without mirroring. The source is transposed first, and then
/// flipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Orientation {
    pub transpose: bool,
    pub flip_x: bool,
    pub flip_y: bool,
}

impl Orientation {
    pub const UPRIGHT: Self = Self::new(false, false, false);
    /// The turns are clockwise.
    pub const TURN_90: Self = Self::new(true, true, false);
    pub const TURN_180: Self = Self::new(false, true, true);
    pub const TURN_270: Self = Self::new(true, false, true);

    pub const fn new(transpose: bool, flip_x: bool, flip_y: bool) -> Self {
        Self {
            transpose,
            flip_x,
            flip_y,
        }
    }

    /// This orientation, followed by `next`.
    pub fn then(self, next: Self) -> Self {
        let [flip_x, flip_y] = next.transposed([self.flip_x, self.flip_y]);
        Self::new(
            self.transpose != next.transpose,
            flip_x != next.flip_x,
            flip_y != next.flip_y,
        )
    }

    pub fn inverse(self) -> Self {
        let [flip_x, flip_y] = self.transposed([self.flip_x, self.flip_y]);
        Self::new(self.transpose, flip_x, flip_y)
    }

    /// Where a point of the source is shown. Both are in fractions of their picture.
    pub fn point(self, source: Vec2) -> Vec2 {
        let [x, y] = self.transposed([source.x, source.y]);
        Vec2::new(
            if self.flip_x { 1.0 - x } else { x },
            if self.flip_y { 1.0 - y } else { y },
        )
    }

    pub fn size(self, source: Size) -> Size {
        let [width, height] = self.transposed([source.width, source.height]);
        Size::new(width, height)
    }

    /// Swaps a horizontal and a vertical value, if this orientation swaps the axes.
    pub fn transposed<T>(self, [x, y]: [T; 2]) -> [T; 2] {
        if self.transpose { [y, x] } else { [x, y] }
    }
}

/// What a video states about how to show its frames.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Display {
    pub orientation: Orientation,
    /// A pixel's width divided by its height, before the frame is turned.
    pub pixel_aspect: f64,
}

impl Default for Display {
    fn default() -> Self {
        Self {
            orientation: Orientation::UPRIGHT,
            pixel_aspect: 1.0,
        }
    }
}

impl Display {
    /// The size at which a frame of `decoded` size is shown. Pixels become square by stretching one
    /// side, so no detail is lost, unless that would exceed [`MAX_SIDE`].
    pub fn size(self, decoded: Size) -> Size {
        let aspect = self.pixel_aspect;
        if !(MAX_SQUARE_RATIO..=MAX_PLAUSIBLE_RATIO).contains(&aspect.max(aspect.recip())) {
            return self.orientation.size(decoded);
        }
        let width = f64::from(decoded.width) * aspect.max(1.0);
        let height = f64::from(decoded.height) / aspect.min(1.0);
        let shrink = (f64::from(MAX_SIDE) / width.max(height)).min(1.0);
        let side = |pixels: f64| ((pixels * shrink).round() as u32).max(1);
        self.orientation.size(Size::new(side(width), side(height)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn orientations_turn_clockwise_and_combine_like_their_points() {
        assert_eq!(Orientation::TURN_90.point(Vec2::ZERO), Vec2::new(1.0, 0.0));
        assert_eq!(Orientation::TURN_270.point(Vec2::ZERO), Vec2::new(0.0, 1.0));
        let all = (0..8).map(|bits| Orientation::new(bits & 1 != 0, bits & 2 != 0, bits & 4 != 0));
        let point = Vec2::new(0.125, 0.25);
        for first in all.clone() {
            assert_eq!(first.then(first.inverse()), Orientation::UPRIGHT);
            for second in all.clone() {
                let in_turn = second.point(first.point(point));
                assert_eq!(first.then(second).point(point), in_turn);
            }
        }
    }

    #[test]
    fn pixels_become_square_unless_they_nearly_are_or_cannot_be_right() {
        let shown = |width, height, pixel_aspect| {
            let display = Display {
                pixel_aspect,
                ..Display::default()
            };
            display.size(Size::new(width, height))
        };
        assert_eq!(shown(960, 1080, 2.0), Size::new(1920, 1080));
        assert_eq!(shown(704, 288, 6.0 / 11.0), Size::new(704, 528));
        assert_eq!(shown(8192, 100, 2.0), Size::new(8192, 50));
        for ignored in [1.0, 1281.0 / 1280.0, 0.0, 255.0, f64::NAN, f64::INFINITY] {
            assert_eq!(shown(640, 480, ignored), Size::new(640, 480), "{ignored}");
        }
    }
}
