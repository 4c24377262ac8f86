//! Matches a detector run to the targets in two passes, as ByteTrack does: first the high-score
//! detections, then the low-score ones against the targets that are still unmatched.
//!
//! ByteTrack scores a pair by IoU. Here the score is the log-odds that the two are the same object,
//! and each constant below is a term of that sum. A pair is matched only if its score is positive.

use super::assignment::max_weight_matching;
use super::frame::FrameInfo;
use super::is_high_score;
use super::target::Target;
use crate::geometry::Rect;
use crate::object::{DetectorRun, Measurement};

/// Prior log-odds that a high-score detection at a target's predicted box belongs to that target.
const HIGH_SCORE_PRIOR: f32 = 8.5;
/// The same for a low-score detection, which is often a part of an object or a false positive.
const LOW_SCORE_PRIOR: f32 = 3.2;
/// The penalty for a target that is tentative.
const TENTATIVE_PENALTY: f32 = 1.5;
const IOU_WEIGHT: f32 = 1.7;
const SCORE_WEIGHT: f32 = 2.1;
/// The weight of the flow in a detection's box, which separates objects that cross.
const FLOW_WEIGHT: f32 = 0.76;
/// A colour similarity above this raises a pair's score, and one below it lowers the score.
const NEUTRAL_SIMILARITY: f32 = 0.77;
const SIMILARITY_WEIGHT: f32 = 29.0;
/// The cap on the colour penalty. Lighting can change suddenly, so colour alone must not separate a
/// target from a detection that fits it.
const MAX_APPEARANCE_PENALTY: f32 = 3.7;
/// The penalty for a pair without colours, where nothing but geometry can reject a wrong match.
const NO_APPEARANCE_PENALTY: f32 = 1.5;
/// The penalty for a detection whose label differs from the target's.
const OTHER_LABEL_PENALTY: f32 = 3.0;
/// The IoU that such a detection needs.
const MIN_OTHER_LABEL_IOU: f32 = 0.5;
/// Gating: a detection must touch the target's box, widened by this many standard deviations.
const GATE_STD_DEVS: f32 = 3.0;
/// The cap on that margin, in box sizes.
const MAX_GATE_MARGIN: f32 = 1.5;

/// Returns, for each measurement of the run, the index of its target, if it has one.
pub fn associate(targets: &[Target], frame: &FrameInfo, run: &DetectorRun) -> Vec<Option<usize>> {
    let mut matches = vec![None; run.measurements.len()];
    let mut is_matched = vec![false; targets.len()];
    for (is_first_pass, prior) in [(true, HIGH_SCORE_PRIOR), (false, LOW_SCORE_PRIOR)] {
        let measurements: Vec<usize> = (0..matches.len())
            .filter(|&index| is_high_score(&run.measurements[index], run) == is_first_pass)
            .collect();
        let candidates: Vec<(usize, Rect)> = (0..targets.len())
            .filter(|&index| !is_matched[index])
            .map(|index| (index, gate(&targets[index])))
            .collect();
        let pairs = max_weight_matching(candidates.len(), measurements.len(), |row, column| {
            let ((target, gate), measurement) =
                (candidates[row], &run.measurements[measurements[column]]);
            if gate.intersection(measurement.detection.rect).area() > 0.0 {
                log_odds(&targets[target], frame, run, measurement).map_or(0.0, |odds| prior + odds)
            } else {
                0.0
            }
        });
        for (row, column) in pairs {
            matches[measurements[column]] = Some(candidates[row].0);
            is_matched[candidates[row].0] = true;
        }
    }
    matches
}

/// The region that a detection must touch to be considered for this target. It also covers the place
/// where the target may have stopped.
fn gate(target: &Target) -> Rect {
    let filter = target.filter();
    let (rect, stopped) = (
        filter.rect(),
        target.stopped_filter().unwrap_or(filter).rect(),
    );
    let margin = (GATE_STD_DEVS * filter.std_dev()).min(MAX_GATE_MARGIN) * filter.size()
        + (rect.centre() - stopped.centre()).length();
    Rect::around(
        rect.centre(),
        rect.width + 2.0 * margin,
        rect.height + 2.0 * margin,
    )
}

/// The log-odds of a pair, without the prior. `None` means that the pair is impossible.
fn log_odds(
    target: &Target,
    frame: &FrameInfo,
    run: &DetectorRun,
    measurement: &Measurement,
) -> Option<f32> {
    let detection = &measurement.detection;
    let rect = target.measured_rect(frame, run, measurement);
    let filter = target.filter_for(rect);
    let iou = filter.rect().iou(rect);
    let mut log_odds = IOU_WEIGHT * (iou - 0.5) + SCORE_WEIGHT * (detection.score.min(1.0) - 1.0)
        - filter.neg_log_likelihood(rect);
    if let Some(motion) = measurement.motion {
        log_odds -= FLOW_WEIGHT * filter.flow_neg_log_likelihood(frame, motion);
    }
    if target.label != detection.label {
        if target.detector != run.detector || iou < MIN_OTHER_LABEL_IOU {
            return None;
        }
        log_odds -= OTHER_LABEL_PENALTY;
    }
    if let (Some(model), Some(appearance)) = (&target.appearance, &measurement.appearance) {
        log_odds += (SIMILARITY_WEIGHT * (model.similarity(appearance) - NEUTRAL_SIMILARITY))
            .max(-MAX_APPEARANCE_PENALTY)
            * model.confidence();
    } else {
        log_odds -= NO_APPEARANCE_PENALTY;
    }
    if target.id.is_none() {
        log_odds -= TENTATIVE_PENALTY;
    }
    Some(log_odds)
}
