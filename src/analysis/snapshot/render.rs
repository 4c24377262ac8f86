//! Scales a copied frame, converts it to RGB, and downloads it with its layers.

use std::time::{Duration, Instant};

use half::f16;

use super::request::SnapshotRequest;
use super::source::{LayerCopy, SnapshotSource};
use crate::geometry::{Size, Vec2};
use crate::ops::fast::Corner;
use crate::ops::flow_field::{FlowVector, to_pixels};
use crate::ops::letterbox::{Params, Resampling};
use crate::ops::tensor::{Scalar, Tensor};
use crate::ops::{Backend, Element, ListReadback, Readback, Result};

/// How many sizes of snapshot keep a canvas. A wall of cameras has one for each aspect ratio.
const MAX_CANVASES: usize = 16;

const PARAMS: Params = Params {
    resampling: Resampling::Antialiased,
    ..Params::RGB
};

/// Values that cover the whole image, in rows without padding.
#[derive(Debug, PartialEq)]
pub struct SnapshotLayer<T> {
    pub size: Size,
    pub values: Vec<T>,
}

/// A snapshot in host memory, not yet encoded.
#[derive(Debug, PartialEq)]
pub struct RawSnapshot {
    pub size: Size,
    /// Red, then green, then blue, from 0 to 255.
    pub planes: Vec<f16>,
    pub flow: Option<SnapshotLayer<FlowVector>>,
    flow_scale: f32,
    /// The mask of the first motion detector, if the stream has one. Zero is background.
    pub mask: Option<SnapshotLayer<u8>>,
    /// In the camera's own pixels.
    pub corners: Option<Vec<[u32; 2]>>,
}

impl RawSnapshot {
    /// Converts a vector of `flow` to image widths per second.
    pub fn velocity(&self, vector: FlowVector) -> Vec2 {
        to_pixels(vector) * self.flow_scale
    }
}

/// The device memory that one size of snapshot is rendered in.
struct Canvas<B: Backend> {
    size: Size,
    tensor: Tensor<B>,
    last_used: Instant,
}

pub struct SnapshotRenderer<B: Backend> {
    /// Least recently used first.
    canvases: Vec<Canvas<B>>,
}

impl<B: Backend> Default for SnapshotRenderer<B> {
    fn default() -> Self {
        Self {
            canvases: Vec::new(),
        }
    }
}

impl<B: Backend> SnapshotRenderer<B> {
    /// One result for each request of `source`, so a snapshot that does not fit in memory fails
    /// alone. It waits for `queue` once.
    pub fn render(
        &mut self,
        queue: &mut B,
        source: &SnapshotSource<B>,
    ) -> Result<Vec<Result<RawSnapshot>>> {
        let requests = source.requests.iter().cloned();
        let readbacks: Vec<_> = requests
            .map(|request| self.queue_one(queue, source, request?))
            .collect();
        queue.wait()?;
        Ok(readbacks
            .into_iter()
            .map(|readback| Ok(readback?.fetch(queue, source)))
            .collect())
    }

    /// Frees the canvases that have not been used for `timeout`.
    pub fn free_idle(&mut self, timeout: Duration) {
        self.canvases
            .retain(|canvas| canvas.last_used.elapsed() < timeout);
    }

    fn queue_one(
        &mut self,
        queue: &mut B,
        source: &SnapshotSource<B>,
        request: SnapshotRequest,
    ) -> Result<SnapshotReadback> {
        let size = request.size_for(source.frame.format()?.size);
        let canvas = self.canvas(queue, size)?;
        queue.letterbox(&PARAMS, &[&source.frame], canvas)?;
        let corners = source.corners.as_ref().filter(|_| request.corners);
        Ok(SnapshotReadback {
            size,
            planes: queue.read(&canvas.bytes, canvas.bytes.capacity())?,
            flow: LayerReadback::read(queue, &source.flow, request.flow)?,
            mask: LayerReadback::read(queue, &source.mask, request.mask)?,
            corners: corners.map(|corners| corners.read(queue)).transpose()?,
        })
    }

    fn canvas(&mut self, queue: &mut B, size: Size) -> Result<&mut Tensor<B>> {
        let tensor = match self.canvases.iter().position(|one| one.size == size) {
            Some(index) => self.canvases.remove(index).tensor,
            None => {
                let shape = [1, 3, size.height as usize, size.width as usize];
                Tensor::zeroed(queue, Scalar::F16, &shape)?
            }
        };
        if self.canvases.len() == MAX_CANVASES {
            self.canvases.remove(0);
        }
        let index = self.canvases.len();
        self.canvases.push(Canvas {
            size,
            tensor,
            last_used: Instant::now(),
        });
        Ok(&mut self.canvases[index].tensor)
    }
}

struct LayerReadback<T> {
    size: Size,
    pitch: usize,
    values: Readback<T>,
}

impl<T: Element> LayerReadback<T> {
    fn read<B: Backend>(
        queue: &mut B,
        layer: &LayerCopy<B, T>,
        is_wanted: bool,
    ) -> Result<Option<Self>> {
        let Some((buffer, size, pitch)) = layer.image().filter(|_| is_wanted) else {
            return Ok(None);
        };
        Ok(Some(Self {
            size,
            pitch,
            values: queue.read(buffer, pitch * size.height as usize)?,
        }))
    }

    fn fetch(&self, queue: &impl Backend) -> SnapshotLayer<T> {
        let size = self.size;
        let mut values = Vec::with_capacity(size.area());
        for row in queue.fetch(&self.values).chunks(self.pitch) {
            values.extend_from_slice(&row[..size.width as usize]);
        }
        SnapshotLayer { size, values }
    }
}

/// A [`RawSnapshot`] whose download is queued.
struct SnapshotReadback {
    size: Size,
    planes: Readback<u8>,
    flow: Option<LayerReadback<FlowVector>>,
    mask: Option<LayerReadback<u8>>,
    corners: Option<ListReadback<Corner>>,
}

impl SnapshotReadback {
    fn fetch<B: Backend>(self, queue: &B, source: &SnapshotSource<B>) -> RawSnapshot {
        let in_frame =
            |corner: &Corner| [corner.x, corner.y].map(|at| u32::from(at) * source.factor);
        RawSnapshot {
            size: self.size,
            planes: bytemuck::cast_slice(queue.fetch(&self.planes)).to_vec(),
            flow: self.flow.map(|flow| flow.fetch(queue)),
            flow_scale: source.flow_scale,
            mask: self.mask.map(|mask| mask.fetch(queue)),
            corners: self
                .corners
                .map(|corners| corners.items(queue).iter().map(in_frame).collect()),
        }
    }
}
