//! Exponential backoff with jitter, for every retry whose delay grows.

use std::time::Duration;

/// A delay that doubles with each consecutive failure, up to a limit.
#[derive(Clone, Copy, Debug)]
pub struct ExponentialBackoff {
    first: Duration,
    max: Duration,
    jitter: f64,
}

impl ExponentialBackoff {
    pub const fn new(first: Duration, max: Duration) -> Self {
        Self {
            first,
            max,
            jitter: 0.0,
        }
    }

    /// Lengthens each delay by a random fraction of up to `jitter`, so that clients that failed
    /// together do not retry together. A `jitter` from -1 to 0 shortens the delay instead.
    pub const fn with_jitter(self, jitter: f64) -> Self {
        Self { jitter, ..self }
    }

    /// The delay after a failure that followed `earlier_failures` others in a row.
    pub fn delay(&self, earlier_failures: u32) -> Duration {
        let factor = 2_u32.saturating_pow(earlier_failures);
        let delay = self.first.saturating_mul(factor).min(self.max);
        delay.mul_f64(1.0 + self.jitter * fastrand::f64())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BACKOFF: ExponentialBackoff =
        ExponentialBackoff::new(Duration::from_secs(2), Duration::from_secs(20));

    #[test]
    fn the_delay_doubles_up_to_the_limit() {
        let delays = [0, 1, 2, 3, 4, u32::MAX].map(|failures| BACKOFF.delay(failures).as_secs());
        assert_eq!(delays, [2, 4, 8, 16, 20, 20]);
    }

    #[test]
    fn jitter_spreads_the_delays_within_its_range() {
        fastrand::seed(1);
        for (jitter, range) in [(0.25, 20..25), (-0.25, 15..20)] {
            let backoff = BACKOFF.with_jitter(jitter);
            let mut seconds: Vec<_> = (0..200).map(|_| backoff.delay(9).as_secs()).collect();
            seconds.sort_unstable();
            seconds.dedup();
            assert_eq!(seconds, Vec::from_iter(range));
        }
    }
}
