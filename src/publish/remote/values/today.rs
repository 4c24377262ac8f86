//! One camera's counts since midnight, from the store, so that they outlive a restart.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tokio::time::timeout;

use crate::store::{EventStore, Interval, Period};

/// A minute that began this long ago gets no more events, so it is read only once.
const SETTLED_AFTER_MS: i64 = 10 * 60_000;
/// A store that does not respond must not hold back the other values.
const READ_TIMEOUT: Duration = Duration::from_millis(500);

/// Times are in milliseconds since 1970.
#[derive(Default)]
pub(super) struct Today {
    midnight: i64,
    /// The sum from `midnight` until `settled_until`.
    settled: Period,
    settled_until: i64,
}

impl Today {
    /// `None` while the store cannot be read.
    pub async fn totals(
        &mut self,
        store: &EventStore,
        stream: &str,
        timezone: &TimeZone,
    ) -> Option<Period> {
        if !store.is_healthy() {
            return None;
        }
        let now = Timestamp::now().as_millisecond();
        let (midnight, end) = Interval::Day.around(now, timezone);
        if midnight != self.midnight || now < self.settled_until {
            *self = Self {
                midnight,
                settled: Period::default(),
                settled_until: midnight,
            };
        }
        let read = timeout(READ_TIMEOUT, store.periods(stream, self.settled_until, end));
        let mut recent = Period::default();
        for stored in read.await.ok()?.ok()? {
            if stored.start < now - SETTLED_AFTER_MS {
                self.settled.add(&stored.period);
                self.settled_until = self.settled_until.max(stored.start + stored.length);
            } else {
                recent.add(&stored.period);
            }
        }
        recent.add(&self.settled);
        Some(recent)
    }
}
