//! An image network's inputs: which ones sightd can fill, and their sizes.

use anyhow::{Context, Result, bail, ensure};

use super::onnx::{BATCH_AXIS, Dimension, TensorInfo};
use crate::geometry::Size;
use crate::ops::tensor::Scalar;

/// The longest side of a network's input.
const MAX_SIDE: usize = 4096;
const MAX_BATCH: usize = 256;
const MASK_INPUT: &str = "pixel_mask";
pub const SIZES_INPUT: &str = "orig_target_sizes";

/// How the size of a network's input is chosen.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InputSizing {
    Fixed(Size),
    /// In the image's own proportions, as large as both limits allow.
    Edges {
        shortest: u32,
        longest: u32,
    },
}

/// One input of a network, with every size decided.
#[derive(Clone, Debug, PartialEq)]
pub struct InputSpec {
    pub name: String,
    pub scalar: Scalar,
    pub shape: Vec<usize>,
    /// The repeating values that it holds until an image is written to it.
    pub fill_pattern: Vec<f32>,
    /// The names of its dynamic dimensions, and the lengths chosen for them.
    pub dimension_overrides: Vec<(String, usize)>,
}

/// The inputs that a file declares. The image comes first.
#[derive(Clone, Debug)]
pub struct Inputs(Vec<TensorInfo>);

impl Inputs {
    /// Puts the image first, and refuses inputs that sightd cannot fill. `kind` is what the
    /// network should be, such as "a detector".
    pub fn new(mut inputs: Vec<TensorInfo>, kind: &str) -> Result<Self> {
        let is_known =
            |tensor: &TensorInfo| [MASK_INPUT, SIZES_INPUT].contains(&tensor.name.as_str());
        inputs.sort_by_key(is_known);
        let is_image = |tensor: &TensorInfo| {
            matches!(
                tensor.shape[..],
                [_, Dimension::Fixed(3) | Dimension::Free(_), _, _]
            ) && matches!(tensor.scalar, Some(Scalar::F32 | Scalar::F16))
        };
        match &inputs[..] {
            [image, others @ ..] if is_image(image) && others.iter().all(is_known) => {
                Ok(Self(inputs))
            }
            _ => {
                let inputs: Vec<_> = inputs.iter().map(ToString::to_string).collect();
                bail!(
                    "it is not {kind} that takes floats of [batch, 3, height, width], as it takes {}",
                    inputs.join(" and ")
                )
            }
        }
    }

    pub fn fixed_batch(&self) -> Option<usize> {
        self.0[0].shape[0].fixed()
    }

    /// The inputs after the graph's batch size of 1 has been made dynamic.
    pub fn with_dynamic_batch(mut self) -> Self {
        let first_axes = self
            .0
            .iter_mut()
            .filter_map(|input| input.shape.first_mut());
        for axis in first_axes.filter(|axis| axis.fixed() == Some(1)) {
            *axis = Dimension::Free(BATCH_AXIS.into());
        }
        self
    }

    /// The size of the input for an image of this size.
    pub fn size(&self, sizing: InputSizing, image: Size) -> Size {
        let wanted = match sizing {
            InputSizing::Fixed(size) => size,
            InputSizing::Edges { shortest, longest } => {
                let (width, height) = (f64::from(image.width), f64::from(image.height));
                let (short, long) = (width.min(height), width.max(height));
                let scale = (f64::from(shortest) / short).min(f64::from(longest) / long);
                // As `transformers` does, the shorter side is rounded and the longer truncated.
                let side = |len: f64| {
                    (len * scale + if len == short { 0.5 } else { 1e-6 }).max(32.0) as u32
                };
                Size::new(side(width), side(height))
            }
        };
        let side = |axis: usize, wanted| {
            self.0[0].shape[axis]
                .fixed()
                .map_or(wanted, |len| len as u32)
        };
        Size::new(side(3, wanted.width), side(2, wanted.height))
    }

    /// The inputs for a batch, the image first.
    pub fn specs(&self, batch: usize, input_size: Size) -> Result<Vec<InputSpec>> {
        let (width, height) = (input_size.width as usize, input_size.height as usize);
        let input = |tensor: &TensorInfo| {
            let (wanted, fill_pattern) = match tensor.name.as_str() {
                MASK_INPUT => (vec![batch, height, width], vec![1.0]),
                // With these sizes the boxes come in the input's pixels, as other families' do.
                SIZES_INPUT => (vec![batch, 2], vec![width as f32, height as f32]),
                _ => (vec![batch, 3, height, width], vec![0.0]),
            };
            let axes = || tensor.shape.iter().zip(wanted.iter().copied());
            let shape: Vec<usize> = axes()
                .map(|(axis, len)| axis.fixed().unwrap_or(len))
                .collect();
            ensure!(
                tensor.shape.len() == wanted.len()
                    && batch <= MAX_BATCH
                    && shape.iter().all(|len| (1..=MAX_SIDE).contains(len)),
                "its input {tensor} would be {shape:?}; the limits are {MAX_BATCH} pictures and {MAX_SIDE} pixels a side"
            );
            let dimension_overrides = axes().filter_map(|(axis, len)| match axis {
                Dimension::Free(name) if !name.is_empty() => Some((name.clone(), len)),
                _ => None,
            });
            Ok(InputSpec {
                name: tensor.name.clone(),
                scalar: tensor.scalar.with_context(|| {
                    format!("its input {tensor} holds neither floats nor 64-bit integers")
                })?,
                dimension_overrides: dimension_overrides.collect(),
                shape,
                fill_pattern,
            })
        };
        self.0.iter().map(input).collect()
    }
}
