//! Snapshots: a frame as an image for people, with the optical flow, motion mask and corners that
//! the stages found in it.
//!
//! The frame batch only copies these on the device, into a [`SnapshotSource`]. A
//! [`SnapshotRenderer`] scales and downloads them later, on another queue.

mod render;
mod request;
mod source;

pub use render::{RawSnapshot, SnapshotLayer, SnapshotRenderer};
pub use request::{MAX_SNAPSHOTS_PER_FRAME, SnapshotRequest};
pub use source::SnapshotSource;
