//! The frames that a camera has held back on purpose, while it was idle or waited for a decoder.
//! They are late, but none is skipped as long as the camera gains on them.

use std::time::{Duration, Instant};

/// A camera has this long to catch up, and one that wakes also the length of its backlog.
const GRACE: Duration = Duration::from_secs(2);
/// Turns on a shared decoder excuse no more than this.
const MAX_SHARING_LAG: Duration = Duration::from_secs(4);

/// Frames that are over this late, without a break for this long, are lastingly late.
const MIN_LASTING_LAG: Duration = Duration::from_millis(50);
const LASTING_AFTER: Duration = Duration::from_secs(3);

/// Decoders that are fully used never work off a backlog. So a camera that stays late skips the rest
/// of a GOP.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Lateness {
    since: Option<Instant>,
    /// The time and the lag from which the lag's growth is measured.
    baseline: Option<(Instant, Duration)>,
    latest_lag: Duration,
}

impl Lateness {
    /// Call this for each frame.
    pub fn note(&mut self, lag: Duration, now: Instant) {
        self.since = (lag > MIN_LASTING_LAG).then(|| self.since.unwrap_or(now));
        self.baseline = self.since.map(|_| self.baseline.unwrap_or((now, lag)));
        self.latest_lag = lag;
    }

    pub fn has_lasted(&self, now: Instant) -> bool {
        self.since.is_some_and(|since| now - since > LASTING_AFTER)
    }

    /// The lag so far was not caused by the present decoder.
    pub fn forget_growth(&mut self) {
        self.baseline = None;
    }

    /// The share of the camera's frames that the decoder had no time for since they became late. A
    /// lag that does not grow gives 0.
    pub fn deficit(&self, now: Instant) -> f64 {
        self.baseline.map_or(0.0, |(since, lag)| {
            let growth = self.latest_lag.saturating_sub(lag);
            growth.div_duration_f64((now - since).max(LASTING_AFTER))
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Backlog {
    /// The least lag since the backlog began.
    excused: Duration,
    deadline: Instant,
}

impl Backlog {
    /// For a camera that wakes, and whose first frame is `lag` late.
    pub fn after_wake(lag: Duration, now: Instant) -> Self {
        Self {
            excused: lag,
            deadline: now + lag + GRACE,
        }
    }

    /// For a camera that has had to wait for a decoder.
    pub fn after_wait(earlier: Option<Self>, lag: Duration, now: Instant) -> Self {
        let earlier = earlier.map_or(Duration::ZERO, |earlier| earlier.excused);
        Self {
            excused: lag.min(MAX_SHARING_LAG.max(earlier)),
            deadline: now + GRACE,
        }
    }

    /// How much of a frame's `lag` is not excused. `None` once the time to catch up is over.
    pub fn excess(&mut self, lag: Duration, now: Instant) -> Option<Duration> {
        self.excused = self.excused.min(lag);
        (now < self.deadline).then(|| lag - self.excused)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lost_ground_counts_and_only_until_the_deadline() {
        let (now, seconds) = (Instant::now(), Duration::from_secs);
        let mut backlog = Backlog::after_wake(seconds(10), now);
        let excess = [10, 6, 7].map(|lag| backlog.excess(seconds(lag), now));
        assert_eq!(excess, [0, 0, 1].map(|excess| Some(seconds(excess))));
        assert_eq!(backlog.excess(seconds(6), now + seconds(12)), None);
    }

    #[test]
    fn one_prompt_frame_ends_a_run_of_late_ones() {
        let (start, mut lateness) = (Instant::now(), Lateness::default());
        let mut lasted = Vec::new();
        for (second, lag) in (0..).zip([500, 500, 0, 200, 200, 200, 200, 200]) {
            let now = start + Duration::from_secs(second);
            lateness.note(Duration::from_millis(lag), now);
            lasted.extend(lateness.has_lasted(now).then_some(second));
        }
        assert_eq!(lasted, [7]);
    }

    #[test]
    fn only_a_lag_that_grows_is_a_deficit() {
        let deficit = |lags: [u64; 2]| {
            let (start, mut lateness) = (Instant::now(), Lateness::default());
            let end = start + Duration::from_secs(4);
            lateness.note(Duration::from_millis(lags[0]), start);
            lateness.note(Duration::from_millis(lags[1]), end);
            lateness.deficit(end)
        };
        let deficits = [[100, 1100], [900, 900], [900, 100]].map(deficit);
        assert_eq!(deficits, [0.25, 0.0, 0.0]);
    }

    #[test]
    fn repeated_waits_do_not_add_up_without_bound() {
        let (now, seconds) = (Instant::now(), Duration::from_secs);
        let first = Backlog::after_wait(None, seconds(3), now);
        let mut second = Backlog::after_wait(Some(first), seconds(7), now);
        assert_eq!(second.excess(seconds(7), now), Some(seconds(3)));
    }
}
