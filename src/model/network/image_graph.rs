//! What ONNX Runtime needs of any network that takes images, whatever its outputs mean.

use std::path::Path;

use anyhow::{Result, ensure};

use super::inputs::{InputSizing, InputSpec, Inputs};
use super::onnx::{Graph, GraphInfo, SessionSource};
use super::options::Precision;
use super::source::ModelSource;
use crate::geometry::Size;

#[derive(Clone, Debug)]
pub struct ImageGraph {
    kind: &'static str,
    graph: Graph,
    inputs: Inputs,
    outputs: Vec<String>,
    prefers_fp16: bool,
    has_own_nms: bool,
}

impl ImageGraph {
    /// `kind` is what the network should be, such as "a detector". Only `outputs` are read.
    pub(super) fn new(
        kind: &'static str,
        source: &ModelSource,
        graph: Graph,
        info: GraphInfo,
        outputs: Vec<String>,
        precision: Option<Precision>,
    ) -> Result<Self> {
        Ok(Self {
            kind,
            graph: Graph {
                converts_to_fp16: precision == Some(Precision::Fp16),
                ..graph
            },
            prefers_fp16: source.built_in().is_some() && precision.is_none(),
            has_own_nms: info.operators.contains("NonMaxSuppression"),
            inputs: Inputs::new(info.inputs, kind)?,
            outputs,
        })
    }

    /// On a GPU, a built-in model runs in FP16 unless a precision is stated.
    pub fn for_gpu(mut self) -> Self {
        self.graph.converts_to_fp16 |= self.prefers_fp16;
        self
    }

    /// The network with a dynamic batch size, if it was exported for one image. It may fail to run,
    /// or mix the images of a batch.
    pub fn with_dynamic_batch(&self) -> Option<Self> {
        (self.inputs.fixed_batch() == Some(1) && !self.has_own_nms).then(|| {
            let mut network = self.clone();
            network.graph.converts_batch = true;
            network.inputs = network.inputs.with_dynamic_batch();
            network
        })
    }

    pub fn in_original_precision(mut self) -> Self {
        self.graph.converts_to_fp16 = false;
        self
    }

    pub fn kind(&self) -> &'static str {
        self.kind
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

    /// The size of the input for an image of this size. A side that the file fixes goes first.
    pub(super) fn input_size(&self, sizing: InputSizing, image: Size) -> Size {
        self.inputs.size(sizing, image)
    }

    /// Fails if `input_size` is out of bounds, or is not the one that the user stated.
    pub(super) fn check_input_size(&self, input_size: Size, stated: Option<Size>) -> Result<()> {
        ensure!(
            stated.is_none_or(|stated| stated == input_size),
            "its input is fixed at {input_size}, so remove `input_size`"
        );
        self.inputs(self.fixed_batch().unwrap_or(1), input_size)?;
        Ok(())
    }

    /// The inputs for a batch, the image first.
    pub fn inputs(&self, batch: usize, input_size: Size) -> Result<Vec<InputSpec>> {
        self.inputs.specs(batch, input_size)
    }

    /// The outputs that are read.
    pub fn outputs(&self) -> &[String] {
        &self.outputs
    }
}
