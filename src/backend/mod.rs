//! The two implementations of [`Backend`](crate::ops::Backend).

pub mod cpu;
pub mod cuda;
pub mod onnx;
