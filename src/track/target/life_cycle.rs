//! When a target is confirmed, reported and ended.
//!
//! A target starts as *tentative*, and becomes a [`Track`] with an id once it is *confirmed*. It is
//! *missed* while its detector does not find it, and ends when that lasts past a timeout.

use std::time::Duration;

use super::{SHORT_TIMEOUT, Target};
use crate::geometry::Rect;
use crate::object::{DetectorKind, DetectorRun, EndReason};
use crate::track::frame::FrameInfo;
use crate::track::path::Path;
use crate::track::{EndedTrack, Track};

/// How long the motion detector must find a target before it is confirmed.
const MOTION_CONFIRM_TIME: Duration = Duration::from_millis(350);
/// A missed target is still reported (it coasts) for this fraction of its age.
const COAST_FRACTION: f32 = 0.16;
/// The cap on that time.
const MAX_COAST: Duration = Duration::from_millis(250);
/// The cap while the target is occluded.
const MAX_OCCLUDED_COAST: Duration = Duration::from_millis(1100);
/// It also stops coasting once its centre is this uncertain, in box sizes.
const MAX_COAST_STD_DEV: f32 = 0.45;
/// How long a missed target is kept, so that it can reappear with its id. A network can miss a
/// partly hidden object for seconds.
const MISSED_TIMEOUT: Duration = Duration::from_secs(5);
/// A missed parked target is kept for as long as it had been in its spot, up to this time.
const MAX_PARKED_TIMEOUT: Duration = Duration::from_secs(120);
/// An object has left once less than this fraction of its box is inside the frame.
const MIN_FRACTION_IN_FRAME: f32 = 0.47;

impl Target {
    /// Counts the frame at `time` as one that shows the object, unless its detector has missed it.
    pub fn assume_present(&mut self, time: Duration) {
        if !self.is_missed() {
            self.presence.last = time;
        }
    }

    /// Hides the object from the last frame before a gap, at `time`, until it is detected again.
    pub fn hide_for_gap(&mut self, time: Duration) {
        self.assume_present(time);
        self.is_hidden_by_gap |= !self.is_missed();
        self.miss(time);
    }

    /// Whether the target is still within its timeout after a gap of this length.
    pub fn survives_gap(&self, gap: Duration) -> bool {
        self.id.is_some()
            && self.missed_for() + gap < self.timeout()
            && (self.is_parked || gap < SHORT_TIMEOUT)
    }

    pub fn record_position(&mut self, time: Duration) {
        self.path.push(time, self.rect());
    }

    /// The track as it was in the frames before it was confirmed, with their video times.
    pub fn take_history(&mut self, frame: &FrameInfo) -> Vec<(Duration, Track)> {
        let Some(track) = self.track(frame) else {
            return Vec::new();
        };
        let earlier = |(time, rect): (Duration, Rect)| {
            let track = Track {
                rect: frame.clip(rect),
                last_seen: time.min(track.last_seen),
                ..track.clone()
            };
            (time, track)
        };
        self.path.take().into_iter().map(earlier).collect()
    }

    /// Records that `run` did not find the target. That is a miss only if the run is of the target's
    /// own detector, and looked at it.
    pub fn record_absence(&mut self, frame: &FrameInfo, run: &DetectorRun) {
        if self.detector == run.detector && self.coverage.is_miss(frame, run, self.rect()) {
            self.miss(frame.time);
        }
    }

    fn miss(&mut self, time: Duration) {
        self.missed = Some((self.missed.map_or(time, |(first, _)| first), time));
    }

    pub fn is_missed(&self) -> bool {
        self.missed.is_some()
    }

    /// How long the target has been missed. It ends at the latest run, so skipped runs time nothing
    /// out.
    pub fn missed_for(&self) -> Duration {
        self.missed.map_or(Duration::ZERO, |(first, latest)| {
            latest.saturating_sub(first)
        })
    }

    fn seen_for(&self) -> Duration {
        self.last_seen.saturating_sub(self.first_seen)
    }

    /// Whether a tentative target has enough evidence to be confirmed. `overlap` gives the largest
    /// intersection of its box with another target's, as a fraction of the smaller box.
    pub fn can_be_confirmed(&self, overlap: impl FnOnce() -> f32) -> bool {
        match self.kind {
            DetectorKind::Motion => self.seen_for() >= MOTION_CONFIRM_TIME,
            DetectorKind::Cascade => !self.seen_for().is_zero(),
            DetectorKind::Network => self
                .evidence
                .is_enough(self.filter.certain_speed(), overlap()),
        }
    }

    /// The time from this track's last detection to the latest of `new`, if `new` may be the same
    /// object. A parked object reappears in its own spot, where association finds it.
    pub fn lost_before(&self, new: &Self) -> Option<Duration> {
        let is_lost = self.id.is_some() && self.is_missed() && !self.is_parked;
        (is_lost && self.last_seen < new.first_seen && self.label == new.label)
            .then(|| new.last_seen.saturating_sub(self.last_seen))
    }

    /// Makes this tentative target the continuation of a lost one.
    pub fn continue_track_of(&mut self, lost: Self) {
        self.id = lost.id;
        self.appearance = lost.appearance;
        self.first_seen = lost.first_seen;
        self.presence.first = lost.presence.first;
        self.path = Path::default();
    }

    /// Whether the target is reported: it is detected, or it coasts.
    pub fn is_visible(&self, time: Duration) -> bool {
        let Some((first, _)) = self.missed else {
            return true;
        };
        // An object that comes back into view has to wait for the next run.
        let is_occluded = self
            .last_occluded
            .is_some_and(|last| time.saturating_sub(last) < MAX_COAST);
        let coast = if self.is_hidden_by_gap {
            Duration::ZERO
        } else if is_occluded && self.estimate().std_dev() < MAX_COAST_STD_DEV {
            self.seen_for().min(MAX_OCCLUDED_COAST)
        } else {
            self.seen_for().mul_f32(COAST_FRACTION).min(MAX_COAST)
        };
        time.saturating_sub(first) < coast
    }

    /// Whether the object is outside the frame. One that is still detected at the edge is not,
    /// however little of it is in view.
    pub fn has_left(&self, frame: &FrameInfo) -> bool {
        let rect = self.rect();
        let area = if self.is_missed() {
            rect.area()
        } else {
            rect.area().min(self.detected_area)
        };
        frame.clip(rect).area() < MIN_FRACTION_IN_FRAME * area
    }

    /// How long the target is kept once it is missed.
    fn timeout(&self) -> Duration {
        let time_in_spot = self.last_seen.saturating_sub(self.spot.1);
        if self.is_parked {
            time_in_spot.min(MAX_PARKED_TIMEOUT)
        } else if self.kind == DetectorKind::Motion {
            SHORT_TIMEOUT
        } else {
            MISSED_TIMEOUT
        }
    }

    /// A confirmed target expires after its timeout. A tentative one does at its first miss, or once
    /// low scores outweigh its others.
    pub fn has_expired(&self) -> bool {
        match self.id {
            Some(_) => self.is_missed() && self.missed_for() >= self.timeout(),
            None => self.is_missed() || self.evidence.is_refuted(),
        }
    }

    /// Ends the target in `frame`. Returns `None` for a tentative one.
    pub fn end(self, frame: &FrameInfo, reason: EndReason) -> Option<EndedTrack> {
        // What the object did during a gap is unknown.
        let reason = match reason {
            EndReason::Left | EndReason::Lost if self.is_hidden_by_gap => EndReason::Outage,
            reason => reason,
        };
        // The box of an object that was missed earlier than this is only an extrapolation.
        let is_recent = self
            .missed
            .is_none_or(|(first, _)| frame.time.saturating_sub(first) <= MAX_COAST);
        Some(EndedTrack {
            track: self.track(frame)?,
            reason,
            exit: (reason == EndReason::Left && is_recent).then(|| self.rect()),
        })
    }

    /// The published form of a confirmed target, with its box clipped to the frame.
    pub fn track(&self, frame: &FrameInfo) -> Option<Track> {
        Some(Track {
            id: self.id?,
            label: self.label.clone(),
            score: self.score,
            rect: frame.clip(self.rect()),
            velocity: self.estimate().velocity(),
            started: self.presence.first,
            last_seen: self.presence.last,
            visible_since: (!self.is_missed()).then_some(self.presence.visible_since),
        })
    }
}
