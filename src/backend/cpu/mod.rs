//! The reference back end. Work is done as it is queued, on rayon's threads.

mod image;
mod queue;

pub use queue::Cpu;
