//! What a Hugging Face folder's config files say about its detector.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::family::{Family, FamilyKind};
use super::folder::{CONFIG_FILES, config_folder};
use super::inputs::InputSizing;
use super::labels::Labels;
use super::pixels::{IMAGENET, normalising};
use crate::geometry::Size;
use crate::ops::letterbox::{self, Fit};
use crate::ops::nms::Scoring;

const MAX_BYTES: u64 = 16 << 20;

#[derive(Deserialize)]
struct Config {
    model_type: String,
    #[serde(default)]
    id2label: BTreeMap<u32, String>,
}

#[derive(Deserialize)]
struct Preprocessor {
    size: Option<SizeConfig>,
    /// Goes with a `size` that is one number.
    max_size: Option<u32>,
    do_rescale: Option<bool>,
    rescale_factor: Option<f32>,
    do_normalize: Option<bool>,
    image_mean: Option<[f32; 3]>,
    image_std: Option<[f32; 3]>,
    pad_size: Option<Sides>,
}

#[derive(Deserialize)]
struct Sides {
    width: u32,
    height: u32,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum SizeConfig {
    Exact(Sides),
    Within {
        max_width: u32,
        max_height: u32,
    },
    Edges {
        shortest_edge: u32,
        longest_edge: Option<u32>,
    },
    Shortest(u32),
}

/// The family of the model at `file`.
pub fn describe(file: &Path, outputs: Vec<String>) -> Result<Family> {
    let folder = config_folder(file).context(
        "its outputs are those of a Hugging Face detector, whose labels and preprocessing are in \
         config.json and preprocessor_config.json; put those beside it",
    )?;
    let config: Config = read(&folder.join(CONFIG_FILES[0]))?;
    let preprocessor: Preprocessor = read(&folder.join(CONFIG_FILES[1]))?;

    let model_type = config.model_type.as_str();
    let scoring = match model_type {
        "detr" | "table-transformer" | "yolos" => Scoring::Softmax,
        "rt_detr" | "rt_detr_v2" | "d_fine" | "rf_detr" | "conditional_detr" | "dab-detr"
        | "deformable_detr" | "lw_detr" => Scoring::Sigmoid,
        other => bail!("its model_type is {other:?}, which is no detector that sightd knows"),
    };
    let (sizing, fit) = preprocessor.sizing();
    let normalises = match model_type {
        // RF-DETR is always trained on normalised pixels. The repositories of onnx-community say
        // otherwise, since they took RT-DETR's preprocessor config.
        "rf_detr" => true,
        "rt_detr" | "rt_detr_v2" | "d_fine" => preprocessor.do_normalize.unwrap_or(false),
        _ => preprocessor.do_normalize.unwrap_or(true),
    };
    let (mean, deviation) = if normalises {
        (
            preprocessor.image_mean.unwrap_or(IMAGENET.0),
            preprocessor.image_std.unwrap_or(IMAGENET.1),
        )
    } else {
        ([0.0; 3], [1.0; 3])
    };
    let scale = match preprocessor.do_rescale {
        Some(false) => 1.0,
        _ => preprocessor.rescale_factor.unwrap_or(1.0 / 255.0),
    };
    let preprocessing = letterbox::Params {
        fit,
        antialias: model_type != "rf_detr",
        ..normalising(scale, mean, deviation)
    };
    Ok(Family {
        labels: Labels::numbered(config.id2label)?,
        kind: FamilyKind::Queries(scoring, preprocessing),
        outputs,
        sizing,
    })
}

impl Preprocessor {
    fn sizing(&self) -> (InputSizing, Fit) {
        let edges = |shortest, longest: Option<u32>| {
            let longest = longest.unwrap_or(1333).max(shortest);
            (InputSizing::Edges { shortest, longest }, Fit::Stretch)
        };
        let fixed = |width, height, fit| (InputSizing::Fixed(Size::new(width, height)), fit);
        match (&self.size, &self.pad_size) {
            (Some(SizeConfig::Exact(sides)), _) => fixed(sides.width, sides.height, Fit::Stretch),
            (_, Some(sides)) => fixed(sides.width, sides.height, Fit::TopLeft),
            (
                &Some(SizeConfig::Within {
                    max_width,
                    max_height,
                }),
                _,
            ) => fixed(max_width, max_height, Fit::TopLeft),
            (
                &Some(SizeConfig::Edges {
                    shortest_edge,
                    longest_edge,
                }),
                _,
            ) => edges(shortest_edge, longest_edge),
            (&Some(SizeConfig::Shortest(shortest)), _) => edges(shortest, self.max_size),
            (None, _) => edges(800, None),
        }
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let text = crate::text::read(path, MAX_BYTES)?;
    serde_json::from_str(&text).with_context(|| format!("cannot understand {}", path.display()))
}
