//! The one thread that writes: events in groups, the sinks' places, and removals by retention.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Result, params};
use tokio::sync::oneshot;
use tracing::{error, info, warn};

use super::{Receipt, Record, Retention, Shared};
use crate::sync::lock;

/// The most events that one transaction adds or removes.
const GROUP: usize = 1000;
/// The rest after a small commit, in which events gather for the next.
const GATHER: Duration = Duration::from_millis(20);
/// How often places are saved and retention is applied while nothing else happens.
const TICK: Duration = Duration::from_millis(500);
/// A nearly full disk fails and works by turns, which is worth one line in this time.
const COMPLAINT: Duration = Duration::from_secs(60);

pub(super) enum Request {
    Append(Record, Pledge),
    Flush(oneshot::Sender<()>),
}

/// Settles its receipt when it is dropped, so that nobody waits for ever.
pub(super) struct Pledge(pub Receipt);

impl Drop for Pledge {
    fn drop(&mut self) {
        let _ = self.0.0.set(());
    }
}

pub(super) struct Writer {
    database: Connection,
    retention: Retention,
    shared: Arc<Shared>,
    /// The version of the places that is on the disk.
    saved: u64,
    complained: Option<Instant>,
    is_failing: bool,
}

impl Writer {
    pub fn new(database: Connection, retention: Retention, shared: Arc<Shared>) -> Self {
        Self {
            database,
            retention,
            shared,
            saved: 0,
            complained: None,
            is_failing: false,
        }
    }

    pub fn run(mut self, queue: &Receiver<Request>) {
        loop {
            let removed = self.expire().unwrap_or_else(|error| {
                self.complain(|| warn!("cannot remove old events: {error}"));
                0
            });
            let patience = if removed > 0 { Duration::ZERO } else { TICK };
            let first = match queue.recv_timeout(patience) {
                Err(RecvTimeoutError::Disconnected) => return,
                first => first.ok(),
            };
            if first.is_none() && removed == 0 {
                // The page cache is for bursts. In a lull the system's own will do, and a failure
                // to free it harms nothing.
                let _ = self.database.execute_batch("PRAGMA shrink_memory");
            }
            let requests = first.into_iter().chain(queue.try_iter());
            if (1..GROUP).contains(&self.serve(requests.take(GROUP))) {
                std::thread::sleep(GATHER);
            }
        }
    }

    /// Returns how many events there were.
    fn serve(&mut self, requests: impl Iterator<Item = Request>) -> usize {
        let (mut records, mut pledges, mut flushes) = (Vec::new(), Vec::new(), Vec::new());
        for request in requests {
            match request {
                Request::Append(record, pledge) => {
                    records.push(record);
                    pledges.push(pledge);
                }
                Request::Flush(done) => flushes.push(done),
            }
        }
        self.append(records);
        for done in flushes {
            let _ = done.send(());
        }
        pledges.len()
    }

    fn append(&mut self, records: Vec<Record>) {
        let (head, count) = (*self.shared.head.borrow(), records.len());
        let committed = self.commit(head + 1, &records);
        if count == 0 {
            return;
        }
        match committed {
            Ok(()) => {
                self.shared.metrics.stored.inc_by(count as u64);
                if std::mem::take(&mut self.is_failing) {
                    info!("storing events again");
                }
            }
            Err(error) => {
                self.shared.metrics.unstored.inc_by(count as u64);
                self.is_failing |= self.complain(|| {
                    error!("cannot store events: {error}; they still go to the sinks that are up");
                });
                let pushed_out = lock(&self.shared.unstored).extend((head + 1..).zip(records));
                let places = lock(&self.shared.places);
                for (number, record) in pushed_out {
                    places.count_dropped(number, &record.kind);
                }
            }
        }
        self.shared.head.send_replace(head + count as i64);
        lock(&self.shared.places).show_backlogs(head + count as i64);
    }

    /// A new sink's place goes to the disk no later than the first event that it is owed.
    fn commit(&mut self, first: i64, records: &[Record]) -> Result<()> {
        let (version, places) = lock(&self.shared.places).numbers();
        if records.is_empty() && version == self.saved {
            return Ok(());
        }
        let transaction = self.database.transaction()?;
        let now = Timestamp::now().as_millisecond();
        for (number, record) in (first..).zip(records) {
            let (topic, time) = (topic(&transaction, record)?, record.time.as_millisecond());
            let row = params![number, topic, time, now, record.id.as_bytes(), record.json];
            let insert = "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)";
            transaction.prepare_cached(insert)?.execute(row)?;
        }
        if version != self.saved {
            transaction.execute("DELETE FROM places", [])?;
            for place in places {
                transaction.execute("INSERT INTO places VALUES (?, ?)", place)?;
            }
        }
        transaction.commit()?;
        self.saved = version;
        Ok(())
    }

    /// Removes a group of the oldest events if they are due, and says how many went.
    fn expire(&mut self) -> Result<usize> {
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let bytes: i64 = (self.database.prepare_cached(size)?).query_row([], |row| row.get(0))?;
        self.shared.metrics.bytes.set(bytes);
        let due = self.stored_before(if bytes as u64 > self.retention.bytes {
            i64::MAX
        } else {
            Timestamp::now().as_millisecond() - self.retention.age.as_millis() as i64
        })?;
        if let Some((last, _)) = due.last() {
            (self.database).execute("DELETE FROM events WHERE number <= ?", [last])?;
            let places = lock(&self.shared.places);
            for (number, kind) in &due {
                places.count_expired(*number, kind);
            }
        }
        Ok(due.len())
    }

    /// The numbers and types of the oldest events.
    fn stored_before(&self, time: i64) -> Result<Vec<(i64, String)>> {
        let mut oldest = self.database.prepare_cached(
            "SELECT number, type, stored FROM events CROSS JOIN topics USING (topic)
             ORDER BY number LIMIT ?",
        )?;
        let (mut rows, mut due) = (oldest.query([GROUP as i64])?, Vec::new());
        while let Some(row) = rows.next()?
            && row.get::<_, i64>(2)? < time
        {
            due.push((row.get(0)?, row.get(1)?));
        }
        Ok(due)
    }

    /// Says whether it was time to `log`.
    fn complain(&mut self, log: impl FnOnce()) -> bool {
        let is_due = self.complained.is_none_or(|at| at.elapsed() > COMPLAINT);
        if is_due {
            self.complained = Some(Instant::now());
            log();
        }
        is_due
    }
}

fn topic(database: &Connection, record: &Record) -> Result<i64> {
    let name = (&*record.stream, &*record.kind, record.label.as_deref());
    let known = database
        .prepare_cached("SELECT topic FROM topics WHERE stream = ? AND type = ? AND label IS ?")?
        .query_row(name, |row| row.get(0));
    if let Some(topic) = known.optional()? {
        return Ok(topic);
    }
    database.execute("INSERT INTO topics VALUES (NULL, ?, ?, ?)", name)?;
    Ok(database.last_insert_rowid())
}
