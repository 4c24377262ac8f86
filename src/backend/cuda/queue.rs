//! The CUDA command queue: a CUDA stream, with pinned memory for a batch's uploads and downloads.

use std::cell::Cell;
use std::sync::Arc;

use bytemuck::NoUninit;
use cudarc::driver::{result, sys};

use super::device::{Device, Priority};
use super::launch::{CachedKernel, Kernel, Source, source};
use super::memory::{DeviceBlock, SIZE_ALIGNMENT};
use super::stage::StageEvents;
use super::transfer::{FIRST_BLOCK_BYTES, TransferArena};
use crate::frame::{Frame, Location};
use crate::geometry::Size;
use crate::ops::{Buffer, CommandQueue, DeviceFrame, Element, Readback, Result};

static SOURCE: Source = source!("queue.cu");
static GATHER: Kernel<GatherJob> = Kernel::new(&SOURCE, c"gather", Size::new(256, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct GatherJob {
    source: u64,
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
    /// What `address` points into, if the frame was uploaded, copied or warped.
    pub(super) own: Option<DeviceBlock>,
    /// What `address` points into, if the frame was decoded on the device.
    surface: Option<Frame>,
}

impl Pixels {
    /// Bytes that something else keeps alive.
    pub(super) fn at(address: u64) -> Self {
        Self {
            address,
            ..Self::default()
        }
    }
}

pub struct Cuda {
    device: Device,
    stream: usize,
    pub(super) kernels: Vec<CachedKernel>,
    pub(super) stage_events: StageEvents,
    uploads: TransferArena,
    downloads: TransferArena,
    /// Keeps the frames that queued work reads alive until the wait.
    frames: Vec<Frame>,
    /// The sources of pending reads, kept until the wait even if their buffers are dropped.
    read_sources: Vec<Arc<DeviceBlock>>,
    /// Pending reads into the first block of `downloads`. A kernel packs them together, so that one
    /// copy downloads them all.
    gathers: Vec<GatherJob>,
    /// The device buffer into which those reads are packed.
    gathered: DeviceBlock,
    /// The downloads have been waited for, so the next `read` replaces them.
    downloads_complete: bool,
    /// Work has been queued since the last submission.
    pending: Cell<bool>,
}

impl Cuda {
    pub(super) fn new(device: Device, priority: Priority) -> Result<Self> {
        let context = device.context();
        let stage_events = StageEvents::new(context)?;
        let uploads = TransferArena::new(context)?;
        let downloads = TransferArena::new(context)?;
        let gathered = DeviceBlock::new(context, FIRST_BLOCK_BYTES)?;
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
            stage_events,
            uploads,
            downloads,
            frames: Vec::new(),
            read_sources: Vec::new(),
            gathers: Vec::new(),
            gathered,
            downloads_complete: false,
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

    /// Packs the pending gathers, and starts one copy of them to the host. After a failure they are
    /// still pending.
    fn start_downloads(&mut self) -> Result<()> {
        let Some(start) = self.gathers.first().map(|job| job.target) else {
            return Ok(());
        };
        let gathers = std::mem::take(&mut self.gathers);
        let jobs = gathers
            .iter()
            .map(|job| Ok((*job, GATHER.blocks_for(Size::new(job.words as u32, 1)))));
        // SAFETY: `read_sources` keeps each source alive, and each target lies within `gathered`.
        let launched = unsafe { self.launch(&GATHER, &[], jobs) };
        self.gathers = gathers;
        launched?;
        let stream = self.stream()?;
        let offset = (start - self.gathered.address) as usize;
        let target = &mut self.downloads.first_block()[offset..];
        // SAFETY: `gathered` is as long as the first block, which is not read before the wait.
        unsafe { result::memcpy_dtoh_async(target, start, stream) }?;
        self.gathers.clear();
        Ok(())
    }

    /// Blocks until the CUDA stream is idle, even if the submission fails.
    fn drain(&mut self) -> Result<()> {
        let submitted = self.submit();
        self.device.context().bind()?;
        if submitted.is_err() {
            // SAFETY: the CUDA stream is live.
            unsafe { result::stream::synchronize(self.stream as sys::CUstream) }?;
        }
        self.stage_events.wait().and(submitted)
    }
}

impl CommandQueue for Cuda {
    type Memory = Arc<DeviceBlock>;
    type Pixels = Pixels;

    fn zeroed<T: Element>(&mut self, len: usize) -> Result<Buffer<Self, T>> {
        let block = DeviceBlock::new(self.device.context(), len.saturating_mul(size_of::<T>()))?;
        // SAFETY: the range is the block's own.
        unsafe { result::memset_d8_async(block.address, 0, block.len, self.stream()?) }?;
        Ok(Buffer::new(Arc::new(block), len))
    }

    fn write<T: Element>(&mut self, buffer: &mut Buffer<Self, T>, values: &[T]) -> Result<()> {
        buffer.require_capacity(values.len())?;
        if values.is_empty() {
            return Ok(());
        }
        let stream = self.stream()?;
        let staged = self.uploads.stage(bytemuck::cast_slice(values))?;
        // SAFETY: the values fit the buffer, and stay staged until the wait.
        Ok(unsafe { result::memcpy_htod_async(buffer.address(), staged, stream) }?)
    }

    fn read<T: Element>(&mut self, buffer: &Buffer<Self, T>, len: usize) -> Result<Readback<T>> {
        buffer.require_capacity(len)?;
        if std::mem::take(&mut self.downloads_complete) {
            self.downloads.reset();
        }
        let bytes = (len * size_of::<T>()).next_multiple_of(SIZE_ALIGNMENT);
        if bytes == 0 {
            return Ok(Readback::new(0, 0));
        }
        let stream = self.stream()?;
        let (offset, target) = self.downloads.reserve(bytes)?;
        self.read_sources.push(buffer.memory.clone());
        if offset < FIRST_BLOCK_BYTES {
            self.gathers.push(GatherJob {
                source: buffer.address(),
                target: self.gathered.address + offset as u64,
                words: (bytes / GatherJob::WORD) as u64,
            });
        } else {
            // SAFETY: the source is padded to `SIZE_ALIGNMENT`, and both sides live until the wait.
            unsafe { result::memcpy_dtoh_async(target, buffer.address(), stream) }?;
        }
        Ok(Readback::new(offset, len))
    }

    fn load(&mut self, frame: &Frame, device_frame: &mut DeviceFrame<Self>) -> Result<()> {
        Self::unload(device_frame);
        let (span, pixels) = (frame.format().span(), &mut device_frame.pixels);
        let stream = self.stream()?;
        let mut upload = |bytes: &[u8]| -> Result<u64> {
            let own = DeviceBlock::reuse(&mut pixels.own, self.device.context(), span)?;
            // SAFETY: the block has room, and the bytes are held until the wait.
            unsafe { result::memcpy_htod_async(own.address, bytes, stream) }?;
            Ok(own.address)
        };
        pixels.address = match frame.location() {
            Location::Pinned(bytes) => upload(&bytes[..span])?,
            Location::Pageable(bytes) => upload(self.uploads.stage(&bytes[..span])?)?,
            Location::Device { address, .. } => {
                pixels.surface = Some(frame.clone());
                address
            }
        };
        self.frames.push(frame.clone());
        device_frame.format = Some(*frame.format());
        Ok(())
    }

    fn copy(&mut self, source: &DeviceFrame<Self>, target: &mut DeviceFrame<Self>) -> Result<()> {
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

    fn copy_buffer<T: Element>(
        &mut self,
        source: &Buffer<Self, T>,
        target: &mut Buffer<Self, T>,
    ) -> Result<()> {
        target.require_capacity(source.capacity())?;
        let bytes = source.capacity() * size_of::<T>();
        let stream = self.stream()?;
        // SAFETY: both buffers hold `bytes` bytes.
        Ok(
            unsafe {
                result::memcpy_dtod_async(target.address(), source.address(), bytes, stream)
            }?,
        )
    }

    fn alias(pixels: &Pixels) -> Pixels {
        Pixels::at(pixels.address)
    }

    fn unload(device_frame: &mut DeviceFrame<Self>) {
        device_frame.format = None;
        device_frame.pixels.surface = None;
    }

    fn submit(&mut self) -> Result<()> {
        self.start_downloads()?;
        if self.pending.get() {
            self.record_event(None)?;
            self.pending.set(false);
        }
        Ok(())
    }

    fn wait(&mut self) -> Result<()> {
        let drained = self.drain();
        // The CUDA stream is idle or the device has failed, so nothing uses this memory any more.
        self.gathers.clear();
        self.read_sources.clear();
        self.frames.clear();
        self.uploads.reset();
        self.downloads_complete = true;
        drained
    }

    fn fetch<T: Element>(&self, readback: &Readback<T>) -> &[T] {
        readback.values(self.downloads.bytes_from(readback.offset))
    }

    fn trim(&mut self) {
        if !self.pending.get() && self.stage_events.is_idle() {
            self.uploads.reset();
            self.downloads.reset();
        }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        let stream = self.stream as sys::CUstream;
        // SAFETY: the CUDA stream is not used again, and is idle before its frames are dropped.
        self.device.context().release(|| unsafe {
            result::stream::synchronize(stream).and(result::stream::destroy(stream))
        });
    }
}
