//! Typed containers in a device's memory: buffers, images, lists and frames.

use std::marker::PhantomData;

use super::{CommandQueue, Element, Readback, Result, require};
use crate::frame::Format;
use crate::geometry::Size;

/// Rows start at multiples of this many bytes, unless the caller chooses the pitch.
const ROW_ALIGNMENT: usize = 32;

/// A fixed number of values in a device's memory.
pub struct Buffer<Q: CommandQueue, T> {
    pub(crate) memory: Q::Memory,
    capacity: usize,
    element: PhantomData<T>,
}

impl<Q: CommandQueue, T: Element> Buffer<Q, T> {
    /// `memory` must have room for `capacity` values.
    pub(crate) fn new(memory: Q::Memory, capacity: usize) -> Self {
        Self {
            memory,
            capacity,
            element: PhantomData,
        }
    }

    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub(crate) fn require_capacity(&self, len: usize) -> Result<()> {
        require(len <= self.capacity, || {
            format!("{len} values do not fit a buffer of {}", self.capacity)
        })
    }
}

/// A pitched image of at least 1x1 pixels. Its buffer holds `pitch * height` values, and operators
/// do not write to the padding of its rows.
pub struct Image<Q: CommandQueue, T> {
    pub(crate) buffer: Buffer<Q, T>,
    size: Size,
    pitch: usize,
}

impl<Q: CommandQueue, T: Element> Image<Q, T> {
    pub fn zeroed(queue: &mut Q, size: Size) -> Result<Self> {
        let pitch = (size.width as usize).next_multiple_of(ROW_ALIGNMENT.div_ceil(size_of::<T>()));
        Self::new(queue.zeroed(pitch * size.height as usize)?, size, pitch)
    }

    /// Views `buffer` as rows that start `pitch` values apart.
    pub fn new(buffer: Buffer<Q, T>, size: Size, pitch: usize) -> Result<Self> {
        require(size.area() > 0 && pitch >= size.width as usize, || {
            format!("a picture of {size} cannot have rows of {pitch} values")
        })?;
        require(
            size.width.max(size.height) <= u32::from(u16::MAX)
                && buffer.capacity <= i32::MAX as usize,
            || format!("a picture of {size} is too large for kernels to index"),
        )?;
        buffer.require_capacity(pitch * size.height as usize)?;
        Ok(Self {
            buffer,
            size,
            pitch,
        })
    }

    /// A new image from rows without padding.
    pub fn upload(queue: &mut Q, size: Size, pixels: &[T]) -> Result<Self> {
        require(pixels.len() == size.area(), || {
            format!("{} values are not a picture of {size}", pixels.len())
        })?;
        let mut image = Self::zeroed(queue, size)?;
        let mut padded = vec![T::zeroed(); image.buffer.capacity];
        for (to, from) in padded
            .chunks_mut(image.pitch)
            .zip(pixels.chunks(size.width as usize))
        {
            to[..from.len()].copy_from_slice(from);
        }
        queue.write(&mut image.buffer, &padded)?;
        Ok(image)
    }

    /// Waits, and returns the rows without padding.
    pub fn download(&self, queue: &mut Q) -> Result<Vec<T>> {
        let padded = queue.download(&self.buffer)?;
        let rows = padded.chunks(self.pitch).take(self.size.height as usize);
        Ok(rows
            .flat_map(|row| &row[..self.size.width as usize])
            .copied()
            .collect())
    }

    pub fn size(&self) -> Size {
        self.size
    }

    /// Values from one row to the next.
    pub fn pitch(&self) -> usize {
        self.pitch
    }

    pub fn buffer(&self) -> &Buffer<Q, T> {
        &self.buffer
    }
}

/// Refuses two images that differ in size.
pub fn require_same_size(first: Size, second: Size) -> Result<()> {
    require(first == second, || {
        format!("the pictures differ in size: {first} and {second}")
    })
}

/// A list whose length is known only to the device.
pub struct List<Q: CommandQueue, T> {
    pub(crate) items: Buffer<Q, T>,
    /// Two counts: the length, then the number of items dropped for lack of capacity.
    pub(crate) counts: Buffer<Q, u32>,
}

impl<Q: CommandQueue, T: Element> List<Q, T> {
    pub fn with_capacity(queue: &mut Q, capacity: usize) -> Result<Self> {
        Ok(Self {
            items: queue.zeroed(capacity)?,
            counts: queue.zeroed(2)?,
        })
    }

    pub fn capacity(&self) -> usize {
        self.items.capacity
    }

    pub fn read(&self, queue: &mut Q) -> Result<ListReadback<T>> {
        self.read_first(queue, self.capacity())
    }

    /// Starts reading at most `len` items. With a `len` of 0, only the overflow is read.
    pub fn read_first(&self, queue: &mut Q, len: usize) -> Result<ListReadback<T>> {
        Ok(ListReadback {
            items: queue.read(&self.items, len)?,
            counts: queue.read(&self.counts, 2)?,
        })
    }

    /// Waits, and returns the items. For `sightd op` and tests.
    pub fn download(&self, queue: &mut Q) -> Result<Vec<T>> {
        let readback = self.read(queue)?;
        queue.wait()?;
        Ok(readback.items(queue).to_vec())
    }
}

/// A pending download of a [`List`].
#[must_use]
pub struct ListReadback<T> {
    items: Readback<T>,
    counts: Readback<u32>,
}

impl<T: Element> ListReadback<T> {
    pub fn items<'q>(&self, queue: &'q impl CommandQueue) -> &'q [T] {
        let items = queue.fetch(&self.items);
        &items[..items.len().min(queue.fetch(&self.counts)[0] as usize)]
    }

    /// The number of items that were dropped for lack of capacity.
    pub fn overflow(&self, queue: &impl CommandQueue) -> u32 {
        queue.fetch(&self.counts)[1]
    }
}

/// A decoded frame in memory that operators can read. It is empty until [`CommandQueue::load`]
/// fills it.
pub struct DeviceFrame<Q: CommandQueue> {
    pub(crate) format: Option<Format>,
    pub(crate) pixels: Q::Pixels,
}

impl<Q: CommandQueue> DeviceFrame<Q> {
    pub fn format(&self) -> Result<&Format> {
        self.format
            .as_ref()
            .ok_or_else(|| super::Error::Refused("no frame is loaded".into()))
    }
}

impl<Q: CommandQueue> Default for DeviceFrame<Q> {
    fn default() -> Self {
        Self {
            format: None,
            pixels: Q::Pixels::default(),
        }
    }
}
