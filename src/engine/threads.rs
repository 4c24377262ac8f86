//! The threads that use a device. Nothing joins them, since a hung GPU must not hold up the exit.

use std::sync::{Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;

use super::watchdog::{DeviceFault, Watchdog};
use crate::sync::lock;

const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(2);

static RUNNING: Mutex<usize> = Mutex::new(0);
static ENDED: Condvar = Condvar::new();

/// Blocks briefly for the workers of dropped engines to free their memory. Returns whether all did.
pub fn wait_for_workers() -> bool {
    let waited = ENDED.wait_timeout_while(lock(&RUNNING), SHUTDOWN_TIMEOUT, |running| *running > 0);
    waited.is_ok_and(|(running, _)| *running == 0)
}

fn counted(work: impl FnOnce() + Send) -> impl FnOnce() + Send {
    *lock(&RUNNING) += 1;
    || {
        work();
        *lock(&RUNNING) -= 1;
        ENDED.notify_all();
    }
}

/// Runs a worker in a thread pool of its own, so that its threads never steal another worker's tasks.
/// `worker` itself stays on one thread of the pool.
pub(super) fn spawn(
    name: &'static str,
    threads: usize,
    niceness: i32,
    watchdog: Watchdog,
    worker: impl FnOnce() + Send + 'static,
) -> Result<()> {
    let pool = rayon::ThreadPoolBuilder::new()
        .num_threads(threads)
        .thread_name(move |_| name.into())
        // Linux keeps a niceness for each thread. A sandbox may refuse it, which costs only latency.
        .start_handler(move |_| {
            let _ = rustix::process::nice(niceness);
        })
        .panic_handler(move |_| watchdog.report(DeviceFault::Panicked))
        .build()?;
    pool.spawn(counted(worker));
    Ok(())
}

/// Runs blocking work on a new thread. Unlike `spawn_blocking`, it never delays the runtime's
/// shutdown.
pub async fn run_on_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let (done, result) = tokio::sync::oneshot::channel();
    std::thread::Builder::new()
        .name("loader".into())
        .spawn(counted(move || {
            let _ = done.send(work());
        }))?;
    result.await?
}
