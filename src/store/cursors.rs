//! The sinks' cursors: how far each has delivered, and which sink of the config owns it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use prometheus::{IntGauge, IntGaugeVec};
use tracing::{info, warn};

use super::EventRecord;
use super::alerts::{ALERT, is_addressed_to};
use super::rows::Summary;
use crate::metrics::SinkCounters;
use crate::metrics::series::Series;

/// The persistent state of a cursor.
#[derive(Clone, Debug, Default)]
pub(super) struct SavedCursor {
    /// The sink needs no event up to this one.
    pub number: i64,
    /// A digest of where the sink delivers. Format 1 did not record it.
    pub destination: Option<String>,
    /// The number of the latest event when the sink left the config.
    pub orphaned_at: Option<i64>,
    /// The names by which the alerts of its backlog address it, each with the number of the last event
    /// under that name, in order.
    pub former_names: Vec<(i64, String)>,
}

impl SavedCursor {
    /// Whether the event `number` is for this sink, whose name is now `sink`. Only an alert may not be.
    fn is_recipient(&self, sink: &str, number: i64, kind: &str, json: &str) -> bool {
        let former = self.former_names.iter().find(|(last, _)| number <= *last);
        kind != ALERT || is_addressed_to(json, former.map_or(sink, |(_, name)| name))
    }
}

/// Identifies a cursor across renames. Each outbox holds a clone.
#[derive(Clone, Default)]
pub(super) struct CursorHandle(Arc<()>);

#[derive(Default)]
struct SinkCursor {
    saved: SavedCursor,
    handle: CursorHandle,
    /// None while the config has no such sink.
    reader: Option<Reader>,
}

pub(super) struct Reader {
    pub types: BTreeSet<&'static str>,
    pub counters: SinkCounters,
    /// The streams that are ahead of the cursor, each with the number up to which it is delivered.
    pub done_by_stream: HashMap<Arc<str>, i64>,
}

pub(super) struct Cursors {
    by_sink: BTreeMap<String, SinkCursor>,
    /// Set if damage destroyed the saved cursors. The first config's sinks then start at the oldest event.
    were_lost: bool,
    /// The names of all sinks of the config, once there is one.
    configured: Option<BTreeSet<String>>,
    /// The number of the latest event, even if it still waits for the disk.
    latest: i64,
    /// Incremented by each change that has to be saved.
    version: u64,
    orphan_family: IntGaugeVec,
    orphan_gauges: BTreeMap<String, Series<IntGauge>>,
}

impl Cursors {
    /// `saved` is None if the cursors were lost.
    pub fn new(
        saved: Option<BTreeMap<String, SavedCursor>>,
        latest: i64,
        orphan_family: IntGaugeVec,
    ) -> Self {
        let were_lost = saved.is_none();
        let mut by_sink = BTreeMap::<String, SinkCursor>::new();
        for (sink, saved) in saved.unwrap_or_default() {
            by_sink.entry(sink).or_default().saved = saved;
        }
        Self {
            by_sink,
            were_lost,
            configured: None,
            latest,
            version: 0,
            orphan_family,
            orphan_gauges: BTreeMap::new(),
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn to_saved(&self) -> Vec<(String, SavedCursor)> {
        let cursors = self.by_sink.iter();
        cursors
            .map(|(sink, cursor)| (sink.clone(), cursor.saved.clone()))
            .collect()
    }

    /// See [`super::EventStore::assign_cursors`].
    pub fn assign(
        &mut self,
        sinks: &BTreeMap<String, Option<String>>,
        head: i64,
    ) -> Vec<(String, String)> {
        let renames = self.renames(sinks);
        let mut moved = Vec::new();
        for (old, new) in &renames {
            info!("the sink `{new}` has the destination of `{old}`, and takes over its backlog");
            if let Some(mut cursor) = self.by_sink.remove(old) {
                cursor.saved.former_names.push((self.latest, old.clone()));
                moved.push((new.clone(), cursor));
            }
        }
        self.by_sink.extend(moved);

        for (sink, destination) in sinks {
            if destination.is_some() {
                let cursor = self.get_or_insert(sink, head);
                cursor.saved.destination.clone_from(destination);
                cursor.saved.orphaned_at = None;
            }
        }
        for (sink, cursor) in &mut self.by_sink {
            if !matches!(sinks.get(sink), Some(Some(_))) {
                cursor.reader = None;
                cursor.saved.orphaned_at.get_or_insert(head);
            }
        }
        self.were_lost = false;
        self.configured = Some(sinks.keys().cloned().collect());
        self.version += 1;
        self.report_orphans();
        renames
    }

    /// Pairs each cursor whose sink is gone or points elsewhere with a sink that has its destination.
    fn renames(&self, sinks: &BTreeMap<String, Option<String>>) -> Vec<(String, String)> {
        let mut unowned: Vec<_> = self.by_sink.iter().collect();
        unowned.retain(|(sink, cursor)| {
            let destination = &cursor.saved.destination;
            destination.is_some() && sinks.get(*sink) != Some(destination)
        });
        let mut renames: Vec<(String, String)> = Vec::new();
        let mut numbers = BTreeMap::new();
        for (new, destination) in sinks {
            let own = self.by_sink.get(new);
            if own.is_some_and(|cursor| cursor.saved.destination == *destination) {
                continue;
            }
            let candidates = unowned.iter().enumerate();
            let furthest_behind = candidates
                .filter(|(_, (_, cursor))| cursor.saved.destination == *destination)
                .min_by_key(|(_, (_, cursor))| cursor.saved.number);
            if let Some((index, _)) = furthest_behind {
                let (old, cursor) = unowned.remove(index);
                numbers.insert(new, cursor.saved.number);
                renames.push((old.clone(), new.clone()));
            }
        }
        // A rename must not overwrite a cursor that stays and has the longer backlog. Each one that
        // is withdrawn makes another cursor stay.
        while let Some(index) = renames.iter().position(|(_, new)| {
            let stays = !renames.iter().any(|(old, _)| old == new);
            let own = self.by_sink.get(new);
            stays && own.is_some_and(|cursor| cursor.saved.number < numbers[new])
        }) {
            renames.remove(index);
        }
        renames
    }

    fn get_or_insert(&mut self, sink: &str, head: i64) -> &mut SinkCursor {
        let start = if self.were_lost { 0 } else { head };
        self.by_sink.entry(sink.to_owned()).or_insert_with(|| {
            let mut cursor = SinkCursor::default();
            cursor.saved.number = start;
            cursor
        })
    }

    pub fn attach(&mut self, sink: &str, reader: Reader, head: i64) -> CursorHandle {
        self.version += 1;
        let latest = self.latest;
        let cursor = self.get_or_insert(sink, head);
        cursor.saved.orphaned_at = None;
        cursor.reader = Some(reader);
        cursor.update_backlog_gauge(latest);
        cursor.handle.clone()
    }

    pub fn number(&self, handle: &CursorHandle) -> Option<i64> {
        let cursor = self.by_sink.values().find(|cursor| cursor.has(handle))?;
        Some(cursor.saved.number)
    }

    /// Whether an event is for the sink of `handle`, whatever its types.
    pub fn is_recipient(&self, handle: &CursorHandle, number: i64, record: &EventRecord) -> bool {
        if &*record.kind != ALERT {
            return true;
        }
        self.by_sink.iter().any(|(sink, cursor)| {
            cursor.has(handle) && cursor.saved.is_recipient(sink, number, ALERT, &record.json)
        })
    }

    pub fn advance(&mut self, handle: &CursorHandle, number: i64) {
        self.version += 1;
        if let Some(cursor) = self.by_sink.values_mut().find(|cursor| cursor.has(handle)) {
            cursor.saved.number = cursor.saved.number.max(number);
            cursor.saved.former_names.retain(|(last, _)| *last > number);
            cursor.update_backlog_gauge(self.latest);
            if let Some(reader) = &mut cursor.reader {
                reader.done_by_stream.retain(|_, done| *done > number);
            }
        }
    }

    pub fn advance_stream(&mut self, handle: &CursorHandle, stream: &Arc<str>, number: i64) {
        let cursor = self.by_sink.values_mut().find(|cursor| cursor.has(handle));
        if let Some(reader) = cursor.and_then(|cursor| cursor.reader.as_mut()) {
            reader.done_by_stream.insert(stream.clone(), number);
        }
    }

    pub fn remove_if_orphaned(&mut self, handle: &CursorHandle) {
        self.retain(|cursor| !cursor.has(handle) || cursor.saved.orphaned_at.is_none());
    }

    /// Forgets the orphans whose whole backlog was before `oldest`, the oldest event that is left.
    pub fn remove_expired_orphans(&mut self, oldest: i64) {
        self.retain(|cursor| cursor.saved.orphaned_at.is_none_or(|last| last >= oldest));
    }

    /// Logs and exports each backlog that no sink owns, once its last worker has stopped.
    pub fn report_orphans(&mut self) {
        if self.configured.is_none() {
            return;
        }
        self.retain(|cursor| cursor.orphaned_backlog().is_none_or(|events| events > 0));
        let configured = self.configured.iter().flatten();
        let mut backlogs: BTreeMap<_, _> = configured.map(|sink| (sink, 0)).collect();
        for (sink, cursor) in &self.by_sink {
            backlogs.extend(cursor.orphaned_backlog().map(|events| (sink, events)));
        }
        self.orphan_gauges
            .retain(|sink, _| backlogs.contains_key(sink));
        for (sink, events) in backlogs {
            let gauge = self.orphan_gauges.entry(sink.clone());
            let gauge = gauge.or_insert_with(|| Series::new(&self.orphan_family, &[sink]));
            if events > 0 && gauge.get() == 0 {
                warn!(
                    "the sink `{sink}` is not in the config, and has a backlog of {events} events; \
                     a sink with that name gets them, until retention removes them"
                );
            }
            gauge.set(events);
        }
    }

    fn retain(&mut self, keep: impl Fn(&SinkCursor) -> bool) {
        let before = self.by_sink.len();
        self.by_sink.retain(|_, cursor| keep(cursor));
        self.version += (before - self.by_sink.len()) as u64;
    }

    pub fn set_latest(&mut self, latest: i64) {
        self.latest = latest;
        for cursor in self.by_sink.values() {
            cursor.update_backlog_gauge(latest);
        }
    }

    /// No sink needs an event up to this number, not even one that has left the config.
    pub fn delivered_to_all(&self) -> i64 {
        let numbers = self.by_sink.values().map(|cursor| cursor.saved.number);
        numbers.min().unwrap_or(i64::MAX)
    }

    pub fn count_expired(&self, event: &Summary) {
        for counters in self.waiting_for(event.number, &event.stream, &event.kind, &event.alert) {
            counters.expired.inc();
        }
    }

    pub fn count_dropped(&self, number: i64, record: &EventRecord) {
        for counters in self.waiting_for(number, &record.stream, &record.kind, &record.json) {
            counters.events_dropped.inc();
        }
    }

    fn waiting_for(
        &self,
        number: i64,
        stream: &str,
        kind: &str,
        json: &str,
    ) -> impl Iterator<Item = &SinkCounters> {
        self.by_sink
            .iter()
            .filter(move |(_, cursor)| cursor.saved.number < number)
            .filter(move |(sink, cursor)| cursor.saved.is_recipient(sink, number, kind, json))
            .filter_map(|(_, cursor)| cursor.reader.as_ref())
            .filter(move |reader| reader.types.contains(kind))
            .filter(move |reader| {
                reader
                    .done_by_stream
                    .get(stream)
                    .is_none_or(|&done| done < number)
            })
            .map(|reader| &reader.counters)
    }
}

impl SinkCursor {
    fn has(&self, handle: &CursorHandle) -> bool {
        Arc::ptr_eq(&self.handle.0, &handle.0)
    }

    fn update_backlog_gauge(&self, latest: i64) {
        if let Some(reader) = &self.reader {
            reader.counters.backlog.set(latest - self.saved.number);
        }
    }

    /// The backlog of a removed sink. `None` while the sink is in the config, or its worker still
    /// runs.
    fn orphaned_backlog(&self) -> Option<i64> {
        let has_outbox = Arc::strong_count(&self.handle.0) > 1;
        let last = self.saved.orphaned_at.filter(|_| !has_outbox)?;
        Some(last - self.saved.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::Metrics;

    /// Starts from `a` at 1 with the destination `x`, and `b` at 2 with `y`. The head is 9.
    fn numbers_after(config: &[(&str, &str)]) -> String {
        let cursor = |number, destination: &str| SavedCursor {
            number,
            destination: Some(destination.into()),
            ..SavedCursor::default()
        };
        let saved = [("a".into(), cursor(1, "x")), ("b".into(), cursor(2, "y"))];
        let family = Metrics::new().unwrap().store.orphaned;
        let mut cursors = Cursors::new(Some(saved.into()), 9, family);
        let sinks = config.iter();
        let sinks = sinks.map(|(sink, to)| (sink.to_string(), Some(to.to_string())));
        cursors.assign(&sinks.collect(), 9);
        let saved = cursors.to_saved().into_iter();
        saved
            .map(|(sink, cursor)| format!("{sink}{}", cursor.number))
            .collect()
    }

    #[test]
    fn a_cursor_follows_its_destination_and_otherwise_its_name() {
        assert_eq!(numbers_after(&[("c", "x"), ("b", "y")]), "b2c1");
        assert_eq!(numbers_after(&[("a", "z"), ("b", "y")]), "a1b2");
        assert_eq!(numbers_after(&[("a", "y"), ("b", "x")]), "a2b1");
        assert_eq!(numbers_after(&[("a", "z"), ("c", "x")]), "a9b2c1");
        assert_eq!(numbers_after(&[("a", "x"), ("c", "x")]), "a1b2c9");
        assert_eq!(numbers_after(&[("a", "y")]), "a1b2");
        assert_eq!(numbers_after(&[("c", "z")]), "a1b2c9");
    }
}
