//! Tracks which objects are in a zone, and for how long.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::ground::SpeedMeter;
use super::traffic::Traffic;
use super::{Event, EventKind, ZoneSettings, margin};
use crate::geometry::Size;
use crate::object::EndReason;
use crate::track::{EndedTrack, Track};

#[derive(Debug)]
pub struct Zone {
    pub settings: ZoneSettings,
    stays: BTreeMap<u64, Stay>,
}

#[derive(Debug)]
struct Stay {
    /// As it was last in view.
    track: Track,
    traffic: Traffic,
    entered: Duration,
    last_seen: Duration,
    is_dwell_reported: bool,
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

    /// A track enters at the edge but leaves only once clear of it. This hysteresis keeps an object
    /// on the edge from entering repeatedly.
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
            return (is_inside && labels.matches(&track.label)).then(|| self.enter(time, track));
        };
        if !is_inside && points.distance_to_edge(size, point) >= margin(size, track.rect) {
            // The stay lasts until now only if the object was visible throughout. A hidden one may
            // have left at any time since it was last seen.
            let was_visible = track
                .visible_since
                .is_some_and(|since| since <= stay.last_seen);
            if was_visible {
                stay.last_seen = time;
            }
            let stay = self.stays.remove(&track.id)?;
            return Some(stay.left(EndReason::Left));
        }
        stay.track.clone_from(track);
        stay.last_seen = stay.last_seen.max(track.last_seen);
        let stayed = stay.length();
        let is_due = !stay.is_dwell_reported && stayed >= *dwell;
        stay.is_dwell_reported |= is_due;
        is_due.then_some(EventKind::ZoneDwell(stayed))
    }

    /// The events of how a track moves, if it is in the zone.
    pub fn watch_traffic(
        &mut self,
        time: Duration,
        size: Size,
        track: &Track,
        meter: Option<&SpeedMeter>,
    ) -> Vec<EventKind> {
        let settings = &self.settings.traffic;
        match self.stays.get_mut(&track.id) {
            Some(stay) => stay.traffic.step(settings, (time, size), track, meter),
            None => Vec::new(),
        }
    }

    fn enter(&mut self, time: Duration, track: &Track) -> EventKind {
        let stay = Stay {
            track: track.clone(),
            traffic: Traffic::new(time, track),
            entered: time,
            last_seen: time,
            is_dwell_reported: false,
        };
        self.stays.insert(track.id, stay);
        EventKind::ZoneEntered
    }

    /// Ends the stay of a track that has ended, if it was in the zone.
    pub fn end(&mut self, ended: &EndedTrack) -> Option<EventKind> {
        let mut stay = self.stays.remove(&ended.track.id)?;
        stay.last_seen = stay.last_seen.max(ended.track.last_seen);
        Some(stay.left(ended.reason))
    }

    /// Ends every stay, because a reload changed or removed the zone, whose name is `rule`.
    pub fn close(self, rule: Arc<str>) -> impl Iterator<Item = Event> {
        let remaining = (0..self.stays.len()).rev();
        let stays = self.stays.into_values().zip(remaining);
        stays.map(move |(stay, occupancy)| Event {
            kind: stay.left(EndReason::Reconfigured),
            track: stay.track,
            occupancy,
            rule: rule.clone(),
        })
    }
}

impl Stay {
    fn length(&self) -> Duration {
        self.last_seen.saturating_sub(self.entered)
    }

    fn left(&self, reason: EndReason) -> EventKind {
        EventKind::ZoneLeft(self.length(), reason)
    }
}
