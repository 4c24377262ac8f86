//! What a Hugging Face folder's config files say about its detector.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail};
use serde::Deserialize;

use super::family::{Family, FamilyKind};
use super::folder::{CONFIG_FILES, config_folder, read_json};
use super::inputs::InputSizing;
use super::labels::Labels;
use super::pixels::{IMAGENET, PixelValues};
use crate::geometry::Size;
use crate::ops::letterbox::{self, Fit, Resampling};
use crate::ops::nms::Scoring;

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
    #[serde(flatten)]
    values: PixelValues,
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
    let config: Config = read_json(&folder.join(CONFIG_FILES[0]))?;
    let preprocessor: Preprocessor = read_json(&folder.join(CONFIG_FILES[1]))?;

    let model_type = config.model_type.as_str();
    let scoring = match model_type {
        "detr" | "table-transformer" | "yolos" => Scoring::Softmax,
        "rt_detr" | "rt_detr_v2" | "d_fine" | "rf_detr" | "conditional_detr" | "dab-detr"
        | "deformable_detr" | "lw_detr" => Scoring::Sigmoid,
        other => bail!("its model_type is {other:?}, which is no detector that sightd knows"),
    };
    let (sizing, fit) = preprocessor.sizing();
    let values = &preprocessor.values;
    let normalises = match model_type {
        // RF-DETR is always trained on normalised pixels. The repositories of onnx-community say
        // otherwise, since they took RT-DETR's preprocessor config.
        "rf_detr" => true,
        "rt_detr" | "rt_detr_v2" | "d_fine" => values.do_normalize.unwrap_or(false),
        _ => values.do_normalize.unwrap_or(true),
    };
    let preprocessing = letterbox::Params {
        fit,
        resampling: Resampling::bilinear(model_type != "rf_detr"),
        ..values.params(normalises, IMAGENET)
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
