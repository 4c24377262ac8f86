//! One followed object: its filter, its looks, and how sure the tracker is that it is there.

use std::time::Duration;

use super::appearance::AppearanceModel;
use super::kalman::{Flow, KalmanFilter};
use super::path::Path;
use super::{EndedTrack, Track};
use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::{DetectorKind, DetectorRun, EndReason, Label, Measurement};

/// A network's mistakes stand still. So what has not moved must score this share of the way from
/// the threshold to 1, until the excess adds up to this share of it.
const STILL_BAR: f32 = 0.33;
const STILL_PROOF: f32 = 0.17;
/// How long motion must last to be an object.
const MOTION_PROOF: Duration = Duration::from_millis(350);
/// An object is still reported after its detector first misses it, for this share of its age and
/// for no longer than this.
const COAST_SHARE: f32 = 0.05;
const COAST: Duration = Duration::from_millis(250);
/// How long a missed object can come back under its id.
const MEMORY: Duration = Duration::from_secs(3);
/// An object is parked once it has stayed this long within this many box sizes of one spot.
const PARKED_AFTER: Duration = Duration::from_secs(5);
const SPOT_RADIUS: f32 = 0.3;
/// A parked object is waited for as long as it had stood, up to this.
const PARKED_MEMORY: Duration = Duration::from_secs(120);
/// A late detection has this many times the error for each box size that flow has carried it.
const CARRY_ROUGHNESS: f32 = 2.5;
/// Blobs merge, split and take in shadows, so their boxes have this many times the error.
const MOTION_ROUGHNESS: f32 = 2.5;
/// The most evidence for a label that is kept, in summed scores, so that a wrong one can be outvoted.
const LABEL_LEAD: f32 = 5.0;

#[derive(Clone, Debug)]
pub struct Target {
    /// Given once the object is proven.
    pub id: Option<u64>,
    pub label: Label,
    pub look: Option<AppearanceModel>,
    /// The detector that saw it last: only that one's silence counts against it.
    pub detector: usize,
    kind: DetectorKind,
    filter: KalmanFilter,
    /// A parked object as it was last seen. It stays there until a detector sees it elsewhere,
    /// since the flow in its box may be that of whatever passes in front.
    parked: Option<KalmanFilter>,
    /// Where it has stood, and since when.
    spot: (Vec2, Duration),
    score: f32,
    /// How far its scores have lately passed the bar for something still.
    excess: f32,
    label_lead: f32,
    first_seen: Duration,
    last_seen: Duration,
    /// The first and the latest run that missed it since.
    missed: Option<(Duration, Duration)>,
    /// The times that are reported. `first_seen` and `last_seen` are when results were applied,
    /// which is later by the age of each.
    presence: Presence,
    /// It was in view before a gap in the video, and has not been detected since.
    is_hidden_by_gap: bool,
    path: Path,
}

/// Video times of the frames that showed the object.
#[derive(Clone, Copy, Debug)]
struct Presence {
    first: Duration,
    /// The first since it was last missed.
    unbroken_since: Duration,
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
            look: measurement.appearance.as_ref().map(AppearanceModel::new),
            detector: run.detector,
            kind: run.kind,
            filter,
            parked: None,
            spot: (detection.rect.centre(), time),
            score: detection.score,
            excess: excess(detection.score, run).max(0.0),
            label_lead: detection.score,
            first_seen: time,
            last_seen: time,
            missed: None,
            presence: Presence {
                first: detected,
                unbroken_since: detected,
                last: detected,
            },
            is_hidden_by_gap: false,
            path,
        }
    }

    /// The filter that flow moves.
    pub fn filter(&self) -> &KalmanFilter {
        &self.filter
    }

    /// The filter that explains a detection best.
    pub fn filter_for(&self, rect: Rect) -> &KalmanFilter {
        let has_stayed = |parked: &&KalmanFilter| parked.misfit(rect) < self.filter.misfit(rect);
        self.parked
            .as_ref()
            .filter(has_stayed)
            .unwrap_or(&self.filter)
    }

    /// Where it is taken to be.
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

    pub fn advance(&mut self, seconds: f32, camera_motion: Similarity, flow: Option<Flow>) {
        // The flow in the box of a hidden object is that of whatever hides it.
        self.filter
            .advance(seconds, camera_motion, flow.filter(|_| !self.is_missed()));
        self.spot.0 = camera_motion.apply(self.spot.0);
        let has_not_left = self.missed_for() >= MEMORY;
        if let Some(parked) = &mut self.parked {
            parked.follow_camera(camera_motion);
            if has_not_left {
                self.filter = parked.clone();
            }
        }
    }

    /// Takes in a sighting. One that is `crowded` shows others' colours too.
    pub fn hit(
        &mut self,
        time: Duration,
        run: &DetectorRun,
        measurement: &Measurement,
        crowded: bool,
    ) {
        let detection = &measurement.detection;
        self.filter = self.filter_for(detection.rect).clone();
        let carried = CARRY_ROUGHNESS * measurement.carried.length() / self.filter.size();
        let own = match run.kind {
            DetectorKind::Motion => MOTION_ROUGHNESS,
            _ => 2.0 - detection.score.clamp(0.0, 1.0),
        };
        self.filter.observe_box(detection.rect, own.hypot(carried));
        let centre = self.filter.rect().centre();
        if (centre - self.spot.0).length() > SPOT_RADIUS * self.filter.size() {
            self.spot = (centre, time);
        }
        self.parked =
            (time.saturating_sub(self.spot.1) >= PARKED_AFTER).then(|| self.filter.clone());

        self.vote(&detection.label, detection.score);
        match (&mut self.look, &measurement.appearance) {
            (Some(look), Some(appearance)) if !crowded => look.learn(appearance),
            (None, appearance) => self.look = appearance.as_ref().map(AppearanceModel::new),
            _ => {}
        }
        self.excess = (self.excess + excess(detection.score, run)).max(0.0);
        (self.detector, self.kind, self.score) = (run.detector, run.kind, detection.score);
        let detected = time.saturating_sub(run.age);
        // Every target is marked as missed before the matches of a run are applied.
        if self.missed.is_some_and(|(first, _)| first < time) {
            self.presence.unbroken_since = detected;
        }
        self.presence.last = self.presence.last.max(detected);
        self.is_hidden_by_gap = false;
        (self.last_seen, self.missed) = (time, None);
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

    /// Whether it can still come back under its id after a gap of this length.
    pub fn outlasts(&self, gap: Duration) -> bool {
        self.id.is_some() && self.missed_for() + gap < self.memory()
    }

    pub fn record_position(&mut self, time: Duration) {
        self.path.push(time, self.rect());
    }

    /// The track as it was in the frames before it was confirmed, with their video times.
    pub fn take_history(&mut self, picture: Option<Rect>) -> Vec<(Duration, Track)> {
        let Some(track) = self.track(picture) else {
            return Vec::new();
        };
        let earlier = |(time, rect): (Duration, Rect)| {
            let track = Track {
                rect: clipped(rect, picture),
                last_seen: time.min(track.last_seen),
                ..track.clone()
            };
            (time, track)
        };
        self.path.take().into_iter().map(earlier).collect()
    }

    pub fn miss(&mut self, time: Duration) {
        self.missed = Some((self.missed.map_or(time, |(first, _)| first), time));
    }

    /// A majority vote, as networks waver between labels such as car and truck.
    fn vote(&mut self, label: &Label, score: f32) {
        if *label == self.label {
            self.label_lead = (self.label_lead + score).min(LABEL_LEAD);
        } else if score > self.label_lead {
            (self.label, self.label_lead) = (label.clone(), score - self.label_lead);
        } else {
            self.label_lead -= score;
        }
    }

    pub fn is_missed(&self) -> bool {
        self.missed.is_some()
    }

    /// Only time in which the detector looked counts, since it may rest while nothing moves.
    fn missed_for(&self) -> Duration {
        self.missed.map_or(Duration::ZERO, |(first, latest)| {
            latest.saturating_sub(first)
        })
    }

    fn seen_for(&self) -> Duration {
        self.last_seen.saturating_sub(self.first_seen)
    }

    pub fn is_proven(&self) -> bool {
        let has_moved = self.spot.1 > self.first_seen;
        match self.kind {
            DetectorKind::Motion => self.seen_for() >= MOTION_PROOF,
            DetectorKind::Cascade => !self.seen_for().is_zero(),
            DetectorKind::Network => has_moved || self.excess >= STILL_PROOF,
        }
    }

    pub fn is_shown(&self, time: Duration) -> bool {
        let coast = || self.seen_for().mul_f32(COAST_SHARE).min(COAST);
        self.missed
            .is_none_or(|(first, _)| time.saturating_sub(first) < coast())
    }

    /// How long it is waited for once it is missed.
    fn memory(&self) -> Duration {
        let stood_for = self.last_seen.saturating_sub(self.spot.1);
        if self.parked.is_some() {
            stood_for.min(PARKED_MEMORY)
        } else {
            MEMORY
        }
    }

    pub fn is_given_up(&self) -> bool {
        self.is_missed() && (self.id.is_none() || self.missed_for() >= self.memory())
    }

    /// Ends a confirmed target in the frame at `time`.
    pub fn end(
        self,
        time: Duration,
        reason: EndReason,
        picture: Option<Rect>,
    ) -> Option<EndedTrack> {
        // Nothing is known of what an object did during a gap.
        let reason = match reason {
            EndReason::Left | EndReason::Lost if self.is_hidden_by_gap => EndReason::Outage,
            reason => reason,
        };
        // The box of an object that was missed earlier than this is only an extrapolation.
        let is_recent = self
            .missed
            .is_none_or(|(first, _)| time.saturating_sub(first) <= COAST);
        Some(EndedTrack {
            track: self.track(picture)?,
            reason,
            exit: (reason == EndReason::Left && is_recent).then(|| self.rect()),
        })
    }

    /// What is published of a proven object, cut to the picture if that is known.
    pub fn track(&self, picture: Option<Rect>) -> Option<Track> {
        Some(Track {
            id: self.id?,
            label: self.label.clone(),
            score: self.score,
            rect: clipped(self.rect(), picture),
            velocity: self
                .parked
                .as_ref()
                .map_or(self.filter.velocity(), |_| Vec2::ZERO),
            started: self.presence.first,
            last_seen: self.presence.last,
            visible_since: (!self.is_missed()).then_some(self.presence.unbroken_since),
        })
    }
}

fn clipped(rect: Rect, picture: Option<Rect>) -> Rect {
    picture.map_or(rect, |picture| rect.intersection(picture))
}

fn excess(score: f32, run: &DetectorRun) -> f32 {
    (score - run.threshold) / (1.0 - run.threshold).max(f32::EPSILON) - STILL_BAR
}
