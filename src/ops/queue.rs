//! The one thing that a back end is besides its operators: memory, and an in-order queue of work.

use std::marker::PhantomData;

use bytemuck::Pod;

use super::{Buffer, DeviceFrame};
use crate::frame::Frame;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request breaks an operator's contract, or the device cannot do it. Nothing is harmed.
    #[error("{0}")]
    Refused(String),
    #[error("out of device memory while asking for {bytes} bytes")]
    OutOfMemory { bytes: usize },
    /// The device failed. CUDA does not recover from this within a process.
    #[error("{0}")]
    Fatal(String),
}

/// Refuses a request unless `holds`.
pub fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::Refused(otherwise()))
    }
}

/// What a buffer can hold.
pub trait Element: Pod + Send + Sync {}

impl<T: Pod + Send + Sync> Element for T {}

/// Values on their way to the host.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Readback<T> {
    /// In bytes, among the queue's downloads.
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

    /// `bytes` start at the ticket's offset.
    pub(crate) fn values<'a>(&self, bytes: &'a [u8]) -> &'a [T] {
        bytemuck::cast_slice(&bytes[..self.len * size_of::<T>()])
    }
}

/// Work runs in the order in which it is queued, and only [`wait`](Self::wait) blocks.
///
/// Memory belongs to the device, not the queue: once a queue has been waited for, another queue of
/// the same device may use what it wrote.
pub trait CommandQueue: Sized + Send + 'static {
    /// A block of the device's memory, aligned to at least 32 bytes.
    type Memory: Send + Sync;
    /// How this back end holds a frame's bytes.
    type Pixels: Default + Send + Sync;

    /// A buffer of `len` zeros. Not for the steady state.
    fn zeroed<T: Element>(&mut self, len: usize) -> Result<Buffer<Self, T>>;

    /// Overwrites the start of `buffer`. `values` is free again when this returns.
    fn write<T: Element>(&mut self, buffer: &mut Buffer<Self, T>, values: &[T]) -> Result<()>;

    /// Asks for the first `len` values. They must not change again before the next wait, but the
    /// buffer may be dropped. A lack of memory fails this read alone.
    fn read<T: Element>(&mut self, buffer: &Buffer<Self, T>, len: usize) -> Result<Readback<T>>;

    /// Makes `frame` readable by operators, reusing the memory of `picture`.
    fn load(&mut self, frame: &Frame, picture: &mut DeviceFrame<Self>) -> Result<()>;

    /// Gives `target` the pixels of `source`, which can then be loaded anew.
    fn copy(&mut self, source: &DeviceFrame<Self>, target: &mut DeviceFrame<Self>) -> Result<()>;

    /// Overwrites the start of `target` with all of `source`.
    fn copy_buffer<T: Element>(
        &mut self,
        source: &Buffer<Self, T>,
        target: &mut Buffer<Self, T>,
    ) -> Result<()>;

    /// Refers to the same bytes as `pixels`, for a [`Crop`](super::Crop) that `pixels` outlives.
    fn alias(pixels: &Self::Pixels) -> Self::Pixels;

    /// Empties `picture`, so that its decoder has the frame back. Its own memory is kept.
    fn unload(picture: &mut DeviceFrame<Self>);

    /// Ends a batch of work and starts its downloads, without blocking.
    fn submit(&mut self) -> Result<()>;

    /// Submits what is queued, and blocks until it is done. Nothing is pending afterwards, even if
    /// it fails.
    fn wait(&mut self) -> Result<()>;

    /// The values of a ticket, from the wait that follows its `read` until the next `read`.
    fn fetch<T: Element>(&self, readback: &Readback<T>) -> &[T];

    /// Frees transfer memory that recent batches have not needed, and ends all tickets. It is for
    /// a queue that has been waited for.
    fn trim(&mut self);

    /// A new buffer that holds `values`. Not for the steady state.
    fn upload<T: Element>(&mut self, values: &[T]) -> Result<Buffer<Self, T>> {
        let mut buffer = self.zeroed(values.len())?;
        self.write(&mut buffer, values)?;
        Ok(buffer)
    }

    /// Waits, and returns all of `buffer`. For stills and tests.
    fn download<T: Element>(&mut self, buffer: &Buffer<Self, T>) -> Result<Vec<T>> {
        let readback = self.read(buffer, buffer.capacity())?;
        self.wait()?;
        Ok(self.fetch(&readback).to_vec())
    }
}
