//! A text tower in ONNX Runtime. It runs on the CPU, so that a rare query takes no GPU memory.

use anyhow::{Context, Result};
use ort::session::Session;
use ort::session::builder::SessionBuilder;
use ort::value::Tensor;

use super::provider;
use crate::model::network::SessionSource;

pub struct TextSession(Session);

impl TextSession {
    pub fn new(source: SessionSource) -> Result<Self> {
        // ONNX Runtime maps external weights from their file. Folding and prepacking would copy them
        // to the heap; without those, a page is read when it is used, and the kernel can drop it
        // again. Of the token embedding table, only the rows of the tokens seen are ever read.
        let keep_weights_mapped = |builder: SessionBuilder| -> ort::Result<SessionBuilder> {
            Ok(builder
                .with_prepacking(false)?
                .with_disabled_optimizers("ConstantFolding")?)
        };
        let builder = keep_weights_mapped(provider::on_cpu(provider::builder(&[])?)?)?;
        Ok(Self(provider::commit(builder, source)?))
    }

    /// Runs a batch of one, and returns the values of `output`.
    pub fn run(&mut self, inputs: Vec<(&str, Vec<i64>)>, output: &str) -> Result<Vec<f32>> {
        let mut tensors = Vec::new();
        for (name, values) in inputs {
            tensors.push((name, Tensor::from_array(([1, values.len()], values))?));
        }
        let outputs = self.0.run(tensors).context("its text tower fails to run")?;
        Ok(outputs[output].try_extract_tensor::<f32>()?.1.to_vec())
    }
}
