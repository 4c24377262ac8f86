//! The models that have a name of their own. Their files are on the Hugging Face Hub, pinned by
//! commit and SHA-256.

use std::fmt;
use std::path::PathBuf;

use anyhow::{Result, anyhow, bail};

use super::family::{Family, FamilyKind};
use super::hub::PinnedFile;
use super::inputs::InputSizing;
use super::labels::Labels;
use super::pixels;
use crate::geometry::Size;
use crate::ops::letterbox::{self, Resampling};
use crate::ops::nms::Scoring;

pub struct BuiltIn {
    pub name: &'static str,
    pub summary: &'static str,
    pub licence: &'static str,
    /// An ONNX file, or the safetensors that `graph` points into.
    pub file: PinnedFile,
    /// From deploy/weightless-graph.py, for a repository that has no ONNX file.
    pub(super) graph: Option<&'static [u8]>,
    role: Role,
}

enum Role {
    Detector(QueryDetector),
    /// `graph` is the image tower's.
    Embedding(Siglip),
}

/// A SigLIP 2, whose towers share one file of weights.
pub(super) struct Siglip {
    pub input_size: Size,
    pub text_graph: &'static [u8],
    pub tokenizer: PinnedFile,
    /// The factor from a cosine to a logit, as it was learned in training.
    pub logit_scale: f32,
}

/// A DETR of COCO's classes, numbered by their ids, that takes stretched and normalised RGB.
struct QueryDetector {
    scoring: Scoring,
    sizing: InputSizing,
    antialias: bool,
}

const fn rf_detr(side: u32) -> Role {
    Role::Detector(QueryDetector {
        scoring: Scoring::Sigmoid,
        sizing: InputSizing::Fixed(Size::new(side, side)),
        antialias: false,
    })
}

const SIGLIP_REPO: &str = "google/siglip2-base-patch16-224";
const SIGLIP_COMMIT: &str = "75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2";

/// The first is the default detector, and the last is the default embedding model.
pub static BUILT_INS: [BuiltIn; 4] = [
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
        role: rf_detr(384),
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
        role: rf_detr(512),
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
        role: Role::Detector(QueryDetector {
            scoring: Scoring::Softmax,
            sizing: InputSizing::Edges {
                shortest: 800,
                longest: 1333,
            },
            antialias: true,
        }),
    },
    BuiltIn {
        name: "siglip2-base",
        summary: "SigLIP 2 Base at 224x224; for search and prompts",
        licence: "Apache-2.0",
        file: PinnedFile {
            repo: SIGLIP_REPO,
            commit: SIGLIP_COMMIT,
            name: "model.safetensors",
            bytes: 1_500_800_904,
            sha256: "612923381c76ec5a9bed335d1c48827e3f2e506ac31b044b63b2031fadee6a0b",
        },
        graph: Some(include_bytes!("graphs/siglip2-image.onnx.gz")),
        role: Role::Embedding(Siglip {
            input_size: Size::new(224, 224),
            text_graph: include_bytes!("graphs/siglip2-text.onnx.gz"),
            tokenizer: PinnedFile {
                repo: SIGLIP_REPO,
                commit: SIGLIP_COMMIT,
                name: "tokenizer.json",
                bytes: 34_363_039,
                sha256: "cb9140fae3ac5122c972d37adf83e1248471a38147ad76f8215c8872c6fd8322",
            },
            logit_scale: 112.669,
        }),
    },
];

impl BuiltIn {
    pub fn default_detector() -> &'static Self {
        &BUILT_INS[0]
    }

    pub fn default_embedding() -> &'static Self {
        &BUILT_INS[BUILT_INS.len() - 1]
    }

    pub fn named(name: &str) -> Option<&'static Self> {
        BUILT_INS.iter().find(|model| model.name == name)
    }

    /// The detectors' names.
    pub fn names() -> impl Iterator<Item = &'static str> {
        let detectors = BUILT_INS.iter().filter(|model| model.siglip().is_none());
        detectors.map(|model| model.name)
    }

    pub(super) fn siglip(&self) -> Option<&Siglip> {
        match &self.role {
            Role::Embedding(siglip) => Some(siglip),
            Role::Detector(_) => None,
        }
    }

    pub fn files(&self) -> impl Iterator<Item = &PinnedFile> {
        std::iter::once(&self.file).chain(self.siglip().map(|siglip| &siglip.tokenizer))
    }

    pub fn is_cached(&self) -> Result<bool> {
        for file in self.files() {
            if file.cached()?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Known without a download.
    pub fn labels(&self) -> Labels {
        Labels::coco_by_id()
    }

    /// The file of its weights. Whatever is not in the cache is downloaded first.
    pub(super) fn fetch(&self) -> Result<PathBuf> {
        if let Some(siglip) = self.siglip() {
            siglip.tokenizer.fetch()?;
            return self.file.fetch();
        }
        self.file.fetch().map_err(|error| {
            let others: Vec<_> = Self::names().filter(|&name| name != self.name).collect();
            anyhow!(
                "{error:#}; the other built-in models are {} (choose one with --model, or with `model` in the config)",
                others.join(" and ")
            )
        })
    }

    pub(super) fn family(&self) -> Result<Family> {
        let Role::Detector(detector) = &self.role else {
            bail!("it is not a detector but an embedding model, for search and prompts");
        };
        let preprocessing = letterbox::Params {
            resampling: Resampling::bilinear(detector.antialias),
            ..pixels::imagenet()
        };
        Ok(Family {
            kind: FamilyKind::Queries(detector.scoring, preprocessing),
            outputs: vec!["logits".into(), "pred_boxes".into()],
            sizing: detector.sizing,
            labels: Some(self.labels()),
        })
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
