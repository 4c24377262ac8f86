//! The multi-object tracker: a constant-velocity Kalman filter per object ([`kalman`]), with
//! ByteTrack's two-pass association ([`association`]; Zhang et al., "ByteTrack: Multi-Object
//! Tracking by Associating Every Detection Box", 2022).
//!
//! It departs from ByteTrack in these ways:
//!
//! - Optical flow measures each object's velocity on every frame, so detections may be rare and
//!   late.
//! - Camera motion is compensated.
//! - Units are seconds and box sizes, not frames and pixels.
//! - A pair is scored by log-odds from position, size, IoU, detection score and colour, not by IoU
//!   alone.
//! - The second pass also offers low-score detections to tracks that are currently missed.
//! - Confirmation depends on the kind of detector, and stationary objects are parked ([`target`]).
//!
//! docs/internals/tracker.md has more.

mod appearance;
mod assignment;
mod association;
mod kalman;
mod path;
mod target;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::geometry::{Rect, Size, Vec2};
use crate::object::{
    BoxMotion, DetectorRun, EndReason, Label, MAX_OBJECTS, Measurement, Observations,
};
use kalman::{FlowMeasurement, KalmanFilter};
use target::Target;

/// An unmatched detection whose IoU with a visible target exceeds this is a duplicate of it.
const DUPLICATE_IOU: f32 = 0.45;
/// A detection whose IoU with another exceeds this has some of the other's colours in its
/// histogram.
const MAX_APPEARANCE_IOU: f32 = 0.15;
/// An object has left once less than this fraction of its box is inside the frame.
const MIN_FRACTION_IN_FRAME: f32 = 0.3;

/// A confirmed object, in the camera's pixels.
#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    /// Counts from 1. A tracker never reuses an id.
    pub id: u64,
    pub label: Label,
    /// The score of the latest detection.
    pub score: f32,
    pub rect: Rect,
    /// In pixels per second, with camera motion removed.
    pub velocity: Vec2,
    /// The video time of the frame in which it was first detected.
    pub started: Duration,
    /// The video time of the latest frame that is known to show it.
    pub last_seen: Duration,
    /// The video time since which every detector run has found it; `None` if the latest run missed
    /// it.
    pub visible_since: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EndedTrack {
    pub track: Track,
    pub reason: EndReason,
    /// The last box, not clipped to the frame, if the object was tracked out of the frame.
    pub exit: Option<Rect>,
}

/// The tracks that started and ended in one frame. Every track that starts ends exactly once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrackChanges {
    pub started: Vec<Track>,
    /// The positions of the started tracks from their first detection up to the previous frame,
    /// each with its video time, oldest first.
    pub history: Vec<(Duration, Track)>,
    pub ended: Vec<EndedTrack>,
}

/// The tracker of one stream.
#[derive(Debug, Default)]
pub struct Tracker {
    targets: Vec<Target>,
    boxes: Vec<Rect>,
    visible: Vec<Track>,
    last_id: u64,
    time: Duration,
    size: Size,
}

impl Tracker {
    /// The boxes in which to measure optical flow for the next step's [`Observations::motions`].
    pub fn boxes(&self) -> &[Rect] {
        &self.boxes
    }

    /// The objects in view. A hidden object is left out, although its track has not ended.
    pub fn tracks(&self) -> &[Track] {
        &self.visible
    }

    /// Whether the limit on targets, hidden ones included, is reached, so that no new track can
    /// start.
    pub fn is_full(&self) -> bool {
        self.targets.len() >= MAX_OBJECTS
    }

    /// Processes the frame at video time `time`. An empty [`Observations::size`] means an unbounded
    /// frame, which no object can leave.
    pub fn step(&mut self, time: Duration, observations: &Observations) -> TrackChanges {
        let seconds = time.saturating_sub(self.time).as_secs_f32();
        self.time = time;
        self.predict(seconds, observations);
        for run in &observations.runs {
            for measurement in self.update(run) {
                self.start_target(run, measurement, seconds, observations);
            }
        }
        for target in &mut self.targets {
            if observations.unchanged_detectors.contains(&target.detector) {
                target.assume_present(time);
            }
        }
        let mut changes = TrackChanges {
            ended: self.remove_ended(&observations.failing_detectors),
            ..TrackChanges::default()
        };
        self.confirm(&mut changes);
        self.refresh();
        changes
    }

    /// Prepares for a frame that comes `gap` after the last one. Every object is hidden until it is
    /// detected again. Returns the tracks that end because the gap exceeds their timeout.
    pub fn skip(&mut self, gap: Duration) -> Vec<EndedTrack> {
        let (time, bounds) = (self.time, self.bounds());
        for target in &mut self.targets {
            target.hide_for_gap(time);
        }
        let ended = self
            .targets
            .extract_if(.., |target| !target.survives_gap(gap))
            .filter_map(|target| target.end(time, EndReason::Outage, bounds))
            .collect();
        self.refresh();
        ended
    }

    /// Ends every track, as at a reconnect or at shutdown. The tracker stays usable, and its ids
    /// continue.
    pub fn finish(&mut self, reason: EndReason) -> Vec<EndedTrack> {
        let (time, bounds) = (self.time, self.bounds());
        self.boxes.clear();
        self.visible.clear();
        let end = |mut target: Target| {
            target.assume_present(time);
            target.end(time, reason, bounds)
        };
        self.targets.drain(..).filter_map(end).collect()
    }

    /// Brings [`Self::boxes`] and [`Self::tracks`] up to date.
    fn refresh(&mut self) {
        let (time, bounds) = (self.time, self.bounds());
        self.boxes.clear();
        self.boxes
            .extend(self.targets.iter().map(|target| target.filter().rect()));
        let visible = self.targets.iter().filter(|target| target.is_visible(time));
        self.visible.clear();
        self.visible
            .extend(visible.filter_map(|target| target.track(bounds)));
    }

    /// The frame as a box, if its size is known.
    fn bounds(&self) -> Option<Rect> {
        (self.size.area() > 0).then(|| Rect::covering(self.size))
    }

    /// Moves every target to the current frame, by its velocity and the optical flow in its box.
    fn predict(&mut self, seconds: f32, observations: &Observations) {
        let flow = |(target, motion): (&Target, &Option<BoxMotion>)| {
            Some(FlowMeasurement {
                motion: (*motion)?,
                occlusion: self.occlusion(target),
            })
        };
        let mut flows = self
            .targets
            .iter()
            .zip(&observations.motions)
            .map(flow)
            .collect::<Vec<_>>()
            .into_iter();
        let is_resized = self.size != observations.size && self.size.area() > 0;
        for target in &mut self.targets {
            if is_resized {
                target.rescale(self.size.scale_to(observations.size));
            }
            target.predict(seconds, observations.camera_motion, flows.next().flatten());
        }
        self.size = observations.size;
    }

    /// The largest fraction of a target's box that another visible object of its detector covers.
    fn occlusion(&self, target: &Target) -> f32 {
        let rect = target.filter().rect();
        let can_occlude = |other: &&Target| {
            !std::ptr::eq(*other, target)
                && other.detector == target.detector
                && other.id.is_some()
                && !other.is_missed()
        };
        let overlaps = self
            .targets
            .iter()
            .filter(can_occlude)
            .map(|other| other.rect().intersection(rect).area());
        overlaps.fold(0.0, f32::max) / rect.area()
    }

    /// Updates the targets with a run's detections. Returns the unmatched high-score ones, best
    /// first.
    fn update<'a>(&mut self, run: &'a DetectorRun) -> Vec<&'a Measurement> {
        let matches = association::associate(&self.targets, run);
        for target in &mut self.targets {
            if target.detector == run.detector {
                target.miss(self.time);
            }
        }
        let mut unmatched = Vec::new();
        for (measurement, matched) in run.measurements.iter().zip(matches) {
            match matched {
                Some(index) => {
                    let is_overlapped =
                        measurement.appearance.is_some() && overlaps_another(measurement, run);
                    self.targets[index].update(self.time, run, measurement, is_overlapped);
                }
                None if measurement.detection.score >= run.threshold_of(&measurement.detection) => {
                    unmatched.push(measurement)
                }
                None => {}
            }
        }
        unmatched.sort_by(|a, b| b.detection.score.total_cmp(&a.detection.score));
        unmatched
    }

    /// Starts a tentative target from an unmatched detection, unless that is a duplicate.
    fn start_target(
        &mut self,
        run: &DetectorRun,
        measurement: &Measurement,
        seconds: f32,
        observations: &Observations,
    ) {
        let rect = measurement.detection.rect;
        let is_duplicate = self.targets.iter().any(|target| {
            target.detector == run.detector
                && !target.is_missed()
                && target.rect().iou(rect) > DUPLICATE_IOU
        });
        if is_duplicate || !rect.area().is_normal() || self.is_full() {
            return;
        }
        let mut filter = KalmanFilter::new(rect);
        if let Some(motion) = measurement.motion {
            let flow = FlowMeasurement {
                motion,
                occlusion: 0.0,
            };
            filter.update_with_flow(seconds, observations.camera_motion, flow);
        }
        self.targets
            .push(Target::new(self.time, run, measurement, filter));
    }

    /// Removes the targets that have ended, and returns those that had been confirmed.
    fn remove_ended(&mut self, failing_detectors: &[usize]) -> Vec<EndedTrack> {
        let (time, bounds) = (self.time, self.bounds());
        let has_left = |rect: Rect| {
            bounds
                .is_some_and(|p| rect.intersection(p).area() < MIN_FRACTION_IN_FRAME * rect.area())
        };
        let reason = |target: &Target| {
            if failing_detectors.contains(&target.detector) {
                Some(EndReason::Outage)
            } else if has_left(target.rect()) {
                Some(EndReason::Left)
            } else {
                target.has_expired().then_some(EndReason::Lost)
            }
        };
        let end = |mut target: Target| {
            let reason = reason(&target)?;
            if reason == EndReason::Left {
                target.assume_present(time);
            }
            target.end(time, reason, bounds)
        };
        self.targets
            .extract_if(.., |target| reason(target).is_some())
            .filter_map(end)
            .collect()
    }

    /// Gives ids to the tentative targets that have enough evidence.
    fn confirm(&mut self, changes: &mut TrackChanges) {
        let bounds = self.bounds();
        for target in self.targets.iter_mut().filter(|target| target.id.is_none()) {
            if target.can_be_confirmed() {
                self.last_id += 1;
                target.id = Some(self.last_id);
                changes.started.extend(target.track(bounds));
                changes.history.extend(target.take_history(bounds));
            } else {
                target.record_position(self.time);
            }
        }
        changes.history.sort_by_key(|(time, _)| *time);
    }
}

/// Whether another high-score detection of the run overlaps this one.
fn overlaps_another(measurement: &Measurement, run: &DetectorRun) -> bool {
    run.measurements.iter().any(|other| {
        !std::ptr::eq(other, measurement)
            && other.detection.score >= run.threshold_of(&other.detection)
            && other.detection.rect.iou(measurement.detection.rect) > MAX_APPEARANCE_IOU
    })
}
