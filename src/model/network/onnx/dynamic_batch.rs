//! Rewrites a graph that was exported for one image, so that it takes a batch of any size.
//!
//! An export fixes the batch size in its inputs, in its outputs, and in the constant shapes of its
//! Reshape nodes. Nothing in a graph says which axis is the batch, so the rewrite takes it to be the
//! first, and the caller must check the result.

use std::collections::{HashMap, HashSet};

use prost::bytes::Bytes;
use prost::{DecodeError, Message};

use super::proto::{
    AttributeProto, DimensionProto, GraphProto, INT64, NodeProto, TensorProto, ValueInfoProto,
};

/// The name of the dynamic axis.
pub const BATCH_AXIS: &str = "sightd::batch";

pub fn convert(graph: &mut GraphProto) -> Result<(), DecodeError> {
    let constants = constants(graph)?;
    // The values that depend on the image.
    let mut variables = HashSet::new();
    for input in &mut graph.input {
        let name = ValueInfoProto::decode(input.clone())?.name;
        // Older exporters list the weights among the inputs.
        if !constants.contains_key(&name) {
            make_first_axis_dynamic(input)?;
            variables.insert(name);
        }
    }
    for output in &mut graph.output {
        make_first_axis_dynamic(output)?;
    }
    for node in &mut graph.node {
        if node.op_type == "Shape" || !node.input.iter().any(|name| variables.contains(name)) {
            continue;
        }
        variables.extend(node.output.iter().cloned());
        if let Some(shape) = keep_first_axis(node, &constants) {
            graph.initializer.push(shape.encode_to_vec().into());
        }
    }
    Ok(())
}

/// The weights, and the outputs of Constant nodes.
fn constants(graph: &GraphProto) -> Result<HashMap<String, TensorProto>, DecodeError> {
    let mut constants = HashMap::new();
    for bytes in &graph.initializer {
        let tensor = TensorProto::decode(bytes.clone())?;
        constants.insert(tensor.name.clone(), tensor);
    }
    for node in graph.node.iter().filter(|node| node.op_type == "Constant") {
        if let Some((name, value)) = node.output.first().zip(node.attribute.first()) {
            let tensor = AttributeProto::decode(value.clone())?.t;
            constants.extend(tensor.map(|tensor| (name.clone(), tensor)));
        }
    }
    Ok(constants)
}

fn make_first_axis_dynamic(bytes: &mut Bytes) -> Result<(), DecodeError> {
    let mut value = ValueInfoProto::decode(bytes.clone())?;
    let first_axis = (value.r#type.as_mut())
        .and_then(|kind| kind.tensor_type.as_mut()?.shape.as_mut()?.dim.first_mut());
    if let Some(axis) = first_axis.filter(|axis| axis.dim_value == 1) {
        *axis = DimensionProto {
            dim_value: 0,
            dim_param: BATCH_AXIS.into(),
        };
        *bytes = value.encode_to_vec().into();
    }
    Ok(())
}

/// Makes a Reshape to `[1, ...]` copy its input's first axis. Returns the new shape that it reads.
fn keep_first_axis(
    node: &mut NodeProto,
    constants: &HashMap<String, TensorProto>,
) -> Option<TensorProto> {
    let ("Reshape", [_, shape], [output]) = (&*node.op_type, &mut *node.input, &*node.output)
    else {
        return None;
    };
    let mut lengths = constants.get(shape)?.integers()?;
    *lengths.first_mut().filter(|first| **first == 1)? = 0;
    // Other nodes may share the old shape.
    *shape = format!("{output}::shape");
    // Its one attribute, `allowzero`, would make the 0 a length.
    node.attribute.clear();
    Some(TensorProto {
        dims: vec![lengths.len() as i64],
        data_type: INT64,
        name: shape.clone(),
        int64_data: lengths,
        ..TensorProto::default()
    })
}
