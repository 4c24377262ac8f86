//! The worker that renders and downloads a device's snapshots, on a low-priority CUDA stream of its
//! own. The frame worker never waits for it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::oneshot;

use super::watchdog::BatchTimer;
use crate::analysis::{
    BatchItem, RawSnapshot, SnapshotRenderer, SnapshotRequest, SnapshotSource, StreamState,
};
use crate::frame::Frame;
use crate::ops::stage::Stage;
use crate::ops::{Backend, Result};
use crate::sync::lock;

/// Freeing device memory stalls the device, so buffers outlast the pause between two snapshots.
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a worker without jobs looks for memory to free.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// One result for each request.
type Snapshots = Vec<Result<RawSnapshot>>;

/// The snapshots that are wanted of one frame, and where they go.
pub(super) struct FrameSnapshots {
    requests: Vec<SnapshotRequest>,
    reply: oneshot::Sender<Snapshots>,
}

/// The snapshots of one frame, which may not be rendered yet.
#[derive(Default)]
pub struct PendingSnapshots(Option<oneshot::Receiver<Snapshots>>);

impl PendingSnapshots {
    /// With no requests, there is nothing for the workers to do.
    pub(super) fn new(requests: Vec<SnapshotRequest>) -> (Self, Option<FrameSnapshots>) {
        if requests.is_empty() {
            return (Self(None), None);
        }
        let (reply, snapshots) = oneshot::channel();
        (
            Self(Some(snapshots)),
            Some(FrameSnapshots { requests, reply }),
        )
    }

    /// One result for each request, or none at all if the frame or the device failed.
    pub async fn wait(self) -> Snapshots {
        match self.0 {
            Some(snapshots) => snapshots.await.unwrap_or_default(),
            None => Vec::new(),
        }
    }
}

pub(super) struct SnapshotJob<B: Backend> {
    source: SnapshotSource<B>,
    reply: oneshot::Sender<Snapshots>,
}

/// The sources that no job uses, each with the time of its last use, oldest first. All the streams
/// of a device share them, so their number follows the snapshots in progress, not the cameras.
type SourcePool<B> = Arc<Mutex<Vec<(Instant, SnapshotSource<B>)>>>;

/// The frame worker's end. The channel has no bound of its own, since each camera's
/// `SnapshotService` limits how many of its frames are in progress.
pub(super) struct SnapshotSender<B: Backend> {
    jobs: Sender<SnapshotJob<B>>,
    pool: SourcePool<B>,
}

impl<B: Backend> SnapshotSender<B> {
    /// Queues the device-to-device copies of `item` on the frame batch's `queue`.
    pub fn copy(
        &self,
        queue: &mut B,
        item: &BatchItem<B>,
        wanted: FrameSnapshots,
    ) -> SnapshotJob<B> {
        self.job(wanted, |source, requests| {
            source.copy_from(queue, item, requests)
        })
    }

    /// Queues the copy of a frame that is in no batch.
    pub fn copy_frame(
        &self,
        queue: &mut B,
        stream: &mut StreamState<B>,
        frame: &Frame,
        wanted: FrameSnapshots,
    ) -> SnapshotJob<B> {
        self.job(wanted, |source, requests| {
            source.copy_frame(queue, stream, frame, requests)
        })
    }

    fn job(
        &self,
        wanted: FrameSnapshots,
        fill: impl FnOnce(&mut SnapshotSource<B>, &[SnapshotRequest]),
    ) -> SnapshotJob<B> {
        let reused = lock(&self.pool).pop();
        let mut source = reused.map(|(_, source)| source).unwrap_or_default();
        fill(&mut source, &wanted.requests);
        SnapshotJob {
            source,
            reply: wanted.reply,
        }
    }

    /// The queue that made the job's copies must have been waited for.
    pub fn send(&self, job: SnapshotJob<B>) {
        let _ = self.jobs.send(job);
    }
}

pub(super) struct SnapshotWorker<B: Backend> {
    jobs: Receiver<SnapshotJob<B>>,
    pool: SourcePool<B>,
    renderer: SnapshotRenderer<B>,
    queue: B,
    timer: BatchTimer,
}

impl<B: Backend> SnapshotWorker<B> {
    pub fn new((queue, timer): (B, BatchTimer)) -> (Self, SnapshotSender<B>) {
        let (sender, jobs) = crossbeam_channel::unbounded();
        let pool = SourcePool::default();
        let sender = SnapshotSender {
            jobs: sender,
            pool: pool.clone(),
        };
        let worker = Self {
            jobs,
            pool,
            renderer: SnapshotRenderer::default(),
            queue,
            timer,
        };
        (worker, sender)
    }

    /// Runs until the sender is dropped.
    pub fn run(mut self) {
        loop {
            match self.jobs.recv_timeout(TRIM_INTERVAL) {
                Ok(job) => self.serve(job),
                Err(RecvTimeoutError::Timeout) => self.queue.trim(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
            self.free_idle();
        }
    }

    fn serve(&mut self, SnapshotJob { mut source, reply }: SnapshotJob<B>) {
        self.timer.begin();
        // The stage only names the work if the device fails. Snapshots are in no stage's timings.
        let began = self.queue.begin_stage(Stage::Postprocess);
        let rendered = began.and_then(|()| self.renderer.render(&mut self.queue, &source));
        let rendered = self.timer.end(rendered);
        source.clear();
        lock(&self.pool).push((Instant::now(), source));
        if let Ok(snapshots) = rendered {
            let checked = snapshots
                .into_iter()
                .map(|snapshot| self.timer.report_if_fatal(snapshot));
            let _ = reply.send(checked.collect());
        }
    }

    fn free_idle(&mut self) {
        self.renderer.free_idle(IDLE_TIMEOUT);
        let mut pool = lock(&self.pool);
        let count = pool.partition_point(|(last_used, _)| last_used.elapsed() >= IDLE_TIMEOUT);
        let idle: Vec<_> = pool.drain(..count).collect();
        // Freeing waits for the device, and the frame worker must not wait for the lock meanwhile.
        drop(pool);
        drop(idle);
    }
}
