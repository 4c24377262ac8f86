//! The evidence that a network's tentative target is a real object.
//!
//! Its unit is a detection's *margin*: the score on a scale from 0 at the threshold to 1. One
//! confident detection is enough, and so is a series at the threshold.

use std::time::Duration;

use crate::object::{Detection, DetectorRun};

/// The evidence that confirms a target.
const NEEDED: f32 = 0.33;
/// The extra evidence that a target needs if its box and another's overlap completely. Networks
/// often report a part of an object, or two objects as one.
const NEEDED_IF_OVERLAPPED: f32 = 1.6;
/// What a repeated detection at the threshold or above adds, besides its margin.
const REPETITION: f32 = 0.33;
/// Most false positives are stationary, so moving at a box size per second or more adds this.
const MOVEMENT: f32 = 0.93;
/// A network's errors are correlated over this time, so detections that are closer weigh less.
const CORRELATION_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug)]
pub struct Evidence(f32);

impl Evidence {
    pub fn new(detection: &Detection, run: &DetectorRun) -> Self {
        Self(margin(detection, run))
    }

    /// Adds a detection that came `interval` after the previous one. A low-score one subtracts.
    pub fn add(&mut self, detection: &Detection, run: &DetectorRun, interval: Duration) {
        let margin = margin(detection, run);
        let repetition = if margin >= 0.0 { REPETITION } else { 0.0 };
        self.0 += (margin + repetition) * interval.div_duration_f32(CORRELATION_TIME).min(1.0);
    }

    pub fn is_refuted(self) -> bool {
        self.0 < 0.0
    }

    /// `speed` is in box sizes per second, and `overlap` is from 0 to 1.
    pub fn is_enough(self, speed: f32, overlap: f32) -> bool {
        // The flow in an overlapped box may be the other object's.
        let movement = MOVEMENT * speed.min(1.0) * (1.0 - overlap);
        self.0 + movement >= NEEDED + NEEDED_IF_OVERLAPPED * overlap.powi(2)
    }
}

fn margin(detection: &Detection, run: &DetectorRun) -> f32 {
    let threshold = run.threshold_of(detection);
    (detection.score - threshold) / (1.0 - threshold).max(f32::EPSILON)
}
