//! The tracker's state for one object, and how optical flow and detections update it.
//!
//! A target that stays in one spot is *parked*: its box ignores optical flow, and its timeout is longer.

mod life_cycle;

use std::time::Duration;

use super::appearance::AppearanceModel;
use super::coverage::Coverage;
use super::edges;
use super::evidence::Evidence;
use super::frame::FrameInfo;
use super::is_high_score;
use super::kalman::{FlowMeasurement, KalmanFilter};
use super::motion::MotionState;
use super::path::Path;
use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::{BoxMotion, DetectorKind, DetectorRun, Label, Measurement};

/// A missed target coasts for longer while another object covers at least this fraction of it.
const MIN_OCCLUSION: f32 = 0.46;
/// How long a missed target of the motion detector is kept, and any target across a gap in the video.
const SHORT_TIMEOUT: Duration = Duration::from_secs(3);
/// The log-odds against a missed target having stopped where it was last detected.
const STOP_PENALTY: f32 = 1.3;
/// A target is parked once it has stayed this long in one spot.
const PARKED_AFTER: Duration = Duration::from_secs(5);
/// The radius of that spot, in box sizes.
const SPOT_RADIUS: f32 = 0.3;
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
}

/// The box in the frame that the detector saw.
fn detected_rect(measurement: &Measurement) -> Rect {
    measurement
        .detection
        .rect
        .shifted(measurement.carried * -1.0)
}
