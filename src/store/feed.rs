//! Each sink's place among the events, and its reading on from there.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use anyhow::Result;
use jiff::Timestamp;
use uuid::Uuid;

use super::{Record, Shared, Store};
use crate::metrics::SinkCounters;
use crate::sync::lock;

/// How many events one read looks at.
const READ: i64 = 500;
/// The most JSON of unstored events that waits in memory.
const UNSTORED_BYTES: usize = 16 << 20;

pub(super) struct Places {
    by_sink: BTreeMap<String, Place>,
    /// Rises with each change that has to reach the disk.
    version: u64,
}

struct Place {
    /// The sink needs no event up to this one.
    number: i64,
    /// None while the config has no such sink.
    reader: Option<Reader>,
}

struct Reader {
    types: BTreeSet<&'static str>,
    counters: SinkCounters,
}

impl Places {
    pub fn new(saved: BTreeMap<String, i64>) -> Self {
        let place = |(sink, number)| (sink, Place::at(number));
        Self {
            by_sink: saved.into_iter().map(place).collect(),
            version: 0,
        }
    }

    /// With their version.
    pub fn numbers(&self) -> (u64, Vec<(String, i64)>) {
        let numbers = (self.by_sink.iter()).map(|(sink, place)| (sink.clone(), place.number));
        (self.version, numbers.collect())
    }

    pub fn count_expired(&self, number: i64, kind: &str) {
        (self.owed(number, kind)).for_each(|counters| counters.expired.inc());
    }

    pub fn count_dropped(&self, number: i64, kind: &str) {
        (self.owed(number, kind)).for_each(|counters| counters.events_dropped.inc());
    }

    fn owed(&self, number: i64, kind: &str) -> impl Iterator<Item = &SinkCounters> {
        let behind = self.by_sink.values().filter(move |p| p.number < number);
        (behind.filter_map(|place| place.reader.as_ref()))
            .filter(move |reader| reader.types.contains(kind))
            .map(|reader| &reader.counters)
    }

    pub fn show_backlogs(&self, head: i64) {
        (self.by_sink.values()).for_each(|place| place.show_backlog(head));
    }
}

impl Place {
    fn at(number: i64) -> Self {
        let reader = None;
        Self { number, reader }
    }

    fn show_backlog(&self, head: i64) {
        if let Some(reader) = &self.reader {
            reader.counters.backlog.set(head - self.number);
        }
    }
}

/// The latest events that the disk did not take, in order.
#[derive(Default)]
pub(super) struct Unstored {
    events: VecDeque<(i64, Record)>,
    bytes: usize,
}

impl Unstored {
    /// Returns those that had to make room.
    pub fn extend(&mut self, events: impl Iterator<Item = (i64, Record)>) -> Vec<(i64, Record)> {
        for event in events {
            self.bytes += event.1.json.len();
            self.events.push_back(event);
        }
        let mut pushed_out = Vec::new();
        while self.bytes > UNSTORED_BYTES
            && let Some(event) = self.events.pop_front()
        {
            self.bytes -= event.1.json.len();
            pushed_out.push(event);
        }
        pushed_out
    }

    fn between(&self, after: i64, through: i64) -> impl Iterator<Item = &(i64, Record)> {
        let end = |last| self.events.partition_point(|(number, _)| *number <= last);
        self.events.range(end(after)..end(through))
    }
}

/// One sink's view of the store.
pub struct Feed {
    shared: Arc<Shared>,
    sink: String,
    types: BTreeSet<&'static str>,
}

/// The next events of a feed, which may be none.
pub struct Batch {
    /// Each after its number.
    pub events: Vec<(i64, Record)>,
    /// The sink's place once it has them all.
    pub through: i64,
}

impl Store {
    /// A sink that the store knows goes on from its place, and a new one starts at the present.
    pub fn feed(&self, sink: &str, types: BTreeSet<&'static str>, counters: SinkCounters) -> Feed {
        let mut places = lock(&self.shared.places);
        let head = *self.shared.head.borrow();
        places.version += 1;
        let place = (places.by_sink.entry(sink.to_owned())).or_insert(Place::at(head));
        place.reader = Some(Reader {
            types: types.clone(),
            counters,
        });
        place.show_backlog(head);
        Feed {
            shared: self.shared.clone(),
            sink: sink.to_owned(),
            types,
        }
    }

    /// Forgets the other sinks, but for those that are still owed events, in case they come back.
    pub fn keep_places(&self, is_configured: impl Fn(&str) -> bool) {
        let mut places = lock(&self.shared.places);
        let (head, before) = (*self.shared.head.borrow(), places.by_sink.len());
        places.by_sink.retain(|sink, place| {
            place.reader.take_if(|_| !is_configured(sink));
            is_configured(sink) || place.number < head
        });
        places.version += (before - places.by_sink.len()) as u64;
    }
}

impl Feed {
    /// The sink needs no event up to this number.
    pub fn place(&self) -> i64 {
        let places = lock(&self.shared.places);
        (places.by_sink.get(&self.sink)).map_or(i64::MAX, |place| place.number)
    }

    pub fn is_behind(&self) -> bool {
        self.place() < *self.shared.head.borrow()
    }

    /// The number of the latest event.
    pub fn head(&self) -> i64 {
        *self.shared.head.borrow()
    }

    /// Waits until there are events after the sink's place.
    pub async fn news(&self) {
        self.wait_for_events_after(self.place()).await;
    }

    pub async fn wait_for_events_after(&self, number: i64) {
        let mut head = self.shared.head.subscribe();
        let _ = head.wait_for(|&head| head > number).await;
    }

    /// Gives the same events again until [`Self::advance`] is called.
    pub async fn read(&self) -> Result<Batch> {
        self.read_after(self.place()).await
    }

    /// Reads the events that follow `number`, which may be ahead of the sink's place.
    pub async fn read_after(&self, number: i64) -> Result<Batch> {
        let shared = self.shared.clone();
        let mut batch = tokio::task::spawn_blocking(move || read(&shared, number)).await??;
        (batch.events).retain(|(_, record)| self.types.contains(&*record.kind));
        Ok(batch)
    }

    /// Notes that the sink is done with every event up to `number`.
    pub fn advance(&self, number: i64) {
        let mut places = lock(&self.shared.places);
        places.version += 1;
        if let Some(place) = places.by_sink.get_mut(&self.sink) {
            place.number = place.number.max(number);
            place.show_backlog(*self.shared.head.borrow());
        }
    }

    /// For a sink that has caught up and stops: if it has left the config, it is forgotten.
    pub fn leave(&self) {
        let mut places = lock(&self.shared.places);
        places.version += 1;
        (places.by_sink).retain(|sink, place| *sink != self.sink || place.reader.is_some());
    }
}

fn read(shared: &Shared, after: i64) -> Result<Batch> {
    let head = after.max(*shared.head.borrow());
    let database = lock(&shared.deliveries);
    let mut select = database.prepare_cached(
        "SELECT number, id, stream, type, label, time, json
         FROM events CROSS JOIN topics USING (topic)
         WHERE number > ? AND number <= ? ORDER BY number LIMIT ?",
    )?;
    let rows = select.query_and_then([after, head, READ], |row| {
        let record = Record {
            id: Uuid::from_bytes(row.get(1)?),
            stream: row.get(2)?,
            kind: row.get(3)?,
            label: row.get(4)?,
            time: Timestamp::from_millisecond(row.get(5)?)?,
            json: row.get(6)?,
        };
        Ok((row.get(0)?, record))
    })?;
    let mut events: Vec<(i64, Record)> = rows.collect::<Result<_>>()?;
    let unstored = lock(&shared.unstored);
    events.extend(unstored.between(after, head).take(READ as usize).cloned());
    events.sort_by_key(|(number, _)| *number);
    events.truncate(READ as usize);
    let last_of_many = events.get(READ as usize - 1);
    let through = last_of_many.map_or(head, |(number, _)| *number);
    Ok(Batch { events, through })
}
