//! The outline of an ONNX file: its inputs, outputs, operators and metadata, without the weights.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use prost::Message;

use crate::ops::tensor::Scalar;

/// The limit of a Protocol Buffers message. Larger models keep their weights in another file.
const MAX_BYTES: u64 = 2 << 30;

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
    /// `None` for a type that no detector here uses.
    pub scalar: Option<Scalar>,
    pub shape: Vec<Dimension>,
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
    pub metadata: BTreeMap<String, String>,
}

impl GraphInfo {
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.metadata()?;
        ensure!(file.is_file(), "it is not a regular file");
        ensure!(
            file.len() <= MAX_BYTES,
            "it is not an ONNX model, as those end at 2 GiB"
        );
        Self::parse(&std::fs::read(path)?)
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        if bytes.starts_with(b"version https://git-lfs") {
            bail!("it is not an ONNX model but a Git LFS pointer; fetch it with `git lfs pull`");
        }
        if bytes.starts_with(b"PK\x03\x04") {
            bail!(
                "it is not an ONNX model but an archive, such as a PyTorch checkpoint; export it to ONNX"
            );
        }
        let model = ModelProto::decode(bytes).unwrap_or_default();
        let graph = model
            .graph
            .context("it is not an ONNX model, or it is cut short")?;
        let weights: BTreeMap<_, _> = graph
            .initializer
            .into_iter()
            .map(|w| (w.name, w.dims))
            .collect();
        // Older exporters list the weights among the inputs.
        let inputs = graph
            .input
            .into_iter()
            .filter(|input| !weights.contains_key(&input.name));
        Ok(Self {
            inputs: inputs.map(TensorInfo::from).collect(),
            outputs: graph.output.into_iter().map(TensorInfo::from).collect(),
            operators: graph.node.into_iter().map(|node| node.op_type).collect(),
            metadata: model
                .metadata_props
                .into_iter()
                .map(|note| (note.key, note.value))
                .collect(),
            weights,
        })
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
                1 => Some(Scalar::F32),
                7 => Some(Scalar::I64),
                10 => Some(Scalar::F16),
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

// The fields of onnx.proto that matter here, under its names and numbers.

#[derive(Message)]
struct ModelProto {
    #[prost(message, tag = "7")]
    graph: Option<GraphProto>,
    #[prost(message, repeated, tag = "14")]
    metadata_props: Vec<StringStringEntryProto>,
}

#[derive(Message)]
struct StringStringEntryProto {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct GraphProto {
    #[prost(message, repeated, tag = "1")]
    node: Vec<NodeProto>,
    #[prost(message, repeated, tag = "5")]
    initializer: Vec<TensorProto>,
    #[prost(message, repeated, tag = "11")]
    input: Vec<ValueInfoProto>,
    #[prost(message, repeated, tag = "12")]
    output: Vec<ValueInfoProto>,
}

#[derive(Message)]
struct NodeProto {
    #[prost(string, tag = "4")]
    op_type: String,
}

#[derive(Message)]
struct TensorProto {
    #[prost(int64, repeated, tag = "1")]
    dims: Vec<i64>,
    #[prost(string, tag = "8")]
    name: String,
}

#[derive(Message)]
struct ValueInfoProto {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, tag = "2")]
    r#type: Option<TypeProto>,
}

#[derive(Message)]
struct TypeProto {
    #[prost(message, tag = "1")]
    tensor_type: Option<TensorTypeProto>,
}

#[derive(Message)]
struct TensorTypeProto {
    #[prost(int32, tag = "1")]
    elem_type: i32,
    #[prost(message, tag = "2")]
    shape: Option<TensorShapeProto>,
}

#[derive(Message)]
struct TensorShapeProto {
    #[prost(message, repeated, tag = "1")]
    dim: Vec<DimensionProto>,
}

#[derive(Message)]
struct DimensionProto {
    #[prost(int64, tag = "1")]
    dim_value: i64,
    #[prost(string, tag = "2")]
    dim_param: String,
}
