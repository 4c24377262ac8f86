//! The order of the stages, written once for both back ends.

pub mod cascade;
mod detect;
pub mod network;
pub mod settings;

pub use detect::Detect;
