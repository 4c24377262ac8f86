//! A network that gives one vector for an image: a classifier, or an embedding model's image tower.

use std::path::Path;

use anyhow::{Result, ensure};

use super::classifier::Classifier;
use super::embedding::{EmbeddingId, ImageTower};
use super::image_graph::ImageGraph;
use super::image_processor::ImageProcessor;
use super::inputs::InputSizing;
use super::labels::Labels;
use super::options::ModelOptions;
use super::source::ModelSource;
use super::table::TrialOutput;
use crate::geometry::Size;
use crate::ops::letterbox::Params;

/// Its files have been found and recognised. Nothing has been run.
#[derive(Clone, Debug)]
pub struct VectorNetwork {
    pub graph: ImageGraph,
    pub input_size: Size,
    pub preprocessing: Params,
    pub meaning: Meaning,
}

/// What a network's vector holds.
#[derive(Clone, Debug)]
pub enum Meaning {
    Embedding(EmbeddingId),
    Classes {
        labels: Labels,
        /// Where the labels are from, for a message.
        origin: &'static str,
        /// Several classes can apply at once.
        is_multi_label: bool,
    },
}

impl VectorNetwork {
    /// Blocks while it downloads a model from the Hub. `names`, unless empty, replace the model's own.
    pub fn classifier(
        source: &ModelSource,
        options: ModelOptions,
        names: &[String],
    ) -> Result<Self> {
        let found = Classifier::open(source, &options, names)?;
        let meaning = Meaning::Classes {
            labels: found.labels,
            origin: found.origin,
            is_multi_label: found.is_multi_label,
        };
        if let Some(classes) = found.classes {
            meaning.check_len(classes, found.graph.file())?;
        }
        Self::new(found.graph, found.processor, meaning, options)
    }

    /// Blocks while it downloads a model from the Hub.
    pub fn image_tower(source: &ModelSource, options: ModelOptions) -> Result<Self> {
        let only_precision = ModelOptions {
            precision: options.precision,
            ..ModelOptions::default()
        };
        ensure!(
            options == only_precision,
            "an embedding model brings its own preprocessing, so only its `precision` can be set"
        );
        let found = ImageTower::open(source, options.precision)?;
        let meaning = Meaning::Embedding(found.id);
        Self::new(found.graph, found.processor, meaning, options)
    }

    fn new(
        graph: ImageGraph,
        processor: ImageProcessor,
        meaning: Meaning,
        options: ModelOptions,
    ) -> Result<Self> {
        let wanted = options.input_size.unwrap_or(processor.input_size);
        let input_size = graph.input_size(InputSizing::Fixed(wanted), wanted);
        graph.check_input_size(input_size, options.input_size)?;
        Ok(Self {
            preprocessing: options.preprocessing(processor.at(input_size)?),
            graph,
            input_size,
            meaning,
        })
    }

    /// Completes the recognition, from what the output was in a trial run.
    pub fn check(&self, output: &TrialOutput) -> Result<()> {
        let len = output.values.len();
        ensure!(
            output.shape.first() == Some(&len),
            "it is not {}, as it gives {:?} values for an image, and not one vector",
            self.graph.kind(),
            output.shape
        );
        ensure!(
            output.values.iter().all(|value| value.is_finite()),
            "its output is not finite: its weights are damaged, or it overflows in FP16"
        );
        self.meaning.check_len(len, self.graph.file())
    }
}

impl Meaning {
    fn check_len(&self, len: usize, model: &Path) -> Result<()> {
        ensure!(
            len > 1,
            "it gives one number for an image; a classifier has at least two classes"
        );
        match self {
            Self::Embedding(_) => Ok(()),
            Self::Classes { labels, origin, .. } => labels.require_classes(len, origin, model),
        }
    }
}
