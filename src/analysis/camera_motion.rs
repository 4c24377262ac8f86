//! Corners, their motion since the previous frame, and from that the camera's own.

use super::batch::BatchItem;
use crate::geometry::{Similarity, Size};
use crate::ops::fast::{self, Corner, Params};
use crate::ops::lucas_kanade::{self, PointPair};
use crate::ops::{Backend, Buffer, List, Result, camera_motion};

const PARAMS: Params = Params {
    threshold: 12,
    suppress: true,
};

/// Enough to fit the camera's motion to.
const CORNERS: usize = 192;
/// Enough for small objects to have some, where corners are all the flow that there is.
const CORNERS_FOR_FLOW: usize = camera_motion::MAX_PAIRS;

pub(super) struct CameraMotionState<B: Backend> {
    scratch: fast::Scratch<B>,
    /// Of the latest frame.
    pub(super) corners: List<B, Corner>,
    pub(super) pairs: List<B, PointPair>,
    pub(super) motion: Buffer<B, Similarity>,
}

impl<B: Backend> CameraMotionState<B> {
    pub(super) fn new(queue: &mut B, size: Size, gives_flow: bool) -> Result<Self> {
        let capacity = if gives_flow {
            CORNERS_FOR_FLOW
        } else {
            CORNERS
        };
        Ok(Self {
            scratch: fast::Scratch::new(queue, size, PARAMS, capacity)?,
            corners: List::with_capacity(queue, capacity)?,
            pairs: List::with_capacity(queue, capacity)?,
            motion: queue.zeroed(1)?,
        })
    }
}

pub(super) fn queue_lucas_kanade<B: Backend>(
    queue: &mut B,
    batch: &mut [BatchItem<B>],
) -> Result<()> {
    queue.lucas_kanade(
        batch
            .iter_mut()
            .map(|BatchItem { buffers, .. }| lucas_kanade::Job {
                previous: &buffers.previous,
                next: &buffers.luma,
                corners: &buffers.camera_motion.corners,
                pairs: &mut buffers.camera_motion.pairs,
            }),
    )
}

pub(super) fn queue_motion<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.camera_motion(
        batch
            .iter_mut()
            .map(|BatchItem { buffers, .. }| camera_motion::Job {
                pairs: &buffers.camera_motion.pairs,
                size: buffers.luma.size(),
                motion: &mut buffers.camera_motion.motion,
            }),
    )
}

pub(super) fn queue_corners<B: Backend>(queue: &mut B, batch: &mut [BatchItem<B>]) -> Result<()> {
    queue.fast(batch.iter_mut().map(|BatchItem { buffers, .. }| fast::Job {
        image: &buffers.luma.levels()[0],
        params: PARAMS,
        scratch: &mut buffers.camera_motion.scratch,
        corners: &mut buffers.camera_motion.corners,
    }))
}
