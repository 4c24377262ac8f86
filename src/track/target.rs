//! The tracker's state for one object, and its life cycle.
//!
//! A target starts as *tentative*, and becomes a [`Track`] with an id once it is *confirmed*. It is
//! *missed* while its detector does not find it, and ends when that lasts past a timeout. A target
//! that stays in one spot is *parked*: its box ignores optical flow, and its timeout is longer.

use std::time::Duration;

use super::appearance::AppearanceModel;
use super::kalman::{FlowMeasurement, KalmanFilter};
use super::path::Path;
use super::{EndedTrack, Track};
use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::{Detection, DetectorKind, DetectorRun, EndReason, Label, Measurement};

/// Most of a network's false positives are stationary, so a stationary target needs higher scores.
/// On a scale from 0 at the detector's threshold to 1, each score adds its excess over this value.
const STATIONARY_SCORE: f32 = 0.33;
/// A stationary target is confirmed once the sum of that excess reaches this value.
const STATIONARY_CONFIRM_EXCESS: f32 = 0.17;
/// How long the motion detector must find a target before it is confirmed.
const MOTION_CONFIRM_TIME: Duration = Duration::from_millis(350);
/// A missed target is still reported (it coasts) for this fraction of its age.
const COAST_FRACTION: f32 = 0.05;
/// The cap on that time.
const MAX_COAST: Duration = Duration::from_millis(250);
/// How long a missed target is kept, so that it can reappear with its id.
const MISSED_TIMEOUT: Duration = Duration::from_secs(3);
/// A target is parked once it has stayed this long in one spot.
const PARKED_AFTER: Duration = Duration::from_secs(5);
/// The radius of that spot, in box sizes.
const SPOT_RADIUS: f32 = 0.3;
/// A missed parked target is kept for as long as it had been in its spot, up to this time.
const MAX_PARKED_TIMEOUT: Duration = Duration::from_secs(120);
/// The noise scale of a late detection, per box size that optical flow has propagated it.
const PROPAGATION_NOISE_SCALE: f32 = 2.5;
/// The noise scale of the motion detector's boxes, whose blobs merge, split and include shadows.
const MOTION_NOISE_SCALE: f32 = 2.5;
/// The cap on a label's lead in the vote, in summed scores, so that a wrong label can be outvoted.
const MAX_LABEL_LEAD: f32 = 5.0;

#[derive(Clone, Debug)]
pub struct Target {
    /// `None` while the target is tentative.
    pub id: Option<u64>,
    pub label: Label,
    pub appearance: Option<AppearanceModel>,
    /// The detector that last found it. Only that detector's runs can miss it.
    pub detector: usize,
    kind: DetectorKind,
    filter: KalmanFilter,
    /// The filter as of the last detection, while the target is parked. The target stays there
    /// until it is detected elsewhere, since the flow in its box may be that of something passing
    /// in front.
    parked: Option<KalmanFilter>,
    /// The centre of the spot that it is in, and the time at which it got there.
    spot: (Vec2, Duration),
    score: f32,
    /// The summed excess of its scores over [`STATIONARY_SCORE`], never below zero.
    score_excess: f32,
    label_lead: f32,
    first_seen: Duration,
    last_seen: Duration,
    /// The times of the first and the latest run that missed it since its last detection.
    missed: Option<(Duration, Duration)>,
    /// The times that are reported. `first_seen` and `last_seen` are later by the detector's
    /// latency: they are the times at which its results were applied.
    presence: Presence,
    /// It was in view before a gap in the video, and has not been detected since.
    is_hidden_by_gap: bool,
    path: Path,
}

/// Video times of the frames that showed the object.
#[derive(Clone, Copy, Debug)]
struct Presence {
    first: Duration,
    /// The first frame since the target was last missed.
    visible_since: Duration,
    last: Duration,
}

impl Target {
    pub fn new(
        time: Duration,
        run: &DetectorRun,
        measurement: &Measurement,
        filter: KalmanFilter,
    ) -> Self {
        let detection = &measurement.detection;
        let detected = time.saturating_sub(run.age);
        let mut path = Path::default();
        if detected < time {
            path.push(detected, detection.rect.shifted(measurement.carried * -1.0));
        }
        Self {
            id: None,
            label: detection.label.clone(),
            appearance: measurement.appearance.as_ref().map(AppearanceModel::new),
            detector: run.detector,
            kind: run.kind,
            filter,
            parked: None,
            spot: (detection.rect.centre(), time),
            score: detection.score,
            score_excess: score_excess(detection, run).max(0.0),
            label_lead: detection.score,
            first_seen: time,
            last_seen: time,
            missed: None,
            presence: Presence {
                first: detected,
                visible_since: detected,
                last: detected,
            },
            is_hidden_by_gap: false,
            path,
        }
    }

    /// The filter that optical flow moves, even while the target is parked.
    pub fn filter(&self) -> &KalmanFilter {
        &self.filter
    }

    /// The moving or the parked filter, whichever explains a detection at `rect` better.
    pub fn filter_for(&self, rect: Rect) -> &KalmanFilter {
        let has_stayed = |parked: &&KalmanFilter| {
            parked.neg_log_likelihood(rect) < self.filter.neg_log_likelihood(rect)
        };
        self.parked
            .as_ref()
            .filter(has_stayed)
            .unwrap_or(&self.filter)
    }

    /// The target's estimated box.
    pub fn rect(&self) -> Rect {
        self.parked.as_ref().unwrap_or(&self.filter).rect()
    }

    pub fn rescale(&mut self, by: Vec2) {
        self.filter.rescale(by);
        self.path.rescale(by);
        self.spot.0 = self.spot.0.scaled(by);
        if let Some(parked) = &mut self.parked {
            parked.rescale(by);
        }
    }

    pub fn predict(
        &mut self,
        seconds: f32,
        camera_motion: Similarity,
        flow: Option<FlowMeasurement>,
    ) {
        // The flow in the box of a hidden object is that of whatever hides it.
        self.filter
            .predict(seconds, camera_motion, flow.filter(|_| !self.is_missed()));
        self.spot.0 = camera_motion.apply(self.spot.0);
        // After this long without a detection elsewhere, the object is taken to be hidden in its spot.
        let has_not_left = self.missed_for() >= MISSED_TIMEOUT;
        if let Some(parked) = &mut self.parked {
            parked.apply_camera_motion(camera_motion);
            if has_not_left {
                self.filter = parked.clone();
            }
        }
    }

    /// Updates the target with a matched detection. If that `is_overlapped`, its histogram includes
    /// other objects' colours, and does not update the appearance model.
    pub fn update(
        &mut self,
        time: Duration,
        run: &DetectorRun,
        measurement: &Measurement,
        is_overlapped: bool,
    ) {
        let detection = &measurement.detection;
        self.filter = self.filter_for(detection.rect).clone();
        let propagation_noise =
            PROPAGATION_NOISE_SCALE * measurement.carried.length() / self.filter.size();
        let detector_noise = match run.kind {
            DetectorKind::Motion => MOTION_NOISE_SCALE,
            _ => 2.0 - detection.score.clamp(0.0, 1.0),
        };
        self.filter
            .update_with_box(detection.rect, detector_noise.hypot(propagation_noise));
        let centre = self.filter.rect().centre();
        if (centre - self.spot.0).length() > SPOT_RADIUS * self.filter.size() {
            self.spot = (centre, time);
        }
        self.parked =
            (time.saturating_sub(self.spot.1) >= PARKED_AFTER).then(|| self.filter.clone());

        self.vote(&detection.label, detection.score);
        match (&mut self.appearance, &measurement.appearance) {
            (Some(model), Some(appearance)) if !is_overlapped => model.update(appearance),
            (None, appearance) => self.appearance = appearance.as_ref().map(AppearanceModel::new),
            _ => {}
        }
        self.score_excess = (self.score_excess + score_excess(detection, run)).max(0.0);
        self.detector = run.detector;
        self.kind = run.kind;
        self.score = detection.score;
        let detected = time.saturating_sub(run.age);
        // Every target is marked as missed before the matches of a run are applied.
        if self.missed.is_some_and(|(first, _)| first < time) {
            self.presence.visible_since = detected;
        }
        self.presence.last = self.presence.last.max(detected);
        self.is_hidden_by_gap = false;
        self.last_seen = time;
        self.missed = None;
    }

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
        self.id.is_some() && self.missed_for() + gap < self.timeout()
    }

    pub fn record_position(&mut self, time: Duration) {
        self.path.push(time, self.rect());
    }

    /// The track as it was in the frames before it was confirmed, with their video times.
    pub fn take_history(&mut self, bounds: Option<Rect>) -> Vec<(Duration, Track)> {
        let Some(track) = self.track(bounds) else {
            return Vec::new();
        };
        let earlier = |(time, rect): (Duration, Rect)| {
            let track = Track {
                rect: clipped(rect, bounds),
                last_seen: time.min(track.last_seen),
                ..track.clone()
            };
            (time, track)
        };
        self.path.take().into_iter().map(earlier).collect()
    }

    /// Records that the detector's run at `time` did not find the target.
    pub fn miss(&mut self, time: Duration) {
        self.missed = Some((self.missed.map_or(time, |(first, _)| first), time));
    }

    /// A score-weighted Boyer-Moore majority vote, since networks alternate between labels such as
    /// car and truck.
    fn vote(&mut self, label: &Label, score: f32) {
        if *label == self.label {
            self.label_lead = (self.label_lead + score).min(MAX_LABEL_LEAD);
        } else if score > self.label_lead {
            self.label = label.clone();
            self.label_lead = score - self.label_lead;
        } else {
            self.label_lead -= score;
        }
    }

    pub fn is_missed(&self) -> bool {
        self.missed.is_some()
    }

    /// How long the target has been missed. It ends at the latest run, so skipped runs time nothing
    /// out.
    fn missed_for(&self) -> Duration {
        self.missed.map_or(Duration::ZERO, |(first, latest)| {
            latest.saturating_sub(first)
        })
    }

    fn seen_for(&self) -> Duration {
        self.last_seen.saturating_sub(self.first_seen)
    }

    /// Whether a tentative target has enough evidence to be confirmed.
    pub fn can_be_confirmed(&self) -> bool {
        let has_moved = self.spot.1 > self.first_seen;
        match self.kind {
            DetectorKind::Motion => self.seen_for() >= MOTION_CONFIRM_TIME,
            DetectorKind::Cascade => !self.seen_for().is_zero(),
            DetectorKind::Network => has_moved || self.score_excess >= STATIONARY_CONFIRM_EXCESS,
        }
    }

    pub fn is_visible(&self, time: Duration) -> bool {
        let coast = || self.seen_for().mul_f32(COAST_FRACTION).min(MAX_COAST);
        self.missed
            .is_none_or(|(first, _)| time.saturating_sub(first) < coast())
    }

    /// How long the target is kept once it is missed.
    fn timeout(&self) -> Duration {
        let time_in_spot = self.last_seen.saturating_sub(self.spot.1);
        if self.parked.is_some() {
            time_in_spot.min(MAX_PARKED_TIMEOUT)
        } else {
            MISSED_TIMEOUT
        }
    }

    /// A tentative target expires at its first miss, and a confirmed one after its timeout.
    pub fn has_expired(&self) -> bool {
        self.is_missed() && (self.id.is_none() || self.missed_for() >= self.timeout())
    }

    /// Ends the target in the frame at `time`. Returns `None` for a tentative one.
    pub fn end(
        self,
        time: Duration,
        reason: EndReason,
        bounds: Option<Rect>,
    ) -> Option<EndedTrack> {
        // What the object did during a gap is unknown.
        let reason = match reason {
            EndReason::Left | EndReason::Lost if self.is_hidden_by_gap => EndReason::Outage,
            reason => reason,
        };
        // The box of an object that was missed earlier than this is only an extrapolation.
        let is_recent = self
            .missed
            .is_none_or(|(first, _)| time.saturating_sub(first) <= MAX_COAST);
        Some(EndedTrack {
            track: self.track(bounds)?,
            reason,
            exit: (reason == EndReason::Left && is_recent).then(|| self.rect()),
        })
    }

    /// The published form of a confirmed target, with its box clipped to `bounds`.
    pub fn track(&self, bounds: Option<Rect>) -> Option<Track> {
        Some(Track {
            id: self.id?,
            label: self.label.clone(),
            score: self.score,
            rect: clipped(self.rect(), bounds),
            velocity: self
                .parked
                .as_ref()
                .map_or(self.filter.velocity(), |_| Vec2::ZERO),
            started: self.presence.first,
            last_seen: self.presence.last,
            visible_since: (!self.is_missed()).then_some(self.presence.visible_since),
        })
    }
}

fn clipped(rect: Rect, bounds: Option<Rect>) -> Rect {
    bounds.map_or(rect, |bounds| rect.intersection(bounds))
}

/// How far the score is above [`STATIONARY_SCORE`], on a scale from 0 at the run's threshold to 1.
fn score_excess(detection: &Detection, run: &DetectorRun) -> f32 {
    let threshold = run.threshold_of(detection);
    (detection.score - threshold) / (1.0 - threshold).max(f32::EPSILON) - STATIONARY_SCORE
}
