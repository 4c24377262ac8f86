//! One followed object: its filter, its looks, and how sure the tracker is that it is there.

use std::time::Duration;

use super::Track;
use super::filter::{Filter, Flow};
use super::look::Look;
use crate::geometry::{Rect, Similarity, Vec2};
use crate::object::{DetectorKind, DetectorRun, Label, Sighting};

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
    pub look: Option<Look>,
    /// The detector that saw it last: only that one's silence counts against it.
    pub detector: usize,
    kind: DetectorKind,
    filter: Filter,
    /// A parked object as it was last seen. It stays there until a detector sees it elsewhere,
    /// since the flow in its box may be that of whatever passes in front.
    parked: Option<Filter>,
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
}

impl Target {
    pub fn new(time: Duration, run: &DetectorRun, sighting: &Sighting, filter: Filter) -> Self {
        let detection = &sighting.detection;
        Self {
            id: None,
            label: detection.label.clone(),
            look: sighting.appearance.as_ref().map(Look::new),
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
        }
    }

    /// The filter that flow moves.
    pub fn filter(&self) -> &Filter {
        &self.filter
    }

    /// The filter that explains a detection best.
    pub fn filter_for(&self, rect: Rect) -> &Filter {
        let has_stayed = |parked: &&Filter| parked.misfit(rect) < self.filter.misfit(rect);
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
        self.spot.0 = self.spot.0.scaled(by);
        if let Some(parked) = &mut self.parked {
            parked.rescale(by);
        }
    }

    pub fn advance(&mut self, seconds: f32, camera: Similarity, flow: Option<Flow>) {
        // The flow in the box of a hidden object is that of whatever hides it.
        self.filter
            .advance(seconds, camera, flow.filter(|_| !self.is_missed()));
        self.spot.0 = camera.apply(self.spot.0);
        let has_not_left = self.missed_for() >= MEMORY;
        if let Some(parked) = &mut self.parked {
            parked.follow_camera(camera);
            if has_not_left {
                self.filter = parked.clone();
            }
        }
    }

    /// Takes in a sighting. One that is `crowded` shows others' colours too.
    pub fn hit(&mut self, time: Duration, run: &DetectorRun, sighting: &Sighting, crowded: bool) {
        let detection = &sighting.detection;
        self.filter = self.filter_for(detection.rect).clone();
        let carried = CARRY_ROUGHNESS * sighting.carried.length() / self.filter.size();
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
        match (&mut self.look, &sighting.appearance) {
            (Some(look), Some(appearance)) if !crowded => look.learn(appearance),
            (None, appearance) => self.look = appearance.as_ref().map(Look::new),
            _ => {}
        }
        self.excess = (self.excess + excess(detection.score, run)).max(0.0);
        (self.detector, self.kind, self.score) = (run.detector, run.kind, detection.score);
        (self.last_seen, self.missed) = (time, None);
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

    pub fn is_given_up(&self) -> bool {
        let stood_for = self.last_seen.saturating_sub(self.spot.1);
        let memory = if self.parked.is_some() {
            stood_for.min(PARKED_MEMORY)
        } else {
            MEMORY
        };
        self.is_missed() && (self.id.is_none() || self.missed_for() >= memory)
    }

    /// What is published of a proven object, cut to the picture if that is known.
    pub fn track(&self, picture: Option<Rect>) -> Option<Track> {
        Some(Track {
            id: self.id?,
            label: self.label.clone(),
            score: self.score,
            rect: picture.map_or(self.rect(), |picture| self.rect().intersection(picture)),
            velocity: self
                .parked
                .as_ref()
                .map_or(self.filter.velocity(), |_| Vec2::ZERO),
            started: self.first_seen,
        })
    }
}

fn excess(score: f32, run: &DetectorRun) -> f32 {
    (score - run.threshold) / (1.0 - run.threshold).max(f32::EPSILON) - STILL_BAR
}
