//! The order of the stages, written once for both back ends.

mod batch;
mod boxes;
mod camera;
pub mod cascade;
mod cost;
mod detect;
mod flow;
mod model;
mod motion;
pub mod network;
pub mod settings;
mod state;
mod step;
mod still;

pub use batch::{Input, Measured, Work, rehearse};
pub use boxes::Measures;
pub use cost::Cost;
pub use detect::Detect;
pub use model::{Description, Loaded, Model};
pub use state::State;
pub use step::{Step, queue_batch};
pub use still::{Layer, MAX_WISHES, Still, Wish};
