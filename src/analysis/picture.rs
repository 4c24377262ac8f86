//! A stream's part in the `warp` step, which makes its picture from its decoded frame. A stream whose
//! picture is its frame has none of this, and no kernel is launched for it.

use std::sync::Arc;

use crate::frame::PictureSettings;
use crate::geometry::Size;
use crate::ops::warp::{ClearJob, Job, Plan};
use crate::ops::{Backend, DeviceFrame, Image, Result};

/// No motion is reported within this many cells of a mask. The background model follows a shaking
/// camera, and a mask does not, so its edge differs from the model.
const MOTION_MARGIN: f32 = 4.0;

pub(super) struct PictureBuffers<B: Backend> {
    /// The present frame's. With `None`, the frame is loaded as its own picture.
    pub plan: Option<Arc<Plan<B>>>,
    /// The frame as decoded, which only the `warp` step may read.
    pub unmasked: DeviceFrame<B>,
    /// The motion detector's cells in and around the masks.
    near_masks: Option<Image<B, u8>>,
}

impl<B: Backend> PictureBuffers<B> {
    pub fn new(queue: &mut B, settings: &PictureSettings, cells: Size) -> Result<Self> {
        let mut near_masks = None;
        if !settings.masks.is_empty() {
            let masked = settings.masked_cells(cells, MOTION_MARGIN);
            near_masks = Some(Image::upload(queue, cells, &masked)?);
        }
        Ok(Self {
            plan: None,
            unmasked: DeviceFrame::default(),
            near_masks,
        })
    }

    pub fn warp_job<'a>(&'a self, picture: &'a mut DeviceFrame<B>) -> Option<Job<'a, B>> {
        Some(Job {
            plan: self.plan.as_deref()?,
            frame: &self.unmasked,
            picture,
        })
    }

    /// Removes the `foreground` in and around the masks, before it is grouped into objects.
    pub fn clear_job<'a>(&'a self, foreground: &'a mut Image<B, u8>) -> Option<ClearJob<'a, B>> {
        Some(ClearJob {
            mask: self.near_masks.as_ref()?,
            image: foreground,
        })
    }
}
