//! The models that have a name of their own. Each is one file on the Hugging Face Hub, pinned by its
//! commit and its SHA-256.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow};

use super::family::{Family, FamilyKind};
use super::hub::PinnedFile;
use super::inputs::InputSizing;
use super::labels::Labels;
use super::pixels;
use crate::geometry::Size;
use crate::ops::letterbox;
use crate::ops::nms::Scoring;

pub struct BuiltIn {
    pub name: &'static str,
    pub summary: &'static str,
    pub licence: &'static str,
    /// An ONNX file, or the safetensors that `graph` points into.
    pub file: PinnedFile,
    /// From deploy/weightless-graph.py, for a repository that has no ONNX file.
    pub(super) graph: Option<&'static [u8]>,
    detector: QueryDetector,
}

/// A DETR of COCO's classes, numbered by their ids, that takes stretched and normalised RGB.
struct QueryDetector {
    scoring: Scoring,
    sizing: InputSizing,
    antialias: bool,
}

const fn rf_detr(side: u32) -> QueryDetector {
    QueryDetector {
        scoring: Scoring::Sigmoid,
        sizing: InputSizing::Fixed(Size::new(side, side)),
        antialias: false,
    }
}

/// The first is the default.
pub static BUILT_INS: [BuiltIn; 3] = [
    BuiltIn {
        name: "rf-detr-nano",
        summary: "RF-DETR Nano at 384x384; the default",
        licence: "Apache-2.0",
        file: PinnedFile {
            repo: "onnx-community/rfdetr_nano-ONNX",
            commit: "eae21cee0687a91bcf9fa071605c48d7705d2d91",
            name: "onnx/model.onnx",
            bytes: 108_074_865,
            sha256: "9cbac6b11ce34a03034e4d5a24cfac5f18632fd6761d1311dd640232088d7fee",
        },
        graph: None,
        detector: rf_detr(384),
    },
    BuiltIn {
        name: "rf-detr-small",
        summary: "RF-DETR Small at 512x512; more accurate",
        licence: "Apache-2.0",
        file: PinnedFile {
            repo: "onnx-community/rfdetr_small-ONNX",
            commit: "63463b68b200177d1fea7015f11f3cebb0ba4eeb",
            name: "onnx/model.onnx",
            bytes: 114_680_416,
            sha256: "121cc1476a7b69d865ca4bdc2bca59a3239020d227e4c3f35a811bef81aeb7f1",
        },
        graph: None,
        detector: rf_detr(512),
    },
    BuiltIn {
        name: "detr",
        summary: "DETR ResNet-50 at up to 1333x800; slower",
        licence: "Apache-2.0",
        file: PinnedFile {
            repo: "facebook/detr-resnet-50",
            commit: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
            name: "model.safetensors",
            bytes: 166_587_896,
            sha256: "830f5e2eeaada8c8c8281779dcc8ab12833972eb8514ed0a35be6c1d4420ad81",
        },
        graph: Some(include_bytes!("graphs/detr.onnx.gz")),
        detector: QueryDetector {
            scoring: Scoring::Softmax,
            sizing: InputSizing::Edges {
                shortest: 800,
                longest: 1333,
            },
            antialias: true,
        },
    },
];

impl BuiltIn {
    pub fn default_detector() -> &'static Self {
        &BUILT_INS[0]
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_INS.iter().find(|model| model.name == name)
    }

    pub fn names() -> impl Iterator<Item = &'static str> {
        BUILT_INS.iter().map(|model| model.name)
    }

    /// Known without a download.
    pub fn labels(&self) -> Labels {
        Labels::coco_by_id()
    }

    /// Its file, downloaded first if it is not in the cache.
    pub(super) fn fetch(&self) -> Result<PathBuf> {
        self.file.fetch().map_err(|error| {
            let others: Vec<_> = Self::names().filter(|&name| name != self.name).collect();
            anyhow!(
                "{error:#}; the other built-in models are {} (choose one with --model, or with `model` in the config)",
                others.join(" and ")
            )
        })
    }

    pub(super) fn family(&self) -> Family {
        let preprocessing = letterbox::Params {
            antialias: self.detector.antialias,
            ..pixels::imagenet()
        };
        Family {
            kind: FamilyKind::Queries(self.detector.scoring, preprocessing),
            outputs: vec!["logits".into(), "pred_boxes".into()],
            sizing: self.detector.sizing,
            labels: Some(self.labels()),
        }
    }
}

impl PartialEq for BuiltIn {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}

impl fmt::Debug for BuiltIn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)
    }
}
