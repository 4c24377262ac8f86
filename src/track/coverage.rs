//! Whether a detector run looked at a target closely enough to be able to miss it.
//!
//! A small object may be visible only in a crop. A run that has no such crop says nothing of it.

use std::time::Duration;

use super::frame::FrameInfo;
use super::is_high_score;
use crate::geometry::{Rect, Vec2};
use crate::object::{DetectorRun, Measurement};

/// A region can show an object if it is at most this many times as large as one that did.
const MAX_REGION_RATIO: f32 = 1.5;
/// The fraction of the object's box that the region must hold.
const MIN_FRACTION_IN_REGION: f32 = 0.75;
/// After this long without such a region, any run counts. Otherwise a track would never end while
/// crops are shed.
const MAX_UNCOVERED: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Coverage {
    /// A region that has shown the object.
    region: Rect,
    /// When a run last covered the target.
    covered: Duration,
}

impl Coverage {
    pub fn new(time: Duration, measurement: &Measurement) -> Self {
        Self {
            region: measurement.region,
            covered: time,
        }
    }

    /// Records a detection. A low-score one does not prove that a larger region shows the object.
    pub fn record(&mut self, time: Duration, run: &DetectorRun, measurement: &Measurement) {
        self.covered = time;
        if is_high_score(measurement, run) || side(measurement.region) < side(self.region) {
            self.region = measurement.region;
        }
    }

    /// Whether `run`, which has not found the object at `rect`, counts as a miss.
    pub fn is_miss(&mut self, frame: &FrameInfo, run: &DetectorRun, rect: Rect) -> bool {
        let (time, rect) = (frame.time, frame.clip(rect));
        let covers = |region: &Rect| {
            side(*region) <= MAX_REGION_RATIO * side(self.region)
                && region.intersection(rect).area() >= MIN_FRACTION_IN_REGION * rect.area()
        };
        // An unbounded frame is never cropped.
        if frame.bounds.is_none() || run.regions.iter().any(covers) {
            self.covered = time;
            return true;
        }
        time.saturating_sub(self.covered) >= MAX_UNCOVERED
    }

    pub fn rescale(&mut self, by: Vec2) {
        self.region = self.region.scaled(by);
    }
}

fn side(region: Rect) -> f32 {
    region.width.max(region.height)
}
