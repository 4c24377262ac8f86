//! How a stream is doing, as `/api/v1/streams` tells it.

use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use crate::geometry::Vec2;
use crate::health::Condition;
use crate::message::{Outage, Picture};
use crate::metrics::StreamMetrics;
use crate::rules::RuleSettings;
use crate::sync::lock;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Status {
    pub name: String,
    /// A file's path, or a camera's host without the credentials and the path.
    pub source: String,
    pub priority: u32,
    /// `up`, `down`, or the phase that a connection has reached.
    pub state: &'static str,
    /// When it last came up or went down, or else when it was started.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
    /// Why it is not up, once an attempt has failed.
    #[serde(flatten)]
    pub outage: Option<Outage>,
    #[serde(flatten)]
    pub picture: Option<Picture>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decoder: Option<&'static str>,
    /// The GPU that decodes and analyses it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu: Option<u32>,
    /// Frames analysed a second, over the last few seconds.
    pub fps: f32,
    pub frames: u64,
    pub dropped: u64,
    /// The objects in view; null while the stream is not up.
    pub objects: Option<usize>,
    /// What is wrong with the camera at present.
    pub health: Vec<Condition>,
    pub lines: Vec<LineStatus>,
    pub zones: Vec<ZoneStatus>,
    pub ignore: Vec<Outline>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct Outline {
    name: String,
    /// In fractions of the picture.
    points: Vec<[f32; 2]>,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct LineStatus {
    #[serde(flatten)]
    outline: Outline,
    /// Crossings since the line was configured.
    #[serde(rename = "in")]
    inward: u64,
    #[serde(rename = "out")]
    outward: u64,
}

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct ZoneStatus {
    #[serde(flatten)]
    outline: Outline,
    /// The objects that are in it; null while the stream is not up, or a detector keeps failing.
    occupancy: Option<i64>,
    /// Since the zone was configured.
    entries: u64,
}

impl Status {
    pub(super) fn set_rules(&mut self, rules: &RuleSettings) {
        let outline = |name: &str, points: &[Vec2]| Outline {
            name: name.to_owned(),
            points: points.iter().map(|point| [point.x, point.y]).collect(),
        };
        let lines = rules.lines.iter().map(|(name, line)| LineStatus {
            outline: outline(name, line.points.points()),
            ..Default::default()
        });
        let zones = rules.zones.iter().map(|(name, zone)| ZoneStatus {
            outline: outline(name, zone.points.points()),
            ..Default::default()
        });
        let ignore = (rules.ignore.iter()).map(|(name, area)| outline(name, area.points.points()));
        (self.lines, self.zones, self.ignore) =
            (lines.collect(), zones.collect(), ignore.collect());
    }

    /// `metrics` has the same rules, in the same order.
    pub(super) fn copy_counts(&mut self, metrics: &StreamMetrics) {
        self.dropped = metrics.dropped.total();
        let is_active = |condition: &Condition| metrics.health[*condition as usize].get() != 0;
        self.health = Condition::ALL.into_iter().filter(is_active).collect();
        for (line, counted) in self.lines.iter_mut().zip(metrics.lines.values()) {
            (line.inward, line.outward) = (counted.inward.get(), counted.outward.get());
        }
        for (zone, counted) in self.zones.iter_mut().zip(metrics.zones.values()) {
            (zone.occupancy, zone.entries) = (counted.occupancy(), counted.entries.get());
        }
    }
}

/// Written by the stream's task alone.
#[derive(Clone, Default)]
pub struct SharedStatus(Arc<Mutex<Status>>);

impl SharedStatus {
    pub fn get(&self) -> Status {
        self.lock().clone()
    }

    pub fn is_up(&self) -> bool {
        self.lock().state == "up"
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Status> {
        lock(&self.0)
    }
}
