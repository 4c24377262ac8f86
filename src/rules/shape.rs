//! Polylines and polygons. They are stored in fractions of the frame, and tested in its pixels.

use crate::geometry::{Size, Vec2};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ShapeError {
    #[error("a line needs at least 2 different points, and this one has {0}")]
    ShortLine(usize),
    #[error("an area needs at least 3 different points, and this one has {0}")]
    ShortPolygon(usize),
    #[error("these points lie on one straight line, so they enclose nothing")]
    Flat,
    #[error("a point is two numbers, [x, y], and {0:?} is not")]
    NotAPoint(Vec<f32>),
    #[error(
        "the point [{0}, {1}] is outside 0..1; points are fractions of the picture, \
         so divide pixels by its width and height"
    )]
    Outside(f32, f32),
}

/// Two or more points, joined in order.
#[derive(Clone, Debug, PartialEq)]
pub struct Polyline(Vec<Vec2>);

/// Three or more points, joined in order and back to the first.
#[derive(Clone, Debug, PartialEq)]
pub struct Polygon(Vec<Vec2>);

impl TryFrom<Vec<Vec<f32>>> for Polyline {
    type Error = ShapeError;

    fn try_from(pairs: Vec<Vec<f32>>) -> Result<Self, ShapeError> {
        match without_repeats(pairs)? {
            points if points.len() < 2 => Err(ShapeError::ShortLine(points.len())),
            points => Ok(Self(points)),
        }
    }
}

impl TryFrom<Vec<Vec<f32>>> for Polygon {
    type Error = ShapeError;

    fn try_from(pairs: Vec<Vec<f32>>) -> Result<Self, ShapeError> {
        let points = without_repeats(pairs)?;
        match points[..] {
            [] | [_] | [_, _] => Err(ShapeError::ShortPolygon(points.len())),
            [a, b, ..] if points.iter().all(|&p| side(a, b, p).abs() < 1e-7) => {
                Err(ShapeError::Flat)
            }
            _ => Ok(Self(points)),
        }
    }
}

fn without_repeats(pairs: Vec<Vec<f32>>) -> Result<Vec<Vec2>, ShapeError> {
    let mut points = fractions(pairs)?;
    points.dedup();
    Ok(points)
}

pub(super) fn fractions(pairs: Vec<Vec<f32>>) -> Result<Vec<Vec2>, ShapeError> {
    let point = |pair: Vec<f32>| match pair[..] {
        [x @ 0.0..=1.0, y @ 0.0..=1.0] => Ok(Vec2::new(x, y)),
        [x, y] => Err(ShapeError::Outside(x, y)),
        _ => Err(ShapeError::NotAPoint(pair)),
    };
    pairs.into_iter().map(point).collect()
}

impl Polyline {
    /// The points, in fractions of the frame.
    pub fn points(&self) -> &[Vec2] {
        &self.0
    }

    pub(super) fn distance(&self, size: Size, point: Vec2) -> f32 {
        distance(edges(self.0.iter(), size), point)
    }

    /// The inward minus the outward crossings of the step from `from` to `to`.
    pub(super) fn crossings(&self, size: Size, from: Vec2, to: Vec2) -> i32 {
        let crossing = |(a, b)| {
            let straddles = (side(from, to, a) > 0.0) != (side(from, to, b) > 0.0);
            let inward = i32::from(side(a, b, to) > 0.0) - i32::from(side(a, b, from) > 0.0);
            if straddles { inward } else { 0 }
        };
        edges(self.0.iter(), size).map(crossing).sum()
    }
}

impl Polygon {
    /// The points, in fractions of the frame.
    pub fn points(&self) -> &[Vec2] {
        &self.0
    }

    /// Point in polygon, by ray casting with the even-odd rule.
    pub(super) fn contains(&self, size: Size, point: Vec2) -> bool {
        let passes = |&(a, b): &(Vec2, Vec2)| {
            (a.y > point.y) != (b.y > point.y) && (side(a, b, point) > 0.0) == (b.y > a.y)
        };
        self.edges(size).filter(passes).count() % 2 == 1
    }

    pub(super) fn distance_to_edge(&self, size: Size, point: Vec2) -> f32 {
        distance(self.edges(size), point)
    }

    fn edges(&self, size: Size) -> impl Iterator<Item = (Vec2, Vec2)> {
        edges(self.0.iter().chain(self.0.first()), size)
    }
}

fn edges<'a>(
    points: impl Iterator<Item = &'a Vec2> + Clone,
    size: Size,
) -> impl Iterator<Item = (Vec2, Vec2)> {
    let pixels = points.map(move |point| point.scaled(Size::new(1, 1).scale_to(size)));
    pixels.clone().zip(pixels.skip(1))
}

/// A cross product. It is positive if `point` is to the right of a line drawn downward from `a` to
/// `b`.
fn side(a: Vec2, b: Vec2, point: Vec2) -> f32 {
    (point.x - a.x) * (b.y - a.y) - (point.y - a.y) * (b.x - a.x)
}

fn distance(edges: impl Iterator<Item = (Vec2, Vec2)>, point: Vec2) -> f32 {
    let to_edge = |(start, end)| point.offset_from_segment(start, end).length();
    edges.map(to_edge).fold(f32::INFINITY, f32::min)
}
