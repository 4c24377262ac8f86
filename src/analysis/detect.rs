//! What the detector lane runs.

use crate::object::Detection;
use crate::ops::stage::Stage;
use crate::ops::{CommandQueue, DeviceFrame, Result};

/// A cascade or a network, loaded on one device. It is made with the lane's queue, and every call
/// gets that same queue, on the lane's thread.
pub trait Detect<Q: CommandQueue>: Send {
    fn stage(&self) -> Stage;

    /// The most pictures that one call takes.
    fn max_batch(&self) -> usize;

    /// What is in each picture, in that picture's own pixels, and at most
    /// [`MAX_OBJECTS`](crate::object::MAX_OBJECTS) each. It waits for `queue`, once.
    fn detect(&mut self, queue: &mut Q, frames: &[&DeviceFrame<Q>]) -> Result<Vec<Vec<Detection>>>;
}
