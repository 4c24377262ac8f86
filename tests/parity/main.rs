//! Each operator gives the same on CUDA as on the CPU, which is the reference.

mod harness;
mod properties;

mod analysis;
mod cascade;
mod components;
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
