//! The clock that ages events and evidence, which a jump of the system clock does not move.
//!
//! While the daemon runs, it advances with the monotonic clock. Only the system clock can tell how
//! long the daemon was stopped, and it is often wrong just after a boot. So that downtime counts
//! towards age only once the system clock has run for an hour without a jump.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use tracing::warn;

use crate::sync::lock;

/// How long the system clock must run without a jump to be trusted.
const TRUST_AFTER_MS: i64 = 3_600_000;
const MIN_JUMP_MS: i64 = 10_000;

/// The persistent state of the clock. All times are in milliseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct SavedClock {
    /// The present, without downtime that is not yet confirmed.
    pub confirmed: i64,
    /// How far the system clock was ahead of `confirmed` when it was last trusted.
    pub skew: i64,
    /// Until `confirmed` reaches this, no event that a sink still needs expires by age.
    pub grace_until: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct ClockReading {
    /// The stamp for new data: milliseconds since 1970, unless the system clock has jumped.
    pub now: i64,
    pub(super) saved: SavedClock,
}

impl ClockReading {
    /// Data that was stamped before this is older than `age`.
    pub fn cutoff(&self, age: Duration) -> i64 {
        self.saved.confirmed - age.as_millis() as i64
    }

    /// Whether `stamp` can only have come from a clock that was ahead.
    pub fn is_future(&self, stamp: i64) -> bool {
        stamp > self.now + 1000
    }

    /// True for a while after downtime was confirmed, since sinks could not deliver during it.
    pub(super) fn spares_undelivered(&self) -> bool {
        self.saved.confirmed < self.saved.grace_until
    }
}

#[derive(Clone)]
pub struct RetentionClock {
    started: Instant,
    state: Arc<Mutex<State>>,
}

impl RetentionClock {
    pub(super) fn start(saved: SavedClock, max_grace: Duration) -> Self {
        let started = Instant::now();
        let state = State::new(saved, Timestamp::now().as_millisecond(), max_grace);
        Self {
            started,
            state: Arc::new(Mutex::new(state)),
        }
    }

    pub fn read(&self) -> ClockReading {
        let mut state = lock(&self.state);
        let uptime = self.started.elapsed().as_millis() as i64;
        state.advance(uptime, Timestamp::now().as_millisecond())
    }
}

#[cfg(test)]
impl ClockReading {
    pub fn at(now: i64) -> Self {
        let saved = SavedClock {
            confirmed: now,
            ..SavedClock::default()
        };
        Self { now, saved }
    }
}

struct State {
    saved: SavedClock,
    unconfirmed_downtime: i64,
    max_grace: i64,
    /// The uptime and the system time of the latest reading.
    uptime: i64,
    system: i64,
    /// The uptime at the latest jump or confirmation.
    steady_since: i64,
}

impl State {
    fn new(saved: SavedClock, system: i64, max_grace: Duration) -> Self {
        Self {
            saved,
            unconfirmed_downtime: (system - saved.skew - saved.confirmed).max(0),
            max_grace: max_grace.as_millis() as i64,
            uptime: 0,
            system,
            steady_since: 0,
        }
    }

    fn advance(&mut self, uptime: i64, system: i64) -> ClockReading {
        let elapsed = uptime - self.uptime;
        let jump = system - self.system - elapsed;
        self.uptime = uptime;
        self.system = system;
        if jump.abs() >= MIN_JUMP_MS {
            let by = SignedDuration::from_secs(jump / 1000);
            warn!("the system clock jumped by {by:#}; the age of stored data does not follow it");
            self.steady_since = uptime;
        }

        let saved = &mut self.saved;
        saved.confirmed += elapsed;
        let ahead = system - saved.skew - saved.confirmed;
        self.unconfirmed_downtime = ahead.clamp(0, self.unconfirmed_downtime);
        if uptime - self.steady_since >= TRUST_AFTER_MS {
            let downtime = std::mem::take(&mut self.unconfirmed_downtime);
            saved.confirmed += downtime;
            saved.skew = system - saved.confirmed;
            let grace_until = saved.confirmed + downtime.min(self.max_grace);
            saved.grace_until = saved.grace_until.max(grace_until);
            self.steady_since = uptime;
        }
        ClockReading {
            now: saved.confirmed + self.unconfirmed_downtime,
            saved: *saved,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: i64 = TRUST_AFTER_MS;
    const DAY: i64 = 24 * HOUR;
    const AGE: Duration = Duration::from_secs(30 * 24 * 3600);

    fn started_at(system: i64) -> State {
        State::new(SavedClock::default(), system, AGE)
    }

    #[test]
    fn a_jump_while_running_never_counts_even_after_a_restart() {
        for jump in [400 * DAY, -400 * DAY] {
            let mut clock = started_at(0);
            assert_eq!(clock.advance(5, jump + 5).now, 5);
            let reading = clock.advance(2 * HOUR, jump + 2 * HOUR);
            assert_eq!(reading.now, 2 * HOUR);

            let mut clock = State::new(reading.saved, jump + 3 * HOUR, AGE);
            let reading = clock.advance(HOUR, jump + 4 * HOUR);
            assert_eq!(reading.cutoff(Duration::ZERO), 4 * HOUR);
        }
    }

    #[test]
    fn downtime_counts_after_an_hour_but_spares_undelivered_events() {
        let mut clock = started_at(60 * DAY);
        let reading = clock.advance(HOUR - 1, 60 * DAY + HOUR - 1);
        assert_eq!(reading.now, 60 * DAY + HOUR - 1);
        assert!(reading.cutoff(AGE) < 0);

        let reading = clock.advance(HOUR, 60 * DAY + HOUR);
        assert_eq!(reading.cutoff(AGE), 30 * DAY + HOUR);
        assert!(reading.spares_undelivered());
        assert!(!clock.advance(31 * DAY, 91 * DAY).spares_undelivered());
    }

    #[test]
    fn a_clock_that_is_corrected_after_the_start_leaves_only_the_real_downtime() {
        let mut clock = started_at(400 * DAY);
        let stamp = clock.advance(1, 400 * DAY + 1).now;
        assert!(clock.advance(2, DAY + 2).is_future(stamp));
        let reading = clock.advance(2 * HOUR, DAY + 2 * HOUR);
        assert_eq!(reading.cutoff(Duration::ZERO), DAY + 2 * HOUR);
    }
}
