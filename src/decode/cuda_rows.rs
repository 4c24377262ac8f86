//! Downloads some of the rows of a frame that NVDEC has decoded.
#![allow(unsafe_code)]

use std::ptr::{null, null_mut};
use std::sync::Arc;

use anyhow::Result;
use cudarc::driver::{CudaContext, CudaStream, sys};

use crate::frame::{GpuTarget, HostAllocator, HostBlock};

/// Rows inside a frame that stays alive until they are downloaded.
pub(super) struct Rows {
    pub address: u64,
    /// Bytes from one of them to the next.
    pub pitch: usize,
    pub bytes: usize,
    pub count: usize,
}

pub(super) struct RowDownloader {
    /// As large as the largest download so far.
    block: Option<Box<dyn HostBlock>>,
    allocator: Arc<dyn HostAllocator>,
    stream: Arc<CudaStream>,
}

impl RowDownloader {
    pub fn new(gpu: &GpuTarget) -> Result<Self> {
        let context = CudaContext::new(gpu.ordinal as usize)?;
        // With tracking, the first stream synchronises the context, which fails during a graph capture.
        // SAFETY: this handle allocates no memory, so it has no uses to track.
        unsafe { context.disable_event_tracking() };
        Ok(Self {
            block: None,
            allocator: gpu.pinned.clone(),
            stream: context.new_stream()?,
        })
    }

    /// The rows without padding.
    pub fn download(&mut self, rows: &Rows) -> Result<&[u8]> {
        let len = rows.bytes * rows.count;
        let kept = self.block.take();
        let block = match kept.filter(|block| (**block).as_ref().len() >= len) {
            Some(block) => block,
            None => self.allocator.allocate(len.max(1))?,
        };
        let bytes = &mut (**self.block.insert(block)).as_mut()[..len];
        let copy = sys::CUDA_MEMCPY2D {
            srcXInBytes: 0,
            srcY: 0,
            srcMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_DEVICE,
            srcHost: null(),
            srcDevice: rows.address,
            srcArray: null_mut(),
            srcPitch: rows.pitch,
            dstXInBytes: 0,
            dstY: 0,
            dstMemoryType: sys::CUmemorytype::CU_MEMORYTYPE_HOST,
            dstHost: bytes.as_mut_ptr().cast(),
            dstDevice: 0,
            dstArray: null_mut(),
            dstPitch: rows.bytes,
            WidthInBytes: rows.bytes,
            Height: rows.count,
        };
        self.stream.context().bind_to_thread()?;
        // SAFETY: the rows lie in a live frame, and `bytes` has room for them. The copy has ended
        // before either is used again.
        unsafe { sys::cuMemcpy2DAsync_v2(&copy, self.stream.cu_stream()) }.result()?;
        self.stream.synchronize()?;
        Ok(bytes)
    }
}
