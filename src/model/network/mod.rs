//! The files of ONNX detectors, classifiers and embedding models: what each takes, and what its
//! outputs mean.

mod built_in;
mod classifier;
mod embedding;
mod family;
mod folder;
mod hub;
mod hugging_face;
mod image_graph;
mod image_processor;
mod inputs;
mod labels;
mod onnx;
mod options;
mod pixels;
mod recognise;
mod source;
mod table;
mod text_tower;
mod vector_network;
mod yolo;

use anyhow::{Context, Result, ensure};

pub use self::built_in::{BUILT_INS, BuiltIn};
pub use self::embedding::{EmbeddingId, embedding_files};
pub use self::family::Interface;
use self::family::{Family, FamilyKind};
pub use self::hub::{cache_folder, show_download_progress};
pub use self::image_graph::ImageGraph;
use self::inputs::InputSizing;
pub use self::inputs::InputSpec;
pub use self::labels::{Labels, require_label};
use self::onnx::Graph;
pub use self::onnx::SessionSource;
pub use self::options::{
    ColourOrder, Layout, ModelOptions, NamedNormalization, Normalization, Precision, Resize,
};
pub use self::source::ModelSource;
pub use self::table::TrialOutput;
pub use self::text_tower::{TextTower, logit_scale};
pub use self::vector_network::{Meaning, VectorNetwork};
use crate::geometry::Size;
use crate::ops::nms::{OutputHead, Scoring};

/// A detector whose files have been found and recognised. Nothing has been run.
#[derive(Clone, Debug)]
pub struct Network {
    pub graph: ImageGraph,
    family: Family,
    options: ModelOptions,
    /// From a label file, which goes before any names in the model.
    file_labels: Option<Labels>,
}

impl Network {
    /// Blocks while it downloads a model from the Hub.
    pub fn open(source: &ModelSource, options: ModelOptions) -> Result<Self> {
        let built_in = source.built_in();
        let known_family = built_in.map(BuiltIn::family).transpose()?;
        let graph = Graph::new(source.locate()?, built_in.and_then(|model| model.graph));
        let info = graph.info()?;
        let (mut family, file_labels) = match known_family {
            Some(family) => (family, None),
            None => (
                recognise::family_of(&graph.file, &info, options.layout)?,
                Labels::beside(&graph.file)?,
            ),
        };
        ensure!(
            options.layout.is_none() || matches!(family.kind, FamilyKind::Yolo(_)),
            "the names of its outputs give its layout, so remove `layout`"
        );
        family.sizing = options.input_size.map_or(family.sizing, InputSizing::Fixed);
        let outputs = family.outputs.clone();
        let network = Self {
            graph: ImageGraph::new(
                "a detector",
                source,
                graph,
                info,
                outputs,
                options.precision,
            )?,
            family,
            options,
            file_labels,
        };
        let input_size = network.input_size(Size::new(1, 1));
        network
            .graph
            .check_input_size(input_size, options.input_size)?;
        Ok(network)
    }

    /// The size of the input for an image of this size.
    pub fn input_size(&self, image: Size) -> Size {
        self.graph.input_size(self.family.sizing, image)
    }

    /// Completes the recognition, from what those outputs were in a trial run.
    pub fn interface(&self, input_size: Size, outputs: &[TrialOutput]) -> Result<Interface> {
        let labels = self.file_labels.as_ref().or(self.family.labels.as_ref());
        let named = labels.map(Labels::classes);
        let mut interface = self.family.interface(input_size, outputs, named)?;
        interface.preprocessing = self.options.preprocessing(interface.preprocessing);
        Ok(interface)
    }

    pub fn labels(&self, head: &OutputHead) -> Result<Labels> {
        let classes = head.classes as usize;
        let file = self.graph.file();
        let (labels, origin) = match (&self.file_labels, &self.family.labels) {
            (Some(listed), _) => (listed.clone(), "the label file beside it"),
            // A fine-tuned RF-DETR has a spare class at the end.
            (None, Some(own)) if head.scoring == Scoring::Sigmoid => {
                (own.clone().padded(classes), "it")
            }
            (None, Some(own)) => (own.clone(), "it"),
            (None, None) => {
                return Labels::coco(classes).with_context(|| {
                    format!(
                        "its {classes} classes have no names; {}",
                        Labels::how_to_name(file)
                    )
                });
            }
        };
        labels.require_classes(classes, origin, file)?;
        Ok(labels)
    }
}
