//! One followed object: its filter, its looks, and how sure the tracker is that it is there.

use std::time::Duration;

use super::Track;
use super::filter::Filter;
use super::look::Look;
use crate::geometry::{Rect, Vec2};
use crate::object::{DetectorKind, DetectorRun, Label, Sighting};

/// A network's word is taken at once from this score up; anything else must be seen again.
const CERTAIN_SCORE: f32 = 0.6;
/// How long motion must last to be an object.
const MOTION_PROOF: Duration = Duration::from_millis(250);
/// How long an object is still reported after its detector first misses it.
const COAST: Duration = Duration::from_millis(250);
/// How long a missed object can come back under its id.
const MEMORY: Duration = Duration::from_secs(2);
/// One that stood still is waited for as long as it stood, up to this.
const PARKED_MEMORY: Duration = Duration::from_secs(120);
/// An object stands still while it stays within this many box sizes of one spot.
const PARKED_RADIUS: f32 = 0.25;
/// The most evidence for a label that is kept, in summed scores, so that a wrong one can be outvoted.
const LABEL_LEAD: f32 = 5.0;

#[derive(Clone, Debug)]
pub struct Target {
    /// Given once the object is confirmed.
    pub id: Option<u64>,
    pub filter: Filter,
    pub label: Label,
    pub look: Option<Look>,
    /// The detector that saw it last: only that one's silence counts against it.
    pub detector: usize,
    kind: DetectorKind,
    label_lead: f32,
    score: f32,
    first_seen: Duration,
    last_seen: Duration,
    /// The first and the latest run that missed it since.
    missed: Option<(Duration, Duration)>,
    /// Where it has stood, and since when.
    spot: (Vec2, Duration),
}

impl Target {
    pub fn new(time: Duration, run: &DetectorRun, sighting: &Sighting) -> Self {
        let detection = &sighting.detection;
        Self {
            id: None,
            filter: Filter::new(detection.rect),
            label: detection.label.clone(),
            look: sighting.appearance.as_ref().map(Look::new),
            detector: run.detector,
            kind: run.kind,
            label_lead: detection.score,
            score: detection.score,
            first_seen: time,
            last_seen: time,
            missed: None,
            spot: (detection.rect.centre(), time),
        }
    }

    pub fn rect(&self) -> Rect {
        self.filter.rect()
    }

    /// Takes in a sighting. One that is `crowded` shows others' colours too.
    pub fn hit(&mut self, time: Duration, run: &DetectorRun, sighting: &Sighting, crowded: bool) {
        let detection = &sighting.detection;
        let roughness = 1.0 + 2.0 * (1.0 - detection.score).clamp(0.0, 1.0);
        self.filter.observe_box(detection.rect, roughness);
        self.vote(&detection.label, detection.score);
        match (&mut self.look, &sighting.appearance) {
            (Some(look), Some(appearance)) if !crowded => look.learn(appearance),
            (None, appearance) => self.look = appearance.as_ref().map(Look::new),
            _ => {}
        }
        let centre = self.rect().centre();
        if (centre - self.spot.0).length() > PARKED_RADIUS * self.filter.size() {
            self.spot = (centre, time);
        }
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

    pub fn is_proven(&self) -> bool {
        let seen_for = self.last_seen.saturating_sub(self.first_seen);
        match self.kind {
            DetectorKind::Motion => seen_for >= MOTION_PROOF,
            DetectorKind::Network if self.score >= CERTAIN_SCORE => true,
            DetectorKind::Network | DetectorKind::Cascade => !seen_for.is_zero(),
        }
    }

    pub fn is_shown(&self, time: Duration) -> bool {
        self.missed
            .is_none_or(|(first, _)| time.saturating_sub(first) < COAST)
    }

    /// Only time in which the detector looked counts, since it may rest while nothing moves.
    pub fn is_given_up(&self) -> bool {
        let stood_for = self.last_seen.saturating_sub(self.spot.1);
        self.missed.is_some_and(|(first, latest)| {
            self.id.is_none()
                || latest.saturating_sub(first) >= stood_for.clamp(MEMORY, PARKED_MEMORY)
        })
    }

    /// What is published of a confirmed object, cut to the picture if that is known.
    pub fn track(&self, picture: Option<Rect>) -> Option<Track> {
        Some(Track {
            id: self.id?,
            label: self.label.clone(),
            score: self.score,
            rect: picture.map_or(self.rect(), |picture| self.rect().intersection(picture)),
            velocity: self.filter.velocity(),
            started: self.first_seen,
        })
    }
}
