//! Camera motion: FAST corners are tracked into the next frame by Lucas-Kanade, and a similarity
//! transform is fitted to the pairs.

use crate::geometry::{Similarity, Size};
use crate::ops::fast::{self, Corner, Params};
use crate::ops::lucas_kanade::{self, PointPair};
use crate::ops::luma_pyramid::Pyramid;
use crate::ops::{Backend, Buffer, List, Result, camera_motion};

const FAST_PARAMS: Params = Params {
    threshold: 12,
    suppress: true,
};

/// Enough corners to fit the camera motion to.
const CORNERS: usize = 192;
/// With sparse flow the corners are all the flow there is, so small objects need some too.
const CORNERS_FOR_FLOW: usize = camera_motion::MAX_PAIRS;

pub(super) struct CameraMotionState<B: Backend> {
    scratch: fast::Scratch<B>,
    /// The corners of the latest frame.
    pub corners: List<B, Corner>,
    pub pairs: List<B, PointPair>,
    pub motion: Buffer<B, Similarity>,
}

impl<B: Backend> CameraMotionState<B> {
    pub fn new(queue: &mut B, size: Size, is_flow_sparse: bool) -> Result<Self> {
        let capacity = if is_flow_sparse {
            CORNERS_FOR_FLOW
        } else {
            CORNERS
        };
        Ok(Self {
            scratch: fast::Scratch::new(queue, size, FAST_PARAMS, capacity)?,
            corners: List::with_capacity(queue, capacity)?,
            pairs: List::with_capacity(queue, capacity)?,
            motion: queue.zeroed(1)?,
        })
    }

    pub fn lucas_kanade_job<'a>(
        &'a mut self,
        previous: &'a Pyramid<B>,
        next: &'a Pyramid<B>,
    ) -> lucas_kanade::Job<'a, B> {
        lucas_kanade::Job {
            previous,
            next,
            corners: &self.corners,
            pairs: &mut self.pairs,
        }
    }

    pub fn fit_job(&mut self, size: Size) -> camera_motion::Job<'_, B> {
        camera_motion::Job {
            pairs: &self.pairs,
            size,
            motion: &mut self.motion,
        }
    }

    pub fn corners_job<'a>(&'a mut self, luma: &'a Pyramid<B>) -> fast::Job<'a, B> {
        fast::Job {
            image: &luma.levels()[0],
            params: FAST_PARAMS,
            scratch: &mut self.scratch,
            corners: &mut self.corners,
        }
    }
}
