//! Memory on the CPU back end.

use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use super::stage::Stopwatch;
use crate::frame::{Frame, Location};
use crate::ops::{Buffer, Element, Error, Picture, Queue, Result, Ticket};

/// How much memory for downloads a trim keeps.
const KEPT_BYTES: usize = 1 << 20;

/// The unit of allocation, which gives every buffer the alignment of an AVX register.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(32))]
pub struct Chunk([u8; 32]);

#[derive(Default)]
pub struct Cpu {
    downloads: Vec<Chunk>,
    /// The downloads have been waited for, so the next `read` replaces them.
    delivered: bool,
    pub(super) stopwatch: Stopwatch,
}

impl Queue for Cpu {
    type Memory = Vec<Chunk>;
    type Pixels = Option<Frame>;

    fn zeroed<T: Element>(&mut self, len: usize) -> Result<Buffer<Self, T>> {
        let bytes = len.saturating_mul(size_of::<T>());
        let chunks = bytemuck::try_zeroed_vec(bytes.div_ceil(size_of::<Chunk>()))
            .map_err(|()| Error::OutOfMemory { bytes })?;
        Ok(Buffer::new(chunks, len))
    }

    fn write<T: Element>(&mut self, buffer: &mut Buffer<Self, T>, values: &[T]) -> Result<()> {
        buffer.require_room(values.len())?;
        buffer[..values.len()].copy_from_slice(values);
        Ok(())
    }

    fn read<T: Element>(&mut self, buffer: &Buffer<Self, T>, len: usize) -> Result<Ticket<T>> {
        buffer.require_room(len)?;
        if std::mem::take(&mut self.delivered) {
            self.downloads.clear();
        }
        let ticket = Ticket::new(size_of_val(self.downloads.as_slice()), len);
        let chunks = (len * size_of::<T>()).div_ceil(size_of::<Chunk>());
        self.downloads.extend_from_slice(&buffer.memory[..chunks]);
        Ok(ticket)
    }

    fn load(&mut self, frame: &Frame, picture: &mut Picture<Self>) -> Result<()> {
        *picture = Picture {
            format: Some(*frame.format()),
            pixels: Some(frame.clone()),
        };
        picture.bytes().map(drop)
    }

    fn copy(&mut self, source: &Picture<Self>, target: &mut Picture<Self>) -> Result<()> {
        // Frames never change, so sharing one is as good as copying it.
        *target = Picture {
            format: source.format,
            pixels: source.pixels.clone(),
        };
        Ok(())
    }

    fn unload(picture: &mut Picture<Self>) {
        *picture = Picture::default();
    }

    fn submit(&mut self) -> Result<()> {
        self.stopwatch.stop();
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.delivered = true;
        self.stopwatch.finish();
        Ok(())
    }

    fn fetch<T: Element>(&self, ticket: &Ticket<T>) -> &[T] {
        let bytes: &[u8] = bytemuck::cast_slice(&self.downloads);
        ticket.values(&bytes[ticket.offset..])
    }

    fn trim(&mut self) {
        if self.delivered {
            self.downloads.clear();
            self.downloads.shrink_to(KEPT_BYTES / size_of::<Chunk>());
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

impl Picture<Cpu> {
    /// The memory that the format's offsets refer to.
    pub(super) fn bytes(&self) -> Result<&[u8]> {
        match self.pixels.as_ref().map(Frame::location) {
            Some(Location::Pageable(bytes) | Location::Pinned(bytes)) => Ok(bytes),
            _ => Err(Error::Refused(
                "the CPU back end needs a frame in host memory".into(),
            )),
        }
    }
}
