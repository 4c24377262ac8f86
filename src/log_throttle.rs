//! Keeps a lasting or repeating condition from flooding the log.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::sync::lock;

/// Allows one log line per interval. Threads may share it.
#[derive(Debug)]
pub struct LogThrottle {
    interval: Duration,
    last_allowed: Mutex<Option<Instant>>,
}

impl LogThrottle {
    pub const fn new(interval: Duration) -> Self {
        Self {
            interval,
            last_allowed: Mutex::new(None),
        }
    }

    pub const fn per_minute() -> Self {
        Self::new(Duration::from_secs(60))
    }

    pub const fn per_hour() -> Self {
        Self::new(Duration::from_secs(3600))
    }

    /// Whether a line may be logged now. A `true` starts the next interval, so ask this last.
    pub fn allows(&self) -> bool {
        self.allows_at(Instant::now())
    }

    /// [`Self::allows`], for a caller that has its own clock.
    pub fn allows_at(&self, now: Instant) -> bool {
        let mut last_allowed = lock(&self.last_allowed);
        let is_due = last_allowed.is_none_or(|last| now.duration_since(last) >= self.interval);
        if is_due {
            *last_allowed = Some(now);
        }
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_counts_from_the_last_allowed_line() {
        let throttle = LogThrottle::per_minute();
        let start = Instant::now();
        let allowed: Vec<_> = [0, 1, 59, 70, 129, 130]
            .into_iter()
            .filter(|&second| throttle.allows_at(start + Duration::from_secs(second)))
            .collect();
        assert_eq!(allowed, [0, 70, 130]);
    }
}
