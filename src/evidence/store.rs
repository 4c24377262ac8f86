//! The evidence store: a bounded queue of snapshots and clips, and the thread that writes them.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tracing::warn;
use uuid::Uuid;

use super::background::BackgroundQueue;
use super::expected::{Expectation, ExpectedFiles};
use super::files::EvidenceFiles;
use super::privacy::Rendering;
use super::{LinkSigner, Medium, event_offsets};
use crate::log_throttle::LogThrottle;
use crate::metrics::EvidenceMetrics;
use crate::store::{DiskWatchdog, Retention, RetentionClock};

/// The memory that evidence may hold while it waits for the disk.
const QUEUE_BYTES: u32 = 512 << 20;
/// Every job counts as at least this, so that the number of jobs is bounded too.
const MIN_JOB_BYTES: usize = 1024;
/// How often retention is applied while nothing is saved.
const TICK: Duration = Duration::from_secs(1);
/// Long enough for a slow disk to write the largest clip.
const STALL_TIMEOUT: Duration = Duration::from_secs(20);

type WriteFn = Box<dyn FnOnce(&File) -> Result<()> + Send>;

struct WriteJob {
    stream: Arc<str>,
    medium: Medium,
    events: Vec<Uuid>,
    write: WriteFn,
    _permit: OwnedSemaphorePermit,
    _expectations: Arc<[Expectation]>,
}

/// A handle to the evidence store. Its thread ends when the last clone is dropped.
#[derive(Clone)]
pub struct EvidenceStore {
    folder: Arc<Path>,
    /// The stream whose share the saved files count towards.
    stream: Arc<str>,
    watchdog: Arc<DiskWatchdog>,
    jobs: Sender<WriteJob>,
    queue_space: Arc<Semaphore>,
    link_signer: LinkSigner,
    expected_pictures: ExpectedFiles,
    expected_clips: ExpectedFiles,
    expectations: Arc<[Expectation]>,
    /// How the files that this handle saves were masked.
    rendering: Option<Rendering>,
    /// Re-encodes the clips of streams that have privacy masks.
    pub(super) encoding: BackgroundQueue,
    /// Decodes main streams for snapshots, which must not wait behind clips.
    pub(super) decoding: BackgroundQueue,
    metrics: EvidenceMetrics,
}

impl EvidenceStore {
    /// The folder `state` must be locked already, which opening the event store does.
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
        thread.spawn(move || run_writer(files, &queue, &clock, &watched, &counted))?;
        Ok(Self {
            folder: folder.into(),
            stream: "".into(),
            watchdog,
            jobs,
            queue_space: Arc::new(Semaphore::new(QUEUE_BYTES as usize)),
            link_signer: LinkSigner::new(state),
            expected_pictures: ExpectedFiles::default(),
            expected_clips: ExpectedFiles::default(),
            expectations: Arc::new([]),
            rendering: None,
            encoding: BackgroundQueue::new("clips"),
            decoding: BackgroundQueue::new("main-snapshots"),
            metrics,
        })
    }

    /// A handle whose files count towards the share of `stream`.
    pub fn for_stream(&self, stream: &str) -> Self {
        Self {
            stream: stream.into(),
            ..self.clone()
        }
    }

    /// A handle for saving the pictures of `events`. [`Self::wait_for_pictures`] waits until it is
    /// dropped, and all that it has queued is written.
    pub fn expecting(&self, events: Vec<Uuid>) -> Self {
        self.holding(vec![self.expected_pictures.add(events)])
    }

    /// A handle that keeps `expectations` until it is dropped, and all that it has queued is written.
    pub(super) fn holding(&self, expectations: Vec<Expectation>) -> Self {
        Self {
            expectations: expectations.into(),
            ..self.clone()
        }
    }

    pub(super) fn expect_clip(&self, event: Uuid) -> Expectation {
        self.expected_clips.add(vec![event])
    }

    /// Whether the event's clip is being recorded or written. Once it is not, the clip exists or
    /// never will.
    pub fn is_clip_pending(&self, event: Uuid) -> bool {
        self.expected_clips.contains(event)
    }

    /// A handle whose files are dropped if the masks of `rendering` change before they are written.
    pub(super) fn rendered_as(&self, rendering: Rendering) -> Self {
        Self {
            rendering: Some(rendering),
            ..self.clone()
        }
    }

    /// Waits while an event's pictures are being made, but only until a few seconds after it.
    pub async fn wait_for_pictures(&self, event: Uuid) {
        self.expected_pictures.wait_for(event).await;
    }

    pub fn link_signer(&self) -> LinkSigner {
        self.link_signer.clone()
    }

    /// False while the disk does not respond.
    pub fn is_healthy(&self) -> bool {
        self.watchdog.is_healthy()
    }

    /// The path of an event's file. The file exists once it is complete, and until retention
    /// removes it.
    pub fn path(&self, event: Uuid, medium: Medium) -> PathBuf {
        medium.path(&self.folder, event)
    }

    /// How far into its clip an event is. Blocks.
    pub fn clip_offset(&self, event: Uuid) -> Option<Duration> {
        event_offsets::read(&self.path(event, Medium::Clip), event)
    }

    /// Queues `write`, which holds `bytes` of memory and produces one file for all of `events`.
    /// Never blocks: a full queue counts as a failure.
    pub fn save(
        &self,
        medium: Medium,
        events: Vec<Uuid>,
        bytes: usize,
        write: impl FnOnce(&File) -> Result<()> + Send + 'static,
    ) {
        let count = events.len() as u64;
        let bytes = bytes.clamp(MIN_JOB_BYTES, QUEUE_BYTES as usize) as u32;
        if let Ok(permit) = self.queue_space.clone().try_acquire_many_owned(bytes) {
            let rendering = self.rendering.clone();
            let write_if_masks_hold = move |file: &File| {
                let check_masks = || rendering.as_ref().map_or(Ok(()), Rendering::check_masks);
                check_masks()?;
                write(file)?;
                check_masks()
            };
            let job = WriteJob {
                stream: self.stream.clone(),
                medium,
                events,
                write: Box::new(write_if_masks_hold),
                _permit: permit,
                _expectations: self.expectations.clone(),
            };
            if self.jobs.send(job).is_ok() {
                return;
            }
        }
        let failures = self.metrics.failures.with_label_values(&[medium.name()]);
        failures.inc_by(count);
    }

    /// Counts and logs evidence that could not be made.
    pub fn fail(&self, medium: Medium, events: Vec<Uuid>, reason: &'static str) {
        self.save(medium, events, 0, move |_| Err(anyhow!(reason)));
    }

    /// Waits until every queued file has been written.
    pub async fn flush(&self) {
        self.expected_pictures.wait_for_all().await;
        self.encoding.flush().await;
        let _ = self.queue_space.acquire_many(QUEUE_BYTES).await;
    }
}

fn run_writer(
    mut files: EvidenceFiles,
    queue: &Receiver<WriteJob>,
    clock: &RetentionClock,
    watchdog: &DiskWatchdog,
    metrics: &EvidenceMetrics,
) {
    let failure_log = LogThrottle::per_minute();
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
