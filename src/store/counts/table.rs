//! The table `counts`: additions, the merging of old minutes, and its own limits of age and size.

use rusqlite::{Connection, OptionalExtension, Result, Row, params};

use super::{CountChanges, MINUTE_MS, MINUTES_KEPT, Period, QUARTER_MS};
use crate::store::{ClockReading, Retention};

/// The limit of rows that one round of maintenance merges or removes.
const MAX_BATCH: usize = 5000;
const DAY_MS: i64 = 96 * QUARTER_MS;

/// A stored period, with its start and its length in milliseconds.
pub struct StoredPeriod {
    pub start: i64,
    pub length: i64,
    pub period: Period,
}

fn totals<'a>(row: &'a Row, column: usize) -> Result<&'a [u8]> {
    Ok(row.get_ref(column)?.as_blob().unwrap_or_default())
}

/// The size of the counts in the file.
pub(in crate::store) fn bytes(database: &Connection) -> Result<i64> {
    let mut select = database.prepare_cached("SELECT bytes FROM counts_size")?;
    select.query_row([], |row| row.get(0))
}

/// Sets the size from the pages themselves, which reads them all.
pub(in crate::store) fn measure(database: &Connection) -> Result<()> {
    database.execute_batch(
        "UPDATE counts_size SET bytes = (SELECT sum(pgsize) FROM dbstat WHERE name = 'counts')",
    )
}

/// Runs `change`, and charges the counts with the pages that it takes or frees. Their size is then
/// exact, so they use up none of the room of the events.
fn with_accounting<T>(database: &Connection, change: impl FnOnce() -> Result<T>) -> Result<T> {
    let used = || {
        let sql = "SELECT (page_count - freelist_count) * page_size
                   FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
        let mut select = database.prepare_cached(sql)?;
        select.query_row([], |row| row.get::<_, i64>(0))
    };
    let before = used()?;
    let result = change()?;
    let growth = used()? - before;
    if growth != 0 {
        database.execute("UPDATE counts_size SET bytes = bytes + ?", [growth])?;
    }
    Ok(result)
}

/// Moves `changes` into the table. Call it inside a transaction.
pub(in crate::store) fn save(database: &Connection, changes: &mut CountChanges) -> Result<()> {
    if changes.is_empty() {
        return Ok(());
    }
    with_accounting(database, || {
        for (key, period) in std::mem::take(&mut changes.periods) {
            let retracted = changes.retracted.remove(&key).unwrap_or_default();
            let (stream, length, start) = key;
            add(database, &stream, length, start, period, &retracted)?;
        }
        Ok(())
    })
}

fn add(
    database: &Connection,
    stream: &str,
    length: i64,
    start: i64,
    mut period: Period,
    retracted: &Period,
) -> Result<()> {
    let stored = database
        .prepare_cached("SELECT totals FROM counts WHERE stream = ? AND length = ? AND start = ?")?
        .query_row(params![stream, length, start], |row| {
            totals(row, 0).map(Period::decode)
        });
    if let Some(stored) = stored.optional()? {
        period.add(&stored);
    }
    period.subtract_classified(retracted);
    database
        .prepare_cached("REPLACE INTO counts VALUES (?, ?, ?, ?)")?
        .execute(params![stream, length, start, period.encode()])?;
    Ok(())
}

/// The names of the streams that have counts, with one seek for each.
pub(super) fn streams(database: &Connection) -> Result<Vec<String>> {
    let mut next = database.prepare_cached("SELECT min(stream) FROM counts WHERE stream > ?")?;
    let mut names: Vec<String> = Vec::new();
    loop {
        let last = names.last().map_or("", String::as_str);
        match next.query_row([last], |row| row.get::<_, Option<String>>(0))? {
            Some(name) => names.push(name),
            None => return Ok(names),
        }
    }
}

/// Calls `visit` with the start, the length and the bytes of each period of `stream`
/// that overlaps `since..until`: first the quarter-hours
/// and then the minutes, each in order.
pub(super) fn read(
    database: &Connection,
    stream: &str,
    (since, until): (i64, i64),
    mut visit: impl FnMut(i64, i64, &[u8]),
) -> Result<()> {
    let mut select = database.prepare_cached(
        "SELECT start, totals FROM counts
         WHERE stream = ? AND length = ? AND start > ? AND start < ? ORDER BY start",
    )?;
    for length in [QUARTER_MS, MINUTE_MS] {
        let mut rows = select.query(params![stream, length, since - length, until])?;
        while let Some(row) = rows.next()? {
            visit(row.get(0)?, length, totals(row, 1)?);
        }
    }
    Ok(())
}

/// Runs one round of merging and removing. Returns how many rows it evicted for lack of room, and
/// whether there may be more to do.
pub(in crate::store) fn maintain(
    database: &mut Connection,
    clock: ClockReading,
    retention: Option<Retention>,
) -> Result<(usize, bool)> {
    let transaction = database.transaction()?;
    let streams = streams(&transaction)?;
    let is_full = |limit: &Retention| bytes(&transaction).is_ok_and(|b| b as u64 > limit.bytes);
    let must_evict = retention.as_ref().is_some_and(is_full);
    let outcome = with_accounting(&transaction, || {
        let cutoff = clock.cutoff(MINUTES_KEPT);
        let mut changed = 0;
        for stream in &streams {
            if changed >= MAX_BATCH {
                return Ok((0, true));
            }
            changed += merge_minutes(&transaction, stream, cutoff - cutoff.rem_euclid(QUARTER_MS))?;
            if let Some(retention) = retention {
                changed += remove_before(&transaction, stream, clock.cutoff(retention.age))?;
            }
        }
        let evicted = if must_evict {
            evict(&transaction, &streams)?
        } else {
            0
        };
        Ok((evicted, changed >= MAX_BATCH || evicted > 0))
    })?;
    transaction.commit()?;
    Ok(outcome)
}

fn merge_minutes(database: &Connection, stream: &str, before: i64) -> Result<usize> {
    let mut select = database.prepare_cached(
        "SELECT start, totals FROM counts WHERE stream = ? AND length = ? AND start < ?
         ORDER BY start LIMIT ?",
    )?;
    let values = params![stream, MINUTE_MS, before, MAX_BATCH as i64];
    let minutes = select.query_map(values, |row| {
        Ok((row.get::<_, i64>(0)?, Period::decode(totals(row, 1)?)))
    })?;
    let minutes: Vec<(i64, Period)> = minutes.collect::<Result<_>>()?;
    let count = minutes.len();
    let mut delete = database
        .prepare_cached("DELETE FROM counts WHERE stream = ? AND length = ? AND start = ?")?;
    for (start, period) in minutes {
        delete.execute(params![stream, MINUTE_MS, start])?;
        let quarter = start - start.rem_euclid(QUARTER_MS);
        add(
            database,
            stream,
            QUARTER_MS,
            quarter,
            period,
            &Period::default(),
        )?;
    }
    Ok(count)
}

/// Removes the periods that ended by `time`.
fn remove_before(database: &Connection, stream: &str, time: i64) -> Result<usize> {
    let mut delete = database
        .prepare_cached("DELETE FROM counts WHERE stream = ? AND length = ? AND start <= ?")?;
    let mut remove = |length: i64| delete.execute(params![stream, length, time - length]);
    Ok(remove(QUARTER_MS)? + remove(MINUTE_MS)?)
}

/// Removes the oldest day of all streams, so that they all reach equally far back.
fn evict(database: &Connection, streams: &[String]) -> Result<usize> {
    let mut first =
        database.prepare_cached("SELECT min(start) FROM counts WHERE stream = ? AND length = ?")?;
    let mut oldest = i64::MAX;
    for stream in streams {
        for length in [QUARTER_MS, MINUTE_MS] {
            let start =
                first.query_row(params![stream, length], |row| row.get::<_, Option<i64>>(0))?;
            oldest = oldest.min(start.unwrap_or(i64::MAX));
        }
    }
    let end = oldest.saturating_add(DAY_MS);
    let removed = streams
        .iter()
        .map(|stream| remove_before(database, stream, end));
    removed.sum()
}
