//! What a sink reports about its deliveries, in the metrics and in the log.

use std::time::Duration;

use tokio::time::sleep;
use tracing::{debug, info, warn};
use uuid::Uuid;

use crate::log_throttle::LogThrottle;
use crate::metrics::SinkCounters;
use crate::store::Outbox;

/// The minimum time between warnings, for a receiver that alternates between failing and working.
const WARNING_INTERVAL: Duration = Duration::from_secs(5);
const BACKLOG_INTERVAL: Duration = Duration::from_secs(5);
/// A smaller backlog is not logged.
const LARGE_BACKLOG: i64 = 100;

pub struct SinkStatus {
    pub counters: SinkCounters,
    receiver: String,
    is_failing: bool,
    /// The latest warning of the current outage.
    warning: Option<String>,
    warning_log: LogThrottle,
}

impl SinkStatus {
    pub fn new(receiver: String, counters: SinkCounters) -> Self {
        Self {
            counters,
            receiver,
            is_failing: false,
            warning: None,
            warning_log: LogThrottle::new(WARNING_INTERVAL),
        }
    }

    pub fn is_failing(&self) -> bool {
        self.is_failing
    }

    pub fn succeeded(&mut self) {
        self.counters.up.set(1);
        self.is_failing = false;
        if self.warning.take().is_some() {
            info!("delivering to {} again", self.receiver);
        }
    }

    pub fn delivery_failed(&mut self, cause: &str) {
        let receiver = &self.receiver;
        self.failed(format!(
            "cannot deliver to {receiver}: {cause}; events wait in the store"
        ));
    }

    /// Logs each cause once, however long it lasts.
    pub fn failed(&mut self, message: String) {
        self.counters.errors.inc();
        self.counters.up.set(0);
        self.is_failing = true;
        if self.warning.as_ref() != Some(&message) && self.warning_log.allows() {
            warn!("{message}");
            self.warning = Some(message);
        } else {
            debug!("{message}");
        }
    }

    /// Counts a skipped event. The first 15 are logged with their ids, and then one at each
    /// doubling.
    pub fn skipped(&self, event: Uuid, cause: &str) {
        self.counters.refused.inc();
        let so_far = self.counters.refused.get();
        if so_far < 16 || so_far.is_power_of_two() {
            warn!(%event, so_far, "an event was refused for good, and is skipped: {cause}");
        }
    }
}

/// Warns when a sink is over one interval behind and its backlog grows, and again at each doubling.
/// Never returns.
pub async fn log_backlog_growth(outbox: &Outbox) {
    let mut logged_backlog = None;
    loop {
        let (old_cursor, old_head) = (outbox.position(), outbox.head());
        sleep(BACKLOG_INTERVAL).await;
        let cursor = outbox.position();
        let backlog = outbox.head() - cursor;
        let threshold = logged_backlog.map_or(LARGE_BACKLOG, |logged| 2 * logged);
        if cursor >= old_head {
            if logged_backlog.take().is_some() {
                info!("the sink has caught up with its backlog");
            }
        } else if backlog > old_head - old_cursor && backlog >= threshold {
            warn!(
                backlog,
                "the backlog is growing: events arrive faster than they are delivered"
            );
            logged_backlog = Some(backlog);
        }
    }
}
