//! Exponential backoff with jitter.

use std::time::Duration;

use tokio::time::Instant;

const SHORTEST: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Backoff {
    /// Failures in a row.
    pub failures: u32,
    /// When the next attempt is due.
    pub until: Option<Instant>,
}

impl Backoff {
    /// Counts a failure, and returns when the next attempt is due.
    pub fn fail(&mut self, now: Instant) -> Instant {
        let delay = SHORTEST.saturating_mul(2_u32.saturating_pow(self.failures));
        let until = now + delay.min(LONGEST).mul_f32(1.0 - fastrand::f32() / 4.0);
        self.failures = self.failures.saturating_add(1);
        self.until = Some(until);
        until
    }

    pub fn is_over(&self, now: Instant) -> bool {
        self.until.is_none_or(|until| until <= now)
    }
}
