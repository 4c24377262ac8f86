//! What a camera asks of a model, and what it gets back.

use std::sync::Arc;

use super::filter::Filter;
use crate::geometry::Rect;
use crate::object::Detection;
use crate::ops::{CommandQueue, DeviceFrame};

/// Identifies a model that is loaded on one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ModelId(pub u64);

/// Asks a model to look at some regions of a frame.
pub struct Request<Q: CommandQueue> {
    pub model: ModelId,
    pub frame: Arc<DeviceFrame<Q>>,
    /// In the frame's pixels. Each takes one slot of a batch.
    pub regions: Vec<Rect>,
    pub filter: Arc<Filter>,
}

/// One result for each region of the request, in its order. An object in two regions is in both
/// results.
pub type Response = Vec<RegionResult>;

#[derive(Clone, Debug, PartialEq)]
pub struct RegionResult {
    /// What the model saw: the requested region, as [`DeviceFrame::crop`] clipped and rounded it.
    pub region: Rect,
    /// In the frame's pixels, and clipped to `region`.
    pub detections: Vec<Detection>,
}
