//! The scales at which a frame is cropped.

use crate::geometry::{Rect, Size, Vec2};
use crate::infer::detect::InputShape;

/// A frame gets crops if it has at least this many times the pixels of the network's input.
const MIN_AREA_RATIO: f32 = 4.0;
/// The limit on the ratio between neighbouring scales. A network finds objects over a wider range
/// of sizes than this, so every object suits one of them.
const MAX_SCALE_STEP: f32 = 2.5;

/// The size, in pixels of the input, from which a network finds an object reliably. COCO calls
/// objects under 32 small, and detectors find about half as many of those.
pub(super) const RELIABLE_SIZE: f32 = 48.0;

/// A geometric series of scales, between that of the whole frame and full resolution.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Pyramid {
    pub frame: Size,
    input: Vec2,
    /// Level 0 is the coarsest of the crops, and the last has a scale of 1.
    pub levels: usize,
}

impl Pyramid {
    /// `None` if the frame is too small to gain from crops.
    pub fn new(frame: Size, input: InputShape) -> Option<Self> {
        let sides = |size: Size| Vec2::new(size.width as f32, size.height as f32);
        let input = match input {
            InputShape::Fixed(size) => sides(size),
            InputShape::Area(area) => sides(frame) * (area as f32 / frame.area() as f32).sqrt(),
        };
        let mut pyramid = Self {
            frame,
            input,
            levels: 0,
        };
        pyramid.levels = pyramid.frame_scale().log(MAX_SCALE_STEP).ceil() as usize;
        (frame.area() as f32 >= MIN_AREA_RATIO * input.x * input.y).then_some(pyramid)
    }

    pub fn bounds(&self) -> Rect {
        Rect::covering(self.frame)
    }

    pub fn scale_of(&self, region: Rect) -> f32 {
        (region.width / self.input.x).max(region.height / self.input.y)
    }

    pub fn frame_scale(&self) -> f32 {
        self.scale_of(self.bounds())
    }

    pub fn scale(&self, level: usize) -> f32 {
        let exponent = 1.0 - (level + 1) as f32 / self.levels as f32;
        self.frame_scale().powf(exponent)
    }

    /// The coarsest level that shows an object reliably, or else the finest. `None` if the whole
    /// frame does.
    pub fn level_for(&self, object: Rect) -> Option<usize> {
        let max_scale = object.side() / RELIABLE_SIZE;
        if max_scale >= self.frame_scale() {
            return None;
        }
        let level = (0..self.levels).find(|&level| self.scale(level) <= max_scale);
        Some(level.unwrap_or(self.levels - 1))
    }

    /// The width and height of a level's crops.
    pub fn crop_size(&self, level: usize) -> Vec2 {
        let size = self.input * self.scale(level);
        Vec2::new(
            size.x.round().min(self.frame.width as f32),
            size.y.round().min(self.frame.height as f32),
        )
    }

    /// The crop of a level that is inside the frame and nearest to `centre`. It starts on an even
    /// pixel, as the chroma does, unless it ends at the frame's edge.
    pub fn crop(&self, level: usize, centre: Vec2) -> Crop {
        let size = self.crop_size(level);
        let start = |centre: f32, side: f32, limit: u32| {
            let even = ((centre - side / 2.0) / 2.0).round() * 2.0;
            even.clamp(0.0, limit as f32 - side)
        };
        let x = start(centre.x, size.x, self.frame.width);
        let y = start(centre.y, size.y, self.frame.height);
        Crop {
            rect: Rect::new(x, y, size.x, size.y),
            level,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Crop {
    pub rect: Rect,
    pub level: usize,
}
