//! Line crossing and zones: turns tracks into the events of counting, occupancy and dwell time.

#[cfg(test)]
mod attribute_tests;
mod ground;
mod held;
mod line;
mod settings;
mod shape;
#[cfg(test)]
mod tests;
mod traffic;
mod zone;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::attributes::Attributes;
use crate::geometry::{Rect, Size};
use crate::object::{Detection, EndReason, Observations};
use crate::track::{EndedTrack, Track};
use ground::SpeedMeter;
pub use ground::{Ground, GroundError, GroundMotion};
use line::Line;
pub use settings::{
    Anchor, IgnoreSettings, Labels, LineSettings, RuleSettings, TrafficSettings, ZoneSettings,
};
pub use shape::{Polygon, Polyline};
use zone::Zone;

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub track: Track,
    /// The name of the line or zone.
    pub rule: Arc<str>,
    pub kind: EventKind,
    /// How many tracks are in the zone after the event. It is 0 for a line.
    pub occupancy: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EventKind {
    LineCrossed(Direction),
    ZoneEntered,
    /// Raised once per stay, with its length so far.
    ZoneDwell(Duration),
    /// With the length of the stay.
    ZoneLeft(Duration, EndReason),
    /// With the limit, in km/h.
    ZoneSpeeding(f32),
    ZoneWrongWay,
    /// With the time for which the object has stood still.
    ZoneStopped(Duration),
}

/// For a line drawn from top to bottom, `In` is from left to right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

/// The rules of one stream, with their state for each track.
#[derive(Debug, Default)]
pub struct Rules {
    lines: BTreeMap<Arc<str>, Line>,
    zones: BTreeMap<Arc<str>, Zone>,
    ignore: Vec<IgnoreSettings>,
    meter: Option<SpeedMeter>,
    /// By the id of the track.
    attributes: BTreeMap<u64, Attributes>,
}

impl Rules {
    pub fn new(settings: &RuleSettings) -> Self {
        let mut rules = Self::default();
        rules.update(settings);
        rules
    }

    /// Applies new settings. An unchanged rule keeps its state. Returns a `ZoneLeft` for each track
    /// in a zone that was changed or removed.
    pub fn update(&mut self, settings: &RuleSettings) -> Vec<Event> {
        self.lines
            .retain(|name, line| settings.lines.get(&**name) == Some(&line.settings));
        let is_stale =
            |name: &Arc<str>, zone: &mut Zone| settings.zones.get(&**name) != Some(&zone.settings);
        let stale = self.zones.extract_if(.., is_stale);
        let events = stale.flat_map(|(name, zone)| zone.close(name)).collect();
        for (name, line) in &settings.lines {
            self.lines
                .entry(name.as_str().into())
                .or_insert_with(|| Line::new(line.clone()));
        }
        for (name, zone) in &settings.zones {
            self.zones
                .entry(name.as_str().into())
                .or_insert_with(|| Zone::new(zone.clone()));
        }
        self.ignore = settings.ignore.values().cloned().collect();
        if self.meter.as_ref().map(|meter| &meter.ground) != settings.ground.as_ref() {
            self.meter = settings.ground.clone().map(SpeedMeter::new);
        }
        events
    }

    /// Measures a track on the ground, if the stream has one. Call it before [`Self::step`].
    pub fn measure(&mut self, time: Duration, size: Size, track: &Track) {
        if let Some(meter) = &mut self.meter {
            meter.observe(time, size, track);
        }
    }

    pub fn ground_motion(&self, track: u64) -> GroundMotion {
        let meter = self.meter.as_ref();
        meter.map(|meter| meter.motion(track)).unwrap_or_default()
    }

    pub fn attributes(&self, track: u64) -> Attributes {
        self.attributes.get(&track).cloned().unwrap_or_default()
    }

    /// Returns the events that waited for these attributes, each with its video time, oldest first.
    pub fn set_attributes(
        &mut self,
        track: &Track,
        attributes: Attributes,
    ) -> Vec<(Duration, Event)> {
        let mut events = Vec::new();
        for (name, line) in &mut self.lines {
            for (time, kind) in line.release(track.id, &attributes) {
                events.push((time, event(track, name, kind, 0)));
            }
        }
        for (name, zone) in &mut self.zones {
            for (time, kind, occupancy) in zone.release(track.id, &attributes) {
                events.push((time, event(track, name, kind, occupancy)));
            }
        }
        events.sort_by_key(|(time, _)| *time);
        self.attributes.insert(track.id, attributes);
        events
    }

    /// Drops the measurements, attributes and held events of a track, after its last event.
    pub fn forget(&mut self, track: u64) {
        self.attributes.remove(&track);
        for line in self.lines.values_mut() {
            line.forget(track);
        }
        for zone in self.zones.values_mut() {
            zone.forget(track);
        }
        if let Some(meter) = &mut self.meter {
            meter.forget(track);
        }
    }

    /// Removes the detections in ignored regions. Call it before the tracker's step.
    pub fn drop_ignored(&self, observations: &mut Observations) {
        let size = observations.size;
        let is_ignored = |detection: &Detection| {
            self.ignore.iter().any(|region| {
                region.labels.matches(&detection.label)
                    && region
                        .points
                        .contains(size, region.anchor.of(detection.rect))
            })
        };
        for run in &mut observations.runs {
            run.measurements
                .retain(|measurement| !is_ignored(&measurement.detection));
        }
    }

    /// Processes the tracks in view at video time `time`. A track that is hidden or missed keeps
    /// its last position, since an extrapolated box must not cross a line or end a stay.
    pub fn step(&mut self, time: Duration, size: Size, tracks: &[Track]) -> Vec<Event> {
        let mut events = Vec::new();
        for line in self.lines.values_mut() {
            line.held.expire(time);
        }
        for zone in self.zones.values_mut() {
            zone.expire(time);
        }
        for track in tracks.iter().filter(|track| track.visible_since.is_some()) {
            let attributes = self.attributes(track.id);
            for (name, line) in &mut self.lines {
                if let Some(kind) = line.step(size, track)
                    && line.admits(time, track.id, &attributes, kind)
                {
                    events.push(event(track, name, kind, 0));
                }
            }
            for (name, zone) in &mut self.zones {
                let of_stay = zone.step(time, size, track, &attributes);
                let of_traffic = zone.watch_traffic(time, size, track, self.meter.as_ref());
                for kind in of_stay.into_iter().chain(of_traffic) {
                    if zone.admits(time, track.id, &attributes, kind) {
                        events.push(event(track, name, kind, zone.occupancy()));
                    }
                }
            }
        }
        events
    }

    /// Drops the state of ended tracks. Each leaves its zones, and may complete a line crossing.
    pub fn end(&mut self, time: Duration, size: Size, tracks: &[EndedTrack]) -> Vec<Event> {
        let mut events = Vec::new();
        for ended in tracks {
            let track = &ended.track;
            let attributes = self.attributes(track.id);
            for (name, line) in &mut self.lines {
                if let Some(kind) = line.end(size, ended)
                    && line.admits(time, track.id, &attributes, kind)
                {
                    events.push(event(track, name, kind, 0));
                }
            }
            for (name, zone) in &mut self.zones {
                if let Some(kind) = zone.end(ended)
                    && zone.admits(time, track.id, &attributes, kind)
                {
                    events.push(event(track, name, kind, zone.occupancy()));
                }
            }
        }
        events
    }

    /// The bounding box of each line and zone, in fractions of the frame.
    pub fn bounds(&self) -> impl Iterator<Item = Rect> {
        let lines = self
            .lines
            .values()
            .map(|line| line.settings.points.points());
        let zones = self
            .zones
            .values()
            .map(|zone| zone.settings.points.points());
        lines.chain(zones).filter_map(|points| {
            let corners = points.iter().map(|&point| Rect::around(point, 0.0, 0.0));
            corners.reduce(Rect::union)
        })
    }

    /// Each zone's name, and how many tracks are in it.
    pub fn occupancy(&self) -> impl Iterator<Item = (&str, usize)> {
        self.zones
            .iter()
            .map(|(name, zone)| (name.as_ref(), zone.occupancy()))
    }
}

fn event(track: &Track, rule: &Arc<str>, kind: EventKind, occupancy: usize) -> Event {
    Event {
        track: track.clone(),
        rule: rule.clone(),
        kind,
        occupancy,
    }
}

/// The hysteresis margin, in pixels: an object this far from a line or a zone's edge is *clear* of
/// it.
///
/// Boxes jitter and people sway in proportion to their size. The cap lets a large object get clear
/// inside the frame.
fn margin(size: Size, rect: Rect) -> f32 {
    let diagonal = (size.width as f32).hypot(size.height as f32);
    (0.2 * rect.area().sqrt()).min(0.03 * diagonal)
}
