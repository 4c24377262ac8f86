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
//! - A pair is scored by log-odds from position, size, flow, IoU, detection score and colour, not by
//!   IoU alone.
//! - The second pass also offers low-score detections to tracks that are currently missed.
//! - A track starts by its [`evidence`], is reported through short occlusions, and is parked while
//!   it is stationary ([`target`]).
//! - A new target may still turn out to be a lost one ([`reidentification`]).
//! - A run can miss only what it looked at ([`coverage`]).
//!
//! docs/internals/tracker.md has more.

mod appearance;
mod assignment;
mod association;
mod axis;
mod common_motion;
mod coverage;
mod edges;
mod evidence;
mod frame;
mod kalman;
mod motion;
mod path;
mod reidentification;
mod target;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::geometry::{Rect, Size, Vec2};
use crate::object::{DetectorRun, EndReason, Label, MAX_OBJECTS, Measurement, Observations};
use frame::FrameInfo;
use target::Target;

/// An unmatched detection whose IoU with a visible target exceeds this is a duplicate of it.
const DUPLICATE_IOU: f32 = 0.44;
/// A detection whose IoU with another exceeds this has some of the other's colours in its
/// histogram.
const MAX_APPEARANCE_IOU: f32 = 0.15;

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
    /// The latest frame.
    frame: FrameInfo,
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
        self.frame = self.frame.next(time, observations);
        self.predict(observations);
        for run in &observations.runs {
            let run = motion::regrouped(run, &mut self.targets, &self.frame);
            for measurement in self.update(&run) {
                self.start_target(&run, measurement);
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
        reidentification::reidentify(&mut self.targets);
        self.confirm(observations, &mut changes);
        self.measure_occlusions();
        self.refresh();
        changes
    }

    /// Prepares for a frame that comes `gap` after the last one. Every object is hidden until it is
    /// detected again. Returns the tracks that end because the gap exceeds their timeout.
    pub fn skip(&mut self, gap: Duration) -> Vec<EndedTrack> {
        for target in &mut self.targets {
            target.hide_for_gap(self.frame.time);
        }
        let ended = self
            .targets
            .extract_if(.., |target| !target.survives_gap(gap))
            .filter_map(|target| target.end(&self.frame, EndReason::Outage))
            .collect();
        self.refresh();
        ended
    }

    /// Ends every track, as at a reconnect or at shutdown. The tracker stays usable, and its ids
    /// continue.
    pub fn finish(&mut self, reason: EndReason) -> Vec<EndedTrack> {
        self.boxes.clear();
        self.visible.clear();
        let end = |mut target: Target| {
            target.assume_present(self.frame.time);
            target.end(&self.frame, reason)
        };
        self.targets.drain(..).filter_map(end).collect()
    }

    /// Brings [`Self::boxes`] and [`Self::tracks`] up to date.
    fn refresh(&mut self) {
        let frame = &self.frame;
        self.boxes.clear();
        self.boxes
            .extend(self.targets.iter().map(|target| target.filter().rect()));
        let visible = self
            .targets
            .iter()
            .filter(|target| target.is_visible(frame.time));
        self.visible.clear();
        self.visible
            .extend(visible.filter_map(|target| target.track(frame)));
    }

    /// Moves every target to the current frame, by its velocity and the optical flow in its box.
    fn predict(&mut self, observations: &Observations) {
        let is_resized = self.size != observations.size && self.size.area() > 0;
        for (index, target) in self.targets.iter_mut().enumerate() {
            if is_resized {
                target.rescale(self.size.scale_to(observations.size));
            }
            let motion = observations.motions.get(index).copied().flatten();
            target.predict(&self.frame, motion);
        }
        self.size = observations.size;
    }

    /// Finds the largest fraction of each target's box that another detected object covers.
    fn measure_occlusions(&mut self) {
        let detected: Vec<(u64, usize, Rect)> = self
            .targets
            .iter()
            .filter(|target| !target.is_missed())
            .filter_map(|target| Some((target.id?, target.detector, target.rect())))
            .collect();
        for target in &mut self.targets {
            let rect = target.filter().rect();
            let overlaps = detected
                .iter()
                .filter(|&&(id, detector, _)| target.id != Some(id) && target.detector == detector)
                .map(|(_, _, other)| other.intersection(rect).area());
            target.set_occlusion(&self.frame, overlaps.fold(0.0, f32::max) / rect.area());
        }
    }

    /// The largest intersection of a tentative target's box with that of a confirmed or an older
    /// target of its label, as a fraction of the smaller box.
    fn overlap(&self, index: usize) -> f32 {
        let (label, rect) = (&self.targets[index].label, self.targets[index].rect());
        let others = self.targets.iter().enumerate();
        others
            .filter(|(at, other)| (other.id.is_some() || *at < index) && other.label == *label)
            .map(|(_, other)| other.rect())
            .map(|other| other.intersection(rect).area() / other.area().min(rect.area()))
            .fold(0.0, f32::max)
    }

    /// Returns the index of each measurement's target, if it has one. Without optical flow, the
    /// camera's motion is first estimated from a preliminary association.
    fn associate(&mut self, run: &DetectorRun) -> Vec<Option<usize>> {
        let matches = association::associate(&self.targets, &self.frame, run);
        if self.frame.has_flow() {
            return matches;
        }
        let offset = |(measurement, matched): (&Measurement, &Option<usize>)| {
            let target = &self.targets[(*matched)?];
            (!target.is_missed() && is_high_score(measurement, run))
                .then(|| measurement.detection.rect.centre() - target.rect().centre())
        };
        let pairs = run.measurements.iter().zip(&matches);
        let offsets: Vec<Vec2> = pairs.filter_map(offset).collect();
        let Some(offset) = common_motion::common_offset(&offsets) else {
            return matches;
        };
        for target in &mut self.targets {
            target.apply_common_offset(&self.frame, offset);
        }
        association::associate(&self.targets, &self.frame, run)
    }

    /// Updates the targets with a run's detections. Returns the unmatched high-score ones, best
    /// first.
    fn update<'a>(&mut self, run: &'a DetectorRun) -> Vec<&'a Measurement> {
        let matches = self.associate(run);
        let mut is_found = vec![false; self.targets.len()];
        let mut unmatched = Vec::new();
        for (measurement, matched) in run.measurements.iter().zip(matches) {
            match matched {
                Some(index) => {
                    let is_overlapped =
                        measurement.appearance.is_some() && overlaps_another(measurement, run);
                    self.targets[index].update(&self.frame, run, measurement, is_overlapped);
                    is_found[index] = true;
                }
                None if is_high_score(measurement, run) => unmatched.push(measurement),
                None => {}
            }
        }
        for (target, is_found) in self.targets.iter_mut().zip(is_found) {
            if !is_found {
                target.record_absence(&self.frame, run);
            }
        }
        unmatched.sort_by(|a, b| b.detection.score.total_cmp(&a.detection.score));
        unmatched
    }

    /// Starts a tentative target from an unmatched detection, unless that is a duplicate.
    fn start_target(&mut self, run: &DetectorRun, measurement: &Measurement) {
        let rect = measurement.detection.rect;
        let is_duplicate = self.targets.iter().any(|target| {
            target.detector == run.detector
                && !target.is_missed()
                && self.frame.clip(target.rect()).iou(rect) > DUPLICATE_IOU
        });
        if !is_duplicate && rect.area().is_normal() && !self.is_full() {
            self.targets
                .push(Target::new(&self.frame, run, measurement));
        }
    }

    /// Removes the targets that have ended, and returns those that had been confirmed.
    fn remove_ended(&mut self, failing_detectors: &[usize]) -> Vec<EndedTrack> {
        let frame = &self.frame;
        let reason = |target: &Target| {
            if failing_detectors.contains(&target.detector) {
                Some(EndReason::Outage)
            } else if target.has_left(frame) {
                Some(EndReason::Left)
            } else {
                target.has_expired().then_some(EndReason::Lost)
            }
        };
        let end = |mut target: Target| {
            let reason = reason(&target)?;
            if reason == EndReason::Left {
                target.assume_present(frame.time);
            }
            target.end(frame, reason)
        };
        self.targets
            .extract_if(.., |target| reason(target).is_some())
            .filter_map(end)
            .collect()
    }

    /// Gives ids to the tentative targets that have enough evidence.
    fn confirm(&mut self, observations: &Observations, changes: &mut TrackChanges) {
        for index in 0..self.targets.len() {
            if self.targets[index].id.is_some() {
                continue;
            }
            let is_confirmed = self.targets[index].can_be_confirmed(|| self.overlap(index))
                && motion::is_object(&self.targets[index], &self.targets, observations);
            let target = &mut self.targets[index];
            if is_confirmed {
                self.last_id += 1;
                target.id = Some(self.last_id);
                changes.started.extend(target.track(&self.frame));
                changes.history.extend(target.take_history(&self.frame));
            } else {
                target.record_position(self.frame.time);
            }
        }
        changes.history.sort_by_key(|(time, _)| *time);
    }
}

/// Whether a detection reaches the threshold, and so can start a track.
fn is_high_score(measurement: &Measurement, run: &DetectorRun) -> bool {
    measurement.detection.score >= run.threshold_of(&measurement.detection)
}

/// Whether another high-score detection of the run overlaps this one.
fn overlaps_another(measurement: &Measurement, run: &DetectorRun) -> bool {
    run.measurements.iter().any(|other| {
        !std::ptr::eq(other, measurement)
            && other.detection.rect.iou(measurement.detection.rect) > MAX_APPEARANCE_IOU
            && is_high_score(other, run)
    })
}
