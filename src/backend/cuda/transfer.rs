//! Pinned memory for one batch's uploads or downloads, so that no copy makes the host wait.

use std::time::{Duration, Instant};

use super::context::Context;
use super::memory::{PinnedBlock, SIZE_ALIGNMENT};
use crate::ops::Result;

/// The size of the first block, which holds an ordinary batch and is never freed.
pub(super) const FIRST_BLOCK_BYTES: usize = 1 << 20;
/// How long an unneeded block is kept. Freeing pinned memory stalls the device, so this is longer
/// than the usual pause between two snapshots.
const IDLE_BLOCK_TIMEOUT: Duration = Duration::from_secs(10);

/// A bump allocator that grows by adding blocks, so that memory never moves under a queued copy.
/// Offsets count through the blocks in order, and are valid until [`reset`](Self::reset).
pub(super) struct TransferArena {
    context: Context,
    blocks: Vec<Block>,
}

struct Block {
    memory: PinnedBlock,
    used: usize,
    needed_at: Instant,
}

impl Block {
    fn new(context: &Context, bytes: usize) -> Result<Self> {
        Ok(Self {
            memory: PinnedBlock::new(context, bytes.next_multiple_of(FIRST_BLOCK_BYTES))?,
            used: 0,
            needed_at: Instant::now(),
        })
    }

    /// Whether the batch used enough of the block to keep it. A large block that holds only small
    /// transfers expires, and a small one replaces it.
    fn is_needed(&self) -> bool {
        let len = self.memory.len();
        self.used > 0 && (len == FIRST_BLOCK_BYTES || self.used >= len / 4)
    }
}

impl TransferArena {
    pub(super) fn new(context: &Context) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            blocks: vec![Block::new(context, FIRST_BLOCK_BYTES)?],
        })
    }

    /// Returns the offset and the memory of `bytes` more bytes. A failure changes nothing.
    pub(super) fn reserve(&mut self, bytes: usize) -> Result<(usize, &mut [u8])> {
        let has_space = |block: &Block| block.used + bytes <= block.memory.len();
        let index = match self.blocks.iter().position(has_space) {
            Some(index) => index,
            None => {
                self.blocks.push(Block::new(&self.context, bytes)?);
                self.blocks.len() - 1
            }
        };
        let earlier = &self.blocks[..index];
        let block_offset: usize = earlier.iter().map(|block| block.memory.len()).sum();
        let block = &mut self.blocks[index];
        let start = block.used;
        block.used += bytes.next_multiple_of(SIZE_ALIGNMENT);
        let memory = &mut block.memory.as_mut()[start..][..bytes];
        Ok((block_offset + start, memory))
    }

    /// A copy of `bytes` that stays unchanged until the next reset.
    pub(super) fn stage(&mut self, bytes: &[u8]) -> Result<&[u8]> {
        let (_, copy) = self.reserve(bytes.len())?;
        copy.copy_from_slice(bytes);
        Ok(copy)
    }

    /// The bytes from `offset` to the end of its block.
    pub(super) fn bytes_from(&self, mut offset: usize) -> &[u8] {
        for block in &self.blocks {
            if offset < block.memory.len() {
                return &block.memory.as_ref()[offset..];
            }
            offset -= block.memory.len();
        }
        &[]
    }

    /// The reserved part of the first block.
    pub(super) fn first_block(&mut self) -> &mut [u8] {
        let block = &mut self.blocks[0];
        &mut block.memory.as_mut()[..block.used]
    }

    /// Ends every reservation, and frees the added blocks that have not been needed lately.
    /// No copy may be pending.
    pub(super) fn reset(&mut self) {
        let now = Instant::now();
        for (index, block) in self.blocks.iter_mut().enumerate() {
            if index == 0 || block.is_needed() {
                block.needed_at = now;
            }
            block.used = 0;
        }
        self.blocks
            .retain(|block| now - block.needed_at < IDLE_BLOCK_TIMEOUT);
    }
}
