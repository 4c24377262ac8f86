//! A detector's model family, which gives its preprocessing and the layout of its outputs.

use anyhow::{Result, bail, ensure};

use super::inputs::InputSizing;
use super::labels::Labels;
use super::table::TrialOutput;
use super::yolo::{self, COCO_CLASSES, Clues};
use crate::geometry::Size;
use crate::ops::letterbox;
use crate::ops::nms::{BoxEncoding, OutputHead, Scoring, StridedView};

#[derive(Clone, Copy, Debug)]
pub enum FamilyKind {
    /// Outputs whose layout only a trial run shows.
    Yolo(Clues),
    /// Logits and a box for each query.
    Queries(Scoring, letterbox::Params),
    /// The exports of RT-DETR's, D-FINE's and DEIM's makers, which list scores, boxes and classes.
    Listed {
        classes: Option<usize>,
        preprocessing: letterbox::Params,
    },
}

/// What the file and its companions say, before the network has run.
#[derive(Clone, Debug)]
pub struct Family {
    pub kind: FamilyKind,
    /// The outputs that are read, in the order that [`OutputHead`] numbers them.
    pub outputs: Vec<String>,
    /// For a file that has a dynamic input size.
    pub sizing: InputSizing,
    pub labels: Option<Labels>,
}

/// How to feed a network at one input size, and how to read its outputs.
#[derive(Clone, Copy, Debug)]
pub struct Interface {
    pub head: OutputHead,
    pub preprocessing: letterbox::Params,
    /// The score from which a detection is usually right. Families calibrate their scores
    /// differently.
    pub default_threshold: f32,
}

impl Family {
    /// `named` is how many classes have names.
    pub fn interface(
        &self,
        input_size: Size,
        outputs: &[TrialOutput],
        named: Option<usize>,
    ) -> Result<Interface> {
        let is_all_nan = |output: &TrialOutput| {
            !output.values.is_empty() && output.values.iter().all(|value| value.is_nan())
        };
        ensure!(
            !outputs.iter().any(is_all_nan),
            "its output is NaN: its weights are damaged, or it overflows in FP16"
        );
        let shapes: Vec<&[usize]> = outputs.iter().map(|output| &output.shape[..]).collect();
        let head = |scoring, boxes, rows: usize, classes: usize| OutputHead {
            scoring,
            boxes,
            rows: rows as u32,
            classes: classes as u32,
            input_size,
            coordinates: StridedView::by_rows(1, 4),
            scores: StridedView::by_rows(0, 1),
            extra: StridedView::default(),
            iou_threshold: 1.0,
        };
        let (head, preprocessing) = match (self.kind, &shapes[..]) {
            (FamilyKind::Yolo(clues), _) => {
                let trial = yolo::Trial {
                    clues,
                    input_size,
                    outputs,
                    named,
                };
                trial.recognise()?
            }
            (
                FamilyKind::Queries(scoring, preprocessing),
                &[&[rows, logits @ (1..)], &[boxes, 4]],
            ) if rows == boxes => {
                let classes = logits - usize::from(scoring == Scoring::Softmax);
                let head = OutputHead {
                    scores: StridedView::by_rows(0, logits as u32),
                    ..head(scoring, BoxEncoding::Fractions, rows, classes)
                };
                (head, preprocessing)
            }
            (
                FamilyKind::Listed {
                    classes,
                    preprocessing,
                },
                &[&[rows], &[boxes, 4], &[labels]],
            ) if rows == boxes && rows == labels => {
                let classes = classes.or(named).unwrap_or(COCO_CLASSES);
                let head = OutputHead {
                    extra: StridedView::by_rows(2, 1),
                    ..head(Scoring::Listed, BoxEncoding::Corners, rows, classes)
                };
                (head, preprocessing)
            }
            _ => bail!(yolo::unknown_shapes(outputs, input_size)),
        };
        let default_threshold = match self.kind {
            FamilyKind::Yolo(_) => 0.4,
            FamilyKind::Queries(Scoring::Softmax, _) => 0.8,
            FamilyKind::Queries(..) | FamilyKind::Listed { .. } => 0.5,
        };
        Ok(Interface {
            head,
            preprocessing,
            default_threshold,
        })
    }
}
