//! The event store: past events in SQLite, and each sink's cursor into them.
//!
//! An event is numbered when it is submitted, and waits in a buffer for the writer thread. Sinks
//! get it once it is committed, or from memory if the write fails or the disk does not respond.

mod alerts;
#[cfg(test)]
mod attribute_tests;
mod attributes;
mod buffer;
mod clock;
mod counts;
mod cursors;
mod database;
mod folder;

mod open_tracks;
mod outbox;
mod pages;
mod query;
mod readers;
mod recovery;
mod retention;
mod rows;
#[cfg(test)]
mod tests;
mod watchdog;
mod writer;

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::Sender;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::sync::{oneshot, watch};
use uuid::Uuid;

use crate::metrics::StoreMetrics;
use crate::sync::lock;
pub use alerts::{Cooldown, Cooldowns, FollowUps};
use buffer::Buffer;
pub use clock::{ClockReading, RetentionClock};
pub use counts::{CountChanges, CountQuery, CountRow, CountSums, Exclusions, Interval, Period};
use cursors::Cursors;
pub use folder::{
    FileId, SYSTEM_CONFIG, SYSTEM_STATE_FOLDER, create_private_folder, state_folder,
    state_folder_of,
};

use open_tracks::OpenTracks;
pub use outbox::{EventBatch, Outbox};
pub use query::{EventPage, EventQuery, EventRow, PageCursor};
use readers::Readers;
pub use watchdog::DiskWatchdog;
use writer::Writer;

/// After this long without progress of the writer, sinks get events that are not yet committed.
const STALL_TIMEOUT: Duration = Duration::from_secs(5);
const SEARCH_TIMEOUT: Duration = Duration::from_secs(30);

/// Data older than `age` is removed. Above `bytes`, the stream that holds the most loses its oldest
/// data.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

/// An event's JSON, with the fields that it can be searched by.
#[derive(Clone, Debug, Deserialize)]
pub struct EventRecord {
    pub id: Uuid,
    pub stream: Arc<str>,
    #[serde(rename = "type")]
    pub kind: Arc<str>,
    pub label: Option<Arc<str>>,
    #[serde(alias = "line", alias = "zone")]
    pub rule: Option<Arc<str>>,
    pub direction: Option<Arc<str>>,
    pub time: Timestamp,
    #[serde(skip)]
    pub json: String,
}

impl EventRecord {
    fn parse(json: &str) -> Option<Self> {
        Some(Self {
            json: json.to_owned(),
            ..serde_json::from_str(json).ok()?
        })
    }
}

/// Settles when sinks may have an event: it is committed, or its write has failed or stalled.
#[derive(Clone, Debug, Default)]
pub struct CommitReceipt(Arc<OnceLock<()>>);

impl CommitReceipt {
    /// Blocks until the receipt is settled.
    pub fn wait(&self) {
        self.0.wait();
    }

    fn settle(&self) {
        let _ = self.0.set(());
    }
}

/// A handle to the store. The writer thread ends when the last clone is dropped.
#[derive(Clone)]
pub struct EventStore {
    wake_writer: Sender<()>,
    shared: Arc<Shared>,
}

struct Shared {
    /// A random id, which a rebuild carries over to the new file.
    identity: String,
    readers: Readers,
    /// The number of the latest event that sinks may have.
    head: watch::Sender<i64>,
    /// Locked before `cursors` where both are held.
    buffer: Mutex<Buffer>,
    cursors: Mutex<Cursors>,
    flushes: Mutex<Vec<oneshot::Sender<()>>>,
    crash_endings: Mutex<Vec<(EventRecord, CommitReceipt)>>,
    cooldowns: Mutex<Cooldowns>,
    /// What the next commit adds to the incidents, by the ids of their alerts.
    follow_ups: Mutex<HashMap<Uuid, FollowUps>>,
    count_changes: Mutex<CountChanges>,
    count_retention: Mutex<Option<Retention>>,
    clock: RetentionClock,
    watchdog: Arc<DiskWatchdog>,
    metrics: StoreMetrics,
}

impl Shared {
    fn submit(&self, buffer: &mut Buffer, record: EventRecord) -> CommitReceipt {
        let receipt = buffer.push(record);
        let mut cursors = lock(&self.cursors);
        cursors.set_latest(buffer.latest());
        if let Some(dropped) = buffer.drop_overflow() {
            cursors.count_dropped(dropped.number, &dropped.record);
            if !dropped.is_being_written {
                self.metrics.unstored.inc();
            }
        }
        receipt
    }

    /// Lets the sinks have the events up to `number`.
    fn release(&self, number: i64) {
        let mut buffer = lock(&self.buffer);
        if buffer.release(number) {
            self.head.send_replace(number);
        }
    }
}

impl EventStore {
    /// Opens the store in `folder`, which it creates if missing and locks against other daemons.
    /// Blocks.
    pub fn open(folder: &Path, retention: Retention, metrics: StoreMetrics) -> Result<Self> {
        // SQLite would take a relative path that starts with `file:` for a URI.
        let folder = std::path::absolute(folder)?;
        let folder_lock = folder::FolderLock::new(&folder)?;
        let path = folder.join(database::FILE);
        let opened = recovery::open(&path, &metrics)
            .with_context(|| format!("cannot use the event store {}", path.display()))?;
        let (saved, readers) = (opened.saved, opened.readers);
        let shared = Arc::new(Shared {
            identity: saved.identity,
            readers: Readers::new(readers),
            head: watch::Sender::new(saved.head),
            buffer: Mutex::new(Buffer::new(saved.head)),
            cursors: Mutex::new(Cursors::new(
                saved.cursors,
                saved.head,
                metrics.orphaned.clone(),
            )),
            flushes: Mutex::default(),
            crash_endings: Mutex::default(),
            cooldowns: Mutex::new(saved.cooldowns),
            follow_ups: Mutex::default(),
            count_changes: Mutex::default(),
            count_retention: Mutex::default(),
            clock: RetentionClock::start(saved.clock, retention.age),
            watchdog: DiskWatchdog::new("the event store", STALL_TIMEOUT, metrics.up.clone()),
            metrics,
        });

        let mut open_tracks = OpenTracks::new(saved.open_tracks, saved.last_alive);
        for record in open_tracks.crash_endings(saved.head) {
            let receipt = shared.submit(&mut lock(&shared.buffer), record.clone());
            lock(&shared.crash_endings).push((record, receipt));
        }

        let watched = Arc::downgrade(&shared);
        shared.watchdog.spawn(move |is_overdue| {
            if let Some(shared) = watched.upgrade() {
                if is_overdue {
                    let latest = lock(&shared.buffer).latest();
                    shared.release(latest);
                }
                lock(&shared.cursors).report_orphans();
            }
        })?;
        let (wake_writer, wakeups) = crossbeam_channel::bounded(1);
        let writer = Writer::new(
            opened.database,
            folder_lock,
            open_tracks,
            retention,
            shared.clone(),
        );
        let thread = std::thread::Builder::new().name("store".into());
        thread.spawn(move || writer.run(&wakeups))?;
        Ok(Self {
            wake_writer,
            shared,
        })
    }

    pub fn clock(&self) -> RetentionClock {
        self.shared.clock.clone()
    }

    /// False while the disk does not respond, or a damaged or deleted store cannot be rebuilt.
    pub fn is_healthy(&self) -> bool {
        self.shared.watchdog.is_healthy()
    }

    /// The events that end the tracks and stays that a crash left open. They are submitted already,
    /// and are returned once, for the sinks that do not read from the store.
    pub fn take_crash_endings(&self) -> Vec<(EventRecord, CommitReceipt)> {
        std::mem::take(&mut lock(&self.shared.crash_endings))
    }

    /// Queues an event for the writer. Never blocks.
    pub fn submit(&self, record: EventRecord) {
        self.submit_together(vec![record]);
    }

    /// Queues an event and the alerts that it raised, which go into the same commit.
    pub fn submit_together(&self, records: Vec<EventRecord>) -> Vec<CommitReceipt> {
        let mut buffer = lock(&self.shared.buffer);
        let submit = |record| self.shared.submit(&mut buffer, record);
        let receipts = records.into_iter().map(submit).collect();
        drop(buffer);
        let _ = self.wake_writer.try_send(());
        receipts
    }

    /// Waits until the events submitted so far, and the sinks' cursors, have been written.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        lock(&self.shared.flushes).push(done);
        let _ = self.wake_writer.try_send(());
        let _ = flushed.await;
    }

    pub async fn query(&self, query: EventQuery) -> Result<EventPage> {
        self.search(move |database| query.run(database)).await
    }

    pub async fn event(&self, id: Uuid) -> Result<Option<EventRow>> {
        self.search(move |database| query::find(database, id)).await
    }

    async fn search<T: Send + 'static>(
        &self,
        read: impl Fn(&mut rusqlite::Connection) -> rusqlite::Result<T> + Clone + Send + 'static,
    ) -> Result<T> {
        let found = tokio::time::timeout(SEARCH_TIMEOUT, self.shared.readers.search(read)).await;
        found.context("the event store does not respond")?
    }
}
