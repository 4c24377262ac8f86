//! Keeps a lasting or repeating condition from flooding the log.

use std::time::{Duration, Instant};

pub struct LogLimit {
    interval: Duration,
    last: Option<Instant>,
}

impl LogLimit {
    pub fn minutely() -> Self {
        Self {
            interval: Duration::from_secs(60),
            last: None,
        }
    }

    pub fn hourly() -> Self {
        Self {
            interval: Duration::from_secs(3600),
            last: None,
        }
    }

    /// True at most once in each interval.
    pub fn allows(&mut self) -> bool {
        let is_due = self.last.is_none_or(|at| at.elapsed() >= self.interval);
        if is_due {
            self.last = Some(Instant::now());
        }
        is_due
    }
}
