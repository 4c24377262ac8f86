//! The CUDA back end: plumbing, then one typed wrapper for each file in kernels/.
#![allow(unsafe_code)]

mod arguments;
mod chunks;
mod compiler;
mod context;
mod device;
mod launch;
mod memory;
mod queue;
mod stage;
mod transfer;

mod background;
mod blobs;
mod camera;
mod cascade;
mod components;
mod custom;
mod decode;
mod fast;
mod flow;
mod follow;
mod hardware_flow;
mod letterbox;
mod lucas_kanade;
mod median;
mod morphology;
mod prepare;
mod sparse;
mod statistics;
mod tensor;

pub use compiler::Compiler;
pub use context::{Held, Unavailable, device_count, ordinals_by_bus};
pub use device::{Device, Priority};
pub use queue::Cuda;
