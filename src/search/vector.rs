//! An embedding as it is stored: a unit vector of 16-bit floats.

use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::infer::unit_length;

pub fn to_bytes(values: &[f32]) -> Vec<u8> {
    let mut halves = vec![f16::ZERO; values.len()];
    halves.convert_from_f32_slice(values);
    bytemuck::cast_slice(&halves).to_vec()
}

/// Normalises again, since rounding to 16 bits changes the length. `None` for damaged bytes.
pub fn from_bytes(bytes: &[u8]) -> Option<Vec<f32>> {
    let halves: Vec<f16> = bytemuck::pod_collect_to_vec(bytes);
    unit_length(halves.to_f32_vec())
}
