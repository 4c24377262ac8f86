//! Decides which sighting is which object.

use super::assign::best_pairs;
use super::target::Target;
use crate::geometry::Rect;
use crate::object::{DetectorRun, Sighting};

/// The least overlap of a confident sighting with its object.
const LEAST_OVERLAP: f32 = 0.2;
/// The least overlap of a weak sighting, which is often a part of something, or nothing.
const LEAST_WEAK_OVERLAP: f32 = 0.45;
/// The least overlap of a sighting under another label.
const LEAST_RELABELLED_OVERLAP: f32 = 0.6;
/// The most that boxes are widened on each side for doubt about the position, in box sizes.
const MOST_SLACK: f32 = 0.5;
/// Colours more alike than this speak for a pair, and others against it.
const USUAL_LIKENESS: f32 = 0.8;
const LIKENESS_WEIGHT: f32 = 1.5;

/// For each sighting, the index of its target: the confident ones choose first, then the weak.
pub fn associate(targets: &[Target], run: &DetectorRun, threshold: f32) -> Vec<Option<usize>> {
    let mut owners = vec![None; run.sightings.len()];
    for confident in [true, false] {
        let sightings: Vec<usize> = (0..owners.len())
            .filter(|&index| (run.sightings[index].detection.score >= threshold) == confident)
            .collect();
        let free: Vec<usize> = (0..targets.len())
            .filter(|&index| confident || targets[index].id.is_some())
            .filter(|&index| !owners.contains(&Some(index)))
            .collect();
        let pairs = best_pairs(free.len(), sightings.len(), |row, column| {
            let (target, sighting) = (&targets[free[row]], &run.sightings[sightings[column]]);
            affinity(target, sighting, run.detector, confident)
        });
        for (row, column) in pairs {
            owners[sightings[column]] = Some(free[row]);
        }
    }
    owners
}

/// Above zero where the two may be the same object, and the greater the likelier.
fn affinity(target: &Target, sighting: &Sighting, detector: usize, confident: bool) -> f32 {
    let detection = &sighting.detection;
    let slack = target.filter.doubt().min(MOST_SLACK) * target.filter.size();
    let overlap = widened(target.rect(), slack).overlap(widened(detection.rect, slack));
    if overlap <= 0.0 {
        return 0.0;
    }
    let least = match target.label == detection.label {
        true if confident => LEAST_OVERLAP,
        true => LEAST_WEAK_OVERLAP,
        false if target.detector == detector => LEAST_RELABELLED_OVERLAP,
        false => return 0.0,
    };
    let looks = match (&target.look, &sighting.appearance) {
        (Some(look), Some(appearance)) => look.likeness(appearance) - USUAL_LIKENESS,
        _ => 0.0,
    };
    let standing = if target.is_missed() || target.id.is_none() {
        0.7
    } else {
        1.0
    };
    (overlap - least + LIKENESS_WEIGHT * looks * overlap.sqrt()) * standing * detection.score
}

fn widened(rect: Rect, by: f32) -> Rect {
    Rect::around(rect.centre(), rect.width + 2.0 * by, rect.height + 2.0 * by)
}
