//! Tracks the connections whose threads are alive, to count and to await their teardown.

use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use super::state::ConnectionState;
use crate::sync::lock;

/// A normal teardown takes a tenth of a second, or two seconds if the camera does not answer.
const STUCK_TEARDOWN_AFTER: Duration = Duration::from_secs(3);

static RUNNING: Mutex<Vec<Arc<ConnectionState>>> = Mutex::new(Vec::new());
static STOPPED: Condvar = Condvar::new();

/// How many closed connections have failed to stop in time, and still hold threads and memory.
pub fn stuck_teardowns() -> usize {
    let is_stuck = |closed_at: Instant| closed_at.elapsed() > STUCK_TEARDOWN_AFTER;
    lock(&RUNNING)
        .iter()
        .filter(|connection| connection.closed_at().is_some_and(is_stuck))
        .count()
}

/// Blocks, for a few seconds at most, until the closed connections have stopped. Call it before
/// exiting, so that cameras get their TEARDOWN and no decoder is left running. Returns whether no
/// connection is left.
pub fn wait_for_teardowns() -> bool {
    let waited = STOPPED.wait_timeout_while(lock(&RUNNING), STUCK_TEARDOWN_AFTER, |running| {
        running
            .iter()
            .any(|connection| connection.closed_at().is_some())
    });
    waited.is_ok_and(|(running, _)| running.is_empty())
}

/// Counts a connection as running until this is dropped.
pub(super) struct Registration(Arc<ConnectionState>);

impl Registration {
    pub fn new(connection: Arc<ConnectionState>) -> Self {
        lock(&RUNNING).push(connection.clone());
        Self(connection)
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        lock(&RUNNING).retain(|connection| !Arc::ptr_eq(connection, &self.0));
        STOPPED.notify_all();
    }
}
