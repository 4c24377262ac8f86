//! The events of the past, in SQLite, and each sink's place among them.
//!
//! Events are numbered in the order in which they reach the writer's thread. One that the disk does
//! not take keeps its number and waits in memory, so that sinks still get all of them in order.

mod database;
mod feed;
mod folder;
mod query;
#[cfg(test)]
mod tests;
mod writer;

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result};
use crossbeam_channel::Sender;
use jiff::Timestamp;
use rusqlite::Connection;
use tokio::sync::{oneshot, watch};
use uuid::Uuid;

use crate::metrics::StoreMetrics;
use crate::sync::lock;
pub use feed::{Batch, Feed};
use feed::{Places, Unstored};
pub use folder::state_folder;
pub use query::{Cursor, Page, Query, Stored};
use writer::{Request, Writer};

/// Events that may wait for a disk that has stalled.
const QUEUE: usize = 1 << 16;

/// The oldest goes once either bound is passed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Retention {
    pub age: Duration,
    pub bytes: u64,
}

/// An event, and what it can be searched by.
#[derive(Clone, Debug)]
pub struct Record {
    pub id: Uuid,
    pub stream: Arc<str>,
    pub kind: Arc<str>,
    pub label: Option<Arc<str>>,
    pub time: Timestamp,
    pub json: String,
}

/// Tells when an event is on the disk, or has been counted as unstored.
#[derive(Clone, Debug, Default)]
pub struct Receipt(Arc<OnceLock<()>>);

impl Receipt {
    /// Blocks.
    pub fn wait(&self) {
        self.0.wait();
    }
}

/// Cheap to clone. The writer's thread ends with the last clone.
#[derive(Clone)]
pub struct Store {
    requests: Sender<Request>,
    shared: Arc<Shared>,
}

struct Shared {
    identity: String,
    /// Two readers, so that no search holds up a delivery.
    searches: Mutex<Connection>,
    deliveries: Mutex<Connection>,
    /// The number of the latest event that sinks may have.
    head: watch::Sender<i64>,
    places: Mutex<Places>,
    unstored: Mutex<Unstored>,
    metrics: StoreMetrics,
    _claim: std::fs::File,
}

impl Store {
    /// Makes `folder` if need be, and keeps every other daemon out of it. Blocks.
    pub fn open(folder: &Path, retention: Retention, metrics: StoreMetrics) -> Result<Self> {
        let claim = folder::claim(folder)?;
        let path = folder.join("events.db");
        let opened = database::open(&path)
            .with_context(|| format!("cannot use the event store {}", path.display()))?;
        let shared = Arc::new(Shared {
            identity: opened.identity,
            searches: Mutex::new(opened.searches),
            deliveries: Mutex::new(opened.deliveries),
            head: watch::Sender::new(opened.head),
            places: Mutex::new(Places::new(opened.places)),
            unstored: Mutex::default(),
            metrics,
            _claim: claim,
        });
        let (requests, queue) = crossbeam_channel::bounded(QUEUE);
        let writer = Writer::new(opened.writer, retention, shared.clone());
        let thread = std::thread::Builder::new().name("store".into());
        thread.spawn(move || writer.run(&queue))?;
        Ok(Self { requests, shared })
    }

    /// Random, and the same for as long as the store exists.
    pub fn identity(&self) -> &str {
        &self.shared.identity
    }

    /// Never waits.
    pub fn submit(&self, record: Record) -> Receipt {
        let (receipt, kind) = (Receipt::default(), record.kind.clone());
        let request = Request::Append(record, writer::Pledge(receipt.clone()));
        if self.requests.try_send(request).is_err() {
            self.shared.metrics.unstored.inc();
            lock(&self.shared.places).count_dropped(i64::MAX, &kind);
        }
        receipt
    }

    /// Waits until the events submitted so far, and the sinks' places, have been written.
    pub async fn flush(&self) {
        let (requests, (done, flushed)) = (self.requests.clone(), oneshot::channel());
        tokio::task::spawn_blocking(move || drop(requests.send(Request::Flush(done))));
        let _ = flushed.await;
    }

    pub async fn query(&self, query: Query) -> Result<Page> {
        let shared = self.shared.clone();
        tokio::task::spawn_blocking(move || query.run(&mut lock(&shared.searches))).await?
    }
}
