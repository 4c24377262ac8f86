//! An ONNX detector's files: which family it is of, what it takes, and what its outputs mean.

mod built_in;
mod family;
mod folder;
mod hub;
mod hugging_face;
mod inputs;
mod labels;
mod onnx;
mod options;
mod pixels;
mod recognise;
mod source;
mod table;
mod yolo;

use std::path::Path;

use anyhow::{Context, Result, ensure};

pub use self::built_in::{BUILT_INS, BuiltIn};
pub use self::family::Interface;
use self::family::{Family, FamilyKind};
pub use self::hub::{cache_folder, show_download_progress};
pub use self::inputs::InputSpec;
use self::inputs::{InputSizing, Inputs};
pub use self::labels::{Labels, require_label};
use self::onnx::Graph;
pub use self::onnx::SessionSource;
pub use self::options::{
    ColourOrder, Layout, ModelOptions, NamedNormalization, Normalization, Precision, Resize,
};
pub use self::source::ModelSource;
pub use self::table::TrialOutput;
use crate::geometry::Size;
use crate::ops::nms::{OutputHead, Scoring};

/// A detector whose files have been found and recognised. Nothing has been run.
#[derive(Clone, Debug)]
pub struct Network {
    graph: Graph,
    inputs: Inputs,
    family: Family,
    options: ModelOptions,
    /// From a label file, which goes before any names in the model.
    file_labels: Option<Labels>,
    is_built_in: bool,
    has_own_nms: bool,
}

impl Network {
    /// Blocks while it downloads a model from the Hub.
    pub fn open(source: &ModelSource, options: ModelOptions) -> Result<Self> {
        let built_in = source.built_in();
        let graph = Graph {
            file: source.locate()?,
            embedded: built_in.and_then(|model| model.graph),
            converts_to_fp16: options.precision == Some(Precision::Fp16),
        };
        let info = graph.info()?;
        let (mut family, file_labels) = match built_in {
            Some(model) => (model.family(), None),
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
        let network = Self {
            has_own_nms: info.operators.contains("NonMaxSuppression"),
            is_built_in: built_in.is_some(),
            inputs: Inputs::new(info.inputs)?,
            graph,
            family,
            options,
            file_labels,
        };
        let input_size = network.input_size(Size::new(1, 1));
        ensure!(
            options.input_size.is_none_or(|stated| stated == input_size),
            "its input is fixed at {input_size}, so remove `input_size`"
        );
        network.inputs(network.fixed_batch().unwrap_or(1), input_size)?;
        Ok(network)
    }

    /// On a GPU, a built-in model runs in FP16 unless a precision is stated.
    pub fn for_gpu(mut self) -> Self {
        self.graph.converts_to_fp16 |= self.is_built_in && self.options.precision.is_none();
        self
    }

    /// The file that holds its weights.
    pub fn file(&self) -> &Path {
        &self.graph.file
    }

    pub fn session_source(&self) -> Result<SessionSource<'_>> {
        self.graph.session_source()
    }

    /// An exported NMS is unrolled for the batch size that it was traced with, and silently gives
    /// nothing for any further images.
    pub fn fixed_batch(&self) -> Option<usize> {
        self.inputs.fixed_batch().or(self.has_own_nms.then_some(1))
    }

    /// Whether every run does the same work, as a CUDA graph requires.
    pub fn has_static_shapes(&self) -> bool {
        !self.has_own_nms
    }

    /// The size of the input for an image of this size.
    pub fn input_size(&self, image: Size) -> Size {
        self.inputs.size(self.family.sizing, image)
    }

    /// The inputs for a batch, the image first.
    pub fn inputs(&self, batch: usize, input_size: Size) -> Result<Vec<InputSpec>> {
        self.inputs.specs(batch, input_size)
    }

    /// The outputs that are read.
    pub fn outputs(&self) -> &[String] {
        &self.family.outputs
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
        let file = self.file().with_extension("labels.txt");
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
                        "its {classes} classes have no names; list them, one a line, in {}",
                        file.display()
                    )
                });
            }
        };
        let named = labels.classes();
        ensure!(
            named == classes,
            "it has {classes} classes, but {origin} names {named}; list them, one a line, in {}",
            file.display()
        );
        Ok(labels)
    }
}
