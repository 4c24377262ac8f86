//! The reference back end. Work is done as it is queued, on rayon's threads.

mod bands;
mod image;
mod queue;
mod stage;

mod median;
mod morphology;
mod prepare;

pub use queue::Cpu;
