//! Decides which sighting is which object. Every weight is a term of the logarithm of the odds.

use super::assignment::best_pairs;
use super::target::Target;
use crate::geometry::Rect;
use crate::object::{DetectorRun, Measurement};

/// That a confident sighting which fits a target exactly is that object, and not a new one.
const ODDS: f32 = 8.5;
/// The same for a weak sighting, which is often a part of something, or nothing.
const WEAK_ODDS: f32 = 4.0;
/// Against a target that its detector missed last time, or that is not yet proven.
const DOUBTFUL: f32 = 1.0;
const OVERLAP_WEIGHT: f32 = 2.0;
const SCORE_WEIGHT: f32 = 2.0;
/// Colours more alike than this speak for a pair, and others against it.
const USUAL_LIKENESS: f32 = 0.85;
const LIKENESS_WEIGHT: f32 = 30.0;
/// Light can change at a stroke, so colours alone never part a sighting from a target that it fits.
const MOST_AGAINST_COLOURS: f32 = 6.0;
/// Against a sighting under another label, which must also overlap the target this much.
const RELABELLED: f32 = 3.0;
const RELABELLED_OVERLAP: f32 = 0.5;
/// A sighting must come within this many deviations of a target's box, and within this many sizes.
const REACH: f32 = 3.0;
const MOST_REACH: f32 = 1.5;

/// For each sighting, the index of its target: the confident ones choose first, then the weak.
pub fn associate(targets: &[Target], run: &DetectorRun) -> Vec<Option<usize>> {
    let mut owners = vec![None; run.measurements.len()];
    let mut is_taken = vec![false; targets.len()];
    for (confident, prior) in [(true, ODDS), (false, WEAK_ODDS)] {
        let measurements: Vec<usize> = (0..owners.len())
            .filter(|&index| {
                (run.measurements[index].detection.score >= run.threshold) == confident
            })
            .collect();
        let free: Vec<(usize, Rect)> = (0..targets.len())
            .filter(|&index| !is_taken[index] && (confident || targets[index].id.is_some()))
            .map(|index| (index, reach(&targets[index])))
            .collect();
        let pairs = best_pairs(free.len(), measurements.len(), |row, column| {
            let ((target, reach), measurement) =
                (free[row], &run.measurements[measurements[column]]);
            let is_near = reach.intersection(measurement.detection.rect).area() > 0.0;
            let evidence = is_near.then(|| evidence(&targets[target], measurement, run.detector));
            evidence.flatten().map_or(0.0, |evidence| prior + evidence)
        });
        for (row, column) in pairs {
            owners[measurements[column]] = Some(free[row].0);
            is_taken[free[row].0] = true;
        }
    }
    owners
}

/// The part of the picture that a sighting of this target would touch.
fn reach(target: &Target) -> Rect {
    let filter = target.filter();
    let (rect, shown) = (filter.rect(), target.rect());
    let slack = (REACH * filter.doubt()).min(MOST_REACH) * filter.size()
        + (rect.centre() - shown.centre()).length();
    Rect::around(
        rect.centre(),
        rect.width + 2.0 * slack,
        rect.height + 2.0 * slack,
    )
}

/// What speaks for a pair, less what speaks against it. `None` rules it out.
fn evidence(target: &Target, measurement: &Measurement, detector: usize) -> Option<f32> {
    let detection = &measurement.detection;
    let filter = target.filter_for(detection.rect);
    let overlap = filter.rect().iou(detection.rect);
    let mut evidence = OVERLAP_WEIGHT * (overlap - 0.5)
        + SCORE_WEIGHT * (detection.score.min(1.0) - 1.0)
        - filter.misfit(detection.rect);
    if target.label != detection.label {
        if target.detector != detector || overlap < RELABELLED_OVERLAP {
            return None;
        }
        evidence -= RELABELLED;
    }
    if let (Some(look), Some(appearance)) = (&target.look, &measurement.appearance) {
        evidence += (LIKENESS_WEIGHT * (look.likeness(appearance) - USUAL_LIKENESS))
            .max(-MOST_AGAINST_COLOURS);
    }
    if target.is_missed() || target.id.is_none() {
        evidence -= DOUBTFUL;
    }
    Some(evidence)
}
