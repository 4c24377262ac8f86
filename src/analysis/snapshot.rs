//! A frame brought down for people to look at, with what the stages saw in it.

use std::time::{Duration, Instant};

use half::f16;

use super::state::StreamBuffers;
use crate::geometry::{Size, Vec2};
use crate::ops::fast::Corner;
use crate::ops::flow_field::{FlowVector, to_pixels};
use crate::ops::letterbox::Params;
use crate::ops::tensor::{Scalar, Tensor};
use crate::ops::{Backend, CommandQueue, Element, Image, ListReadback, Readback, Result};

/// The most that one frame serves.
pub const MAX_SNAPSHOTS_PER_FRAME: usize = 4;

/// Freeing device memory stalls the device, so a canvas outlasts the pause between two requests.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

const PARAMS: Params = Params {
    antialias: true,
    ..Params::RGB
};

/// What is wanted of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotRequest {
    /// The picture keeps its proportions, and is never enlarged.
    pub width: u32,
    pub flow: bool,
    pub mask: bool,
    pub corners: bool,
}

impl SnapshotRequest {
    /// The picture alone, at the camera's own size.
    pub const FULL: Self = Self::of_width(u32::MAX);

    pub const fn of_width(width: u32) -> Self {
        Self {
            width,
            flow: false,
            mask: false,
            corners: false,
        }
    }

    fn size_for(self, frame: Size) -> Size {
        let width = self.width.clamp(1, frame.width);
        let height = (frame.height * width + frame.width / 2) / frame.width;
        Size::new(width, height.max(1))
    }
}

/// Values that cover the whole picture, in rows without padding.
#[derive(Debug, PartialEq)]
pub struct SnapshotLayer<T> {
    pub size: Size,
    pub values: Vec<T>,
}

#[derive(Debug, PartialEq)]
pub struct RawSnapshot {
    pub size: Size,
    /// Red, then green, then blue, from 0 to 255.
    pub planes: Vec<f16>,
    pub flow: Option<SnapshotLayer<FlowVector>>,
    /// Turns the pixels of `flow` into picture widths a second.
    flow_scale: f32,
    /// Of the first motion detector, if the stream has one. Zero is background.
    pub mask: Option<SnapshotLayer<u8>>,
    /// In the camera's own pixels.
    pub corners: Option<Vec<[u32; 2]>>,
}

impl RawSnapshot {
    /// A vector of `flow`, in picture widths a second.
    pub fn velocity(&self, vector: FlowVector) -> Vec2 {
        to_pixels(vector) * self.flow_scale
    }
}

struct SnapshotBuffer<B: Backend> {
    size: Size,
    tensor: Tensor<B>,
    used: Instant,
}

/// The device memory that a stream's stills are drawn in, from the least recently used.
pub(super) struct SnapshotBuffers<B: Backend>(Vec<SnapshotBuffer<B>>);

impl<B: Backend> SnapshotBuffers<B> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn drop_idle(&mut self) {
        self.0.retain(|buffer| buffer.used.elapsed() < IDLE_TIMEOUT);
    }

    fn of_size(&mut self, queue: &mut B, size: Size) -> Result<&mut Tensor<B>> {
        let tensor = match self.0.iter().position(|buffer| buffer.size == size) {
            Some(place) => self.0.remove(place).tensor,
            None => {
                let shape = [1, 3, size.height as usize, size.width as usize];
                Tensor::zeroed(queue, Scalar::F16, &shape)?
            }
        };
        self.0
            .drain(..self.0.len().saturating_sub(MAX_SNAPSHOTS_PER_FRAME - 1));
        let (place, used) = (self.0.len(), Instant::now());
        self.0.push(SnapshotBuffer { size, tensor, used });
        Ok(&mut self.0[place].tensor)
    }
}

struct LayerReadback<T> {
    size: Size,
    pitch: usize,
    values: Readback<T>,
}

impl<T: Element> LayerReadback<T> {
    fn read<Q: CommandQueue>(queue: &mut Q, image: &Image<Q, T>) -> Result<Self> {
        let (size, pitch) = (image.size(), image.pitch());
        Ok(Self {
            size,
            pitch,
            values: queue.read(image.buffer(), pitch * size.height as usize)?,
        })
    }

    fn fetch(&self, queue: &impl CommandQueue) -> SnapshotLayer<T> {
        let mut values = Vec::with_capacity(self.size.area());
        for row in queue.fetch(&self.values).chunks(self.pitch) {
            values.extend_from_slice(&row[..self.size.width as usize]);
        }
        let size = self.size;
        SnapshotLayer { size, values }
    }
}

/// A [`RawSnapshot`] on its way to the host.
pub(super) struct SnapshotReadback {
    size: Size,
    planes: Readback<u8>,
    flow: Option<LayerReadback<FlowVector>>,
    mask: Option<LayerReadback<u8>>,
    corners: Option<ListReadback<Corner>>,
}

impl SnapshotReadback {
    /// Queues the conversion and the downloads, behind the stages.
    pub fn read<B: Backend>(
        queue: &mut B,
        buffers: &mut StreamBuffers<B>,
        request: SnapshotRequest,
    ) -> Result<Self> {
        let size = request.size_for(buffers.frame_size);
        let buffer = buffers.snapshot_buffers.of_size(queue, size)?;
        queue.letterbox(&PARAMS, &[&buffers.frame], buffer)?;
        let flow = request.flow.then_some(&buffers.flow.field.vectors);
        let motion = buffers.motions.first().filter(|_| request.mask);
        let corners = request.corners.then_some(&buffers.camera_motion.corners);
        Ok(Self {
            size,
            planes: queue.read(&buffer.bytes, buffer.bytes.capacity())?,
            flow: (flow.map(|vectors| LayerReadback::read(queue, vectors))).transpose()?,
            mask: (motion.map(|motion| LayerReadback::read(queue, &motion.mask))).transpose()?,
            corners: corners.map(|corners| corners.read(queue)).transpose()?,
        })
    }

    /// `elapsed` is the time that the flow spans.
    pub fn fetch<B: Backend>(
        &self,
        queue: &B,
        buffers: &StreamBuffers<B>,
        elapsed: Duration,
    ) -> RawSnapshot {
        let factor = buffers.factor;
        let enlarge = |corner: &Corner| [corner.x, corner.y].map(|at| u32::from(at) * factor);
        let seconds = elapsed.as_secs_f32().max(0.001);
        RawSnapshot {
            size: self.size,
            planes: bytemuck::cast_slice(queue.fetch(&self.planes)).to_vec(),
            flow: self.flow.as_ref().map(|flow| flow.fetch(queue)),
            flow_scale: 1.0 / (buffers.luma.size().width as f32 * seconds),
            mask: self.mask.as_ref().map(|mask| mask.fetch(queue)),
            corners: (self.corners.as_ref())
                .map(|corners| corners.items(queue).iter().map(enlarge).collect()),
        }
    }
}
