//! Counts the tracks that cross a line.

use std::collections::HashMap;
use std::time::Duration;

use super::held::HeldEvents;
use super::{Direction, EventKind, LineSettings, margin};
use crate::attributes::{Attributes, Match};
use crate::geometry::{Size, Vec2};
use crate::object::EndReason;
use crate::track::{EndedTrack, Track};

#[derive(Debug)]
pub struct Line {
    pub settings: LineSettings,
    tracks: HashMap<u64, TrackState>,
    pub held: HeldEvents,
}

#[derive(Debug)]
struct TrackState {
    /// The anchor's last position, in fractions of the frame, since the resolution may change.
    last: Vec2,
    /// Inward minus outward crossings since the track was last clear of the line.
    crossings: i32,
}

impl Line {
    pub fn new(settings: LineSettings) -> Self {
        Self {
            settings,
            tracks: HashMap::new(),
            held: HeldEvents::default(),
        }
    }

    /// Whether a crossing counts now. One that the track's `attributes` leave open is held.
    pub fn admits(
        &mut self,
        time: Duration,
        track: u64,
        attributes: &Attributes,
        crossing: EventKind,
    ) -> bool {
        let result = self.settings.attributes.test(attributes);
        if result == Match::Unknown {
            self.held.push(track, time, crossing);
        }
        result == Match::Yes
    }

    /// The held crossings of a track that its new `attributes` admit.
    pub fn release(&mut self, track: u64, attributes: &Attributes) -> Vec<(Duration, EventKind)> {
        match self.settings.attributes.test(attributes) {
            Match::Yes => return self.held.take(track),
            Match::No => self.forget(track),
            Match::Unknown => {}
        }
        Vec::new()
    }

    pub fn forget(&mut self, track: u64) {
        self.held.take(track);
    }

    /// Reports a crossing once the track is clear of the line, so that jitter on the line cancels
    /// out.
    pub fn step(&mut self, size: Size, track: &Track) -> Option<EventKind> {
        let point = self.settings.anchor.of(track.rect);
        let crossings = self.move_to(size, track.id, point);
        if crossings == 0 || self.settings.points.distance(size, point) < margin(size, track.rect) {
            return None;
        }
        self.tracks.get_mut(&track.id)?.crossings = 0;
        self.crossed(track, crossings)
    }

    /// Drops a track's state. A track that left the frame counts as clear of the line, since the
    /// margin may not fit between the line and the frame's edge.
    pub fn end(&mut self, size: Size, ended: &EndedTrack) -> Option<EventKind> {
        if let Some(exit) = ended.exit {
            self.move_to(size, ended.track.id, self.settings.anchor.of(exit));
        }
        let state = self.tracks.remove(&ended.track.id)?;
        if ended.reason != EndReason::Left {
            return None;
        }
        self.crossed(&ended.track, state.crossings)
    }

    /// Moves the track's anchor to `point`, and returns its net crossings since it was last clear.
    fn move_to(&mut self, size: Size, track: u64, point: Vec2) -> i32 {
        let unit = Size::new(1, 1);
        let last = point.scaled(size.scale_to(unit));
        let state = self
            .tracks
            .entry(track)
            .or_insert(TrackState { last, crossings: 0 });
        // Both ends get the same rounding, so that a point on the line stays on one side of it.
        let [from, to] = [state.last, last].map(|end| end.scaled(unit.scale_to(size)));
        state.crossings += self.settings.points.crossings(size, from, to);
        state.last = last;
        state.crossings
    }

    fn crossed(&self, track: &Track, crossings: i32) -> Option<EventKind> {
        let direction = match crossings {
            0 => return None,
            1.. => Direction::In,
            _ => Direction::Out,
        };
        let is_counted = self.settings.labels.matches(&track.label);
        is_counted.then_some(EventKind::LineCrossed(direction))
    }
}
