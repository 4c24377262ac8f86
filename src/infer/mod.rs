//! Inference: Haar cascades and neural networks, run on regions of frames.
//!
//! A model ([`ModelSettings`]) is loaded once and shared. What one detector wants of it, a
//! threshold and labels, is a [`Filter`] that travels with each [`Request`]. [`run_requests`] packs
//! the regions of many cameras' requests into batches. The threads that do so are in `engine`.
//!
//! An [`ImageModel`] turns crops into embeddings or class probabilities, and a [`TextModel`] turns
//! text into embeddings.

mod batch;
mod cascade;
mod cost;
mod crops;
mod detect;
mod filter;
mod image_model;
mod model;
mod network;
mod preprocess;
mod prompts;
mod request;
mod sessions;
mod settings;
mod text_model;
mod vectors;
mod vote;

pub use batch::run_requests;
#[cfg(feature = "internals")]
pub use cascade::CascadeModel;
pub use cost::Cost;
pub use crops::{CropPlan, CropPlanner, MAX_CROPS, RegionDetection};
pub use detect::{Detect, Input, InputShape, ModelInfo};
pub use filter::Filter;
pub use image_model::{ImageModel, ImageModelFiles, ImageModelSettings, ImageTask};
pub use model::ModelFiles;
pub use prompts::Prompts;
#[cfg(test)]
pub use request::RegionResult;
pub use request::{ModelId, Request, Response};
pub use sessions::Purpose;
pub use settings::{CascadeSettings, ModelSettings, NetworkSettings, Regions};
pub use text_model::{TextError, TextModel, check_text};
pub use vectors::{cosine, unit_length};
pub use vote::{DEFAULT_MIN_PROBABILITY, vote};

pub use crate::model::network::EmbeddingId;
