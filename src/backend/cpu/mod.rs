//! The reference back end. Work is done as it is queued, on rayon's threads.

mod bands;
mod image;
mod queue;
mod stage;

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

pub use queue::Cpu;
