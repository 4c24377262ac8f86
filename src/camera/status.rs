//! A camera's entry in `/api/v1/streams`, and the shared record that it is built from.

use std::sync::{Arc, Mutex, MutexGuard};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;

use super::diagnosis::Diagnosis;
use crate::frame::PictureSettings;
use crate::geometry::Vec2;
use crate::health::Condition;
use crate::ingest::{SourceSettings, StreamId};
use crate::message::{Outage, Picture};
use crate::metrics::{CameraState, CameraStats, MainStreamStats};
use crate::rules::RuleSettings;
use crate::spec::StreamConfig;
use crate::sync::lock;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Status {
    pub name: String,
    /// A file's path, or a camera's host without the credentials and the path.
    pub source: String,
    pub priority: u32,
    /// `up`, `down`, or the phase that a connection has reached.
    #[schemars(with = "String")]
    pub state: CameraState,
    /// When it last came up or went down, or else when it was started.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
    /// Why it is not up, once an attempt has failed.
    #[serde(flatten)]
    pub outage: Option<Outage>,
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
    /// When it will be tried again. Absent during an attempt, and if only a change can help.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub next_attempt: Option<Timestamp>,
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
    /// Whether it is up and quiet, so that only some of its keyframes are decoded.
    pub idle: bool,
    /// The frames that were not decoded because it was idle.
    pub idle_frames: u64,
    /// The objects in view; null while the stream is not up.
    pub objects: Option<usize>,
    /// What is wrong with the camera at present.
    pub health: Vec<Condition>,
    pub lines: Vec<LineStatus>,
    pub zones: Vec<ZoneStatus>,
    pub ignore: Vec<Outline>,
    pub masks: Vec<Outline>,
    /// The connection to `evidence_url`, if the stream has one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub evidence: Option<MainStreamStatus>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct MainStreamStatus {
    #[serde(skip)]
    id: StreamId,
    /// A file's path, or a camera's host without the credentials and the path.
    pub source: String,
    /// `connecting`, `up` or `down`.
    #[schemars(with = "String")]
    pub state: CameraState,
    /// When it last came up or went down, or else when it was started.
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub since: Timestamp,
    #[serde(flatten)]
    pub outage: Option<Outage>,
    #[serde(flatten)]
    pub diagnosis: Option<Diagnosis>,
    /// When it will be tried again. Absent during an attempt, and if only a change can help.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub next_attempt: Option<Timestamp>,
    #[serde(flatten)]
    pub picture: Option<Picture>,
    /// Whether evidence comes from it: it is up, and any privacy masks fit its proportions.
    pub in_use: bool,
}

impl MainStreamStatus {
    pub(super) fn new(id: StreamId, settings: &SourceSettings) -> Self {
        Self {
            id,
            source: settings.source.to_string(),
            state: CameraState::Connecting,
            since: Timestamp::now(),
            outage: None,
            diagnosis: None,
            next_attempt: None,
            picture: None,
            in_use: false,
        }
    }
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Outline {
    name: String,
    /// In fractions of the picture.
    points: Vec<[f32; 2]>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct LineStatus {
    #[serde(flatten)]
    outline: Outline,
    /// Crossings since the line was configured.
    #[serde(rename = "in")]
    inward: u64,
    #[serde(rename = "out")]
    outward: u64,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ZoneStatus {
    #[serde(flatten)]
    outline: Outline,
    /// The objects that are in it; null while the stream is not up, or a detector keeps failing.
    occupancy: Option<i64>,
    /// Since the zone was configured.
    entries: u64,
}

impl Outline {
    fn new(name: &str, points: &[Vec2]) -> Self {
        Self {
            name: name.to_owned(),
            points: points.iter().map(|point| [point.x, point.y]).collect(),
        }
    }
}

/// All that other threads can read of a camera. One lock guards it, so a reader never sees half
/// of a change of state.
#[derive(Default)]
pub(super) struct StatusRecord {
    name: String,
    source: String,
    priority: u32,
    rules: RuleSettings,
    pub picture_settings: PictureSettings,
    main_stream: Option<MainStreamStatus>,
    pub since: Timestamp,
    pub outage: Option<Outage>,
    pub diagnosis: Option<Diagnosis>,
    pub next_attempt: Option<Timestamp>,
    pub picture: Option<Picture>,
    pub fps: f32,
    pub stats: CameraStats,
}

impl StatusRecord {
    pub fn configure(&mut self, config: &StreamConfig) {
        self.source = config.source.source.to_string();
        self.priority = config.analysis.priority;
        self.rules.clone_from(&config.rules);
        self.picture_settings.clone_from(&config.analysis.picture);
        self.stats
            .set_rules(&config.rules.lines, &config.rules.zones);
    }

    pub fn set_main_stream(&mut self, status: Option<MainStreamStatus>) {
        self.stats.main_stream = status.is_some().then(MainStreamStats::default);
        self.main_stream = status;
    }

    /// `None` once a reload has replaced the main stream `id`, whose task may still be running.
    pub fn main_stream_mut(&mut self, id: StreamId) -> Option<&mut MainStreamStatus> {
        self.main_stream.as_mut().filter(|status| status.id == id)
    }

    fn to_status(&self) -> Status {
        let Self { rules, stats, .. } = self;
        // `configure` gives the rules and their counts the same keys, and so the same order.
        let lines = rules.lines.iter().zip(stats.lines.values());
        let lines = lines.map(|((name, line), counts)| LineStatus {
            outline: Outline::new(name, line.points.points()),
            inward: counts.inward,
            outward: counts.outward,
        });
        let zones = rules.zones.iter().zip(stats.zones.values());
        let zones = zones.map(|((name, zone), counts)| ZoneStatus {
            outline: Outline::new(name, zone.points.points()),
            occupancy: counts.occupancy.map(|count| count as i64),
            entries: counts.entries,
        });
        let ignore = rules
            .ignore
            .iter()
            .map(|(name, area)| Outline::new(name, area.points.points()));
        let masks = self.picture_settings.masks.iter();
        let is_active = |condition: &Condition| stats.health.get(condition.name()) == Some(&true);
        Status {
            name: self.name.clone(),
            source: self.source.clone(),
            priority: self.priority,
            state: stats.state,
            since: self.since,
            outage: self.outage.clone(),
            diagnosis: self.diagnosis.clone(),
            next_attempt: self.next_attempt,
            picture: self.picture,
            decoder: stats.decoder,
            gpu: stats.gpu,
            fps: self.fps,
            frames: stats.frames,
            dropped: stats.dropped.total(),
            idle: stats.decoding.is_idle,
            idle_frames: stats.decoding.idle,
            objects: stats.objects,
            health: Condition::ALL.into_iter().filter(is_active).collect(),
            lines: lines.collect(),
            zones: zones.collect(),
            ignore: ignore.collect(),
            masks: masks
                .map(|mask| Outline::new(&mask.name, &mask.points))
                .collect(),
            evidence: self.main_stream.clone(),
        }
    }
}

/// A camera's status. Only the camera's own tasks write it.
#[derive(Clone)]
pub struct SharedStatus(Arc<Mutex<StatusRecord>>);

impl SharedStatus {
    pub(super) fn new(name: &str, config: &StreamConfig, started: Timestamp) -> Self {
        let mut record = StatusRecord {
            name: name.to_owned(),
            since: started,
            ..StatusRecord::default()
        };
        record.configure(config);
        Self(Arc::new(Mutex::new(record)))
    }

    pub fn get(&self) -> Status {
        self.lock().to_status()
    }

    pub fn stats(&self) -> CameraStats {
        self.lock().stats.clone()
    }

    pub fn is_up(&self) -> bool {
        self.lock().stats.is_up()
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, StatusRecord> {
        lock(&self.0)
    }
}
