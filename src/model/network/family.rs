//! Tells the families of detectors apart, and knows what each takes and gives.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::labels::Labels;
use super::onnx::Outline;
use super::{Sizing, hugging_face};
use crate::geometry::Size;
use crate::ops::decode::{Boxes, Head, Scoring, Table};
use crate::ops::letterbox::{self, Fit};

/// The mean and the deviation of ImageNet's red, green and blue.
pub const IMAGENET: ([f32; 3], [f32; 3]) = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]);
const KNOWN: &str = "sightd knows YOLOX, YOLOv8 and v11, DETR, RT-DETR, D-FINE and RF-DETR";
const USUAL_SIZE: Sizing = Sizing::Fixed(Size::new(640, 640));
/// The grey that both kinds of YOLO are padded with.
const YOLO_PADDING: f32 = 114.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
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
    pub kind: Kind,
    /// The outputs that are read, in the order that [`Head`] numbers them.
    pub outputs: Vec<String>,
    /// For a file that leaves the size of its input free.
    pub sizing: Sizing,
    /// `None` where it follows from the shape of the output.
    pub pixels: Option<letterbox::Params>,
    pub labels: Option<Labels>,
}

/// The note that RF-DETR's exporter leaves in its files.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RfDetrNote {
    means: Option<[f32; 3]>,
    stds: Option<[f32; 3]>,
    resize_antialias: bool,
    class_id_to_name: BTreeMap<u32, String>,
}

/// Takes each colour times `scale`, less `mean`, over `deviation`.
pub fn normalising(scale: f32, mean: [f32; 3], deviation: [f32; 3]) -> letterbox::Params {
    letterbox::Params {
        gain: deviation.map(|deviation| scale / deviation),
        bias: std::array::from_fn(|plane| -mean[plane] / deviation[plane]),
        ..letterbox::Params::PLAIN
    }
}

fn zero_to_one() -> letterbox::Params {
    normalising(1.0 / 255.0, [0.0; 3], [1.0; 3])
}

impl Family {
    pub fn recognise(file: &Path, outline: &Outline) -> Result<Self> {
        let named = |names: &[&str]| {
            let has = |name: &&str| outline.outputs.iter().any(|output| output.name == *name);
            (names.iter().all(has)).then(|| names.iter().map(|&name| name.into()).collect())
        };
        if let Some(task) = outline.notes.get("task").filter(|&task| task != "detect") {
            bail!("it is not a detector, as its task is {task:?}");
        }
        if let Some(outputs) = named(&["logits", "pred_boxes"]) {
            hugging_face::describe(file, outputs)
        } else if let Some(outputs) = named(&["scores", "boxes", "labels"]) {
            Self::listed(outline, outputs)
        } else if let Some(outputs) = named(&["labels", "dets"]) {
            Self::rf_detr(outline, outputs)
        } else if let [output] = &outline.outputs[..]
            && matches!(output.shape.len(), 0 | 3)
        {
            Self::yolo(outline, vec![output.name.clone()])
        } else {
            let outputs: Vec<_> = outline.outputs.iter().map(ToString::to_string).collect();
            bail!(
                "it is not a detector of a known family, as it gives {}; {KNOWN}",
                outputs.join(" and ")
            )
        }
    }

    fn yolo(outline: &Outline, outputs: Vec<String>) -> Result<Self> {
        let note = |key: &str| outline.notes.get(key).map_or("", String::as_str);
        Ok(Self {
            kind: Kind::Yolo {
                has_exp: outline.operators.contains("Exp"),
            },
            outputs,
            sizing: serde_json::from_str(note("imgsz"))
                .map_or(USUAL_SIZE, |[height, width]: [u32; 2]| {
                    Sizing::Fixed(Size::new(width, height))
                }),
            pixels: None,
            labels: Labels::from_python(note("names"))?,
        })
    }

    fn listed(outline: &Outline, outputs: Vec<String>) -> Result<Self> {
        // Other families list their boxes under these names too, and want other pixels.
        let takes_sizes = outline
            .inputs
            .iter()
            .any(|input| input.name == super::SIZES_INPUT);
        ensure!(
            takes_sizes,
            "it is not a detector of a known family, or suppression was exported with it; {KNOWN}"
        );
        let mut weights = outline.weights.iter();
        let bias = weights.find(|(name, _)| name.contains("score_head") && name.ends_with("bias"));
        Ok(Self {
            kind: Kind::Listed {
                classes: bias.and_then(|(_, shape)| (*shape.first()?).try_into().ok()),
            },
            outputs,
            sizing: USUAL_SIZE,
            pixels: Some(letterbox::Params {
                antialias: true,
                ..zero_to_one()
            }),
            labels: None,
        })
    }

    fn rf_detr(outline: &Outline, outputs: Vec<String>) -> Result<Self> {
        let note = outline
            .notes
            .get("rfdetr_inference")
            .map_or("{}", String::as_str);
        let note: RfDetrNote =
            serde_json::from_str(note).context("its notes cannot be understood")?;
        let (mean, deviation) = (
            note.means.unwrap_or(IMAGENET.0),
            note.stds.unwrap_or(IMAGENET.1),
        );
        Ok(Self {
            kind: Kind::Queries(Scoring::Sigmoid),
            outputs,
            sizing: USUAL_SIZE,
            pixels: Some(letterbox::Params {
                antialias: note.resize_antialias,
                ..normalising(1.0 / 255.0, mean, deviation)
            }),
            labels: Labels::numbered(note.class_id_to_name)?,
        })
    }

    /// The layout of outputs that have these shapes, less the batch, for an input of `canvas`.
    /// `named` is how many classes have names, for the one kind whose outputs do not tell.
    pub fn head(&self, canvas: Size, shapes: &[&[usize]], named: Option<usize>) -> Result<Head> {
        let by_rows = |output, first, row_step: usize| Table {
            output,
            first,
            row_step: row_step as u32,
            column_step: 1,
        };
        let head = |scoring,
                    boxes,
                    rows: usize,
                    classes: usize,
                    [scores, coordinates, extra]: [Table; 3]| Head {
            scoring,
            boxes,
            rows: rows as u32,
            classes: classes as u32,
            canvas,
            coordinates,
            scores,
            extra,
            most_overlap: match scoring {
                Scoring::Objectness => 0.65,
                Scoring::Best => 0.7,
                _ => 1.0,
            },
        };
        let is_grid = |rows| {
            [3, 4]
                .map(|levels| Head::grid_rows(canvas, levels))
                .contains(&rows)
        };
        // Ultralytics has variants with a grid of 4 pixels as well.
        let has_anchors =
            |rows: usize| is_grid(rows) || is_grid(rows.saturating_sub(canvas.div_ceil(4).area()));
        Ok(match (self.kind, shapes) {
            (Kind::Yolo { has_exp }, &[&[rows, columns @ (6..)]]) if is_grid(rows) => {
                let boxes = if has_exp { Boxes::Centre } else { Boxes::Grid };
                head(
                    Scoring::Objectness,
                    boxes,
                    rows,
                    columns - 5,
                    [5, 0, 4].map(|first| by_rows(0, first, columns)),
                )
            }
            (Kind::Yolo { .. }, &[&[columns @ (5..), rows]]) if has_anchors(rows) => {
                let column_step = rows as u32;
                let from = |column| Table {
                    output: 0,
                    first: column * column_step,
                    row_step: 1,
                    column_step,
                };
                head(
                    Scoring::Best,
                    Boxes::Centre,
                    rows,
                    columns - 4,
                    [4, 0, 0].map(from),
                )
            }
            (Kind::Queries(scoring), &[&[rows, logits @ (1..)], &[boxes, 4]]) if rows == boxes => {
                let tables = [by_rows(0, 0, logits), by_rows(1, 0, 4), Table::default()];
                head(
                    scoring,
                    Boxes::Fractions,
                    rows,
                    logits - usize::from(scoring == Scoring::Softmax),
                    tables,
                )
            }
            (Kind::Listed { classes }, &[&[rows], &[boxes, 4], &[labels]])
                if rows == boxes && rows == labels =>
            {
                let tables = [by_rows(0, 0, 1), by_rows(1, 0, 4), by_rows(2, 0, 1)];
                head(
                    Scoring::Listed,
                    Boxes::Corners,
                    rows,
                    classes.or(named).unwrap_or(80),
                    tables,
                )
            }
            _ => bail!(
                "it is not a detector of a known family, as it gives {shapes:?} for a picture of {canvas}; {KNOWN}"
            ),
        })
    }

    pub fn pixels(&self, head: &Head) -> letterbox::Params {
        self.pixels.unwrap_or(match head.scoring {
            Scoring::Objectness => letterbox::Params {
                fit: Fit::TopLeft,
                bgr: true,
                padding: YOLO_PADDING,
                ..letterbox::Params::PLAIN
            },
            _ => letterbox::Params {
                fit: Fit::Centre,
                padding: YOLO_PADDING / 255.0,
                ..zero_to_one()
            },
        })
    }
}
