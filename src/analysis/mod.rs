//! The stages that every frame goes through, written once for both back ends: luma pyramid, camera
//! motion, optical flow, motion detection, and the flow inside boxes.
//!
//! A stream's device memory is a [`StreamState`]. Each frame becomes a [`BatchItem`], and
//! [`queue_batch`] queues the [`Step`]s over the items of many streams at once.

mod batch;
mod boxes;
mod camera_motion;
mod flow;
mod motion;
mod picture;
pub mod settings;
mod snapshot;
mod state;
mod step;
mod warm_up;

pub use batch::{BatchItem, FrameInput, FrameResult};
pub use boxes::BoxMeasurement;
pub use snapshot::{
    MAX_SNAPSHOTS_PER_FRAME, RawSnapshot, SnapshotLayer, SnapshotRenderer, SnapshotRequest,
    SnapshotSource,
};
pub use state::StreamState;
pub use step::{Step, queue_batch};
pub use warm_up::warm_up;
