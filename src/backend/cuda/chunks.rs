//! Buffers jobs on the stack, so that an operator with several launches can iterate over them again
//! without allocating.

use crate::ops::Result;

const CHUNK: usize = 64;

/// Calls `launch` with each chunk of the jobs. Most batches fit in one chunk.
pub(super) fn in_chunks<J: Copy>(
    mut jobs: impl Iterator<Item = Result<J>>,
    mut launch: impl FnMut(&[J]) -> Result<()>,
) -> Result<()> {
    while let Some(first) = jobs.next() {
        let (mut chunk, mut len) = ([first?; CHUNK], 1);
        for (slot, job) in chunk[1..].iter_mut().zip(&mut jobs) {
            *slot = job?;
            len += 1;
        }
        launch(&chunk[..len])?;
    }
    Ok(())
}
