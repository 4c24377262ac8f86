//! The CPU back end, which is the reference for CUDA. Work runs as soon as it is queued, on rayon's
//! threads.
//!
//! Hot loops run inside `fearless_simd::dispatch!`, which compiles them once for each instruction
//! set and picks one at run time. That also serves plain loops, which the compiler vectorises. Only
//! inlined code gets the wider instructions, so every function below a `dispatch!` is
//! `#[inline(always)]`.

mod bands;
mod image;
mod queue;
mod stage;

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

pub use queue::Cpu;
pub use warp::HostWarper;
