//! The daemon's non-blocking log: a bounded queue that one thread writes to standard error, so that
//! a stalled reader blocks no other thread.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::metrics::DROPPED_LOG_LINES;
use crate::sync::lock;

const MAX_QUEUED_BYTES: usize = 1 << 20;
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    bytes: 0,
    dropped: 0,
    is_writing: false,
});
static QUEUED: Condvar = Condvar::new();
static WRITTEN: Condvar = Condvar::new();

struct Queue {
    lines: VecDeque<Vec<u8>>,
    bytes: usize,
    /// Lines dropped since the last report of them.
    dropped: u64,
    is_writing: bool,
}

/// Queues each `write` as one line. A full queue drops its oldest lines, since the newest say why
/// the daemon stopped.
pub struct Writer;

impl Write for Writer {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let mut queue = lock(&QUEUE);
        while queue.bytes + line.len() > MAX_QUEUED_BYTES
            && let Some(oldest) = queue.lines.pop_front()
        {
            queue.bytes -= oldest.len();
            queue.dropped += 1;
            DROPPED_LOG_LINES.inc();
        }
        queue.bytes += line.len();
        queue.lines.push_back(line.to_vec());
        QUEUED.notify_one();
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn start() -> io::Result<()> {
    let thread = std::thread::Builder::new().name("log".into());
    thread.spawn(write_lines)?;
    Ok(())
}

/// Waits, for [`FLUSH_TIMEOUT`] at most, until every queued line has been written.
pub fn flush() {
    let is_busy = |queue: &mut Queue| queue.is_writing || !queue.lines.is_empty();
    let _ = WRITTEN.wait_timeout_while(lock(&QUEUE), FLUSH_TIMEOUT, is_busy);
}

fn write_lines() {
    loop {
        let (lines, dropped) = take_lines();
        if dropped > 0 {
            tracing::warn!(
                lines = dropped,
                "dropped log lines, because standard error was not read in time"
            );
        }
        for line in lines {
            if io::stderr().write_all(&line).is_err() {
                DROPPED_LOG_LINES.inc();
            }
        }
        lock(&QUEUE).is_writing = false;
        WRITTEN.notify_all();
    }
}

/// Waits for lines, and takes them all, with the number that were dropped before them.
fn take_lines() -> (VecDeque<Vec<u8>>, u64) {
    let mut queue = QUEUED
        .wait_while(lock(&QUEUE), |queue| queue.lines.is_empty())
        .unwrap_or_else(PoisonError::into_inner);
    queue.bytes = 0;
    queue.is_writing = true;
    let dropped = std::mem::take(&mut queue.dropped);
    (std::mem::take(&mut queue.lines), dropped)
}
