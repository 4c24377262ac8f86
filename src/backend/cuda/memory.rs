//! Device memory and pinned host memory, each freed on drop.

use std::ptr::NonNull;
use std::sync::atomic::Ordering::Relaxed;

use cudarc::driver::result;

use super::context::{Context, allocation_error};
use crate::frame::{HostAllocator, HostBlock};
use crate::ops::Result;

/// Sizes are rounded up to this, so that a kernel may read the whole 16-byte word around any value.
pub(super) const SIZE_ALIGNMENT: usize = 32;

pub struct DeviceBlock {
    pub(super) address: u64,
    pub(super) len: usize,
    context: Context,
}

impl DeviceBlock {
    pub(super) fn new(context: &Context, bytes: usize) -> Result<Self> {
        let len = bytes
            .clamp(1, isize::MAX as usize)
            .next_multiple_of(SIZE_ALIGNMENT);
        context.bind()?;
        // SAFETY: the context is current, and the host never reads through the address.
        let address = unsafe { result::malloc_sync(len) }.map_err(allocation_error(len))?;
        context.memory_usage.device.fetch_add(len, Relaxed);
        Ok(Self {
            address,
            len,
            context: context.clone(),
        })
    }

    /// The block in `slot`, replaced first if it is missing or holds fewer than `bytes`.
    pub(super) fn reuse<'a>(
        slot: &'a mut Option<Self>,
        context: &Context,
        bytes: usize,
    ) -> Result<&'a Self> {
        let block = match slot.take().filter(|block| block.len >= bytes) {
            Some(block) => block,
            None => Self::new(context, bytes)?,
        };
        Ok(slot.insert(block))
    }
}

impl Drop for DeviceBlock {
    fn drop(&mut self) {
        self.context
            .memory_usage
            .device
            .fetch_sub(self.len, Relaxed);
        // SAFETY: this block owns the address, and cuMemFree waits for work that still uses it.
        self.context
            .release(|| unsafe { result::free_sync(self.address) });
    }
}

/// Page-locked host memory. It is not write-combined, because decoders read their reference frames
/// back from it.
pub(super) struct PinnedBlock {
    bytes: NonNull<[u8]>,
    context: Context,
}

// SAFETY: the block owns its bytes as a `Box<[u8]>` would.
unsafe impl Send for PinnedBlock {}
// SAFETY: as above.
unsafe impl Sync for PinnedBlock {}

impl PinnedBlock {
    pub(super) fn new(context: &Context, bytes: usize) -> Result<Self> {
        context.bind()?;
        // SAFETY: the context is current.
        let start =
            unsafe { result::malloc_host(bytes.max(1), 0) }.map_err(allocation_error(bytes))?;
        let start =
            NonNull::new(start.cast::<u8>()).ok_or(crate::ops::Error::OutOfMemory { bytes })?;
        // SAFETY: the driver has just given out this many bytes.
        unsafe { start.write_bytes(0, bytes) };
        context.memory_usage.pinned.fetch_add(bytes, Relaxed);
        Ok(Self {
            bytes: NonNull::slice_from_raw_parts(start, bytes),
            context: context.clone(),
        })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.bytes.as_ptr().cast()
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }
}

impl AsRef<[u8]> for PinnedBlock {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the bytes are initialised, and live as long as `self`.
        unsafe { self.bytes.as_ref() }
    }
}

impl AsMut<[u8]> for PinnedBlock {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { self.bytes.as_mut() }
    }
}

impl HostBlock for PinnedBlock {}

impl Drop for PinnedBlock {
    fn drop(&mut self) {
        self.context
            .memory_usage
            .pinned
            .fetch_sub(self.len(), Relaxed);
        // SAFETY: this block owns the bytes, and cuMemFreeHost waits for copies that use them.
        self.context
            .release(|| unsafe { result::free_host(self.start().cast()) });
    }
}

impl HostAllocator for Context {
    fn allocate(&self, len: usize) -> anyhow::Result<Box<dyn HostBlock>> {
        Ok(Box::new(PinnedBlock::new(self, len)?))
    }
}
