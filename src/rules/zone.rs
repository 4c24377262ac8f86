//! Keeps the list of who is in a zone.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::{Event, EventKind, ZoneSettings, margin};
use crate::geometry::Size;
use crate::object::Label;
use crate::track::Track;

#[derive(Debug)]
pub struct Zone {
    pub settings: ZoneSettings,
    stays: BTreeMap<u64, Stay>,
}

#[derive(Debug)]
struct Stay {
    label: Label,
    entered: Duration,
    last_seen: Duration,
    has_dwelt: bool,
}

impl Zone {
    pub fn new(settings: ZoneSettings) -> Self {
        Self {
            settings,
            stays: BTreeMap::new(),
        }
    }

    pub fn occupancy(&self) -> usize {
        self.stays.len()
    }

    /// A track enters at the edge but leaves only once clear of it, so one on the edge enters once.
    pub fn step(&mut self, time: Duration, size: Size, track: &Track) -> Option<EventKind> {
        let ZoneSettings {
            points,
            labels,
            anchor,
            dwell,
            ..
        } = &self.settings;
        let point = anchor.of(track.rect);
        let is_inside = points.contains(size, point);
        let Some(stay) = self.stays.get_mut(&track.id) else {
            return (is_inside && labels.admit(&track.label)).then(|| self.enter(time, track));
        };
        stay.last_seen = time;
        if !is_inside && points.distance_to_edge(size, point) >= margin(size, track.rect) {
            return self.leave(track);
        }
        let stayed = time.saturating_sub(stay.entered);
        let is_due = !stay.has_dwelt && stayed >= *dwell;
        stay.has_dwelt |= is_due;
        is_due.then_some(EventKind::ZoneDwell(stayed))
    }

    fn enter(&mut self, time: Duration, track: &Track) -> EventKind {
        let stay = Stay {
            label: track.label.clone(),
            entered: time,
            last_seen: time,
            has_dwelt: false,
        };
        self.stays.insert(track.id, stay);
        EventKind::ZoneEntered
    }

    pub fn leave(&mut self, track: &Track) -> Option<EventKind> {
        self.stays.remove(&track.id).map(|stay| stay.left())
    }

    /// Everyone leaves the zone, whose name is `rule`.
    pub fn close(self, rule: Arc<str>) -> impl Iterator<Item = Event> {
        self.stays.into_iter().map(move |(track, stay)| Event {
            track,
            kind: stay.left(),
            label: stay.label,
            rule: rule.clone(),
        })
    }
}

impl Stay {
    fn left(&self) -> EventKind {
        EventKind::ZoneLeft(self.last_seen.saturating_sub(self.entered))
    }
}
