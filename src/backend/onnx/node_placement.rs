//! Where each node of a network ran, from ONNX Runtime's profile of one run.
//!
//! A GPU provider silently leaves to the CPU every node that it has no kernel for.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde::de::IgnoredAny;

/// Shape computations belong on the CPU, and take a few bytes. A node that touches more is heavy.
const HEAVY_BYTES: u64 = 64 * 1024;
/// These need the host in mid-run, which a CUDA graph cannot capture.
const HOST_SYNC_OPERATORS: [&str; 7] = [
    "MemcpyFromHost",
    "MemcpyToHost",
    "If",
    "Loop",
    "Scan",
    "NonZero",
    "NonMaxSuppression",
];

pub struct NodePlacement(Vec<Event>);

#[derive(Deserialize)]
struct Event {
    name: String,
    #[serde(default)]
    args: Node,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Node {
    op_name: String,
    provider: String,
    /// Bytes, as text.
    activation_size: String,
    output_size: String,
    /// For each output, its shape under the name of its type.
    output_type_shape: Vec<BTreeMap<String, IgnoredAny>>,
}

impl Node {
    fn is_heavy_on_cpu(&self) -> bool {
        let is_heavy = |bytes: &String| bytes.parse().is_ok_and(|bytes: u64| bytes > HEAVY_BYTES);
        self.provider == "CPUExecutionProvider"
            && [&self.activation_size, &self.output_size]
                .into_iter()
                .any(is_heavy)
    }
}

impl NodePlacement {
    pub fn parse(profile: &[u8]) -> Result<Self> {
        serde_json::from_slice(profile)
            .map(Self)
            .context("ONNX Runtime's profile cannot be understood")
    }

    pub fn require_gpu(&self) -> Result<()> {
        let heavy: Vec<_> = self
            .0
            .iter()
            .filter(|event| event.args.is_heavy_on_cpu())
            .collect();
        // Casts are put around the node that lacks a kernel, and are not the cause.
        let Some(cause) = heavy
            .iter()
            .min_by_key(|event| event.args.op_name == "Cast")
        else {
            return Ok(());
        };
        let (operator, name) = (
            &cause.args.op_name,
            cause.name.trim_end_matches("_kernel_time"),
        );
        let fix = match operator.as_str() {
            "GridSample" => {
                "keep GridSample in FP32 at opset 17, as deploy/export-detector.py --fp16 does"
            }
            _ => "export the model unquantised, in FP32, or at opset 17",
        };
        bail!(
            "its {operator} node {name:?} would run on the CPU (heavy nodes there: {}), which makes \
             the network several times slower; {fix}, or set provider = \"cpu\"",
            heavy.len()
        )
    }

    pub fn has_fp16_convolutions(&self) -> bool {
        let nodes = self.0.iter().map(|event| &event.args);
        let convolutions = nodes.filter(|node| node.op_name == "Conv");
        let mut outputs = convolutions.flat_map(|node| &node.output_type_shape);
        outputs.any(|output| output.contains_key("float16"))
    }

    pub fn can_capture_graph(&self) -> bool {
        !self
            .0
            .iter()
            .any(|event| HOST_SYNC_OPERATORS.contains(&event.args.op_name.as_str()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn placement(nodes: &[(&str, &str, u32)]) -> NodePlacement {
        let event = |(operator, provider, bytes): &(&str, &str, u32)| {
            let provider = format!("{provider}ExecutionProvider");
            let args = json!({"op_name": operator, "provider": provider, "output_size": bytes.to_string()});
            json!({"name": format!("/{operator}_1_kernel_time"), "args": args})
        };
        let events: Vec<_> = nodes
            .iter()
            .map(event)
            .chain([json!({"name": "model_run"})])
            .collect();
        NodePlacement::parse(json!(events).to_string().as_bytes()).unwrap()
    }

    #[test]
    fn the_precision_of_convolutions_is_read() {
        for (kind, is_fp16) in [("float16", true), ("float", false)] {
            let args = json!({"op_name": "Conv", "output_type_shape": [{kind: [1, 8, 4, 4]}]});
            let profile = json!([{"name": "conv", "args": args}]).to_string();
            let placement = NodePlacement::parse(profile.as_bytes()).unwrap();
            assert_eq!(placement.has_fp16_convolutions(), is_fp16);
        }
    }

    #[test]
    fn shape_computations_may_stay_on_the_cpu() {
        let placement = placement(&[("Conv", "CUDA", 1 << 20), ("Gather", "CPU", 8)]);
        assert!(placement.require_gpu().is_ok() && placement.can_capture_graph());
    }

    #[test]
    fn a_heavy_node_on_the_cpu_is_named_with_its_fix() {
        let nodes = [
            ("MemcpyToHost", "CUDA", 1 << 20),
            ("Cast", "CPU", 1 << 20),
            ("GridSample", "CPU", 1 << 20),
        ];
        let error = placement(&nodes).require_gpu().unwrap_err().to_string();
        assert!(
            error.contains("\"/GridSample_1\"") && error.contains("--fp16"),
            "{error}"
        );
        assert!(!placement(&nodes).can_capture_graph());
    }
}
