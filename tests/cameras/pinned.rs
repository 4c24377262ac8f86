//! Ordinary memory in place of a GPU's pinned memory. A decoder allocates on its own thread, so
//! this also lets a test slow a decoder down or block it.

use std::sync::Arc;

use sightd::internals::frame::{GpuTarget, HostAllocator, HostBlock};
use sightd::internals::ingest::{Connection, Decode, ReadMode, SourceSettings};

/// Its bytes start on a page.
struct Block(Vec<u8>, usize);

impl AsRef<[u8]> for Block {
    fn as_ref(&self) -> &[u8] {
        &self.0[self.1..]
    }
}

impl AsMut<[u8]> for Block {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.0[self.1..]
    }
}

impl HostBlock for Block {}

struct Allocator<F>(F);

impl<F: Fn() -> anyhow::Result<()> + Send + Sync> HostAllocator for Allocator<F> {
    fn allocate(&self, len: usize) -> anyhow::Result<Box<dyn HostBlock>> {
        self.0()?;
        let bytes = vec![0; len + 4096];
        let start = bytes.as_ptr().align_offset(4096);
        Ok(Box::new(Block(bytes, start)))
    }
}

/// A GPU for software decoding, which calls `on_allocation` before it gives each block.
pub fn target(on_allocation: impl Fn() -> anyhow::Result<()> + Send + Sync + 'static) -> GpuTarget {
    GpuTarget {
        ordinal: 0,
        context: 0,
        pinned: Arc::new(Allocator(on_allocation)),
    }
}

pub fn open_pinned(settings: SourceSettings, target: GpuTarget, mode: ReadMode) -> Connection {
    let decode = Decode::Software;
    Connection::open(&SourceSettings { decode, ..settings }, Some(target), mode)
}
