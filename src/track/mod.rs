//! Gives objects ids and keeps them. Flow carries each box from frame to frame, and detectors
//! correct it whenever they report. docs/guide/tracking.md has the reasons.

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
use kalman::{Flow, KalmanFilter};
use target::Target;

/// A sighting that overlaps a present object this much is that object again.
const DUPLICATE_OVERLAP: f32 = 0.45;
/// A sighting that overlaps another this much shows some of the other's colours.
const CROWDED_OVERLAP: f32 = 0.15;
/// An object has left once less than this share of its box is in the picture.
const LEAST_IN_PICTURE: f32 = 0.3;

/// An object, in the camera's own pixels.
#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    /// Counts from 1, and is never used again by the same tracker.
    pub id: u64,
    pub label: Label,
    /// The latest detection's.
    pub score: f32,
    pub rect: Rect,
    /// In pixels a second, without the camera's own motion.
    pub velocity: Vec2,
    /// The video time of the frame in which it was first detected.
    pub started: Duration,
    /// The video time of the latest frame that is known to show it.
    pub last_seen: Duration,
    /// Since when its detector has not missed it; `None` if the latest run did.
    pub visible_since: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct EndedTrack {
    pub track: Track,
    pub reason: EndReason,
    /// Its last box, not cut to the picture, if it was followed out of the picture.
    pub exit: Option<Rect>,
}

/// The tracks that one frame started and ended. Each track that starts also ends, once.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TrackChanges {
    pub started: Vec<Track>,
    /// The started tracks as they were from their first detection up to the previous frame, with
    /// the video time of each position, from the oldest.
    pub history: Vec<(Duration, Track)>,
    pub ended: Vec<EndedTrack>,
}

/// The tracker of one stream.
#[derive(Debug, Default)]
pub struct Tracker {
    targets: Vec<Target>,
    boxes: Vec<Rect>,
    shown: Vec<Track>,
    last_id: u64,
    time: Duration,
    size: Size,
}

impl Tracker {
    /// The boxes whose flow the next step wants, as [`Observations::motions`].
    pub fn boxes(&self) -> &[Rect] {
        &self.boxes
    }

    /// The objects in view. One that is hidden for a moment is left out, but has not ended.
    pub fn tracks(&self) -> &[Track] {
        &self.shown
    }

    /// Whether it follows so many objects, hidden ones included, that no new track can start.
    pub fn is_full(&self) -> bool {
        self.targets.len() >= MAX_OBJECTS
    }

    /// Takes in the frame at video time `time`. An empty size stands for a picture without edges.
    pub fn step(&mut self, time: Duration, observations: &Observations) -> TrackChanges {
        let seconds = time.saturating_sub(self.time).as_secs_f32();
        self.time = time;
        self.advance(seconds, observations);
        for run in &observations.runs {
            for measurement in self.correct(run) {
                self.adopt(run, measurement, seconds, observations);
            }
        }
        for target in &mut self.targets {
            if observations.unchanged_detectors.contains(&target.detector) {
                target.assume_present(time);
            }
        }
        let mut changes = TrackChanges {
            ended: self.retire(&observations.failing_detectors),
            ..TrackChanges::default()
        };
        self.confirm(&mut changes);
        self.refresh();
        changes
    }

    /// Prepares for a frame that comes `gap` after the last one. Every object is hidden until it is
    /// detected again, and the tracks that cannot be hidden for that long end.
    pub fn skip(&mut self, gap: Duration) -> Vec<EndedTrack> {
        let (time, picture) = (self.time, self.picture());
        for target in &mut self.targets {
            target.hide_for_gap(time);
        }
        let ended = self
            .targets
            .extract_if(.., |target| !target.outlasts(gap))
            .filter_map(|target| target.end(time, EndReason::Outage, picture))
            .collect();
        self.refresh();
        ended
    }

    /// Ends every track, as at a reconnect or at shutdown. The tracker can then start afresh.
    pub fn finish(&mut self, reason: EndReason) -> Vec<EndedTrack> {
        let (time, picture) = (self.time, self.picture());
        self.boxes.clear();
        self.shown.clear();
        let end = |mut target: Target| {
            target.assume_present(time);
            target.end(time, reason, picture)
        };
        self.targets.drain(..).filter_map(end).collect()
    }

    /// Brings [`Self::boxes`] and [`Self::tracks`] up to date.
    fn refresh(&mut self) {
        let (time, picture) = (self.time, self.picture());
        self.boxes.clear();
        self.boxes
            .extend(self.targets.iter().map(|target| target.filter().rect()));
        let shown = self.targets.iter().filter(|target| target.is_shown(time));
        self.shown.clear();
        self.shown
            .extend(shown.filter_map(|target| target.track(picture)));
    }

    fn picture(&self) -> Option<Rect> {
        (self.size.area() > 0).then(|| Rect::covering(self.size))
    }

    fn advance(&mut self, seconds: f32, observations: &Observations) {
        let flow = |(target, motion): (&Target, &Option<BoxMotion>)| {
            Some(Flow {
                motion: (*motion)?,
                covered: self.covered(target),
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
            target.advance(seconds, observations.camera_motion, flows.next().flatten());
        }
        self.size = observations.size;
    }

    /// The greatest share of a target's box that another object of its detector covers.
    fn covered(&self, target: &Target) -> f32 {
        let rect = target.filter().rect();
        let is_rival = |other: &&Target| {
            !std::ptr::eq(*other, target)
                && other.detector == target.detector
                && other.id.is_some()
                && !other.is_missed()
        };
        let common = self
            .targets
            .iter()
            .filter(is_rival)
            .map(|other| other.rect().intersection(rect).area());
        common.fold(0.0, f32::max) / rect.area()
    }

    /// Applies a run to the known objects, and returns the confident sightings that are left over.
    fn correct<'a>(&mut self, run: &'a DetectorRun) -> Vec<&'a Measurement> {
        let owners = association::associate(&self.targets, run);
        for target in &mut self.targets {
            if target.detector == run.detector {
                target.miss(self.time);
            }
        }
        let mut unknown = Vec::new();
        for (measurement, owner) in run.measurements.iter().zip(owners) {
            match owner {
                Some(index) => {
                    let crowded = measurement.appearance.is_some() && is_crowded(measurement, run);
                    self.targets[index].hit(self.time, run, measurement, crowded);
                }
                None if measurement.detection.score >= run.threshold => unknown.push(measurement),
                None => {}
            }
        }
        unknown.sort_by(|a, b| b.detection.score.total_cmp(&a.detection.score));
        unknown
    }

    fn adopt(
        &mut self,
        run: &DetectorRun,
        measurement: &Measurement,
        seconds: f32,
        frame: &Observations,
    ) {
        let rect = measurement.detection.rect;
        let is_known = self.targets.iter().any(|target| {
            target.detector == run.detector
                && !target.is_missed()
                && target.rect().iou(rect) > DUPLICATE_OVERLAP
        });
        if is_known || !rect.area().is_normal() || self.is_full() {
            return;
        }
        let mut filter = KalmanFilter::new(rect);
        if let Some(motion) = measurement.motion {
            filter.observe_flow(
                seconds,
                frame.camera_motion,
                Flow {
                    motion,
                    covered: 0.0,
                },
            );
        }
        self.targets
            .push(Target::new(self.time, run, measurement, filter));
    }

    fn retire(&mut self, failing_detectors: &[usize]) -> Vec<EndedTrack> {
        let (time, picture) = (self.time, self.picture());
        let has_left = |rect: Rect| {
            picture.is_some_and(|p| rect.intersection(p).area() < LEAST_IN_PICTURE * rect.area())
        };
        let reason = |target: &Target| {
            if failing_detectors.contains(&target.detector) {
                Some(EndReason::Outage)
            } else if has_left(target.rect()) {
                Some(EndReason::Left)
            } else {
                target.is_given_up().then_some(EndReason::Lost)
            }
        };
        let end = |mut target: Target| {
            let reason = reason(&target)?;
            if reason == EndReason::Left {
                target.assume_present(time);
            }
            target.end(time, reason, picture)
        };
        self.targets
            .extract_if(.., |target| reason(target).is_some())
            .filter_map(end)
            .collect()
    }

    fn confirm(&mut self, changes: &mut TrackChanges) {
        let picture = self.picture();
        for target in self.targets.iter_mut().filter(|target| target.id.is_none()) {
            if target.is_proven() {
                self.last_id += 1;
                target.id = Some(self.last_id);
                changes.started.extend(target.track(picture));
                changes.history.extend(target.take_history(picture));
            } else {
                target.record_position(self.time);
            }
        }
        changes.history.sort_by_key(|(time, _)| *time);
    }
}

fn is_crowded(measurement: &Measurement, run: &DetectorRun) -> bool {
    run.measurements.iter().any(|other| {
        !std::ptr::eq(other, measurement)
            && other.detection.score >= run.threshold
            && other.detection.rect.iou(measurement.detection.rect) > CROWDED_OVERLAP
    })
}
