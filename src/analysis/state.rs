//! What a stream keeps on its device from frame to frame.

use std::sync::Arc;

use super::boxes::Boxes;
use super::camera::Camera;
use super::flow::Flow;
use super::motion::Motion;
use super::settings::{FlowEngine, MotionSettings, StreamSettings};
use super::still::Canvases;
use crate::geometry::Size;
use crate::object::MAX_OBJECTS;
use crate::ops::custom::Values;
use crate::ops::follow::History;
use crate::ops::prepare::{Pyramid, factor_within};
use crate::ops::statistics::Tiles;
use crate::ops::{Backend, Buffer, Image, Picture, Result};

pub struct State<B: Backend> {
    settings: StreamSettings,
    motions: Vec<MotionSettings>,
    pub(super) program: Option<Arc<B::Program>>,
    /// Made at the first frame, when the size is known.
    pub(super) planes: Option<Box<Planes<B>>>,
}

impl<B: Backend> State<B> {
    /// `motions` has an entry for each motion detector; `program` is the compiled `settings.kernel`.
    pub fn new(
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
        program: Option<Arc<B::Program>>,
    ) -> Self {
        Self {
            settings,
            motions,
            program,
            planes: None,
        }
    }

    /// The memory for frames of `size`, and whether it is new.
    pub(super) fn take_planes(
        &mut self,
        queue: &mut B,
        size: Size,
    ) -> Result<(Box<Planes<B>>, bool)> {
        match self
            .planes
            .take()
            .filter(|planes| planes.frame_size == size)
        {
            Some(planes) => Ok((planes, false)),
            None => Ok((
                Box::new(Planes::new(queue, size, &self.settings, &self.motions)?),
                true,
            )),
        }
    }
}

pub(super) struct Planes<B: Backend> {
    pub frame_size: Size,
    /// How many of the frame's pixels one of the luma's stands for, each way.
    pub factor: u32,
    pub picture: Picture<B>,
    /// Copies of `picture` for the detector lane. One that the lane has let go of is used again.
    copies: Vec<Arc<Picture<B>>>,
    pub canvases: Canvases<B>,
    pub luma: Pyramid<B>,
    pub previous: Pyramid<B>,
    pub chroma: Image<B, [u8; 2]>,
    pub camera: Camera<B>,
    pub flow: Flow<B>,
    pub history: History<B>,
    pub motions: Vec<Motion<B>>,
    /// The tracks, and the detections to move up.
    pub boxes: Boxes<B>,
    pub tiles: Buffer<B, Tiles>,
    pub values: Buffer<B, Values>,
}

impl<B: Backend> Planes<B> {
    fn new(
        queue: &mut B,
        frame_size: Size,
        settings: &StreamSettings,
        motions: &[MotionSettings],
    ) -> Result<Self> {
        let factor = factor_within(frame_size, settings.max_size);
        let size = frame_size.div_ceil(factor);
        let cells = size.div_ceil(2);
        Ok(Self {
            frame_size,
            factor,
            picture: Picture::default(),
            copies: Vec::new(),
            canvases: Canvases::new(),
            luma: Pyramid::zeroed(queue, size)?,
            previous: Pyramid::zeroed(queue, size)?,
            chroma: Image::zeroed(queue, cells)?,
            camera: Camera::new(queue, size, settings.flow.engine == FlowEngine::Sparse)?,
            flow: Flow::new(queue, size, settings.flow)?,
            history: History::new(queue, size)?,
            motions: motions
                .iter()
                .map(|&motion| Motion::new(queue, cells, motion))
                .collect::<Result<_>>()?,
            boxes: Boxes::new(queue, 2 * MAX_OBJECTS, MAX_OBJECTS)?,
            tiles: queue.zeroed(1)?,
            values: queue.zeroed(1)?,
        })
    }

    pub fn copy_picture(&mut self, queue: &mut B) -> Result<Arc<Picture<B>>> {
        for shared in &mut self.copies {
            if let Some(copy) = Arc::get_mut(shared) {
                queue.copy(&self.picture, copy)?;
                return Ok(shared.clone());
            }
        }
        self.copies.push(Arc::default());
        self.copy_picture(queue)
    }
}
