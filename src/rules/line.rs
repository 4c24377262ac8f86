//! Counts the tracks that cross a line.

use std::collections::HashMap;

use super::{Direction, EventKind, LineSettings, margin};
use crate::geometry::{Size, Vec2};
use crate::object::EndReason;
use crate::track::{EndedTrack, Track};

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
        let point = self.settings.anchor.of(track.rect);
        let crossings = self.move_to(size, track.id, point);
        if crossings == 0 || self.settings.points.distance(size, point) < margin(size, track.rect) {
            return None;
        }
        self.approaches.get_mut(&track.id)?.crossings = 0;
        self.crossed(track, crossings)
    }

    /// Forgets a track. One that left the picture is clear of the line, which it may have had no
    /// room for inside the picture.
    pub fn end(&mut self, size: Size, ended: &EndedTrack) -> Option<EventKind> {
        if let Some(exit) = ended.exit {
            self.move_to(size, ended.track.id, self.settings.anchor.of(exit));
        }
        let approach = self.approaches.remove(&ended.track.id)?;
        if ended.reason != EndReason::Left {
            return None;
        }
        self.crossed(&ended.track, approach.crossings)
    }

    /// Returns the track's net crossings since it was last clear of the line.
    fn move_to(&mut self, size: Size, track: u64, point: Vec2) -> i32 {
        let unit = Size::new(1, 1);
        let last = point.scaled(size.scale_to(unit));
        let approach = self
            .approaches
            .entry(track)
            .or_insert(Approach { last, crossings: 0 });
        // Both ends take the same rounding, so a point on the line stays on one side of it.
        let [from, to] = [approach.last, last].map(|end| end.scaled(unit.scale_to(size)));
        approach.crossings += self.settings.points.crossings(size, from, to);
        approach.last = last;
        approach.crossings
    }

    fn crossed(&self, track: &Track, crossings: i32) -> Option<EventKind> {
        let direction = match crossings {
            0 => return None,
            1.. => Direction::In,
            _ => Direction::Out,
        };
        let is_counted = self.settings.labels.admit(&track.label);
        is_counted.then_some(EventKind::LineCrossed(direction))
    }
}
