//! Corners, their motion since the previous frame, and from that the camera's own.

use super::batch::Work;
use crate::geometry::{Similarity, Size};
use crate::ops::fast::{self, Corner, Params};
use crate::ops::lucas_kanade::{self, Pair};
use crate::ops::{Backend, Buffer, List, Result, camera};

const PARAMS: Params = Params {
    threshold: 12,
    suppress: true,
};

/// Enough to fit the camera's motion to.
const CORNERS: usize = 192;
/// Enough for small objects to have some, where corners are all the flow that there is.
const CORNERS_FOR_FLOW: usize = camera::MAX_PAIRS;

pub(super) struct Camera<B: Backend> {
    scratch: fast::Scratch<B>,
    /// Of the latest frame.
    pub(super) corners: List<B, Corner>,
    pub(super) pairs: List<B, Pair>,
    pub(super) motion: Buffer<B, Similarity>,
}

impl<B: Backend> Camera<B> {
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

pub(super) fn queue_pairs<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    queue.lucas_kanade(
        batch
            .iter_mut()
            .map(|Work { planes, .. }| lucas_kanade::Job {
                previous: &planes.previous,
                next: &planes.luma,
                corners: &planes.camera.corners,
                pairs: &mut planes.camera.pairs,
            }),
    )
}

pub(super) fn queue_motion<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    queue.camera_motion(batch.iter_mut().map(|Work { planes, .. }| camera::Job {
        pairs: &planes.camera.pairs,
        size: planes.luma.size(),
        motion: &mut planes.camera.motion,
    }))
}

pub(super) fn queue_corners<B: Backend>(queue: &mut B, batch: &mut [Work<B>]) -> Result<()> {
    queue.fast(batch.iter_mut().map(|Work { planes, .. }| fast::Job {
        image: &planes.luma.levels()[0],
        params: PARAMS,
        scratch: &mut planes.camera.scratch,
        corners: &mut planes.camera.corners,
    }))
}
