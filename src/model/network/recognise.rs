//! Recognises a detector's family from its file, before it has run.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::family::{Family, FamilyKind};
use super::hugging_face;
use super::inputs::{InputSizing, SIZES_INPUT};
use super::labels::Labels;
use super::onnx::{GraphInfo, TensorInfo};
use super::options::Layout;
use super::pixels::{self, IMAGENET};
use super::yolo::{Clues, SUPPORTED_FAMILIES};
use crate::geometry::Size;
use crate::ops::letterbox::{self, Resampling};
use crate::ops::nms::Scoring;

const DEFAULT_SIZE: InputSizing = InputSizing::Fixed(Size::new(640, 640));

/// The metadata that RF-DETR's exporter leaves in its files.
#[derive(Default, Deserialize)]
#[serde(default)]
struct RfDetrNote {
    means: Option<[f32; 3]>,
    stds: Option<[f32; 3]>,
    resize_antialias: bool,
    class_id_to_name: BTreeMap<u32, String>,
}

pub fn family_of(file: &Path, graph: &GraphInfo, stated: Option<Layout>) -> Result<Family> {
    let named = |names: &[&str]| {
        let has = |name: &&str| graph.outputs.iter().any(|output| output.name == *name);
        let has_all = names.iter().all(has);
        has_all.then(|| names.iter().map(|&name| name.into()).collect())
    };
    let task = graph.note("task");
    ensure!(
        matches!(task, "" | "detect"),
        "it is not a detector, as its task is {task:?}"
    );
    if let Some(outputs) = named(&["logits", "pred_boxes"]) {
        hugging_face::describe(file, outputs)
    } else if let Some(outputs) = named(&["scores", "boxes", "labels"]) {
        listed(graph, outputs)
    } else if let Some(outputs) = named(&["labels", "dets"]) {
        rf_detr(graph, outputs)
    } else {
        yolo(graph, stated)
    }
}

fn yolo(graph: &GraphInfo, stated: Option<Layout>) -> Result<Family> {
    // YOLOv5 and v7 may also give their feature maps, which have five axes.
    let tables: Vec<_> = graph
        .outputs
        .iter()
        .filter(|output| output.shape.len() != 5)
        .collect();
    // An exporter may leave the shape out.
    let is_table = |output: &&TensorInfo| matches!(output.shape.len(), 0 | 3);
    if !(matches!(tables.len(), 1 | 2) && tables.iter().all(is_table)) {
        let advice = if graph.operators.contains("NonMaxSuppression") {
            "export it without NMS (for YOLOv7, with --grid and without --end2end)"
        } else if tables.is_empty() {
            "export it with its boxes decoded (for YOLOv7, with --grid)"
        } else {
            SUPPORTED_FAMILIES
        };
        bail!(
            "it is not a detector of a known family, as it gives {}; {advice}",
            graph.describe_outputs()
        );
    }
    let sizing = graph.noted_size().map_or(DEFAULT_SIZE, InputSizing::Fixed);
    Ok(Family {
        kind: FamilyKind::Yolo(Clues::new(graph, stated)),
        outputs: tables.iter().map(|output| output.name.clone()).collect(),
        sizing,
        labels: Labels::from_python(graph.note("names"))?,
    })
}

fn listed(graph: &GraphInfo, outputs: Vec<String>) -> Result<Family> {
    // Other families list their boxes under these names too, and want other pixels.
    ensure!(
        graph.inputs.iter().any(|input| input.name == SIZES_INPUT),
        "it is not a detector of a known family, or suppression was exported with it; {SUPPORTED_FAMILIES}"
    );
    // DEIMv2 S to X differ from D-FINE in their backbone, a vision transformer with patches of 16
    // pixels, which is trained on normalised pixels.
    let is_of_transformer = |(name, shape): (&String, &Vec<i64>)| {
        name.contains("dinov3") || matches!(shape[..], [_, 3, 16, 16])
    };
    let pixels = if graph.weights.iter().any(is_of_transformer) {
        pixels::imagenet()
    } else {
        pixels::zero_to_one()
    };
    Ok(Family {
        kind: FamilyKind::Listed {
            classes: graph.bias_len(|name| name.contains("score_head")),
            preprocessing: letterbox::Params {
                resampling: Resampling::Antialiased,
                ..pixels
            },
        },
        outputs,
        sizing: DEFAULT_SIZE,
        labels: None,
    })
}

fn rf_detr(graph: &GraphInfo, outputs: Vec<String>) -> Result<Family> {
    let note: RfDetrNote = match graph.note("rfdetr_inference") {
        "" => RfDetrNote::default(),
        text => serde_json::from_str(text).context("its notes cannot be understood")?,
    };
    let mean = note.means.unwrap_or(IMAGENET.0);
    let deviation = note.stds.unwrap_or(IMAGENET.1);
    let preprocessing = letterbox::Params {
        resampling: Resampling::bilinear(note.resize_antialias),
        ..pixels::normalising(1.0 / 255.0, mean, deviation)
    };
    Ok(Family {
        kind: FamilyKind::Queries(Scoring::Sigmoid, preprocessing),
        outputs,
        sizing: DEFAULT_SIZE,
        labels: Labels::numbered(note.class_id_to_name)?,
    })
}
