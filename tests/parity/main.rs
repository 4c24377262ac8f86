//! Checks each operator's CPU reference against its definition, and CUDA against that reference.

#[path = "../support/data.rs"]
mod data;
mod harness;
#[path = "../support/image_models.rs"]
#[allow(dead_code)]
mod image_models;
#[path = "../support/onnx.rs"]
#[allow(dead_code)]
mod onnx;
mod properties;

mod analysis;
mod cascade;
mod components;
mod crop;
mod custom;
mod fast;
mod flow;
mod hardware_flow;
mod image_model;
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
mod view;
mod warp;
