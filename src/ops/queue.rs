//! What a back end provides besides its operators: memory, and an in-order command queue.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::{Buffer, DeviceFrame};
use crate::frame::Frame;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request breaks an operator's contract, or the device does not support it. The queue
    /// stays usable.
    #[error("{0}")]
    Refused(String),
    #[error("out of device memory while asking for {bytes} bytes")]
    OutOfMemory { bytes: usize },
    /// The device failed. CUDA does not recover from this within a process.
    #[error("{0}")]
    Fatal(String),
}

/// Returns [`Error::Refused`] with the message from `otherwise`, unless `holds` is true.
pub fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::Refused(otherwise()))
    }
}

/// A type that a buffer can hold.
pub trait Element: Pod + Send + Sync {}

impl<T: Pod + Send + Sync> Element for T {}

/// A pending download. After the next wait, [`CommandQueue::fetch`] gives its values.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Readback<T> {
    /// The byte offset in the queue's download memory.
    pub(crate) offset: usize,
    pub(crate) len: usize,
    element: PhantomData<T>,
}

impl<T: Element> Readback<T> {
    pub(crate) fn new(offset: usize, len: usize) -> Self {
        Self {
            offset,
            len,
            element: PhantomData,
        }
    }

    /// `bytes` start at the readback's offset.
    pub(crate) fn values<'a>(&self, bytes: &'a [u8]) -> &'a [T] {
        bytemuck::cast_slice(&bytes[..self.len * size_of::<T>()])
    }
}

/// An in-order queue of work for one device. Only [`wait`](Self::wait) blocks.
///
/// Memory belongs to the device, not the queue: once a queue has been waited for, another queue of
/// the same device may use what it wrote.
pub trait CommandQueue: Sized + Send + 'static {
    /// A block of the device's memory, aligned to at least 32 bytes.
    type Memory: Send + Sync;
    /// How this back end holds a frame's bytes.
    type Pixels: Default + Send + Sync;

    /// Allocates a buffer of `len` zeros. Allocation is slow, so do not call this for every frame.
    fn zeroed<T: Element>(&mut self, len: usize) -> Result<Buffer<Self, T>>;

    /// Overwrites the start of `buffer`. `values` has been copied when this returns.
    fn write<T: Element>(&mut self, buffer: &mut Buffer<Self, T>, values: &[T]) -> Result<()>;

    /// Starts downloading the first `len` values. They must not change before the next wait, but
    /// the buffer may be dropped. Running out of memory fails only this read.
    fn read<T: Element>(&mut self, buffer: &Buffer<Self, T>, len: usize) -> Result<Readback<T>>;

    /// Makes `frame` readable by operators, reusing the memory of `device_frame`.
    fn load(&mut self, frame: &Frame, device_frame: &mut DeviceFrame<Self>) -> Result<()>;

    /// Copies `source` to `target`, so that `source` can be loaded with another frame.
    fn copy(&mut self, source: &DeviceFrame<Self>, target: &mut DeviceFrame<Self>) -> Result<()>;

    /// Overwrites the start of `target` with all of `source`.
    fn copy_buffer<T: Element>(
        &mut self,
        source: &Buffer<Self, T>,
        target: &mut Buffer<Self, T>,
    ) -> Result<()>;

    /// Refers to the same bytes as `pixels`, for a [`Crop`](super::Crop) that `pixels` outlives.
    fn alias(pixels: &Self::Pixels) -> Self::Pixels;

    /// Empties `device_frame`, which returns the frame's buffer to its decoder. Its own allocation
    /// is kept for reuse.
    fn unload(device_frame: &mut DeviceFrame<Self>);

    /// Ends a batch of work and starts its downloads, without blocking.
    fn submit(&mut self) -> Result<()>;

    /// Submits what is queued, and blocks until it is done. Nothing is pending afterwards, even if
    /// it fails.
    fn wait(&mut self) -> Result<()>;

    /// The downloaded values. They are valid from the wait that follows their `read` until the next
    /// `read`.
    fn fetch<T: Element>(&self, readback: &Readback<T>) -> &[T];

    /// Frees transfer memory that recent batches have not needed, and invalidates all readbacks.
    /// Call it after a wait.
    fn trim(&mut self);

    /// Allocates a buffer that holds `values`. Allocation is slow, so do not call this for every
    /// frame.
    fn upload<T: Element>(&mut self, values: &[T]) -> Result<Buffer<Self, T>> {
        let mut buffer = self.zeroed(values.len())?;
        self.write(&mut buffer, values)?;
        Ok(buffer)
    }

    /// Waits, and returns all of `buffer`. For `sightd op` and tests.
    fn download<T: Element>(&mut self, buffer: &Buffer<Self, T>) -> Result<Vec<T>> {
        let readback = self.read(buffer, buffer.capacity())?;
        self.wait()?;
        Ok(self.fetch(&readback).to_vec())
    }
}
