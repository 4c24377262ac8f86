//! Converts the tracker's and the rules' values to message types, rounded to their useful digits.

use std::sync::Arc;
use std::time::Duration;

use crate::attributes::Attributes;
use crate::geometry::Size;
use crate::message::{Crossing, Direction, Object, Picture, Stay, Subject, Visit};
use crate::rules::{self, GroundMotion};
use crate::track::Track;

pub fn picture(Size { width, height }: Size) -> Picture {
    Picture { width, height }
}

pub fn object(
    subject: Subject,
    track: &Track,
    ground: GroundMotion,
    attributes: Attributes,
) -> Object {
    // Rounding the edges, and not the size, keeps a box that ends at the image's edge inside it.
    let span = |start: f32, end: f32| {
        let (start, end) = (start.round() as i32, end.round() as i32);
        (start, end.saturating_sub(start).max(1))
    };
    let (x, width) = span(track.rect.x, track.rect.right());
    let (y, height) = span(track.rect.y, track.rect.bottom());
    Object {
        subject,
        score: rounded(track.score, 1000.0),
        rect: [x, y, width, height],
        velocity: [track.velocity.x, track.velocity.y].map(|speed| rounded(speed, 10.0)),
        position: ground.position.map(|place| place.map(to_centimetres)),
        speed_kmh: ground.speed_kmh.map(|speed| rounded(speed, 10.0)),
        attributes,
    }
}

fn to_centimetres(metres: f64) -> f64 {
    (metres * 100.0).round() / 100.0 + 0.0
}

pub fn crossing(object: Object, line: Arc<str>, direction: rules::Direction) -> Crossing {
    let direction = match direction {
        rules::Direction::In => Direction::In,
        rules::Direction::Out => Direction::Out,
    };
    Crossing {
        object,
        line,
        direction,
    }
}

pub fn stay(visit: Visit, length: Duration) -> Stay {
    let seconds = seconds(length);
    Stay { visit, seconds }
}

/// Rounds to milliseconds.
pub fn seconds(length: Duration) -> f64 {
    (length.as_secs_f64() * 1000.0).round() / 1000.0
}

/// Rounds to a multiple of `1 / steps`. Adding zero turns -0.0 into 0.0.
pub fn rounded(value: f32, steps: f32) -> f32 {
    (value * steps).round() / steps + 0.0
}
