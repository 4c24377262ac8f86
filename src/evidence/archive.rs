//! The way to the evidence folder: a bounded queue, and a thread that writes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;
use uuid::Uuid;

use super::Medium;
use super::shelf::Shelf;
use crate::metrics::EvidenceMetrics;
use crate::store::Retention;

/// The memory that evidence may hold while it waits for the disk.
const QUEUE_BYTES: u32 = 512 << 20;
/// How often age is looked at while nothing is saved, and how often the log may tell of a failure.
const MINUTE: Duration = Duration::from_secs(60);

type Write = Box<dyn FnOnce(&File) -> Result<()> + Send>;

struct Job {
    medium: Medium,
    events: Vec<Uuid>,
    write: Write,
    _room: OwnedSemaphorePermit,
}

/// Cheap to clone. Its thread ends with the last clone.
#[derive(Clone)]
pub struct Archive {
    folder: Arc<Path>,
    jobs: Sender<Job>,
    room: Arc<Semaphore>,
    metrics: EvidenceMetrics,
}

impl Archive {
    /// `state` must be claimed already, as an open store does.
    pub fn open(state: &Path, retention: Retention, metrics: EvidenceMetrics) -> Result<Self> {
        let folder = state.join("evidence");
        for medium in Medium::ALL {
            metrics.saved.with_label_values(&[medium.name()]);
            metrics.failures.with_label_values(&[medium.name()]);
        }
        let shelf = Shelf::open(&folder, retention)
            .with_context(|| format!("cannot read {}", folder.display()))?;
        let (jobs, queue) = crossbeam_channel::unbounded();
        let (thread, counted) = (std::thread::Builder::new(), metrics.clone());
        (thread.name("evidence".into())).spawn(move || work(shelf, &queue, &counted))?;
        Ok(Self {
            folder: folder.into(),
            jobs,
            room: Arc::new(Semaphore::new(QUEUE_BYTES as usize)),
            metrics,
        })
    }

    /// An event's file, once it is whole and until retention removes it.
    pub fn find(&self, event: Uuid, medium: Medium) -> Option<PathBuf> {
        Some(medium.path(&self.folder, event)).filter(|path| path.is_file())
    }

    /// Has `write`, which holds `bytes` of memory, make one file for all of `events`. Never waits.
    pub fn save(
        &self,
        medium: Medium,
        events: Vec<Uuid>,
        bytes: usize,
        write: impl FnOnce(&File) -> Result<()> + Send + 'static,
    ) {
        let (count, bytes) = (events.len(), bytes.clamp(1024, QUEUE_BYTES as usize) as u32);
        let room = self.room.clone().try_acquire_many_owned(bytes);
        let job = room.map(|_room| Job {
            medium,
            events,
            write: Box::new(write),
            _room,
        });
        if !job.is_ok_and(|job| self.jobs.send(job).is_ok()) {
            let failures = self.metrics.failures.with_label_values(&[medium.name()]);
            failures.inc_by(count as u64);
        }
    }

    /// Counts and logs evidence that could not be made.
    pub fn fail(&self, medium: Medium, events: Vec<Uuid>, why: &'static str) {
        self.save(medium, events, 0, move |_| Err(anyhow!(why)));
    }

    /// Waits until all that was handed in has been written.
    pub async fn flush(&self) {
        drop(self.room.acquire_many(QUEUE_BYTES).await);
    }
}

fn work(mut shelf: Shelf, queue: &Receiver<Job>, metrics: &EvidenceMetrics) {
    let mut complained: Option<Instant> = None;
    loop {
        shelf.expire();
        metrics.bytes.set(shelf.bytes() as i64);
        let job = match queue.recv_timeout(MINUTE) {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let (medium, count) = (job.medium.name(), job.events.len() as u64);
        let counter = match shelf.add(job.medium, job.events, job.write) {
            Ok(()) => &metrics.saved,
            Err(error) => {
                if complained.is_none_or(|at| at.elapsed() > MINUTE) {
                    complained = Some(Instant::now());
                    warn!("cannot save a {medium}: {error:#}");
                }
                &metrics.failures
            }
        };
        counter.with_label_values(&[medium]).inc_by(count);
    }
}
