//! The tracker's state for one object, and its life cycle.
//!
//! A target starts as *tentative*, and becomes a [`Track`] with an id once it is *confirmed*. It is
//! *missed* while its detector does not find it, and ends when that lasts past a timeout. A target
//! that stays in one spot is *parked*: its box ignores optical flow, and its timeout is longer.

use std::time::Duration;

use super::appearance::AppearanceModel;
use super::coverage::Coverage;
use super::edges;
use super::evidence::Evidence;
use super::frame::FrameInfo;
use super::kalman::{FlowMeasurement, KalmanFilter};
use super::motion::MotionState;
use super::path::Path;
use super::{EndedTrack, Track, is_high_score};
use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::{BoxMotion, DetectorKind, DetectorRun, EndReason, Label, Measurement};

/// How long the motion detector must find a target before it is confirmed.
const MOTION_CONFIRM_TIME: Duration = Duration::from_millis(350);
/// A missed target is still reported (it coasts) for this fraction of its age.
const COAST_FRACTION: f32 = 0.16;
/// The cap on that time.
const MAX_COAST: Duration = Duration::from_millis(250);
/// A missed target coasts for longer while another object covers at least this fraction of it.
const MIN_OCCLUSION: f32 = 0.46;
/// The cap on that time.
const MAX_OCCLUDED_COAST: Duration = Duration::from_millis(1100);
/// It also stops coasting once its centre is this uncertain, in box sizes.
const MAX_COAST_STD_DEV: f32 = 0.45;
/// How long a missed target is kept, so that it can reappear with its id. A network can miss a
/// partly hidden object for seconds.
const MISSED_TIMEOUT: Duration = Duration::from_secs(5);
/// The same for the motion detector's targets, and across a gap in the video.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
/// The log-odds against a missed target having stopped where it was last detected.
const STOP_PENALTY: f32 = 1.3;
/// A target is parked once it has stayed this long in one spot.
const PARKED_AFTER: Duration = Duration::from_secs(5);
/// The radius of that spot, in box sizes.
const SPOT_RADIUS: f32 = 0.3;
/// A missed parked target is kept for as long as it had been in its spot, up to this time.
const MAX_PARKED_TIMEOUT: Duration = Duration::from_secs(120);
/// An object has left once less than this fraction of its box is inside the frame.
const MIN_FRACTION_IN_FRAME: f32 = 0.47;
/// The extra noise scale of a detection whose target is covered completely.
const OCCLUSION_NOISE_SCALE: f32 = 1.8;
/// The noise scale of a late detection, per box size that optical flow has propagated it.
const PROPAGATION_NOISE_SCALE: f32 = 1.5;
/// The noise scale of the motion detector's boxes, whose blobs merge, split and include shadows.
const MOTION_NOISE_SCALE: f32 = 2.0;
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
    /// `None` unless it is the motion detector's.
    pub motion: Option<MotionState>,
    kind: DetectorKind,
    filter: KalmanFilter,
    /// The alternative to `filter`: that the object has stayed where it was last detected.
    stopped: KalmanFilter,
    /// A parked target stays at `stopped` until it is detected elsewhere, since the flow in its box
    /// may be that of something passing in front.
    is_parked: bool,
    /// The centre of the spot that it is in, and the time at which it got there.
    spot: (Vec2, Duration),
    score: f32,
    /// The area of its latest detection.
    detected_area: f32,
    evidence: Evidence,
    coverage: Coverage,
    /// The largest fraction of its box that another detected object covers.
    occlusion: f32,
    /// When that last reached [`MIN_OCCLUSION`].
    last_occluded: Option<Duration>,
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
    pub fn new(frame: &FrameInfo, run: &DetectorRun, measurement: &Measurement) -> Self {
        let (time, detection) = (frame.time, &measurement.detection);
        let mut filter = KalmanFilter::new(detection.rect);
        if let Some(motion) = measurement.motion {
            let flow = FlowMeasurement {
                motion,
                occlusion: 0.0,
            };
            filter.update_with_flow(frame, flow);
        }
        let detected = time.saturating_sub(run.age);
        let mut path = Path::default();
        if detected < time {
            path.push(detected, detected_rect(measurement));
        }
        Self {
            id: None,
            label: detection.label.clone(),
            appearance: measurement.appearance.as_ref().map(AppearanceModel::new),
            detector: run.detector,
            motion: (run.kind == DetectorKind::Motion).then(|| MotionState::new(detection.rect)),
            kind: run.kind,
            stopped: filter.stopped(),
            filter,
            is_parked: false,
            spot: (detection.rect.centre(), time),
            score: detection.score,
            detected_area: detection.rect.area(),
            evidence: Evidence::new(detection, run),
            coverage: Coverage::new(time, measurement),
            occlusion: 0.0,
            last_occluded: None,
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

    /// The filter of an object that has stopped, if the target may have.
    pub fn stopped_filter(&self) -> Option<&KalmanFilter> {
        (self.is_parked || self.is_missed()).then_some(&self.stopped)
    }

    /// The moving or the stopped filter, whichever explains a detection at `rect` better.
    pub fn filter_for(&self, rect: Rect) -> &KalmanFilter {
        let penalty = if self.is_parked { 0.0 } else { STOP_PENALTY };
        let has_stopped = |stopped: &&KalmanFilter| {
            stopped.neg_log_likelihood(rect) + penalty < self.filter.neg_log_likelihood(rect)
        };
        self.stopped_filter()
            .filter(has_stopped)
            .unwrap_or(&self.filter)
    }

    /// Where a detection puts the object in this frame, if it is of this target.
    pub fn measured_rect(
        &self,
        frame: &FrameInfo,
        run: &DetectorRun,
        measurement: &Measurement,
    ) -> Rect {
        // As far as the flow cannot resolve the object, it has not propagated a late detection.
        let odds = frame.unresolved_odds(self.filter.size());
        let unpropagated = run.age.as_secs_f32() * odds / (1.0 + odds);
        let rect = measurement
            .detection
            .rect
            .shifted(self.estimate().velocity() * unpropagated);
        frame.bounds.map_or(rect, |bounds| {
            edges::complete(detected_rect(measurement), rect, self.rect(), bounds)
        })
    }

    pub fn apply_common_offset(&mut self, frame: &FrameInfo, offset: Vec2) {
        self.filter.apply_common_offset(frame, offset);
        self.stopped.apply_camera_motion(Similarity {
            shift: offset,
            ..Similarity::IDENTITY
        });
    }

    fn estimate(&self) -> &KalmanFilter {
        if self.is_parked {
            &self.stopped
        } else {
            &self.filter
        }
    }

    /// The target's estimated box.
    pub fn rect(&self) -> Rect {
        self.estimate().rect()
    }

    pub fn rescale(&mut self, by: Vec2) {
        self.filter.rescale(by);
        self.path.rescale(by);
        if let Some(state) = &mut self.motion {
            *state = MotionState::new(self.filter.rect());
        }
        self.coverage.rescale(by);
        self.spot.0 = self.spot.0.scaled(by);
        self.stopped.rescale(by);
    }

    /// Moves the target to `frame`. `motion` is the optical flow in its box.
    pub fn predict(&mut self, frame: &FrameInfo, motion: Option<BoxMotion>) {
        let (camera_motion, occlusion) = (frame.camera_motion, self.occlusion);
        if let Some(state) = &mut self.motion {
            state
                .travel
                .step(frame.seconds, self.filter.rect(), camera_motion, motion);
        }
        // The flow in the box of a hidden object is that of whatever hides it.
        let motion = motion.filter(|_| !self.is_missed());
        let flow = motion.map(|motion| FlowMeasurement { motion, occlusion });
        self.filter.predict(frame, flow);
        self.spot.0 = camera_motion.apply(self.spot.0);
        self.stopped.apply_camera_motion(camera_motion);
        if !self.is_parked {
            self.stopped.predict_at_rest(frame.seconds);
        } else if self.missed_for() >= SHORT_TIMEOUT {
            // It has not been detected elsewhere, so it is taken to be hidden in its spot.
            self.filter = self.stopped.clone();
        }
    }

    /// Updates the target with a matched detection. If that `is_overlapped`, its histogram includes
    /// other objects' colours, and does not update the appearance model.
    pub fn update(
        &mut self,
        frame: &FrameInfo,
        run: &DetectorRun,
        measurement: &Measurement,
        is_overlapped: bool,
    ) {
        let (time, detection) = (frame.time, &measurement.detection);
        let rect = self.measured_rect(frame, run, measurement);
        self.filter = self.filter_for(rect).clone();
        let propagation_noise =
            PROPAGATION_NOISE_SCALE * measurement.carried.length() / self.filter.size();
        let detector_noise = match run.kind {
            DetectorKind::Motion => MOTION_NOISE_SCALE,
            _ => 2.0 - detection.score.clamp(0.0, 1.0) + OCCLUSION_NOISE_SCALE * self.occlusion,
        };
        self.filter
            .update_with_box(rect, detector_noise.hypot(propagation_noise));
        let centre = self.filter.rect().centre();
        if (centre - self.spot.0).length() > SPOT_RADIUS * self.filter.size() {
            self.spot = (centre, time);
        }
        self.is_parked = time.saturating_sub(self.spot.1) >= PARKED_AFTER;
        self.stopped = self.filter.stopped();

        self.vote(&detection.label, detection.score);
        match (&mut self.appearance, &measurement.appearance) {
            (Some(model), Some(appearance))
                if !is_overlapped && is_high_score(measurement, run) =>
            {
                model.update(appearance)
            }
            (None, appearance) => self.appearance = appearance.as_ref().map(AppearanceModel::new),
            _ => {}
        }
        let interval = time.saturating_sub(self.last_seen);
        self.evidence.add(detection, run, interval);
        self.coverage.record(time, run, measurement);
        self.detected_area = detection.rect.area();
        self.detector = run.detector;
        self.kind = run.kind;
        self.score = detection.score;
        let detected = time.saturating_sub(run.age);
        // One detector may miss the target on the same frame on which another finds it.
        if self.missed.is_some_and(|(first, _)| first < time) {
            self.presence.visible_since = detected;
        }
        self.presence.last = self.presence.last.max(detected);
        self.is_hidden_by_gap = false;
        self.last_seen = time;
        self.missed = None;
    }

    pub fn set_occlusion(&mut self, frame: &FrameInfo, occlusion: f32) {
        self.occlusion = occlusion;
        // A velocity that no flow has measured is too poor to coast on for long.
        if occlusion >= MIN_OCCLUSION && frame.has_flow() {
            self.last_occluded = Some(frame.time);
        }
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

/// The box in the frame that the detector saw.
fn detected_rect(measurement: &Measurement) -> Rect {
    measurement
        .detection
        .rect
        .shifted(measurement.carried * -1.0)
}
