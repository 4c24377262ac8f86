//! The reference back end. Work is done as it is queued, on rayon's threads.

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

pub use queue::Cpu;
