//! The outbox of a sink: the stored events after its cursor.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::Result;

use super::cursors::{CursorHandle, Reader};
use super::{EventRecord, EventStore, Shared, rows};
use crate::metrics::SinkCounters;
use crate::sync::lock;

/// The limit of events that one read scans, before the filter by type.
const MAX_READ_EVENTS: usize = 500;

/// One sink's view of the store.
pub struct Outbox {
    shared: Arc<Shared>,
    cursor: CursorHandle,
    types: BTreeSet<&'static str>,
}

/// The result of one read, which may hold no event.
pub struct EventBatch {
    /// Each event with its number.
    pub events: Vec<(i64, EventRecord)>,
    /// The read covered all events up to this number.
    pub through: i64,
}

impl EventStore {
    /// Gives each sink of a config its cursor: the one with its destination, or else the one with its
    /// name, or else a new one at the present. Other cursors are kept while they have a backlog.
    ///
    /// `sinks` has a digest of each one's destination, or None if it does not read from the store.
    /// Returns the old and the new name of each cursor that changed its name.
    pub fn assign_cursors(
        &self,
        sinks: &BTreeMap<String, Option<String>>,
    ) -> Vec<(String, String)> {
        let head = *self.shared.head.borrow();
        lock(&self.shared.cursors).assign(sinks, head)
    }

    /// Opens a sink's outbox. A known sink resumes at its cursor, and a new one starts at the
    /// latest event.
    pub fn outbox(
        &self,
        sink: &str,
        types: BTreeSet<&'static str>,
        counters: SinkCounters,
    ) -> Outbox {
        let head = *self.shared.head.borrow();
        let reader = Reader {
            types: types.clone(),
            counters,
            done_by_stream: HashMap::new(),
        };
        Outbox {
            shared: self.shared.clone(),
            cursor: lock(&self.shared.cursors).attach(sink, reader, head),
            types,
        }
    }
}

impl Outbox {
    /// The sink needs no event up to this number.
    pub fn position(&self) -> i64 {
        let number = lock(&self.shared.cursors).number(&self.cursor);
        number.unwrap_or(i64::MAX)
    }

    /// The number of the latest event.
    pub fn head(&self) -> i64 {
        *self.shared.head.borrow()
    }

    pub async fn wait_for_events_after(&self, number: i64) {
        let mut head = self.shared.head.subscribe();
        let _ = head.wait_for(|&head| head > number).await;
    }

    /// Reads the events after `number`, which may be ahead of the sink's cursor.
    pub async fn read_after(&self, number: i64) -> Result<EventBatch> {
        let head = self.head().max(number);
        // Memory is read first, so that an event that moves to the disk meanwhile is not missed.
        let (entries, is_complete) = lock(&self.shared.buffer).read(number, head, MAX_READ_EVENTS);
        let mut by_number = BTreeMap::new();
        if !is_complete {
            let readers = &self.shared.readers;
            let stored = readers
                .deliver(move |database| rows::read(database, number, head, MAX_READ_EVENTS));
            by_number.extend(stored.await?);
        }
        for entry in entries {
            by_number.insert(entry.number, entry.record.clone());
        }
        let mut events: Vec<_> = by_number.into_iter().take(MAX_READ_EVENTS).collect();
        let through = events
            .get(MAX_READ_EVENTS - 1)
            .map_or(head, |(number, _)| *number);
        let cursors = lock(&self.shared.cursors);
        events.retain(|(number, record)| {
            self.types.contains(&*record.kind)
                && cursors.is_recipient(&self.cursor, *number, record)
        });
        Ok(EventBatch { events, through })
    }

    /// Records that the sink is done with every event up to `number`.
    pub fn advance(&self, number: i64) {
        lock(&self.shared.cursors).advance(&self.cursor, number);
    }

    /// Records that the sink is done with one stream's events up to `number`, so that they do not
    /// count as lost if they are removed while another stream holds the cursor back.
    pub fn advance_stream(&self, stream: &Arc<str>, number: i64) {
        lock(&self.shared.cursors).advance_stream(&self.cursor, stream, number);
    }

    /// For a sink that stops without a backlog: removes its cursor if it has left the config.
    pub fn leave(&self) {
        lock(&self.shared.cursors).remove_if_orphaned(&self.cursor);
    }
}
