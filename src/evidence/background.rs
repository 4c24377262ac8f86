//! A bounded queue of decoding and encoding jobs, which run on low-priority threads.

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::{Semaphore, oneshot};

/// The encoded video that the waiting and running jobs may hold.
const QUEUE_BYTES: u32 = 256 << 20;
const MAX_JOBS: u32 = 64;
/// One job runs at a time for every this many cores.
const CORES_PER_JOB: usize = 4;
/// Below the inference and snapshot workers. A codec's own threads inherit it.
const NICENESS: i32 = 10;

/// Clones share one queue. It has no thread while it is empty.
#[derive(Clone)]
pub(super) struct BackgroundQueue {
    thread_name: &'static str,
    space: Arc<Semaphore>,
    running: Arc<Semaphore>,
}

impl BackgroundQueue {
    pub fn new(thread_name: &'static str) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            thread_name,
            space: Arc::new(Semaphore::new(QUEUE_BYTES as usize)),
            running: Arc::new(Semaphore::new(cores.div_ceil(CORES_PER_JOB))),
        }
    }

    /// Takes a place for `work`, which holds `bytes` of memory, at once. The future runs it in its
    /// turn, or fails if the queue had no room.
    pub fn run<T, W>(&self, bytes: usize, work: W) -> impl Future<Output = Result<T>> + use<T, W>
    where
        T: Send + 'static,
        W: FnOnce() -> Result<T> + Send + 'static,
    {
        let bytes = bytes.clamp((QUEUE_BYTES / MAX_JOBS) as usize, QUEUE_BYTES as usize);
        let place = self.space.clone().try_acquire_many_owned(bytes as u32).ok();
        let (name, running) = (self.thread_name, self.running.clone());
        async move {
            let place = place.with_context(|| format!("the `{name}` queue is full"))?;
            let turn = running.acquire_owned().await?;
            let (reply, result) = oneshot::channel();
            let thread = std::thread::Builder::new().name(name.into());
            thread.spawn(move || {
                // On Linux this affects only the calling thread.
                let _ = rustix::process::nice(NICENESS);
                let _ = reply.send(work());
                drop((turn, place));
            })?;
            result.await.context("its thread panicked")?
        }
    }

    /// Waits until every queued job has run.
    pub async fn flush(&self) {
        let _ = self.space.acquire_many(QUEUE_BYTES).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join_all;

    use super::*;

    #[tokio::test]
    async fn a_job_past_either_bound_fails_and_the_others_run() {
        for (bytes, fitting) in [(1, MAX_JOBS as usize), (100 << 20, 2)] {
            let queue = BackgroundQueue::new("test");
            let jobs: Vec<_> = (0..=fitting)
                .map(|index| queue.run(bytes, move || Ok(index)))
                .collect();
            let mut results = join_all(jobs).await;
            let refused = results.pop().unwrap().unwrap_err();
            assert_eq!(refused.to_string(), "the `test` queue is full");
            assert!(results.into_iter().map(Result::unwrap).eq(0..fitting));
            queue.flush().await;
            assert!(queue.run(bytes, || Ok(())).await.is_ok());
        }
    }
}
