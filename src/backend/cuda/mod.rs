//! The CUDA back end: the driver, compiler, memory and queue, then one typed wrapper for each file
//! in kernels/.
#![allow(unsafe_code)]

mod arguments;
mod chunks;
mod compiler;
mod context;
mod device;
mod launch;
mod memory;
mod nvrtc;
mod queue;
mod stage;
mod transfer;

mod background;
mod blobs;
mod box_flow;
mod camera_motion;
mod cascade;
mod components;
mod custom;
mod fast;
mod flow;
mod hardware_flow;
mod letterbox;
mod lucas_kanade;
mod luma_pyramid;
mod median;
mod morphology;
mod nms;
mod sparse_flow;
mod statistics;
mod tensor;
mod view;
mod warp;

#[cfg(feature = "internals")]
pub use compiler::Compiler;
pub use context::{Unavailable, device_count, driver_version, ordinals_by_bus};
pub use device::{Device, Priority};
pub use nvrtc::Nvrtc;
pub use queue::Cuda;
