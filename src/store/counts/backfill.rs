//! Builds the counts of the events that a store had before format 3.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::{Connection, Result};

use super::{CountChanges, changes, table};
use crate::store::EventRecord;

/// The periods that are gathered in memory before they are written.
const MAX_PENDING: usize = 50_000;
/// A longer time between two events of a stream is taken for a wrong clock, and not as watched.
const MAX_QUIET_MS: u64 = 31 * 24 * 3600 * 1000;

#[derive(Default)]
struct StreamHistory {
    /// The time of its latest event, unless that took it down.
    up_at: Option<i64>,
    occupancy: HashMap<Arc<str>, u64>,
}

/// A stream counts as watched from each of its events to the next, except after a `stream_down` and
/// before a `stream_up`. Call it inside a transaction.
pub(in crate::store) fn backfill(database: &Connection) -> Result<()> {
    let mut changes = CountChanges::of_past(Timestamp::now().as_millisecond());
    let mut histories = HashMap::<Arc<str>, StreamHistory>::new();
    let mut select = database.prepare("SELECT stored, json FROM events ORDER BY number")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let json = row.get_ref(1)?.as_str().unwrap_or_default();
        let Some(event) = EventRecord::parse(json) else {
            continue;
        };
        let stored = row.get(0)?;
        let time = changes::time_of(&event, stored);
        let history = histories.entry(event.stream.clone()).or_default();
        if &*event.kind == "stream_up" {
            *history = StreamHistory::default();
        }
        let from = history.up_at.unwrap_or(time);
        if time.abs_diff(from) <= MAX_QUIET_MS {
            changes.for_span(&event.stream, from, time, |period, ms| {
                period.watched_ms += ms
            });
            history.up_at = Some(from.max(time));
        } else {
            history.up_at = Some(time);
        }
        if &*event.kind == "stream_down" {
            history.up_at = None;
        }
        changes.add_event(&event, stored, history.occupancy_after(&event));
        if changes.periods.len() >= MAX_PENDING {
            table::save(database, &mut changes)?;
        }
    }
    table::save(database, &mut changes)
}

impl StreamHistory {
    fn occupancy_after(&mut self, event: &EventRecord) -> u64 {
        let (Some(zone), "zone_entered" | "zone_left") = (&event.rule, &*event.kind) else {
            return 0;
        };
        let count = self.occupancy.entry(zone.clone()).or_default();
        *count = count.saturating_add_signed(if &*event.kind == "zone_left" { -1 } else { 1 });
        *count
    }
}
