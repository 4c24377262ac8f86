//! Adds, reads and removes rows of events, and keeps each stream's usage in step with them.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use rusqlite::types::Type;
use rusqlite::{Connection, Error, OptionalExtension, Result, Row, params};
use uuid::Uuid;

use super::EventRecord;

/// The bytes that an event takes besides its JSON, in its row and in the index of topics.
const ROW_OVERHEAD: i64 = 64;
/// The columns that [`Summary::from_row`] reads.
pub(super) const SELECT_SUMMARIES: &str =
    "SELECT number, stream, type, time, stored, octet_length(json), iif(type = 'alert', json, '')
     FROM events CROSS JOIN topics USING (topic)";

/// What retention needs to know of an event.
pub(super) struct Summary {
    pub number: i64,
    pub stream: Arc<str>,
    pub kind: String,
    pub time: i64,
    pub stored: i64,
    pub bytes: i64,
    /// The JSON of an alert, which names its sinks. It is empty for any other event.
    pub alert: String,
}

impl Summary {
    pub fn from_row(row: &Row) -> Result<Self> {
        Ok(Self {
            number: row.get(0)?,
            stream: row.get(1)?,
            kind: row.get(2)?,
            time: row.get(3)?,
            stored: row.get(4)?,
            bytes: row.get::<_, i64>(5)? + ROW_OVERHEAD,
            alert: row.get(6)?,
        })
    }
}

/// One transaction's changes to each stream's count of events and bytes.
#[derive(Default)]
pub(super) struct UsageChanges(HashMap<Arc<str>, (i64, i64)>);

impl UsageChanges {
    fn add(&mut self, stream: &Arc<str>, events: i64, bytes: i64) {
        let change = self.0.entry(stream.clone()).or_default();
        change.0 += events;
        change.1 += bytes;
    }

    pub fn save(self, database: &Connection) -> Result<()> {
        let mut add = database.prepare_cached(
            "INSERT INTO usage VALUES (?1, ?2, ?3)
             ON CONFLICT DO UPDATE SET events = events + ?2, bytes = bytes + ?3",
        )?;
        let mut prune =
            database.prepare_cached("DELETE FROM usage WHERE stream = ? AND events <= 0")?;
        for (stream, (events, bytes)) in self.0 {
            add.execute(params![&*stream, events, bytes])?;
            if events < 0 {
                prune.execute([&*stream])?;
            }
        }
        Ok(())
    }
}

/// Fills the empty table `usage` from the events.
pub(super) fn measure_usage(database: &Connection) -> Result<()> {
    // Summed here, since GROUP BY would sort all rows in a temporary file.
    let mut usage = UsageChanges::default();
    let mut select = database.prepare(SELECT_SUMMARIES)?;
    for summary in select.query_map([], Summary::from_row)? {
        let summary = summary?;
        usage.add(&summary.stream, 1, summary.bytes);
    }
    usage.save(database)
}

/// Does nothing if there is an event with that number.
pub(super) fn insert(
    database: &Connection,
    number: i64,
    stored: i64,
    record: &EventRecord,
    usage: &mut UsageChanges,
) -> Result<()> {
    let (topic, time) = (topic(database, record)?, record.time.as_millisecond());
    let id = record.id.as_bytes();
    let inserted = database
        .prepare_cached(
            r#"INSERT OR IGNORE INTO events VALUES (?1, ?2, ?3, ?4, ?5, ?6,
                   iif(instr(?6, '"attributes":{') AND json_valid(?6), ?6 -> 'attributes', NULL))"#,
        )?
        .execute(params![number, topic, time, stored, id, record.json])?;
    if inserted > 0 {
        usage.add(&record.stream, 1, record.json.len() as i64 + ROW_OVERHEAD);
    }
    Ok(())
}

pub(super) fn delete(database: &Connection, events: &[Summary]) -> Result<()> {
    let mut usage = UsageChanges::default();
    let mut delete = database.prepare_cached("DELETE FROM events WHERE number = ?")?;
    for event in events {
        delete.execute([event.number])?;
        usage.add(&event.stream, -1, -event.bytes);
    }
    usage.save(database)
}

pub(super) fn read(
    database: &Connection,
    after: i64,
    through: i64,
    limit: usize,
) -> Result<Vec<(i64, EventRecord)>> {
    let mut select = database.prepare_cached(
        "SELECT number, id, stream, type, label, time, json
         FROM events CROSS JOIN topics USING (topic)
         WHERE number > ? AND number <= ? ORDER BY number LIMIT ?",
    )?;
    let rows = select.query_map([after, through, limit as i64], |row| {
        let time = Timestamp::from_millisecond(row.get(5)?)
            .map_err(|error| Error::FromSqlConversionFailure(5, Type::Integer, error.into()))?;
        let record = EventRecord {
            id: Uuid::from_bytes(row.get(1)?),
            stream: row.get(2)?,
            kind: row.get(3)?,
            label: row.get(4)?,
            // Sinks need neither, and a store that is not yet migrated has neither.
            rule: None,
            direction: None,
            time,
            json: json(row, 6)?,
        };
        Ok((row.get(0)?, record))
    })?;
    rows.collect()
}

/// An event's JSON. A zeroed sector inside it is damage that SQLite does not notice.
pub(super) fn json(row: &Row, column: usize) -> Result<String> {
    let json: String = row.get(column)?;
    if json.contains('\0') {
        let cause = "an event holds zero bytes".into();
        return Err(Error::FromSqlConversionFailure(column, Type::Text, cause));
    }
    Ok(json)
}

fn topic(database: &Connection, record: &EventRecord) -> Result<i64> {
    let name = (
        &*record.stream,
        &*record.kind,
        record.label.as_deref(),
        record.rule.as_deref(),
        record.direction.as_deref(),
    );
    let known = database
        .prepare_cached(
            "SELECT topic FROM topics
             WHERE stream = ? AND type = ? AND label IS ? AND rule IS ? AND direction IS ?",
        )?
        .query_row(name, |row| row.get(0));
    if let Some(topic) = known.optional()? {
        return Ok(topic);
    }
    database.execute("INSERT INTO topics VALUES (NULL, ?, ?, ?, ?, ?)", name)?;
    Ok(database.last_insert_rowid())
}
