//! Removes the events that exceed the limits of age or size.
//!
//! Each call removes one batch at most, in time that does not depend on the number of events.

use std::time::Duration;

use rusqlite::{Connection, OptionalExtension, Result, params};

use super::clock::ClockReading;
use super::rows::{self, SELECT_SUMMARIES, Summary};

/// The limit of events that one transaction removes.
pub(super) const MAX_BATCH: usize = 1000;

pub(super) fn file_size(database: &Connection) -> Result<i64> {
    let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
    let mut select = database.prepare_cached(size)?;
    select.query_row([], |row| row.get(0))
}

pub(super) fn oldest_number(database: &Connection) -> Result<Option<i64>> {
    database.query_row("SELECT min(number) FROM events", [], |row| row.get(0))
}

/// Removes events that are older than `age`, but none after the number `through`.
pub(super) fn expire(
    database: &mut Connection,
    clock: ClockReading,
    age: Duration,
    through: i64,
) -> Result<Vec<Summary>> {
    let transaction = database.transaction()?;
    let mut due = Vec::new();
    {
        let oldest =
            format!("{SELECT_SUMMARIES} WHERE number <= ? ORDER BY number LIMIT {MAX_BATCH}");
        let mut oldest = transaction.prepare_cached(&oldest)?;
        for event in oldest.query_map([through], Summary::from_row)? {
            let event = event?;
            if event.stored >= clock.cutoff(age) {
                if clock.is_future(event.stored) {
                    restamp_from(&transaction, event.number, clock.now)?;
                }
                break;
            }
            due.push(event);
        }
    }
    rows::delete(&transaction, &due)?;
    transaction.commit()?;
    Ok(due)
}

/// Corrects a run of stamps that lie in the future. An event is as old as the next one, or older.
fn restamp_from(database: &Connection, first: i64, now: i64) -> Result<()> {
    let next = database.query_row(
        "SELECT number, stored FROM events WHERE number > ? AND stored <= ? ORDER BY number",
        [first, now],
        |row| row.try_into(),
    );
    let (end, stamp) = next.optional()?.unwrap_or((i64::MAX, now));
    database.execute(
        "UPDATE events SET stored = ? WHERE number >= ? AND number < ?",
        [stamp, first, end],
    )?;
    Ok(())
}

/// Corrects the newest stamps after the retention clock went back, so that stamps stay in order.
pub(super) fn restamp_newest(database: &Connection, now: i64) -> Result<()> {
    let mut update = database.prepare_cached(
        "UPDATE events SET stored = ?1 WHERE number > ifnull(
             (SELECT number FROM events WHERE stored <= ?1 ORDER BY number DESC LIMIT 1), 0)",
    )?;
    update.execute([now])?;
    Ok(())
}

/// Removes about `excess` bytes, each time from the oldest events of the stream that holds the most.
pub(super) fn evict(database: &mut Connection, mut excess: i64) -> Result<Vec<Summary>> {
    let transaction = database.transaction()?;
    let mut evicted = Vec::new();
    while excess > 0 && evicted.len() < MAX_BATCH {
        let largest = transaction
            .prepare_cached("SELECT stream, events, bytes FROM usage ORDER BY bytes DESC LIMIT 1")?
            .query_row([], |row| <(String, i64, i64)>::try_from(row));
        let Some((stream, events, bytes)) = largest.optional()? else {
            break;
        };
        // At most a tenth at once, so that streams of about the same size lose about the same.
        let wanted = excess / (bytes / events.max(1)).max(1);
        let count = (wanted.min(events / 10).max(1) as usize).min(MAX_BATCH - evicted.len());
        let oldest = oldest_of(&transaction, &stream, count)?;
        if oldest.is_empty() {
            // Another program has deleted this stream's rows.
            transaction.execute("DELETE FROM usage WHERE stream = ?", [&stream])?;
        }
        rows::delete(&transaction, &oldest)?;
        excess -= oldest.iter().map(|event| event.bytes).sum::<i64>();
        evicted.extend(oldest);
    }
    transaction.commit()?;
    Ok(evicted)
}

fn oldest_of(database: &Connection, stream: &str, count: usize) -> Result<Vec<Summary>> {
    let mut topics = database.prepare_cached("SELECT topic FROM topics WHERE stream = ?")?;
    let mut of_topic = database.prepare_cached(&format!(
        "{SELECT_SUMMARIES} WHERE events.topic = ? AND time <= ? ORDER BY time, number LIMIT ?"
    ))?;
    let mut oldest: Vec<Summary> = Vec::new();
    for topic in topics.query_map([stream], |row| row.get::<_, i64>(0))? {
        let until = oldest.get(count - 1).map_or(i64::MAX, |event| event.time);
        for event in of_topic.query_map(params![topic?, until, count as i64], Summary::from_row)? {
            oldest.push(event?);
        }
        oldest.sort_by_key(|event| (event.time, event.number));
        oldest.truncate(count);
    }
    Ok(oldest)
}
