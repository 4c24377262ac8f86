//! A frame brought down for people to look at, with what the stages saw in it.

use std::time::{Duration, Instant};

use half::f16;

use super::state::Planes;
use crate::geometry::{Size, Vec2};
use crate::ops::fast::Corner;
use crate::ops::field::{Vector, to_pixels};
use crate::ops::letterbox::Params;
use crate::ops::tensor::{Scalar, Tensor};
use crate::ops::{Backend, Element, Image, ListTicket, Queue, Result, Ticket};

/// The most that one frame serves.
pub const MAX_WISHES: usize = 4;

/// Freeing device memory stalls the device, so a canvas outlasts the pause between two requests.
const LINGER: Duration = Duration::from_secs(10);

const PARAMS: Params = Params {
    antialias: true,
    ..Params::PLAIN
};

/// What is wanted of a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wish {
    /// The picture keeps its proportions, and is never enlarged.
    pub width: u32,
    pub flow: bool,
    pub mask: bool,
    pub corners: bool,
}

impl Wish {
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
pub struct Layer<T> {
    pub size: Size,
    pub values: Vec<T>,
}

#[derive(Debug, PartialEq)]
pub struct Still {
    pub size: Size,
    /// Red, then green, then blue, from 0 to 255.
    pub planes: Vec<f16>,
    pub flow: Option<Layer<Vector>>,
    /// Turns the pixels of `flow` into picture widths a second.
    flow_scale: f32,
    /// Of the first motion detector, if the stream has one. Zero is background.
    pub mask: Option<Layer<u8>>,
    /// In the camera's own pixels.
    pub corners: Option<Vec<[u32; 2]>>,
}

impl Still {
    /// A vector of `flow`, in picture widths a second.
    pub fn velocity(&self, vector: Vector) -> Vec2 {
        to_pixels(vector) * self.flow_scale
    }
}

struct Canvas<B: Backend> {
    size: Size,
    tensor: Tensor<B>,
    used: Instant,
}

/// The device memory that a stream's stills are drawn in, from the least recently used.
pub(super) struct Canvases<B: Backend>(Vec<Canvas<B>>);

impl<B: Backend> Canvases<B> {
    pub fn new() -> Self {
        Self(Vec::new())
    }

    pub fn drop_idle(&mut self) {
        self.0.retain(|canvas| canvas.used.elapsed() < LINGER);
    }

    fn of_size(&mut self, queue: &mut B, size: Size) -> Result<&mut Tensor<B>> {
        let tensor = match self.0.iter().position(|canvas| canvas.size == size) {
            Some(place) => self.0.remove(place).tensor,
            None => {
                let shape = [1, 3, size.height as usize, size.width as usize];
                Tensor::zeroed(queue, Scalar::F16, &shape)?
            }
        };
        self.0.drain(..self.0.len().saturating_sub(MAX_WISHES - 1));
        let (place, used) = (self.0.len(), Instant::now());
        self.0.push(Canvas { size, tensor, used });
        Ok(&mut self.0[place].tensor)
    }
}

struct LayerTicket<T> {
    size: Size,
    pitch: usize,
    values: Ticket<T>,
}

impl<T: Element> LayerTicket<T> {
    fn read<Q: Queue>(queue: &mut Q, image: &Image<Q, T>) -> Result<Self> {
        let (size, pitch) = (image.size(), image.pitch());
        Ok(Self {
            size,
            pitch,
            values: queue.read(image.buffer(), pitch * size.height as usize)?,
        })
    }

    fn fetch(&self, queue: &impl Queue) -> Layer<T> {
        let mut values = Vec::with_capacity(self.size.area());
        for row in queue.fetch(&self.values).chunks(self.pitch) {
            values.extend_from_slice(&row[..self.size.width as usize]);
        }
        let size = self.size;
        Layer { size, values }
    }
}

/// A [`Still`] on its way to the host.
pub(super) struct StillTicket {
    size: Size,
    planes: Ticket<u8>,
    flow: Option<LayerTicket<Vector>>,
    mask: Option<LayerTicket<u8>>,
    corners: Option<ListTicket<Corner>>,
}

impl StillTicket {
    /// Queues the conversion and the downloads, behind the stages.
    pub fn read<B: Backend>(queue: &mut B, planes: &mut Planes<B>, wish: Wish) -> Result<Self> {
        let size = wish.size_for(planes.frame_size);
        let canvas = planes.canvases.of_size(queue, size)?;
        queue.letterbox(&PARAMS, &[&planes.picture], canvas)?;
        let flow = wish.flow.then_some(&planes.flow.field.vectors);
        let motion = planes.motions.first().filter(|_| wish.mask);
        let corners = wish.corners.then_some(&planes.camera.corners);
        Ok(Self {
            size,
            planes: queue.read(&canvas.bytes, canvas.bytes.capacity())?,
            flow: (flow.map(|vectors| LayerTicket::read(queue, vectors))).transpose()?,
            mask: (motion.map(|motion| LayerTicket::read(queue, &motion.mask))).transpose()?,
            corners: corners.map(|corners| corners.read(queue)).transpose()?,
        })
    }

    /// `elapsed` is the time that the flow spans.
    pub fn fetch<B: Backend>(&self, queue: &B, planes: &Planes<B>, elapsed: Duration) -> Still {
        let factor = planes.factor;
        let enlarge = |corner: &Corner| [corner.x, corner.y].map(|at| u32::from(at) * factor);
        let seconds = elapsed.as_secs_f32().max(0.001);
        Still {
            size: self.size,
            planes: bytemuck::cast_slice(queue.fetch(&self.planes)).to_vec(),
            flow: self.flow.as_ref().map(|flow| flow.fetch(queue)),
            flow_scale: 1.0 / (planes.luma.size().width as f32 * seconds),
            mask: self.mask.as_ref().map(|mask| mask.fetch(queue)),
            corners: (self.corners.as_ref())
                .map(|corners| corners.items(queue).iter().map(enlarge).collect()),
        }
    }
}
