//! Tracks which objects are in a zone, and for how long.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::ground::SpeedMeter;
use super::held::HeldEvents;
use super::traffic::Traffic;
use super::{Event, EventKind, ZoneSettings, margin};
use crate::attributes::{Attributes, Match};
use crate::geometry::Size;
use crate::object::EndReason;
use crate::track::{EndedTrack, Track};

#[derive(Debug)]
pub struct Zone {
    pub settings: ZoneSettings,
    stays: BTreeMap<u64, Stay>,
    /// The stay of a track that has events here is provisional, and not in the occupancy.
    held: HeldEvents,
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
            held: HeldEvents::default(),
        }
    }

    pub fn occupancy(&self) -> usize {
        let provisional = self.held.tracks().filter(|id| self.stays.contains_key(id));
        self.stays.len() - provisional.count()
    }

    /// Whether an event of a stay counts now. An entry that the track's `attributes` leave open is
    /// held, and so is all that follows it.
    pub fn admits(
        &mut self,
        time: Duration,
        track: u64,
        attributes: &Attributes,
        kind: EventKind,
    ) -> bool {
        let is_open = kind == EventKind::ZoneEntered
            && self.settings.attributes.test(attributes) == Match::Unknown;
        let is_held = is_open || self.held.has(track);
        if is_held {
            self.held.push(track, time, kind);
        }
        !is_held
    }

    /// The held events of a track that its new `attributes` admit, each with the occupancy after it.
    pub fn release(
        &mut self,
        track: u64,
        attributes: &Attributes,
    ) -> Vec<(Duration, EventKind, usize)> {
        let others = self.occupancy();
        match self.settings.attributes.test(attributes) {
            Match::Yes => {
                let with_occupancy = |(time, kind)| {
                    let is_inside = !matches!(kind, EventKind::ZoneLeft(..));
                    (time, kind, others + usize::from(is_inside))
                };
                let events = self.held.take(track).into_iter();
                return events.map(with_occupancy).collect();
            }
            Match::No => self.forget(track),
            Match::Unknown => {}
        }
        Vec::new()
    }

    /// Drops a track's held events, and its stay if that is provisional.
    pub fn forget(&mut self, track: u64) {
        if !self.held.take(track).is_empty() {
            self.stays.remove(&track);
        }
    }

    /// Drops the provisional stays that have waited too long. A track that is still there enters anew.
    pub fn expire(&mut self, now: Duration) {
        for track in self.held.expire(now) {
            self.held.take(track);
            self.stays.remove(&track);
        }
    }

    /// A track enters at the edge but leaves only once clear of it. This hysteresis keeps an object
    /// on the edge from entering repeatedly.
    pub fn step(
        &mut self,
        time: Duration,
        size: Size,
        track: &Track,
        attributes: &Attributes,
    ) -> Option<EventKind> {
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
            let enters = is_inside
                && labels.matches(&track.label)
                && self.settings.attributes.test(attributes) != Match::No;
            return enters.then(|| self.enter(time, track));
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
    pub fn close(mut self, rule: Arc<str>) -> impl Iterator<Item = Event> {
        self.stays.retain(|&track, _| !self.held.has(track));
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
