//! Pinned memory for software decoders, so that frames are uploaded to the GPU without a staging copy.

use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use gstreamer::glib::{self, translate::IntoGlibPtr};
use gstreamer::{self as gst, prelude::*, subclass::prelude::*};
use gstreamer_video::{VideoBufferPool, VideoInfo};

use crate::frame::{FrameMemory, HostAllocator, HostBlock, Location};
use crate::source::DisconnectReason;
use crate::sync::lock;

/// One connection's blocks. Pinning is slow and stalls the GPU, so they are reused, even by
/// the next decoder.
pub(super) struct PinnedPool {
    allocator: Arc<dyn HostAllocator>,
    blocks: Mutex<Blocks>,
    /// The first failure to allocate. A decoder would report it without its cause.
    failure: OnceLock<DisconnectReason>,
}

#[derive(Default)]
struct Blocks {
    /// The size last asked for. A block of any other is from before a change of resolution.
    len: usize,
    free: Vec<Box<dyn HostBlock>>,
    /// The addresses of the blocks in use.
    in_use: Vec<Range<usize>>,
}

fn addresses(bytes: &[u8]) -> Range<usize> {
    bytes.as_ptr().addr()..bytes.as_ptr().addr() + bytes.len()
}

impl PinnedPool {
    pub fn new(allocator: Arc<dyn HostAllocator>) -> Arc<Self> {
        Arc::new(Self {
            allocator,
            blocks: Mutex::default(),
            failure: OnceLock::new(),
        })
    }

    fn acquire(self: &Arc<Self>, len: usize) -> Result<PooledBlock, DisconnectReason> {
        let mut blocks = lock(&self.blocks);
        if std::mem::replace(&mut blocks.len, len) != len {
            blocks.free.clear();
        }
        let spare = blocks.free.pop();
        drop(blocks);
        let block = spare
            .map_or_else(|| self.allocator.allocate(len), Ok)
            .map_err(|error| self.note_failure(&error))?;
        let pooled = PooledBlock {
            block: Some(block),
            len,
            pool: self.clone(),
        };
        lock(&self.blocks).in_use.push(addresses(pooled.bytes()));
        Ok(pooled)
    }

    fn note_failure(&self, error: &anyhow::Error) -> DisconnectReason {
        let failure = || DisconnectReason::Host(format!("no pinned memory for a frame: {error:#}"));
        self.failure.get_or_init(failure).clone()
    }

    /// Fails if an allocation has ever failed.
    pub fn check(&self) -> Result<(), DisconnectReason> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    fn holds(&self, bytes: &[u8]) -> bool {
        let inner = addresses(bytes);
        let covers = |block: &Range<usize>| block.start <= inner.start && inner.end <= block.end;
        lock(&self.blocks).in_use.iter().any(covers)
    }

    /// For a decoder that ignored [`Self::offer`].
    fn copy_of(self: &Arc<Self>, bytes: &[u8]) -> Result<Arc<dyn FrameMemory>, DisconnectReason> {
        let mut pooled = self.acquire(bytes.len())?;
        pooled.as_mut().copy_from_slice(bytes);
        Ok(Arc::new(pooled))
    }

    /// Answers a decoder's allocation query with a buffer pool, and the allocator to fill it from.
    /// FFmpeg's decoders then write their frames straight into pinned memory.
    pub fn offer(self: &Arc<Self>, query: &mut gst::query::Allocation) {
        let allocator: PinnedAllocator = glib::Object::new();
        allocator.imp().pool.get_or_init(|| self.clone());
        query.add_allocation_param(Some(&allocator), gst::AllocationParams::default());
        if let Some(info) = query
            .get()
            .0
            .and_then(|caps| VideoInfo::from_caps(caps).ok())
        {
            // With no upper bound, the decoder never waits for a buffer.
            query.add_allocation_pool(Some(&VideoBufferPool::new()), info.size() as u32, 0, 0);
        }
    }
}

/// The memory of a frame that was decoded in software. With a `pool`, that is pinned memory.
pub(super) fn map(
    buffer: gst::Buffer,
    pool: Option<&Arc<PinnedPool>>,
) -> Result<Arc<dyn FrameMemory>, DisconnectReason> {
    let bytes = buffer
        .into_mapped_buffer_readable()
        .map_err(|_| DisconnectReason::Decoding("a decoded picture cannot be read".into()))?;
    match pool {
        Some(pool) if !pool.holds(&bytes) => pool.copy_of(&bytes),
        _ => Ok(Arc::new(HostBuffer {
            bytes,
            is_pinned: pool.is_some(),
        })),
    }
}

struct HostBuffer {
    bytes: gst::MappedBuffer<gst::buffer::Readable>,
    is_pinned: bool,
}

impl FrameMemory for HostBuffer {
    fn location(&self) -> Location<'_> {
        if self.is_pinned {
            Location::Pinned(&self.bytes)
        } else {
            Location::Pageable(&self.bytes)
        }
    }
}

/// A block that goes back to its pool when dropped.
struct PooledBlock {
    block: Option<Box<dyn HostBlock>>,
    len: usize,
    pool: Arc<PinnedPool>,
}

impl PooledBlock {
    fn bytes(&self) -> &[u8] {
        self.block
            .as_deref()
            .map_or(&[], |block| &block.as_ref()[..self.len])
    }
}

impl AsMut<[u8]> for PooledBlock {
    fn as_mut(&mut self) -> &mut [u8] {
        let len = self.len;
        self.block
            .as_deref_mut()
            .map_or(&mut [], |block| &mut block.as_mut()[..len])
    }
}

impl FrameMemory for PooledBlock {
    fn location(&self) -> Location<'_> {
        Location::Pinned(self.bytes())
    }
}

impl Drop for PooledBlock {
    fn drop(&mut self) {
        let own = addresses(self.bytes());
        let mut blocks = lock(&self.pool.blocks);
        blocks.in_use.retain(|block| *block != own);
        if blocks.len == self.len {
            blocks.free.extend(self.block.take());
        }
    }
}

glib::wrapper! {
    pub struct PinnedAllocator(ObjectSubclass<PinnedAllocatorImpl>) @extends gst::Allocator, gst::Object;
}

#[derive(Default)]
pub struct PinnedAllocatorImpl {
    pool: OnceLock<Arc<PinnedPool>>,
}

#[glib::object_subclass]
impl ObjectSubclass for PinnedAllocatorImpl {
    const NAME: &'static str = "SightdPinnedAllocator";
    type Type = PinnedAllocator;
    type ParentType = gst::Allocator;
}

impl ObjectImpl for PinnedAllocatorImpl {}

impl GstObjectImpl for PinnedAllocatorImpl {}

// SAFETY: `alloc` returns a new reference to `size` bytes, which start on a page or are aligned as
// asked. That memory frees itself, so `free` is never called.
#[allow(unsafe_code)]
unsafe impl AllocatorImpl for PinnedAllocatorImpl {
    unsafe fn alloc(
        &self,
        size: usize,
        params: &gst::AllocationParams,
    ) -> *mut gst::ffi::GstMemory {
        let pooled = self.pool.get().and_then(|pool| pool.acquire(size).ok());
        // GStreamer crashes on a null, and the pool has recorded the failure.
        let ordinary = || {
            gst::Allocator::find(None::<&str>)?
                .alloc(size, Some(params))
                .ok()
        };
        pooled
            .map(gst::Memory::from_mut_slice)
            .or_else(ordinary)
            .into_glib_ptr()
    }
}
