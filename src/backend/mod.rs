//! The CPU and CUDA implementations of [`Backend`](crate::ops::Backend), and ONNX Runtime on top of
//! either.

mod choice;
pub mod cpu;
pub mod cuda;
pub mod onnx;

pub use choice::BackendChoice;
