//! The two implementations of [`Backend`](crate::ops::Backend).

mod choice;
pub mod cpu;
pub mod cuda;
pub mod onnx;

pub use choice::BackendChoice;
