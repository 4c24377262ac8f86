//! The order of the stages, written once for both back ends.

mod batch;
mod boxes;
mod camera_motion;
mod flow;
mod motion;
pub mod settings;
mod snapshot;
mod state;
mod step;

pub use batch::{BatchItem, FrameInput, FrameResult, warm_up};
pub use boxes::BoxMeasurement;
pub use snapshot::{MAX_SNAPSHOTS_PER_FRAME, RawSnapshot, SnapshotLayer, SnapshotRequest};
pub use state::StreamState;
pub use step::{Step, queue_batch};
