//! The CPU back end's command queue and memory.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};

use super::stage::Stopwatch;
use crate::frame::{Frame, Location};
use crate::ops::{Buffer, CommandQueue, DeviceFrame, Element, Error, Readback, Result};

/// The capacity for downloads that `trim` keeps.
const TRIMMED_CAPACITY_BYTES: usize = 1 << 20;

/// The unit of allocation, which gives every buffer the alignment of an AVX register.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Chunk([u8; 32]);

/// A frame's bytes on the host.
#[derive(Default)]
pub struct Pixels {
    pub(super) frame: Option<Frame>,
    /// What `warp` has written into, kept for reuse.
    pub(super) buffers: Vec<Arc<Vec<u8>>>,
}

#[derive(Default)]
pub struct Cpu {
    downloads: Vec<Chunk>,
    /// The downloads have been waited for, so the next `read` replaces them.
    downloads_complete: bool,
    pub(super) stopwatch: Stopwatch,
}

impl CommandQueue for Cpu {
    type Memory = Vec<Chunk>;
    type Pixels = Pixels;

    fn zeroed<T: Element>(&mut self, len: usize) -> Result<Buffer<Self, T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let chunks = bytemuck::try_zeroed_vec(bytes.div_ceil(size_of::<Chunk>()))
            .map_err(|()| Error::OutOfMemory { bytes })?;
        Ok(Buffer::new(chunks, len))
    }

    fn write<T: Element>(&mut self, buffer: &mut Buffer<Self, T>, values: &[T]) -> Result<()> {
        buffer.require_capacity(values.len())?;
        buffer[..values.len()].copy_from_slice(values);
        Ok(())
    }

    fn read<T: Element>(&mut self, buffer: &Buffer<Self, T>, len: usize) -> Result<Readback<T>> {
        buffer.require_capacity(len)?;
        if std::mem::take(&mut self.downloads_complete) {
            self.downloads.clear();
        }
        let readback = Readback::new(size_of_val(self.downloads.as_slice()), len);
        let chunks = (len * size_of::<T>()).div_ceil(size_of::<Chunk>());
        self.downloads.extend_from_slice(&buffer.memory[..chunks]);
        Ok(readback)
    }

    fn load(&mut self, frame: &Frame, device_frame: &mut DeviceFrame<Self>) -> Result<()> {
        device_frame.format = Some(*frame.format());
        device_frame.pixels.frame = Some(frame.clone());
        // Refuses a frame that is not in host memory.
        device_frame.bytes()?;
        Ok(())
    }

    fn copy(&mut self, source: &DeviceFrame<Self>, target: &mut DeviceFrame<Self>) -> Result<()> {
        // Frames are immutable, so sharing one is equivalent to copying it.
        target.format = source.format;
        target.pixels.frame.clone_from(&source.pixels.frame);
        Ok(())
    }

    fn copy_buffer<T: Element>(
        &mut self,
        source: &Buffer<Self, T>,
        target: &mut Buffer<Self, T>,
    ) -> Result<()> {
        self.write(target, source)
    }

    fn alias(pixels: &Pixels) -> Pixels {
        Pixels {
            frame: pixels.frame.clone(),
            buffers: Vec::new(),
        }
    }

    fn unload(device_frame: &mut DeviceFrame<Self>) {
        device_frame.format = None;
        device_frame.pixels.frame = None;
    }

    fn submit(&mut self) -> Result<()> {
        self.stopwatch.stop();
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.downloads_complete = true;
        self.stopwatch.finish();
        Ok(())
    }

    fn fetch<T: Element>(&self, readback: &Readback<T>) -> &[T] {
        let bytes: &[u8] = bytemuck::cast_slice(&self.downloads);
        readback.values(&bytes[readback.offset..])
    }

    fn trim(&mut self) {
        if self.downloads_complete {
            self.downloads.clear();
            self.downloads
                .shrink_to(TRIMMED_CAPACITY_BYTES / size_of::<Chunk>());
        }
    }
}

impl<T: Element> Deref for Buffer<Cpu, T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        let bytes: &[u8] = bytemuck::cast_slice(&self.memory);
        bytemuck::cast_slice(&bytes[..self.capacity() * size_of::<T>()])
    }
}

impl<T: Element> DerefMut for Buffer<Cpu, T> {
    fn deref_mut(&mut self) -> &mut [T] {
        let len = self.capacity() * size_of::<T>();
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.memory);
        bytemuck::cast_slice_mut(&mut bytes[..len])
    }
}

impl DeviceFrame<Cpu> {
    /// The memory that the format's offsets refer to.
    pub(super) fn bytes(&self) -> Result<&[u8]> {
        match self.pixels.frame.as_ref().map(Frame::location) {
            Some(Location::Pageable(bytes) | Location::Pinned(bytes)) => Ok(bytes),
            _ => Err(Error::Refused(
                "the CPU back end needs a frame in host memory".into(),
            )),
        }
    }
}
