//! The interface of a loaded model.

use super::cost::Cost;
use super::filter::Filter;
use crate::geometry::Size;
use crate::model::network::Labels;
use crate::object::{Detection, DetectorKind};
use crate::ops::{CommandQueue, DeviceFrame, Result};

/// What is known of a model once it is loaded.
#[derive(Clone, Debug)]
pub struct ModelInfo {
    pub kind: DetectorKind,
    /// The names of its classes. A cascade's file has none.
    pub labels: Labels,
    pub default_threshold: f32,
    /// What runs it: one of ONNX Runtime's execution providers, or sightd itself.
    pub provider: &'static str,
    pub cost: Cost,
    /// `None` for a detector that does not resize the frame.
    pub input: Option<InputShape>,
}

/// The size to which a network's images are resized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InputShape {
    Fixed(Size),
    /// About this many pixels, with the image's own aspect ratio.
    Area(usize),
}

impl ModelInfo {
    /// For a detector that sightd's own operators run.
    pub fn built_in(kind: DetectorKind, cost: Cost) -> Self {
        Self {
            kind,
            labels: Labels::default(),
            default_threshold: 0.0,
            provider: "sightd",
            cost,
            input: None,
        }
    }
}

/// One slot of a batch.
pub struct Input<'a, Q: CommandQueue> {
    /// A whole frame, or a crop of one.
    pub image: &'a DeviceFrame<Q>,
    pub filter: &'a Filter,
}

/// A cascade or a network, loaded on one device. Every call takes the queue that it was loaded with.
///
/// The trait does not require `Send`, so that a `dyn Detect` stays on the thread that loaded it:
/// ONNX Runtime keeps its CUDA state for each thread.
pub trait Detect<Q: CommandQueue> {
    fn info(&self) -> &ModelInfo;

    /// The most inputs that one call takes.
    fn max_batch(&self) -> usize;

    /// The detections in each input, in that image's own pixels, and at most
    /// [`MAX_OBJECTS`](crate::object::MAX_OBJECTS) each. It waits for `queue` once.
    fn detect(&mut self, queue: &mut Q, inputs: &[Input<Q>]) -> Result<Vec<Vec<Detection>>>;
}
