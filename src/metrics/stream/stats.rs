//! A camera's statistics as plain values. Its task writes them; the API and the metrics read them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use jiff::Timestamp;
use serde::Serialize;

/// The state that users see. The serialised names are those of `state` in `/api/v1/streams`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CameraState {
    /// The first attempt since the camera was started, reconfigured or moved to another GPU.
    #[default]
    Connecting,
    /// Packets arrive, but not the headers that the decoder needs.
    WaitingForParameterSets,
    WaitingForKeyframe,
    /// Frames are being analysed.
    Up,
    /// An attempt has failed, and no later one has received video yet.
    Down,
}

/// Counts are totals since the camera was started, or since their rule was added.
#[derive(Clone, Debug, Default)]
pub struct CameraStats {
    pub state: CameraState,
    pub last_up: Option<Timestamp>,
    pub last_frame: Option<Timestamp>,
    pub decoder: Option<&'static str>,
    pub gpu: Option<u32>,
    /// Failed attempts, by the `cause` of `stream_down`.
    pub failures: BTreeMap<&'static str, u64>,
    /// Frames that were analysed.
    pub frames: u64,
    pub frames_at_object_limit: u64,
    pub dropped: DroppedFrames,
    pub decoding: DecodingStats,
    pub packets_lost: u64,
    pub tracks_started: u64,
    pub has_failing_detector: bool,
    /// The objects in view; `None` unless the camera is up.
    pub objects: Option<usize>,
    /// Whether each health condition is active, by name; empty unless the camera is up.
    pub health: BTreeMap<&'static str, bool>,
    pub lines: BTreeMap<String, LineStats>,
    pub zones: BTreeMap<String, ZoneStats>,
    /// `None` without an `evidence_url`.
    pub main_stream: Option<MainStreamStats>,
}

#[derive(Clone, Debug, Default)]
pub struct MainStreamStats {
    /// Whether evidence comes from it at present.
    pub is_in_use: bool,
    /// Failed connections, by cause.
    pub failures: BTreeMap<&'static str, u64>,
}

impl CameraStats {
    pub fn is_up(&self) -> bool {
        self.state == CameraState::Up
    }

    /// Keeps the counts of the rules that remain, and starts those of new rules at zero.
    pub fn set_rules<L, Z>(&mut self, lines: &BTreeMap<String, L>, zones: &BTreeMap<String, Z>) {
        sync_keys(&mut self.lines, lines);
        sync_keys(&mut self.zones, zones);
    }
}

fn sync_keys<C: Default, R>(counts: &mut BTreeMap<String, C>, rules: &BTreeMap<String, R>) {
    counts.retain(|name, _| rules.contains_key(name));
    for name in rules.keys() {
        counts.entry(name.clone()).or_default();
    }
}

#[derive(Clone, Debug, Default)]
pub struct DecodingStats {
    pub is_idle: bool,
    /// Encoded frames. The source's thread counts them.
    pub received: Arc<AtomicU64>,
    /// A frame counts each time that it is decoded.
    pub decoded: u64,
    /// Frames that were never decoded, because the camera was idle.
    pub idle: u64,
    /// By cause.
    pub wakes: BTreeMap<&'static str, u64>,
}

impl DecodingStats {
    pub fn received(&self) -> u64 {
        self.received.load(Ordering::Relaxed)
    }
}

/// Frames that were not analysed, by reason.
#[derive(Clone, Copy, Debug, Default)]
pub struct DroppedFrames {
    pub overload: u64,
    pub damaged: u64,
    pub failed: u64,
}

impl DroppedFrames {
    pub fn total(&self) -> u64 {
        self.overload + self.damaged + self.failed
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct LineStats {
    pub inward: u64,
    pub outward: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ZoneStats {
    /// `None` while the count is unknown.
    pub occupancy: Option<usize>,
    pub entries: u64,
    pub dwells: u64,
    /// The summed length of the stays that have ended.
    pub stay_seconds: f64,
}
