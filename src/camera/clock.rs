//! The time as a camera's task sees it. Tests pass in a clock that they advance by hand.

use std::time::Instant;

use futures_util::future::BoxFuture;
use jiff::Timestamp;

pub trait TaskClock: Send + Sync {
    /// Monotonic time, for timeouts and rates.
    fn now(&self) -> Instant;

    /// The time of day, for messages and statistics.
    fn wall_time(&self) -> Timestamp;

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()>;
}

pub struct SystemClock;

impl TaskClock for SystemClock {
    fn now(&self) -> Instant {
        Instant::now()
    }

    fn wall_time(&self) -> Timestamp {
        Timestamp::now()
    }

    fn sleep_until(&self, deadline: Instant) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep_until(deadline.into()))
    }
}
