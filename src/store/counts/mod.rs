//! Counts that outlast their events: totals for each stream, rule and label.
//!
//! A row holds all the totals of one stream in one minute, or in one quarter-hour once it is old.
//! Every time zone's offset is a multiple of that. A row names its stream and its rules itself, so a
//! damaged page loses no other.

mod backfill;
mod changes;
mod period;
mod query;
mod sums;
#[cfg(test)]
mod sums_tests;
mod table;
#[cfg(test)]
mod tests;

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::{EventStore, Retention, SEARCH_TIMEOUT};
use crate::sync::lock;
pub(super) use backfill::backfill;
pub use changes::CountChanges;
pub use period::Period;
pub use query::{CountQuery, CountRow, Interval};
pub use sums::{CountSums, Exclusions};
use table::StoredPeriod;
pub(super) use table::{bytes, maintain, measure, save};

const MINUTE_MS: i64 = 60_000;
const QUARTER_MS: i64 = 15 * MINUTE_MS;
const MINUTES_KEPT: Duration = Duration::from_secs(7 * 24 * 3600);

impl EventStore {
    /// Until this is called, no count is removed.
    pub fn limit_counts(&self, retention: Retention) {
        *lock(&self.shared.count_retention) = Some(retention);
    }

    /// Adds what no event tells, such as the time for which a camera was watched. It is written within
    /// some seconds, or at a flush. Never blocks.
    pub fn add_counts(&self, changes: CountChanges) {
        lock(&self.shared.count_changes).merge(changes);
    }

    /// Includes all that was submitted so far. `None` if there are over [`CountQuery::MAX_ROWS`].
    pub async fn counts(&self, query: CountQuery) -> Result<Option<Vec<CountRow>>> {
        let sums = self.count_sums(query.clone(), Exclusions::new()).await?;
        Ok(tokio::task::spawn_blocking(move || query.rows(sums?)).await?)
    }

    /// The first step of [`Self::counts`], without the periods that `exclusions` names.
    pub async fn count_sums(
        &self,
        query: CountQuery,
        exclusions: Exclusions,
    ) -> Result<Option<CountSums>> {
        let search = async {
            self.flush().await;
            let read = move |database: &mut rusqlite::Connection| query.sums(database, &exclusions);
            self.shared.readers.search(read).await
        };
        let sums = timeout(SEARCH_TIMEOUT, search).await;
        sums.context("the event store does not respond, or is still being migrated")?
    }

    /// The committed periods of `stream` in `since..until`, which are in milliseconds since 1970.
    pub async fn periods(&self, stream: &str, since: i64, until: i64) -> Result<Vec<StoredPeriod>> {
        let stream = stream.to_owned();
        let read = move |database: &mut rusqlite::Connection| {
            let mut periods = Vec::new();
            table::read(database, &stream, (since, until), |start, length, bytes| {
                let period = Period::decode(bytes);
                periods.push(StoredPeriod {
                    start,
                    length,
                    period,
                });
            })?;
            Ok(periods)
        };
        self.shared.readers.deliver(read).await
    }
}
