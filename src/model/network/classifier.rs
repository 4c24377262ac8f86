//! Recognises an image classifier's layout: Ultralytics, timm, Hugging Face, or a bare ONNX file.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;

use super::folder::{CONFIG_FILES, config_folder, read_json};
use super::image_graph::ImageGraph;
use super::image_processor::{DEFAULT_SIZE, ImageProcessor, TimmConfig};
use super::labels::{FROM_CONFIG, Labels};
use super::onnx::{Graph, GraphInfo};
use super::options::ModelOptions;
use super::pixels;
use super::source::ModelSource;

const KIND: &str = "an image classifier";

pub struct Classifier {
    pub graph: ImageGraph,
    pub processor: ImageProcessor,
    /// The length of the output, if the file fixes it.
    pub classes: Option<usize>,
    pub labels: Labels,
    /// Where the labels are from, for a message.
    pub origin: &'static str,
    pub is_multi_label: bool,
}

/// What the file's metadata or its config files say.
struct Description {
    processor: ImageProcessor,
    labels: Option<Labels>,
    origin: &'static str,
    is_multi_label: bool,
}

/// The config.json of timm or of `transformers`.
#[derive(Deserialize)]
struct Config {
    pretrained_cfg: Option<TimmConfig>,
    num_classes: Option<usize>,
    label_names: Option<Vec<String>>,
    #[serde(default)]
    id2label: BTreeMap<u32, String>,
    problem_type: Option<String>,
}

impl Classifier {
    pub fn open(source: &ModelSource, options: &ModelOptions, names: &[String]) -> Result<Self> {
        ensure!(
            source.built_in().is_none(),
            "it is not {KIND}; to classify with no network of your own, give prompts"
        );
        ensure!(options.layout.is_none(), "only a detector has a `layout`");
        let graph = Graph::new(source.locate()?, None);
        let (file, info) = (graph.file.clone(), graph.info()?);
        let task = info.note("task");
        ensure!(
            matches!(task, "" | "classify"),
            "it is not {KIND}, as its task is {task:?}"
        );
        let Some(output) = info.vector_output(&["logits"]).cloned() else {
            bail!(
                "it is not {KIND}, as it gives {}, and not one score for each class",
                info.describe_outputs()
            );
        };
        let own = describe(&file, &info, options)?;
        let (labels, origin) = match (Labels::beside(&file)?, own.labels) {
            _ if !names.is_empty() => (Labels::new(names.iter().map(String::as_str)), FROM_CONFIG),
            (Some(listed), _) => (listed, "the label file beside it"),
            (None, Some(labels)) => (labels, own.origin),
            (None, None) => bail!(
                "it is not {KIND}, or its classes have no names; {}",
                Labels::how_to_name(&file)
            ),
        };
        let classes = output.vector_len();
        Ok(Self {
            graph: ImageGraph::new(
                KIND,
                source,
                graph,
                info,
                vec![output.name],
                options.precision,
            )?,
            processor: own.processor,
            classes,
            labels,
            origin,
            is_multi_label: own.is_multi_label,
        })
    }
}

fn describe(file: &Path, info: &GraphInfo, options: &ModelOptions) -> Result<Description> {
    let labels = Labels::from_python(info.note("names"))?;
    let size = info.noted_size().unwrap_or(DEFAULT_SIZE);
    let processor = if info.note("task") == "classify" {
        ImageProcessor::ultralytics(size, pixels::zero_to_one())
    } else if labels.is_some() {
        // YOLOv5's exporter notes no task.
        ImageProcessor::ultralytics(size, pixels::imagenet())
    } else if let Some(folder) = config_folder(file) {
        return describe_folder(folder);
    } else {
        if options.normalization.is_none() {
            tracing::warn!(
                "{} does not say how to prepare an image, so it gets RGB with ImageNet's mean and \
                 deviation; set `normalization` to confirm or change that",
                file.display()
            );
        }
        ImageProcessor::stretching(size, pixels::imagenet())
    };
    Ok(Description {
        processor,
        labels,
        origin: "its metadata",
        is_multi_label: false,
    })
}

fn describe_folder(folder: &Path) -> Result<Description> {
    let config: Config = read_json(&folder.join(CONFIG_FILES[0]))?;
    let mut labels = match &config.label_names {
        Some(names) => Some(Labels::new(names.iter().map(String::as_str))),
        None => Labels::numbered(config.id2label)?,
    };
    let processor = match &config.pretrained_cfg {
        Some(timm) => {
            // timm leaves ImageNet's names out, and recognises them by their number.
            let is_imagenet = |names: &Labels| Some(names.classes()) == config.num_classes;
            labels = labels.or_else(|| Some(Labels::imagenet()).filter(is_imagenet));
            timm.processor()?
        }
        None => ImageProcessor::hugging_face(folder)
            .context("a Hugging Face classifier needs its preprocessor_config.json")?,
    };
    Ok(Description {
        processor,
        labels,
        origin: "its config.json",
        is_multi_label: config.problem_type.as_deref() == Some("multi_label_classification"),
    })
}
