//! Which of a model's detections one detector reports, and under which labels.

use crate::geometry::Rect;
use crate::model::network::Labels;
use crate::object::{Detection, Label};

/// A network's detections are kept down to this fraction of the threshold. The tracker continues
/// tracks with the weak ones, as ByteTrack's second association pass does.
const LOW_SCORE_FRACTION: f32 = 0.25;

#[derive(Clone, Debug, PartialEq)]
pub struct Filter {
    threshold: f32,
    labels: Labels,
    class_mask: Vec<u8>,
}

impl Filter {
    /// A class that has no name in `labels` is not reported.
    pub(super) fn new(threshold: f32, labels: Labels) -> Self {
        let classes = 0..labels.classes() as u32;
        Self {
            threshold,
            class_mask: classes
                .map(|class| labels.get(class).is_some().into())
                .collect(),
            labels,
        }
    }

    /// Reports everything as `label`, for a detector with one class and no threshold.
    pub fn single(label: Label) -> Self {
        Self::new(0.0, Labels::single(label))
    }

    /// The lowest score that starts a track. Weaker detections are reported too.
    pub fn threshold(&self) -> f32 {
        self.threshold
    }

    /// Every label that is reported.
    pub fn labels(&self) -> impl Iterator<Item = &Label> {
        self.labels.names()
    }

    /// Only scores above this enter non-maximum suppression.
    pub(super) fn min_score(&self) -> f32 {
        self.threshold * LOW_SCORE_FRACTION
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
}
