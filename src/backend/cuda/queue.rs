//! A CUDA stream, with the pinned memory that carries a batch's data up and its results down.

use std::cell::Cell;

use bytemuck::NoUninit;
use cudarc::driver::{result, sys};

use super::device::{Device, Priority};
use super::launch::{Kernel, Known, Source, source};
use super::memory::{DeviceBlock, GRANULE, PinnedBlock, Staging};
use super::stage::Marks;
use crate::frame::{Frame, Location};
use crate::geometry::Size;
use crate::ops::{Buffer, Element, Picture, Queue, Result, Ticket};

/// Room, each way, for the results of a full batch. Stills make it grow.
const TRANSFER_BYTES: usize = 1 << 20;

static SOURCE: Source = source!("queue.cu");
static GATHER: Kernel<GatherJob> = Kernel::new(&SOURCE, c"gather", Size::new(256, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct GatherJob {
    source: u64,
    /// An offset among the downloads, until they are submitted.
    target: u64,
    words: u64,
}

impl GatherJob {
    const WORD: usize = 16;
}

/// A frame's bytes on the device.
#[derive(Default)]
pub struct Pixels {
    pub(super) address: u64,
    /// What `address` points into, if the frame was uploaded or copied.
    own: Option<DeviceBlock>,
    /// What `address` points into, if the frame was decoded on the device.
    surface: Option<Frame>,
}

pub struct Cuda {
    device: Device,
    stream: usize,
    pub(super) kernels: Vec<Known>,
    pub(super) marks: Marks,
    staging: Staging,
    /// Frames that queued work reads.
    frames: Vec<Frame>,
    reads: Vec<GatherJob>,
    /// Bytes of downloads since the last wait.
    read_bytes: usize,
    gathered: Option<DeviceBlock>,
    downloads: PinnedBlock,
    /// Work has been queued since the last submission.
    pending: Cell<bool>,
}

impl Cuda {
    pub(super) fn new(device: Device, priority: Priority) -> Result<Self> {
        let context = device.context();
        let (marks, staging) = (Marks::new(context)?, Staging::new(context, TRANSFER_BYTES)?);
        let gathered = Some(DeviceBlock::new(context, TRANSFER_BYTES)?);
        let downloads = PinnedBlock::new(context, TRANSFER_BYTES)?;
        let (lowest, highest) = result::stream::get_priority_range()?;
        let priority = if priority == Priority::High {
            highest
        } else {
            lowest
        };
        let stream = result::stream::create_with_priority(
            result::stream::StreamKind::NonBlocking,
            priority,
        )?;
        Ok(Self {
            device,
            stream: stream as usize,
            kernels: Vec::new(),
            marks,
            staging,
            frames: Vec::new(),
            reads: Vec::new(),
            read_bytes: 0,
            gathered,
            downloads,
            pending: Cell::new(false),
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// The CUDA stream, ready for this thread to queue work on.
    pub(super) fn stream(&self) -> Result<sys::CUstream> {
        self.device.context().bind()?;
        self.pending.set(true);
        Ok(self.stream as sys::CUstream)
    }

    /// Packs what was asked for, and starts one copy of it to the host.
    fn start_downloads(&mut self) -> Result<()> {
        let Some(start) = self.reads.first().map(|read| read.target as usize) else {
            return Ok(());
        };
        let context = self.device.context().clone();
        if self.downloads.len() < self.read_bytes {
            // SAFETY: the CUDA stream is live. Earlier downloads have to land before they move.
            unsafe { result::stream::synchronize(self.stream()?) }?;
            let mut larger = PinnedBlock::new(&context, self.read_bytes.next_power_of_two())?;
            larger.as_mut()[..start].copy_from_slice(&self.downloads.as_ref()[..start]);
            self.downloads = larger;
        }
        let gathered =
            DeviceBlock::reuse(&mut self.gathered, &context, self.downloads.len())?.address;
        let mut reads = std::mem::take(&mut self.reads);
        let jobs = reads.drain(..).map(|read| {
            let blocks = GATHER.blocks_for(Size::new(read.words as u32, 1));
            Ok((
                GatherJob {
                    target: gathered + read.target,
                    ..read
                },
                blocks,
            ))
        });
        // SAFETY: `read` checked each source, and `gathered` has room for all the targets.
        unsafe { self.launch(&GATHER, &[], jobs) }?;
        self.reads = reads;
        let stream = self.stream()?;
        let target = &mut self.downloads.as_mut()[start..self.read_bytes];
        // SAFETY: `gathered` is as long as `downloads`, which is not read before the wait.
        Ok(unsafe { result::memcpy_dtoh_async(target, gathered + start as u64, stream) }?)
    }
}

impl Queue for Cuda {
    type Memory = DeviceBlock;
    type Pixels = Pixels;

    fn zeroed<T: Element>(&mut self, len: usize) -> Result<Buffer<Self, T>> {
        let block = DeviceBlock::new(self.device.context(), len.saturating_mul(size_of::<T>()))?;
        // SAFETY: the range is the block's own.
        unsafe { result::memset_d8_async(block.address, 0, block.len, self.stream()?) }?;
        Ok(Buffer::new(block, len))
    }

    fn write<T: Element>(&mut self, buffer: &mut Buffer<Self, T>, values: &[T]) -> Result<()> {
        buffer.require_room(values.len())?;
        if values.is_empty() {
            return Ok(());
        }
        let stream = self.stream()?;
        let staged = self.staging.hold(bytemuck::cast_slice(values))?;
        // SAFETY: the values fit the buffer, and stay staged until the wait.
        Ok(unsafe { result::memcpy_htod_async(buffer.address(), staged, stream) }?)
    }

    fn read<T: Element>(&mut self, buffer: &Buffer<Self, T>, len: usize) -> Result<Ticket<T>> {
        buffer.require_room(len)?;
        let (offset, bytes) = (
            self.read_bytes,
            (len * size_of::<T>()).next_multiple_of(GRANULE),
        );
        if bytes == 0 {
            return Ok(Ticket::new(0, 0));
        }
        let words = (bytes / GatherJob::WORD) as u64;
        self.reads.push(GatherJob {
            source: buffer.address(),
            target: offset as u64,
            words,
        });
        self.read_bytes += bytes;
        Ok(Ticket::new(offset, len))
    }

    fn load(&mut self, frame: &Frame, picture: &mut Picture<Self>) -> Result<()> {
        Self::unload(picture);
        let (span, pixels) = (frame.format().span(), &mut picture.pixels);
        let stream = self.stream()?;
        let mut upload = |bytes: &[u8]| -> Result<u64> {
            let own = DeviceBlock::reuse(&mut pixels.own, self.device.context(), span)?;
            // SAFETY: the block has room, and the bytes are held until the wait.
            unsafe { result::memcpy_htod_async(own.address, bytes, stream) }?;
            Ok(own.address)
        };
        pixels.address = match frame.location() {
            Location::Pinned(bytes) => upload(&bytes[..span])?,
            Location::Pageable(bytes) => upload(self.staging.hold(&bytes[..span])?)?,
            Location::Device { address, .. } => {
                pixels.surface = Some(frame.clone());
                address
            }
        };
        self.frames.push(frame.clone());
        picture.format = Some(*frame.format());
        Ok(())
    }

    fn copy(&mut self, source: &Picture<Self>, target: &mut Picture<Self>) -> Result<()> {
        Self::unload(target);
        let (span, pixels) = (source.format()?.span(), &mut target.pixels);
        pixels.address = DeviceBlock::reuse(&mut pixels.own, self.device.context(), span)?.address;
        // SAFETY: both blocks hold `span` bytes.
        unsafe {
            result::memcpy_dtod_async(pixels.address, source.pixels.address, span, self.stream()?)
        }?;
        target.format = source.format;
        Ok(())
    }

    fn unload(picture: &mut Picture<Self>) {
        (picture.format, picture.pixels.surface) = (None, None);
    }

    fn submit(&mut self) -> Result<()> {
        self.start_downloads()?;
        if self.pending.get() {
            self.mark(None)?;
            self.pending.set(false);
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        self.submit()?;
        self.device.context().bind()?;
        self.marks.wait()?;
        self.frames.clear();
        self.staging.clear();
        self.read_bytes = 0;
        Ok(())
    }

    fn fetch<T: Element>(&self, ticket: &Ticket<T>) -> &[T] {
        ticket.within(self.downloads.as_ref())
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let stream = self.stream as sys::CUstream;
        // SAFETY: the CUDA stream is not used again, and is idle before its frames are let go.
        self.device.context().release(|| unsafe {
            result::stream::synchronize(stream).and(result::stream::destroy(stream))
        });
    }
}
