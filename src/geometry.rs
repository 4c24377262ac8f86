//! Sizes, vectors and boxes. The origin is the frame's top left corner, and y points down.

use std::fmt;
use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::{Pod, Zeroable};

/// A size in whole pixels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub struct Size {
    pub width: u32,
    pub height: u32,
}

impl Size {
    pub const fn new(width: u32, height: u32) -> Self {
        Self { width, height }
    }

    pub const fn area(self) -> usize {
        self.width as usize * self.height as usize
    }

    /// How many cells of `step` by `step` pixels it takes to cover this size.
    pub const fn div_ceil(self, step: u32) -> Self {
        Self::new(self.width.div_ceil(step), self.height.div_ceil(step))
    }

    /// The smallest size that contains both.
    pub fn max(self, other: Self) -> Self {
        Self::new(self.width.max(other.width), self.height.max(other.height))
    }

    /// The factor, on each axis, that converts a coordinate from this size to `other`.
    pub fn scale_to(self, other: Self) -> Vec2 {
        Vec2::new(
            other.width as f32 / self.width as f32,
            other.height as f32 / self.height as f32,
        )
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}", self.width, self.height)
    }
}

/// A point or a displacement.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Vec2 {
    pub x: f32,
    pub y: f32,
}

impl Vec2 {
    pub const ZERO: Self = Self::new(0.0, 0.0);

    pub const fn new(x: f32, y: f32) -> Self {
        Self { x, y }
    }

    pub fn length(self) -> f32 {
        self.x.hypot(self.y)
    }

    /// From the nearest point between `start` and `end` to this one.
    pub fn offset_from_segment(self, start: Self, end: Self) -> Self {
        let dot = |a: Self, b: Self| a.x * b.x + a.y * b.y;
        let (along, offset) = (end - start, self - start);
        let fraction = dot(along, offset) / dot(along, along).max(f32::EPSILON);
        offset - along * fraction.clamp(0.0, 1.0)
    }

    /// Multiplies each axis by its own factor.
    pub fn scaled(self, by: Self) -> Self {
        Self::new(self.x * by.x, self.y * by.y)
    }
}

impl Add for Vec2 {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::new(self.x + other.x, self.y + other.y)
    }
}

impl AddAssign for Vec2 {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Vec2 {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self::new(self.x - other.x, self.y - other.y)
    }
}

impl Mul<f32> for Vec2 {
    type Output = Self;
    fn mul(self, factor: f32) -> Self {
        Self::new(self.x * factor, self.y * factor)
    }
}

/// An axis-aligned box, given by its top left corner and its size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Rect {
    pub x: f32,
    pub y: f32,
    pub width: f32,
    pub height: f32,
}

impl Rect {
    pub const fn new(x: f32, y: f32, width: f32, height: f32) -> Self {
        Self {
            x,
            y,
            width,
            height,
        }
    }

    pub fn around(centre: Vec2, width: f32, height: f32) -> Self {
        Self::new(
            centre.x - width / 2.0,
            centre.y - height / 2.0,
            width,
            height,
        )
    }

    pub fn covering(size: Size) -> Self {
        Self::new(0.0, 0.0, size.width as f32, size.height as f32)
    }

    pub fn right(self) -> f32 {
        self.x + self.width
    }

    pub fn bottom(self) -> f32 {
        self.y + self.height
    }

    pub fn centre(self) -> Vec2 {
        Vec2::new(self.x + self.width / 2.0, self.y + self.height / 2.0)
    }

    pub fn area(self) -> f32 {
        self.width * self.height
    }

    pub fn shifted(self, by: Vec2) -> Self {
        Self::new(self.x + by.x, self.y + by.y, self.width, self.height)
    }

    pub fn scaled(self, by: Vec2) -> Self {
        Self::new(
            self.x * by.x,
            self.y * by.y,
            self.width * by.x,
            self.height * by.y,
        )
    }

    /// The side of a square of the same area.
    pub fn side(self) -> f32 {
        self.area().sqrt()
    }

    /// Moves every edge outward by `margin`.
    pub fn grown(self, margin: f32) -> Self {
        let (width, height) = (self.width + 2.0 * margin, self.height + 2.0 * margin);
        Self::new(self.x - margin, self.y - margin, width, height)
    }

    /// Whether all of `other` is inside, to within the rounding of its edges.
    pub fn contains(self, other: Self) -> bool {
        const TOLERANCE: f32 = 0.01;
        other.x >= self.x - TOLERANCE
            && other.y >= self.y - TOLERANCE
            && other.right() <= self.right() + TOLERANCE
            && other.bottom() <= self.bottom() + TOLERANCE
    }

    /// Whether the boxes have a point in common. Either may have no area.
    pub fn touches(self, other: Self) -> bool {
        self.x <= other.right()
            && other.x <= self.right()
            && self.y <= other.bottom()
            && other.y <= self.bottom()
    }

    /// The smallest box that contains both.
    pub fn union(self, other: Self) -> Self {
        let (x, y) = (self.x.min(other.x), self.y.min(other.y));
        let width = self.right().max(other.right()) - x;
        let height = self.bottom().max(other.bottom()) - y;
        Self::new(x, y, width, height)
    }

    /// The region that both boxes cover. Its area is zero if they do not overlap.
    pub fn intersection(self, other: Self) -> Self {
        let (x, y) = (self.x.max(other.x), self.y.max(other.y));
        let width = self.right().min(other.right()) - x;
        let height = self.bottom().min(other.bottom()) - y;
        Self::new(x, y, width.max(0.0), height.max(0.0))
    }

    /// Intersection over union, from 0 to 1.
    pub fn iou(self, other: Self) -> f32 {
        let common = self.intersection(other).area();
        if common > 0.0 {
            common / (self.area() + other.area() - common)
        } else {
            0.0
        }
    }
}

/// A similarity transform: a rotation and zoom about the origin, then a shift. It models camera
/// motion.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Similarity {
    /// The zoom times the cosine of the angle.
    pub cos: f32,
    /// The zoom times the sine of the angle.
    pub sin: f32,
    pub shift: Vec2,
}

impl Similarity {
    pub const IDENTITY: Self = Self {
        cos: 1.0,
        sin: 0.0,
        shift: Vec2::ZERO,
    };

    pub fn apply(self, point: Vec2) -> Vec2 {
        Vec2::new(
            self.cos * point.x - self.sin * point.y + self.shift.x,
            self.sin * point.x + self.cos * point.y + self.shift.y,
        )
    }

    pub fn zoom(self) -> f32 {
        self.cos.hypot(self.sin)
    }
}

impl Default for Similarity {
    fn default() -> Self {
        Self::IDENTITY
    }
}
