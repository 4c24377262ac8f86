//! Which of a model's detections one detector reports, and under which labels.

use std::collections::BTreeSet;

use crate::geometry::Rect;
use crate::model::network::Labels;
use crate::object::{Detection, Label, LabelThresholds};
use crate::ops::nms::ScoredBox;

/// A network's detections are kept down to this fraction of the threshold. The tracker continues
/// tracks with the weak ones, as ByteTrack's second association pass does.
const LOW_SCORE_FRACTION: f32 = 0.25;
/// Boxes of two classes that were renamed alike are one object if their IoU exceeds this.
const MERGED_IOU: f32 = 0.7;

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    threshold: f32,
    label_thresholds: LabelThresholds,
    labels: Labels,
    class_mask: Vec<u8>,
    /// Whether two classes have one label.
    merges_classes: bool,
}

impl Filter {
    /// A class that has no name in `labels` is not reported.
    pub(super) fn new(threshold: f32, label_thresholds: LabelThresholds, labels: Labels) -> Self {
        let classes = 0..labels.classes() as u32;
        Self {
            threshold,
            label_thresholds,
            class_mask: classes
                .map(|class| labels.get(class).is_some().into())
                .collect(),
            merges_classes: BTreeSet::from_iter(labels.names()).len() < labels.names().count(),
            labels,
        }
    }

    /// Reports everything as `label`, for a detector with one class and no threshold.
    pub fn single(label: Label) -> Self {
        Self::new(0.0, LabelThresholds::default(), Labels::single(label))
    }

    /// The lowest score that starts a track, for a label without a threshold of its own. Weaker
    /// detections are reported too.
    pub fn threshold(&self) -> f32 {
        self.threshold
    }

    pub fn label_thresholds(&self) -> &LabelThresholds {
        &self.label_thresholds
    }

    pub fn threshold_of(&self, label: &str) -> f32 {
        self.label_thresholds
            .get(label)
            .copied()
            .unwrap_or(self.threshold)
    }

    /// Every label that is reported, once.
    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        let mut seen = BTreeSet::new();
        self.labels.names().filter(move |&label| seen.insert(label))
    }

    /// Only scores above this enter non-maximum suppression.
    pub(super) fn min_score(&self) -> f32 {
        let thresholds = self.label_thresholds.values().copied();
        thresholds.fold(self.threshold, f32::min) * LOW_SCORE_FRACTION
    }

    /// For each class, 1 if it is reported and 0 if not.
    pub(super) fn class_mask(&self) -> &[u8] {
        &self.class_mask
    }

    /// `None` if the class is not reported.
    pub(super) fn detection(&self, class: u32, score: f32, rect: Rect) -> Option<Detection> {
        let label = self.labels.get(class)?.clone();
        Some(Detection { label, score, rect })
    }

    /// The reported ones among `boxes`, which are sorted by descending score.
    pub(super) fn detections(&self, boxes: &[ScoredBox]) -> Vec<Detection> {
        let mut kept: Vec<(u32, Detection)> = Vec::new();
        for &ScoredBox { rect, score, class } in boxes {
            let Some(found) = self.detection(class, score, rect) else {
                continue;
            };
            // NMS has compared the boxes only within each class.
            let repeats = |(other_class, other): &(u32, Detection)| {
                *other_class != class
                    && other.label == found.label
                    && other.rect.iou(rect) > MERGED_IOU
            };
            let is_duplicate = self.merges_classes && kept.iter().any(repeats);
            if !is_duplicate && score > self.threshold_of(&found.label) * LOW_SCORE_FRACTION {
                kept.push((class, found));
            }
        }
        kept.into_iter().map(|(_, detection)| detection).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::model::network::BuiltIn;

    #[test]
    fn classes_that_are_renamed_alike_give_one_box_and_share_a_threshold() {
        let (car, bus, truck) = (3, 6, 8);
        let rename = ["bus", "truck"]
            .map(|old| (old.into(), "lorry".into()))
            .into();
        let labels = BuiltIn::default_detector()
            .labels()
            .select(&[], &rename)
            .unwrap();
        let filter = Filter::new(0.8, BTreeMap::from([("lorry".into(), 0.4)]).into(), labels);
        assert_eq!(filter.min_score(), 0.1);
        assert_eq!(
            filter.labels().filter(|label| &***label == "lorry").count(),
            1
        );
        let boxes = [
            (truck, 0.0, 0.9),
            (car, 0.0, 0.8),
            (bus, 1.0, 0.7),
            (bus, 50.0, 0.15),
            (car, 50.0, 0.15),
        ];
        let boxes = boxes.map(|(class, x, score)| ScoredBox {
            rect: Rect::new(x, 0.0, 20.0, 20.0),
            score,
            class,
        });
        let found = filter.detections(&boxes);
        let found: Vec<_> = found.iter().map(|one| (&*one.label, one.score)).collect();
        assert_eq!(found, [("lorry", 0.9), ("car", 0.8), ("lorry", 0.15)]);
    }
}
