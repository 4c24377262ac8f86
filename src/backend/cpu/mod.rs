//! The reference back end. Work is done as it is queued, on rayon's threads.

mod image;
mod queue;
mod stage;

mod prepare;

pub use queue::Cpu;
