//! What a stream keeps on its device from frame to frame.

use std::sync::Arc;

use super::boxes::BoxBuffers;
use super::camera_motion::CameraMotionState;
use super::flow::FlowState;
use super::motion::MotionDetector;
use super::picture::PictureBuffers;
use super::settings::{FlowEngine, MotionSettings, StreamSettings};
use crate::frame::Frame;
use crate::geometry::Size;
use crate::object::MAX_OBJECTS;
use crate::ops::box_flow::FlowHistory;
use crate::ops::custom::StageValues;
use crate::ops::luma_pyramid::Pyramid;
use crate::ops::statistics::Tiles;
use crate::ops::warp::{Plan, Warper};
use crate::ops::{Backend, Buffer, DeviceFrame, Image, Result};

pub struct StreamState<B: Backend> {
    settings: StreamSettings,
    motions: Vec<MotionSettings>,
    pub(super) program: Option<Arc<B::Program>>,
    pub(super) warper: Warper<B>,
    /// Allocated at the first frame, when the size is known.
    pub(super) buffers: Option<Box<StreamBuffers<B>>>,
}

impl<B: Backend> StreamState<B> {
    /// `motions` has an entry for each motion detector; `program` is the compiled `settings.kernel`.
    pub fn new(
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
        program: Option<Arc<B::Program>>,
    ) -> Self {
        Self {
            warper: Warper::new(settings.picture.clone()),
            settings,
            motions,
            program,
            buffers: None,
        }
    }

    /// Applies from the next frame on, and keeps each background. The number of motion detectors
    /// must not change.
    pub fn set_motions(&mut self, motions: Vec<MotionSettings>) {
        self.motions = motions;
    }

    /// The buffers for the picture of `frame`, and whether they are new.
    pub(super) fn take_buffers(
        &mut self,
        queue: &mut B,
        frame: &Frame,
    ) -> Result<(Box<StreamBuffers<B>>, bool)> {
        let size = self.settings.picture.size_of(frame);
        let kept = self.buffers.take();
        let Some(mut buffers) = kept.filter(|buffers| buffers.frame_size == size) else {
            let buffers = StreamBuffers::new(queue, size, &self.settings, &self.motions)?;
            return Ok((Box::new(buffers), true));
        };
        for (motion, &settings) in buffers.motions.iter_mut().zip(&self.motions) {
            motion.settings = settings;
        }
        Ok((buffers, false))
    }
}

pub(super) struct StreamBuffers<B: Backend> {
    pub frame_size: Size,
    /// The frame's pixels for each pixel of the luma, along each axis.
    pub factor: u32,
    /// The picture: upright, with square pixels, and masked.
    pub frame: DeviceFrame<B>,
    pub picture: PictureBuffers<B>,
    /// Copies of `frame` for inference. One that no request holds any more is reused.
    copies: Vec<Arc<DeviceFrame<B>>>,
    pub luma: Pyramid<B>,
    pub previous: Pyramid<B>,
    pub chroma: Image<B, [u8; 2]>,
    pub camera_motion: CameraMotionState<B>,
    pub flow: FlowState<B>,
    pub history: FlowHistory<B>,
    pub motions: Vec<MotionDetector<B>>,
    /// The tracks, and the detections that are propagated to this frame.
    pub boxes: BoxBuffers<B>,
    pub tiles: Buffer<B, Tiles>,
    pub values: Buffer<B, StageValues>,
}

impl<B: Backend> StreamBuffers<B> {
    fn new(
        queue: &mut B,
        frame_size: Size,
        settings: &StreamSettings,
        motions: &[MotionSettings],
    ) -> Result<Self> {
        let factor = settings.downscale_factor(frame_size);
        let size = frame_size.div_ceil(factor);
        let cells = size.div_ceil(2);
        Ok(Self {
            frame_size,
            factor,
            frame: DeviceFrame::default(),
            picture: PictureBuffers::new(queue, &settings.picture, cells)?,
            copies: Vec::new(),
            luma: Pyramid::zeroed(queue, size)?,
            previous: Pyramid::zeroed(queue, size)?,
            chroma: Image::zeroed(queue, cells)?,
            camera_motion: CameraMotionState::new(
                queue,
                size,
                settings.flow.engine == FlowEngine::Sparse,
            )?,
            flow: FlowState::new(queue, size, settings.flow)?,
            history: FlowHistory::new(queue, size)?,
            motions: motions
                .iter()
                .map(|&motion| MotionDetector::new(queue, cells, motion))
                .collect::<Result<_>>()?,
            boxes: BoxBuffers::new(queue, 2 * MAX_OBJECTS, MAX_OBJECTS)?,
            tiles: queue.zeroed(1)?,
            values: queue.zeroed(1)?,
        })
    }

    /// Queues the upload of `frame`. With a `plan`, the picture is empty until the `warp` step.
    pub fn load(&mut self, queue: &mut B, frame: &Frame, plan: Option<Arc<Plan<B>>>) -> Result<()> {
        self.picture.plan = plan;
        let Some(plan) = &self.picture.plan else {
            return queue.load(frame, &mut self.frame);
        };
        queue.reserve_picture(&plan.format(frame.format()), &mut self.frame)?;
        queue.load(frame, &mut self.picture.unmasked)
    }

    /// Returns the frame to its decoder.
    pub fn unload(&mut self) {
        B::unload(&mut self.frame);
        B::unload(&mut self.picture.unmasked);
    }

    /// Queues a copy of the frame, so that the decoder gets its buffer back before inference ends.
    pub fn copy_frame(&mut self, queue: &mut B) -> Result<Arc<DeviceFrame<B>>> {
        for shared in &mut self.copies {
            if let Some(copy) = Arc::get_mut(shared) {
                queue.copy(&self.frame, copy)?;
                return Ok(shared.clone());
            }
        }
        let mut copy = DeviceFrame::default();
        queue.copy(&self.frame, &mut copy)?;
        let copy = Arc::new(copy);
        self.copies.push(copy.clone());
        Ok(copy)
    }
}
