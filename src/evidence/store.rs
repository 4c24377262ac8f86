//! The way to the evidence folder: a bounded queue, and a thread that writes.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;
use uuid::Uuid;

use super::Medium;
use super::files::EvidenceFiles;
use crate::metrics::EvidenceMetrics;
use crate::store::{DiskWatchdog, LogLimit, Retention, RetentionClock};

/// The memory that evidence may hold while it waits for the disk.
const QUEUE_BYTES: u32 = 512 << 20;
/// How often retention is applied while nothing is saved.
const TICK: Duration = Duration::from_secs(1);
/// Long enough for a slow disk to write the largest clip.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

type Write = Box<dyn FnOnce(&File) -> Result<()> + Send>;

struct Job {
    stream: Arc<str>,
    medium: Medium,
    events: Vec<Uuid>,
    write: Write,
    _room: OwnedSemaphorePermit,
}

/// Cheap to clone. Its thread ends with the last clone.
#[derive(Clone)]
pub struct EvidenceStore {
    folder: Arc<Path>,
    /// The stream whose share the saved files count towards.
    stream: Arc<str>,
    watchdog: Arc<DiskWatchdog>,
    jobs: Sender<Job>,
    room: Arc<Semaphore>,
    metrics: EvidenceMetrics,
}

impl EvidenceStore {
    /// `state` must be claimed already, as an open store does.
    pub fn open(
        state: &Path,
        retention: Retention,
        clock: RetentionClock,
        metrics: EvidenceMetrics,
    ) -> Result<Self> {
        let folder = state.join("evidence");
        for medium in Medium::ALL {
            metrics.saved.with_label_values(&[medium.name()]);
            metrics.failures.with_label_values(&[medium.name()]);
            metrics.evicted.with_label_values(&[medium.name()]);
        }
        let files = EvidenceFiles::open(&folder, retention, metrics.evicted.clone())
            .with_context(|| format!("cannot read {}", folder.display()))?;
        let (jobs, queue) = crossbeam_channel::unbounded();
        let watchdog = DiskWatchdog::new("the evidence folder", STALL_TIMEOUT, metrics.up.clone());
        watchdog.spawn(|_| {})?;
        let (watched, counted) = (watchdog.clone(), metrics.clone());
        let thread = std::thread::Builder::new().name("evidence".into());
        thread.spawn(move || work(files, &queue, &clock, &watched, &counted))?;
        Ok(Self {
            folder: folder.into(),
            stream: "".into(),
            watchdog,
            jobs,
            room: Arc::new(Semaphore::new(QUEUE_BYTES as usize)),
            metrics,
        })
    }

    /// The same archive, for saving the evidence of one stream.
    pub fn for_stream(&self, stream: &str) -> Self {
        Self {
            stream: stream.into(),
            ..self.clone()
        }
    }

    /// False while the disk does not respond.
    pub fn is_healthy(&self) -> bool {
        self.watchdog.is_healthy()
    }

    /// Where an event's file is, once it is whole and until retention removes it.
    pub fn path(&self, event: Uuid, medium: Medium) -> PathBuf {
        medium.path(&self.folder, event)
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
            stream: self.stream.clone(),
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

fn work(
    mut files: EvidenceFiles,
    queue: &Receiver<Job>,
    clock: &RetentionClock,
    watchdog: &DiskWatchdog,
    metrics: &EvidenceMetrics,
) {
    let mut failure_log = LogLimit::minutely();
    loop {
        watchdog.heartbeat();
        if files.is_folder_replaced() {
            watchdog.long_task(|| files.rescan());
        }
        let has_more = files.apply_retention(clock.read());
        metrics.bytes.set(files.bytes() as i64);
        let job = match queue.recv_timeout(if has_more { Duration::ZERO } else { TICK }) {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => continue,
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let (medium, count) = (job.medium.name(), job.events.len() as u64);
        let now = clock.read().now;
        let counter = match files.add(&job.stream, job.medium, job.events, now, job.write) {
            Ok(()) => &metrics.saved,
            Err(error) => {
                if failure_log.allows() {
                    warn!("cannot save a {medium}: {error:#}");
                }
                &metrics.failures
            }
        };
        counter.with_label_values(&[medium]).inc_by(count);
    }
}
