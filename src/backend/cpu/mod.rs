//! The reference back end. Work is done as it is queued, on rayon's threads.

mod bands;
mod image;
mod queue;
mod stage;

mod camera;
mod fast;
mod lucas_kanade;
mod median;
mod morphology;
mod prepare;
mod sparse;

pub use queue::Cpu;
