//! Converts a graph to mixed precision, by rules like those of PyTorch's autocast.
//!
//! Convolutions and matrix products run in FP16. An operator that is safe in FP16 stays in it while
//! its operands are. All others keep FP32: powers, sums and exponentials can overflow, and the CUDA
//! provider has no GridSample in FP16. Inputs and outputs keep their types. Weights go through Cast
//! nodes, which ONNX Runtime folds when it loads the graph.

use std::collections::{BTreeSet, HashSet};

use prost::{DecodeError, Message};

use super::proto::{
    AttributeProto, FLOAT, FLOAT16, GraphProto, NodeProto, TensorProto, ValueInfoProto,
};

/// A graph that has weights in FP16 already is left as it is.
pub fn convert(graph: &mut GraphProto) -> Result<(), DecodeError> {
    let mut converter = Converter::default();
    for bytes in &graph.initializer {
        let weight = TensorProto::decode(bytes.clone())?;
        if weight.data_type == FLOAT16 {
            return Ok(());
        }
        converter.constants.insert(weight.name);
    }
    for node in std::mem::take(&mut graph.node) {
        converter.add(node);
    }
    for bytes in &graph.output {
        converter.provide_fp32(&ValueInfoProto::decode(bytes.clone())?.name);
    }
    graph.node = converter.nodes;
    Ok(())
}

/// The sets hold the original names of values.
#[derive(Default)]
struct Converter {
    nodes: Vec<NodeProto>,
    /// The values that do not depend on the image.
    constants: HashSet<String>,
    /// The values that are computed in FP16, under [`fp16_name`].
    computed_in_fp16: BTreeSet<String>,
    /// The values that have been cast to their other type.
    cast: HashSet<String>,
}

impl Converter {
    fn add(&mut self, mut node: NodeProto) {
        let has_subgraph = matches!(node.op_type.as_str(), "If" | "Loop" | "Scan");
        let is_constant = |name: &String| name.is_empty() || self.constants.contains(name);
        if node.op_type == "Shape" {
            // A session has fixed shapes, and Shape takes either type.
            for input in &mut node.input {
                if self.computed_in_fp16.contains(input) {
                    *input = fp16_name(input);
                }
            }
            self.constants.extend(node.output.iter().cloned());
        } else if !has_subgraph && node.input.iter().all(is_constant) {
            self.constants.extend(node.output.iter().cloned());
        } else if let Some(operands) = self.fp16_operands(&node) {
            let inputs = node.input.iter_mut().take(operands);
            for input in inputs.filter(|input| !input.is_empty()) {
                self.provide_fp16(input);
                *input = fp16_name(input);
            }
            for output in &mut node.output {
                let name = fp16_name(output);
                self.computed_in_fp16
                    .insert(std::mem::replace(output, name));
            }
        } else {
            let mut used = node.input.clone();
            if has_subgraph {
                let values = self.computed_in_fp16.iter();
                used.extend(values.filter(|name| mentions(&node, name)).cloned());
            }
            for name in &used {
                self.provide_fp32(name);
            }
        }
        self.nodes.push(node);
    }

    /// How many leading inputs of `node` become FP16, or `None` if it stays in FP32.
    fn fp16_operands(&self, node: &NodeProto) -> Option<usize> {
        if !node.domain.is_empty() || (node.output.len() > 1 && node.op_type != "Split") {
            return None;
        }
        let operands = match node.op_type.as_str() {
            "Conv" | "ConvTranspose" | "Gemm" | "MatMul" => return Some(node.input.len()),
            "Add" | "BatchNormalization" | "Concat" | "Div" | "LayerNormalization" | "Mul" => {
                node.input.len()
            }
            "AveragePool" | "Erf" | "Flatten" | "Gather" | "Gelu" | "GlobalAveragePool"
            | "Identity" | "LeakyRelu" | "MaxPool" | "Relu" | "Reshape" | "Resize" | "Sigmoid"
            | "Slice" | "Softmax" | "Split" | "Squeeze" | "Transpose" | "Unsqueeze" => 1,
            _ => return None,
        };
        let is_fp16 = |name: &String| self.computed_in_fp16.contains(name);
        let (data, parameters) = node.input.split_at_checked(operands)?;
        let follows = data.iter().any(is_fp16)
            && data
                .iter()
                .all(|name| is_fp16(name) || self.constants.contains(name))
            && !parameters.iter().any(is_fp16);
        follows.then_some(operands)
    }

    fn provide_fp16(&mut self, name: &str) {
        if !self.computed_in_fp16.contains(name) && self.cast.insert(name.into()) {
            self.nodes.push(cast(name.into(), fp16_name(name), FLOAT16));
        }
    }

    fn provide_fp32(&mut self, name: &str) {
        if self.computed_in_fp16.contains(name) && self.cast.insert(name.into()) {
            self.nodes.push(cast(fp16_name(name), name.into(), FLOAT));
        }
    }
}

fn fp16_name(name: &str) -> String {
    format!("{name}::fp16")
}

/// Whether a subgraph of `node` may read the outer value `name`. A false yes costs one Cast.
fn mentions(node: &NodeProto, name: &str) -> bool {
    let has_name = |bytes: &[u8]| {
        bytes
            .windows(name.len().max(1))
            .any(|part| part == name.as_bytes())
    };
    node.attribute.iter().any(|bytes| has_name(bytes))
}

fn cast(input: String, output: String, to: i32) -> NodeProto {
    NodeProto {
        name: format!("{output}::cast").into(),
        op_type: "Cast".into(),
        input: vec![input],
        output: vec![output],
        attribute: vec![
            AttributeProto::integer("to", to.into())
                .encode_to_vec()
                .into(),
        ],
        ..NodeProto::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Converts nodes that are written as `output operator inputs...`, with the weight `w`.
    fn converted(nodes: &[&str], weight_type: i32) -> Vec<String> {
        let node = |text: &&str| {
            let words: Vec<String> = text.split(' ').map(String::from).collect();
            NodeProto {
                output: words[..1].to_vec(),
                op_type: words[1].clone(),
                input: words[2..].to_vec(),
                ..NodeProto::default()
            }
        };
        let weight = TensorProto {
            name: "w".into(),
            data_type: weight_type,
            ..TensorProto::default()
        };
        let output = ValueInfoProto {
            name: "out".into(),
            r#type: None,
        };
        let mut graph = GraphProto {
            node: nodes.iter().map(node).collect(),
            initializer: vec![weight.encode_to_vec().into()],
            output: vec![output.encode_to_vec().into()],
            ..GraphProto::default()
        };
        convert(&mut graph).unwrap();
        let text = |node: NodeProto| [node.output, vec![node.op_type], node.input].concat();
        let nodes = graph.node.into_iter();
        nodes
            .map(|node| text(node).join(" ").replace("::fp16", "'"))
            .collect()
    }

    #[test]
    fn products_run_in_fp16_and_unsafe_operators_in_fp32() {
        let nodes = [
            "root Sqrt w",
            "a Conv image w",
            "b Mul a root",
            "size Shape b",
            "c GridSample b image",
            "d Add c b",
            "out MatMul d w",
        ];
        let expected = [
            "root Sqrt w",
            "image' Cast image",
            "w' Cast w",
            "a' Conv image' w'",
            "root' Cast root",
            "b' Mul a' root'",
            "size Shape b'",
            "b Cast b'",
            "c GridSample b image",
            "d Add c b",
            "d' Cast d",
            "out' MatMul d' w'",
            "out Cast out'",
        ];
        assert_eq!(converted(&nodes, FLOAT), expected);
        assert_eq!(converted(&nodes, FLOAT16), nodes);
    }
}
