//! Checks each operator's CPU reference against its definition, and CUDA against that reference.

mod harness;
mod properties;

mod analysis;
mod cascade;
mod components;
mod crop;
mod custom;
mod fast;
mod flow;
mod hardware_flow;
mod kernels;
mod letterbox;
mod lucas_kanade;
mod luma_pyramid;
mod median;
mod morphology;
mod network;
mod nms;
mod queue;
mod scene;
mod snapshot;
mod warp;
