//! Counts the tracks that cross a line.

use std::collections::HashMap;

use super::{Direction, EventKind, LineSettings, margin};
use crate::geometry::{Size, Vec2};
use crate::track::Track;

#[derive(Debug)]
pub struct Line {
    pub settings: LineSettings,
    approaches: HashMap<u64, Approach>,
}

#[derive(Debug)]
struct Approach {
    /// In fractions of the picture, whose size may change.
    last: Vec2,
    /// Inward less outward crossings since the track was last clear of the line.
    crossings: i32,
}

impl Line {
    pub fn new(settings: LineSettings) -> Self {
        Self {
            settings,
            approaches: HashMap::new(),
        }
    }

    /// A crossing counts once the track is clear of the line, so steps to and fro on it cancel.
    pub fn step(&mut self, size: Size, track: &Track) -> Option<EventKind> {
        let LineSettings {
            points,
            labels,
            anchor,
            ..
        } = &self.settings;
        let (point, unit) = (anchor.of(track.rect), Size::new(1, 1));
        let last = point.scaled(size.scale_to(unit));
        let approach = (self.approaches.entry(track.id)).or_insert(Approach { last, crossings: 0 });
        // Both ends take the same rounding, so a point on the line stays on one side of it.
        let [from, to] = [approach.last, last].map(|end| end.scaled(unit.scale_to(size)));
        approach.crossings += points.crossings(size, from, to);
        approach.last = last;
        if approach.crossings == 0 || points.distance(size, point) < margin(size, track.rect) {
            return None;
        }
        let direction = match std::mem::take(&mut approach.crossings) {
            1.. => Direction::In,
            _ => Direction::Out,
        };
        labels
            .admit(&track.label)
            .then_some(EventKind::LineCrossed(direction))
    }

    pub fn forget(&mut self, track: &Track) {
        self.approaches.remove(&track.id);
    }
}
