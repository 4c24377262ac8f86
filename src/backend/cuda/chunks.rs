//! Lets an operator of several launches go over its jobs more than once, without allocating.

use crate::ops::Result;

const CHUNK: usize = 64;

/// Calls `launch` with the jobs: once, for most batches.
pub(super) fn in_chunks<J: Copy>(
    mut jobs: impl Iterator<Item = Result<J>>,
    mut launch: impl FnMut(&[J]) -> Result<()>,
) -> Result<()> {
    while let Some(first) = jobs.next() {
        let (mut chunk, mut len) = ([first?; CHUNK], 1);
        for (slot, job) in chunk[1..].iter_mut().zip(&mut jobs) {
            (*slot, len) = (job?, len + 1);
        }
        launch(&chunk[..len])?;
    }
    Ok(())
}
