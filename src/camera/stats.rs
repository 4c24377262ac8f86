//! Updates a camera's [`CameraStats`] from its frames, messages and losses.

use std::time::Instant;

use jiff::Timestamp;
use tracing::warn;

use super::{CameraProcessor, to_message};
use crate::ingest::{DecodeReport, Losses};
use crate::log_throttle::LogThrottle;
use crate::message::{Body, Direction, Event};
use crate::metrics::{CameraStats, DroppedFrames};

/// The time constant of the frame rate's moving average, in seconds.
const RATE_TIME_CONSTANT: f32 = 3.0;

pub fn count_losses(stats: &mut CameraStats, losses: Losses) {
    stats.dropped.overload += losses.overflowed;
    stats.dropped.damaged += losses.damaged;
    stats.packets_lost += losses.packets;
}

pub fn count_decoding(stats: &mut CameraStats, report: DecodeReport) {
    stats.decoding.is_idle = report.is_idle && stats.is_up();
    let decoding = &mut stats.decoding;
    decoding.decoded += report.decoded;
    decoding.idle += report.idle;
    for (cause, count) in report.wakes {
        *decoding.wakes.entry(cause).or_default() += count;
    }
}

/// Counts the frame that `processor` has just analysed, with its messages.
pub fn count_frame(stats: &mut CameraStats, processor: &CameraProcessor, now: Timestamp) {
    stats.last_frame = Some(now);
    stats.frames = processor.frames();
    stats.frames_at_object_limit = processor.frames_at_object_limit();
    stats.has_failing_detector = processor.has_failing_detector();
    stats.objects = Some(processor.tracks().len());
    count_messages(stats, processor);
}

/// Counts the pending messages of `processor`, and copies its zones' occupancy.
pub fn count_messages(stats: &mut CameraStats, processor: &CameraProcessor) {
    for message in processor.pending_messages() {
        count_message(stats, &message.body);
    }
    for (name, occupancy) in processor.occupancy() {
        if let Some(zone) = stats.zones.get_mut(name) {
            zone.occupancy = occupancy;
        }
    }
}

/// A message may name a rule that has no counts: removing a zone ends the stays in it.
fn count_message(stats: &mut CameraStats, body: &Body) {
    match body {
        Body::TrackStarted(_) => stats.tracks_started += 1,
        Body::LineCrossed(Event { detail, .. }) => {
            if let Some(line) = stats.lines.get_mut(&*detail.line) {
                match detail.direction {
                    Direction::In => line.inward += 1,
                    Direction::Out => line.outward += 1,
                }
            }
        }
        Body::ZoneEntered(Event { detail, .. }) => {
            if let Some(zone) = stats.zones.get_mut(&*detail.zone) {
                zone.entries += 1;
            }
        }
        Body::ZoneDwell(Event { detail, .. }) => {
            if let Some(zone) = stats.zones.get_mut(&*detail.visit.zone) {
                zone.dwells += 1;
            }
        }
        Body::ZoneLeft(Event { detail, .. }) => {
            if let Some(zone) = stats.zones.get_mut(&*detail.stay.visit.zone) {
                zone.stay_seconds += detail.stay.seconds;
            }
        }
        Body::CameraHealth(Event { detail, .. }) => {
            stats.health.insert(detail.condition.name(), detail.active);
        }
        Body::Frame(_)
        | Body::TrackUpdated(_)
        | Body::TrackEnded(_)
        | Body::Alert(_)
        | Body::ZoneSpeeding(_)
        | Body::ZoneWrongWay(_)
        | Body::ZoneStopped(_)
        | Body::StreamUp(_)
        | Body::StreamDown(_) => {}
    }
}

/// An exponential moving average of the frames analysed per second.
pub struct FrameRate {
    updated_at: Instant,
    frames: u64,
    fps: f32,
}

impl FrameRate {
    /// Starts measuring at `now`, when the camera's total is `frames`.
    pub fn new(now: Instant, frames: u64) -> Self {
        Self {
            updated_at: now,
            frames,
            fps: 0.0,
        }
    }

    /// Returns the rate, to two decimals, given that the camera's total is now `frames`.
    pub fn update(&mut self, now: Instant, frames: u64) -> f32 {
        // The first update has no earlier rate to average with. Its small weight only prevents a
        // division by zero.
        let weight = if self.fps > 0.0 {
            RATE_TIME_CONSTANT
        } else {
            0.01
        };
        let weighted_frames = self.fps * weight + (frames - self.frames) as f32;
        let seconds = weight + (now - self.updated_at).as_secs_f32();
        *self = Self {
            updated_at: now,
            frames,
            fps: to_message::rounded(weighted_frames / seconds, 100.0),
        };
        self.fps
    }
}

/// Warns of newly dropped frames, at most once a minute.
pub struct DropLog {
    throttle: LogThrottle,
    logged_total: u64,
}

impl DropLog {
    pub fn new() -> Self {
        Self {
            throttle: LogThrottle::per_minute(),
            logged_total: 0,
        }
    }

    pub fn log_if_due(&mut self, now: Instant, dropped: DroppedFrames) {
        if dropped.total() > self.logged_total && self.throttle.allows_at(now) {
            self.logged_total = dropped.total();
            warn!(
                overload = dropped.overload,
                damaged = dropped.damaged,
                failed = dropped.failed,
                "frames dropped so far"
            );
        }
    }
}
