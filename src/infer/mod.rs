//! Inference: Haar cascades and neural networks, run on regions of frames.
//!
//! A model ([`ModelSettings`]) is loaded once and shared. What one detector wants of it, a
//! threshold and labels, is a [`Filter`] that travels with each [`Request`]. [`run_requests`] packs
//! the regions of many cameras' requests into batches. The threads that do so are in `engine`.

mod batch;
mod cascade;
mod cost;
mod crops;
mod detect;
mod filter;
mod model;
mod network;
mod request;
mod settings;

pub use batch::run_requests;
#[cfg(feature = "internals")]
pub use cascade::CascadeModel;
pub use cost::Cost;
pub use crops::{CropPlan, CropPlanner, MAX_CROPS, RegionDetection};
pub use detect::{Detect, Input, InputShape, ModelInfo};
pub use filter::Filter;
pub use model::ModelFiles;
pub use network::Purpose;
#[cfg(test)]
pub use request::RegionResult;
pub use request::{ModelId, Request, Response};
pub use settings::{CascadeSettings, ModelSettings, NetworkSettings, Regions};
