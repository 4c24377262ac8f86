//! The outline of an ONNX file: its inputs, outputs, operators and metadata, without the weights.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use prost::bytes::Bytes;
use prost::{DecodeError, Message};

use super::proto::{
    self, DimensionProto, GraphProto, StringStringEntryProto, TensorProto, ValueInfoProto,
};
use crate::geometry::Size;
use crate::ops::tensor::Scalar;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dimension {
    Fixed(usize),
    /// A dynamic dimension, chosen at run time. The name may be empty.
    Free(String),
}

impl Dimension {
    pub fn fixed(&self) -> Option<usize> {
        match self {
            Self::Fixed(len) => Some(*len),
            Self::Free(_) => None,
        }
    }
}

/// An input or an output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TensorInfo {
    pub name: String,
    /// `None` for a type that no network here uses.
    pub scalar: Option<Scalar>,
    pub shape: Vec<Dimension>,
}

impl TensorInfo {
    /// The length of the axis after the batch, if the file fixes it.
    pub fn vector_len(&self) -> Option<usize> {
        self.shape.get(1)?.fixed()
    }
}

impl fmt::Display for TensorInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = |axis: &Dimension| axis.fixed().map_or("?".into(), |len| len.to_string());
        let shape: Vec<_> = self.shape.iter().map(len).collect();
        write!(f, "{:?} [{}]", self.name, shape.join(", "))
    }
}

#[derive(Debug, Default)]
pub struct GraphInfo {
    pub inputs: Vec<TensorInfo>,
    pub outputs: Vec<TensorInfo>,
    pub operators: BTreeSet<String>,
    /// The shape of each weight, by name.
    pub weights: BTreeMap<String, Vec<i64>>,
    /// The other files that hold weights, by their names beside this one.
    pub external_files: BTreeSet<String>,
    pub metadata: BTreeMap<String, String>,
}

impl GraphInfo {
    pub(super) fn new(
        graph: GraphProto,
        notes: Vec<StringStringEntryProto>,
    ) -> Result<Self, DecodeError> {
        let (mut weights, mut external_files) = (BTreeMap::new(), BTreeSet::new());
        for bytes in graph.initializer {
            let weight = TensorProto::decode(bytes)?;
            weights.insert(weight.name, weight.dims);
            let locations = weight
                .external_data
                .into_iter()
                .filter(|entry| entry.key == "location");
            external_files.extend(locations.map(|entry| entry.value));
        }
        let tensors = |all: Vec<Bytes>| {
            let infos = all.into_iter().map(ValueInfoProto::decode);
            infos
                .map(|info| info.map(TensorInfo::from))
                .collect::<Result<Vec<_>, _>>()
        };
        // Older exporters list the weights among the inputs.
        let mut inputs = tensors(graph.input)?;
        inputs.retain(|input| !weights.contains_key(&input.name));
        Ok(Self {
            inputs,
            outputs: tensors(graph.output)?,
            operators: graph.node.into_iter().map(|node| node.op_type).collect(),
            metadata: notes
                .into_iter()
                .map(|note| (note.key, note.value))
                .collect(),
            weights,
            external_files,
        })
    }

    /// The value of a metadata key, or an empty text.
    pub fn note(&self, key: &str) -> &str {
        self.metadata.get(key).map_or("", String::as_str)
    }

    /// The input size in Ultralytics' metadata.
    pub fn noted_size(&self) -> Option<Size> {
        let [height, width]: [u32; 2] = serde_json::from_str(self.note("imgsz")).ok()?;
        Some(Size::new(width, height))
    }

    /// The output that holds one vector for each item of a batch: the first of `names` that there
    /// is, or else the only output.
    pub fn vector_output(&self, names: &[&str]) -> Option<&TensorInfo> {
        let named = |name: &&str| self.outputs.iter().find(|output| output.name == *name);
        let only = self.outputs.first().filter(|_| self.outputs.len() == 1);
        let output = names.iter().find_map(named).or(only)?;
        // An exporter may leave the shape out, and a pooled convolution keeps two axes of length 1.
        let is_vector = match &output.shape[..] {
            [] | [_, _] => true,
            [_, _, height, width] => [height, width] == [&Dimension::Fixed(1); 2],
            _ => false,
        };
        (is_vector && output.scalar != Some(Scalar::I64)).then_some(output)
    }

    /// For a message.
    pub fn describe_outputs(&self) -> String {
        let outputs: Vec<_> = self.outputs.iter().map(ToString::to_string).collect();
        outputs.join(" and ")
    }

    /// The length of the first bias whose name passes `is_wanted`.
    pub fn bias_len(&self, is_wanted: impl Fn(&str) -> bool) -> Option<usize> {
        let mut weights = self.weights.iter();
        let (_, shape) = weights.find(|(name, _)| name.ends_with("bias") && is_wanted(name))?;
        (*shape.first()?).try_into().ok()
    }
}

impl From<ValueInfoProto> for TensorInfo {
    fn from(info: ValueInfoProto) -> Self {
        let tensor = info
            .r#type
            .and_then(|kind| kind.tensor_type)
            .unwrap_or_default();
        let dimension = |axis: DimensionProto| match axis.dim_value {
            len @ 1.. => Dimension::Fixed(len as usize),
            _ => Dimension::Free(axis.dim_param),
        };
        Self {
            name: info.name,
            scalar: match tensor.elem_type {
                proto::FLOAT => Some(Scalar::F32),
                proto::INT64 => Some(Scalar::I64),
                proto::FLOAT16 => Some(Scalar::F16),
                _ => None,
            },
            shape: tensor
                .shape
                .unwrap_or_default()
                .dim
                .into_iter()
                .map(dimension)
                .collect(),
        }
    }
}
