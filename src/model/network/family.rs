//! Recognises a detector's model family, and gives its preprocessing and output layout.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::labels::Labels;
use super::onnx::GraphInfo;
use super::{InputSizing, hugging_face};
use crate::geometry::Size;
use crate::ops::letterbox::{self, Fit};
use crate::ops::nms::{BoxEncoding, OutputHead, Scoring, StridedView};

/// The mean and the standard deviation of ImageNet's red, green and blue.
pub const IMAGENET: ([f32; 3], [f32; 3]) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
const SUPPORTED_FAMILIES: &str =
    "sightd knows YOLOX, YOLOv8 and v11, DETR, RT-DETR, D-FINE and RF-DETR";
const DEFAULT_SIZE: InputSizing = InputSizing::Fixed(Size::new(640, 640));
/// The grey that both kinds of YOLO are padded with.
const YOLO_PADDING: f32 = 114.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FamilyKind {
    /// One table, whose shape tells YOLOX from Ultralytics' YOLO. Only a YOLOX that decodes its
    /// own boxes has an exponential in it.
    Yolo { has_exp: bool },
    /// Logits and a box for each query.
    Queries(Scoring),
    /// The exports of RT-DETR's and D-FINE's makers, which list scores, boxes and classes.
    Listed { classes: Option<usize> },
}

/// What the file and its companions say, before the network has run.
#[derive(Clone, Debug)]
pub struct Family {
    pub kind: FamilyKind,
    /// The outputs that are read, in the order that [`OutputHead`] numbers them.
    pub outputs: Vec<String>,
    /// For a file that has a dynamic input size.
    pub sizing: InputSizing,
    /// `None` where it follows from the shape of the output.
    pub preprocessing: Option<letterbox::Params>,
    pub labels: Option<Labels>,
}

/// The metadata that RF-DETR's exporter leaves in its files.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RfDetrNote {
    means: Option<[f32; 3]>,
    stds: Option<[f32; 3]>,
    resize_antialias: bool,
    class_id_to_name: BTreeMap<u32, String>,
}

/// Maps each colour to `(colour * scale - mean) / deviation`.
pub fn normalising(scale: f32, mean: [f32; 3], deviation: [f32; 3]) -> letterbox::Params {
    letterbox::Params {
        gain: deviation.map(|deviation| scale / deviation),
        bias: std::array::from_fn(|plane| -mean[plane] / deviation[plane]),
        ..letterbox::Params::RGB
    }
}

fn zero_to_one() -> letterbox::Params {
    normalising(1.0 / 255.0, [0.0; 3], [1.0; 3])
}

impl Family {
    pub fn recognise(file: &Path, graph_info: &GraphInfo) -> Result<Self> {
        let named = |names: &[&str]| {
            let has = |name: &&str| graph_info.outputs.iter().any(|output| output.name == *name);
            let has_all = names.iter().all(has);
            has_all.then(|| names.iter().map(|&name| name.into()).collect())
        };
        if let Some(task) = graph_info
            .metadata
            .get("task")
            .filter(|&task| task != "detect")
        {
            bail!("it is not a detector, as its task is {task:?}");
        }
        if let Some(outputs) = named(&["logits", "pred_boxes"]) {
            hugging_face::describe(file, outputs)
        } else if let Some(outputs) = named(&["scores", "boxes", "labels"]) {
            Self::listed(graph_info, outputs)
        } else if let Some(outputs) = named(&["labels", "dets"]) {
            Self::rf_detr(graph_info, outputs)
        } else if let [output] = &graph_info.outputs[..]
            && matches!(output.shape.len(), 0 | 3)
        {
            Self::yolo(graph_info, vec![output.name.clone()])
        } else {
            let outputs: Vec<_> = graph_info.outputs.iter().map(ToString::to_string).collect();
            bail!(
                "it is not a detector of a known family, as it gives {}; {SUPPORTED_FAMILIES}",
                outputs.join(" and ")
            )
        }
    }

    fn yolo(graph_info: &GraphInfo, outputs: Vec<String>) -> Result<Self> {
        let note = |key: &str| graph_info.metadata.get(key).map_or("", String::as_str);
        Ok(Self {
            kind: FamilyKind::Yolo {
                has_exp: graph_info.operators.contains("Exp"),
            },
            outputs,
            sizing: serde_json::from_str(note("imgsz"))
                .map_or(DEFAULT_SIZE, |[height, width]: [u32; 2]| {
                    InputSizing::Fixed(Size::new(width, height))
                }),
            preprocessing: None,
            labels: Labels::from_python(note("names"))?,
        })
    }

    fn listed(graph_info: &GraphInfo, outputs: Vec<String>) -> Result<Self> {
        // Other families list their boxes under these names too, and want other pixels.
        let takes_sizes = graph_info
            .inputs
            .iter()
            .any(|input| input.name == super::SIZES_INPUT);
        ensure!(
            takes_sizes,
            "it is not a detector of a known family, or suppression was exported with it; {SUPPORTED_FAMILIES}"
        );
        let mut weights = graph_info.weights.iter();
        let bias = weights.find(|(name, _)| name.contains("score_head") && name.ends_with("bias"));
        Ok(Self {
            kind: FamilyKind::Listed {
                classes: bias.and_then(|(_, shape)| (*shape.first()?).try_into().ok()),
            },
            outputs,
            sizing: DEFAULT_SIZE,
            preprocessing: Some(letterbox::Params {
                antialias: true,
                ..zero_to_one()
            }),
            labels: None,
        })
    }

    fn rf_detr(graph_info: &GraphInfo, outputs: Vec<String>) -> Result<Self> {
        let note = graph_info
            .metadata
            .get("rfdetr_inference")
            .map_or("{}", String::as_str);
        let note: RfDetrNote =
            serde_json::from_str(note).context("its notes cannot be understood")?;
        let (mean, deviation) = (
            note.means.unwrap_or(IMAGENET.0),
            note.stds.unwrap_or(IMAGENET.1),
        );
        Ok(Self {
            kind: FamilyKind::Queries(Scoring::Sigmoid),
            outputs,
            sizing: DEFAULT_SIZE,
            preprocessing: Some(letterbox::Params {
                antialias: note.resize_antialias,
                ..normalising(1.0 / 255.0, mean, deviation)
            }),
            labels: Labels::numbered(note.class_id_to_name)?,
        })
    }

    /// The layout of outputs that have these shapes, less the batch, for an input of `input_size`.
    /// `named` is how many classes have names, for the one kind whose outputs do not tell.
    pub fn head(
        &self,
        input_size: Size,
        shapes: &[&[usize]],
        named: Option<usize>,
    ) -> Result<OutputHead> {
        let by_rows = |output, first, row_step: usize| StridedView {
            output,
            first,
            row_step: row_step as u32,
            column_step: 1,
        };
        let head = |scoring,
                    boxes,
                    rows: usize,
                    classes: usize,
                    [scores, coordinates, extra]: [StridedView; 3]| OutputHead {
            scoring,
            boxes,
            rows: rows as u32,
            classes: classes as u32,
            input_size,
            coordinates,
            scores,
            extra,
            iou_threshold: match scoring {
                Scoring::Objectness => 0.65,
                Scoring::Best => 0.7,
                _ => 1.0,
            },
        };
        let is_grid = |rows| {
            [3, 4]
                .map(|levels| OutputHead::grid_rows(input_size, levels))
                .contains(&rows)
        };
        // Ultralytics has variants with a grid of 4 pixels as well.
        let has_anchors = |rows: usize| {
            is_grid(rows) || is_grid(rows.saturating_sub(input_size.div_ceil(4).area()))
        };
        Ok(match (self.kind, shapes) {
            (FamilyKind::Yolo { has_exp }, &[&[rows, columns @ (6..)]]) if is_grid(rows) => {
                let boxes = if has_exp {
                    BoxEncoding::Centre
                } else {
                    BoxEncoding::Grid
                };
                head(
                    Scoring::Objectness,
                    boxes,
                    rows,
                    columns - 5,
                    [5, 0, 4].map(|first| by_rows(0, first, columns)),
                )
            }
            (FamilyKind::Yolo { .. }, &[&[columns @ (5..), rows]]) if has_anchors(rows) => {
                let column_step = rows as u32;
                let from = |column| StridedView {
                    output: 0,
                    first: column * column_step,
                    row_step: 1,
                    column_step,
                };
                head(
                    Scoring::Best,
                    BoxEncoding::Centre,
                    rows,
                    columns - 4,
                    [4, 0, 0].map(from),
                )
            }
            (FamilyKind::Queries(scoring), &[&[rows, logits @ (1..)], &[boxes, 4]])
                if rows == boxes =>
            {
                let tables = [
                    by_rows(0, 0, logits),
                    by_rows(1, 0, 4),
                    StridedView::default(),
                ];
                head(
                    scoring,
                    BoxEncoding::Fractions,
                    rows,
                    logits - usize::from(scoring == Scoring::Softmax),
                    tables,
                )
            }
            (FamilyKind::Listed { classes }, &[&[rows], &[boxes, 4], &[labels]])
                if rows == boxes && rows == labels =>
            {
                let tables = [by_rows(0, 0, 1), by_rows(1, 0, 4), by_rows(2, 0, 1)];
                head(
                    Scoring::Listed,
                    BoxEncoding::Corners,
                    rows,
                    classes.or(named).unwrap_or(80),
                    tables,
                )
            }
            _ => bail!(
                "it is not a detector of a known family, as it gives {shapes:?} for a picture of {input_size}; {SUPPORTED_FAMILIES}"
            ),
        })
    }

    pub fn preprocessing(&self, head: &OutputHead) -> letterbox::Params {
        self.preprocessing.unwrap_or(match head.scoring {
            Scoring::Objectness => letterbox::Params {
                fit: Fit::TopLeft,
                bgr: true,
                padding: YOLO_PADDING,
                ..letterbox::Params::RGB
            },
            _ => letterbox::Params {
                fit: Fit::Centre,
                padding: YOLO_PADDING / 255.0,
                ..zero_to_one()
            },
        })
    }
}
