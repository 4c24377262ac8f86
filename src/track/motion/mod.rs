//! What the tracker does for the motion detector alone, whose boxes are blobs of changed pixels. A
//! blob may be a part of an object, several objects, or leaves in the wind.
//! docs/internals/operators/motion.md describes the method.

mod regroup;
#[cfg(test)]
mod tests;
mod travel;

use std::borrow::Cow;
use std::time::Duration;

use super::frame::FrameInfo;
use super::target::Target;
use crate::geometry::{Rect, Vec2};
use crate::object::{DetectorKind, DetectorRun, Observations};
use regroup::Prediction;
use travel::Travel;

/// The box of a track that has been missed for longer than this is too uncertain to regroup blobs by.
const MAX_MISSED: Duration = Duration::from_millis(500);
/// Tracks that move alike in one blob for longer than this are taken to be one object.
const MAX_SHARED_SECONDS: f32 = 1.0;
/// Two motions are alike if they differ by at most this fraction of the faster one.
const MAX_MOTION_DIFFERENCE: f32 = 0.5;
/// Leaves come in numbers, so a small blob by itself need only travel this far, in pixels of the
/// optical flow's input.
const MAX_LONE_SWAY: f32 = 8.0;
/// A blob is in clutter if this many tentative ones, itself included, are near it.
const MIN_CLUTTER: usize = 4;
/// What counts as near, in its box sizes.
const CLUTTER_DISTANCE: f32 = 6.0;
/// A part of an object, such as its shadow, has less than this fraction of its area.
const MAX_PART_AREA: f32 = 0.5;
/// A part lies within this many box sizes of its object's box.
const MAX_PART_DISTANCE: f32 = 0.5;

/// What is kept of a target of the motion detector.
#[derive(Clone, Debug)]
pub struct MotionState {
    pub travel: Travel,
    /// Rises while the target shares a blob with another, and falls while it does not.
    shared_seconds: f32,
}

impl MotionState {
    pub fn new(rect: Rect) -> Self {
        Self {
            travel: Travel::new(rect),
            shared_seconds: 0.0,
        }
    }
}

/// A motion run with one blob for each track, as far as the tracks' predicted boxes tell. Any other
/// run is returned as it is.
pub fn regrouped<'a>(
    run: &'a DetectorRun,
    targets: &mut [Target],
    frame: &FrameInfo,
) -> Cow<'a, DetectorRun> {
    if run.kind != DetectorKind::Motion {
        return Cow::Borrowed(run);
    }
    let (mut predictions, mut states) = (Vec::new(), Vec::new());
    for target in targets {
        let is_recent = is_track_of(run.detector, target) && target.missed_for() <= MAX_MISSED;
        let (rect, velocity) = (target.rect(), target.filter().velocity());
        if is_recent && let Some(state) = &mut target.motion {
            predictions.push(Prediction {
                rect: frame.clip(rect),
                shift: velocity * frame.seconds,
                has_shared_long: state.shared_seconds > MAX_SHARED_SECONDS,
            });
            states.push(state);
        }
    }
    let mut run = run.clone();
    let joined = regroup::join(run.measurements, &predictions);
    let (divided, shares_blob) = regroup::divide(joined, &predictions);
    for (state, shares_blob) in states.into_iter().zip(shares_blob) {
        let change = if shares_blob {
            frame.seconds
        } else {
            -frame.seconds
        };
        state.shared_seconds = (state.shared_seconds + change).clamp(0.0, 2.0 * MAX_SHARED_SECONDS);
    }
    run.measurements = divided;
    Cow::Owned(run)
}

/// Whether a tentative target is an object of its own: one that has gone somewhere, and is no part
/// of a tracked one. That is taken for granted of a cascade's or a network's.
pub fn is_object(target: &Target, targets: &[Target], observations: &Observations) -> bool {
    let Some(state) = &target.motion else {
        return true;
    };
    let is_whole =
        |other: &Target| is_track_of(target.detector, other) && is_part_of(target, other);
    let has_gone = |max_sway| {
        state
            .travel
            .has_gone_somewhere(target.rect(), observations.size, max_sway)
    };
    has_gone(MAX_LONE_SWAY * observations.flow_scale)
        && (has_gone(f32::INFINITY) || !is_in_clutter(target, targets))
        && !targets.iter().any(is_whole)
}

fn is_in_clutter(target: &Target, targets: &[Target]) -> bool {
    let around = target.rect().grown(CLUTTER_DISTANCE * target.rect().side());
    let is_near = |other: &&Target| {
        other.id.is_none() && other.motion.is_some() && around.touches(other.rect())
    };
    targets.iter().filter(is_near).count() >= MIN_CLUTTER
}

fn is_track_of(detector: usize, target: &Target) -> bool {
    target.id.is_some() && target.detector == detector
}

fn is_part_of(part: &Target, whole: &Target) -> bool {
    let reach = whole.rect().grown(MAX_PART_DISTANCE * whole.rect().side());
    whole.missed_for().is_zero()
        && part.rect().area() < MAX_PART_AREA * whole.rect().area()
        && reach.intersection(part.rect()).area() > 0.0
        && move_alike(part.filter().velocity(), whole.filter().velocity())
}

fn move_alike(first: Vec2, second: Vec2) -> bool {
    (first - second).length() <= MAX_MOTION_DIFFERENCE * first.length().max(second.length())
}
