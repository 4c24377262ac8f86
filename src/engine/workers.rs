//! Starts a device's workers, and hides their back end's type behind handles.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use crossbeam_channel::Sender;

use super::device::Hardware;
use super::fair_queue::StreamId;
use super::frame_worker::{FrameWorker, Message, StreamMessage};
use super::image_worker::{ImageJob, ImageServices, ImageWorker};
use super::inference_worker::InferenceWorker;
use super::kernel_cache::KernelCache;
use super::snapshot_worker::SnapshotWorker;
use super::spare_time::SpareTime;
use super::threads::spawn;
use super::view_queue::ViewBudget;
use super::view_worker::ViewWorker;
use super::watchdog::{BatchTimer, Watchdog};
use crate::analysis::settings::{MotionSettings, StreamSettings};
use crate::backend::cuda::Priority;
use crate::infer::{ImageModelFiles, ModelFiles, ModelId, ModelInfo, Purpose};
use crate::metrics::device::DeviceMetrics;
use crate::ops;
use crate::ops::stage::StageTimer;
use crate::sync::lock;

/// [`Workers`] without the type of the back end. Every call blocks.
pub(super) trait AnyWorkers: Send + Sync {
    fn open(
        self: Arc<Self>,
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
    ) -> Result<Box<dyn FrameSender>>;

    /// Starts a worker for the model.
    fn load(self: Arc<Self>, files: ModelFiles) -> Result<(Box<dyn ModelHandle>, ModelInfo)>;

    /// Starts a worker for a model that runs on views. It stops when the sender is dropped.
    fn load_for_views(&self, files: ImageModelFiles) -> Result<Sender<ImageJob>>;
}

/// A stream's channel to the frame worker. Dropping it frees the stream's device memory.
pub(super) trait FrameSender: Send + Sync {
    fn id(&self) -> StreamId;

    /// If the worker has stopped, the message is dropped, which closes its reply channel.
    fn send(&self, message: StreamMessage);
}

/// A model on one device. Dropping it stops the model's worker, which unloads the model.
pub(super) trait ModelHandle: Send + Sync {
    fn id(&self) -> ModelId;
}

pub(super) struct Workers<H: Hardware> {
    hardware: H,
    cache: Option<PathBuf>,
    watchdog: Watchdog,
    metrics: DeviceMetrics,
    spare_time: SpareTime,
    frame_worker: Sender<Message<H::CommandQueue>>,
    kernel_cache: Mutex<KernelCache<H::CommandQueue>>,
    next_id: AtomicU64,
    view_budget: Arc<Mutex<ViewBudget>>,
    has_view_worker: Mutex<bool>,
}

impl<H: Hardware> Workers<H> {
    pub fn start(
        hardware: H,
        cache: Option<PathBuf>,
        watchdog: Watchdog,
        metrics: DeviceMetrics,
    ) -> Result<Self> {
        let queue = |priority| timed_queue(&hardware, priority, &watchdog);
        let (frame_worker, messages) = crossbeam_channel::unbounded();
        let queues = (0..H::BATCHES_IN_FLIGHT)
            .map(|_| queue(Priority::High))
            .collect::<ops::Result<_>>()?;
        let (worker, snapshots) = SnapshotWorker::new(queue(Priority::Low)?);
        spawn(
            "snapshots",
            H::THREADS,
            H::NICENESS,
            watchdog.clone(),
            || worker.run(),
        )?;
        let spare_time = SpareTime::new();
        let worker = FrameWorker::<H>::new(
            messages,
            queues,
            snapshots,
            metrics.clone(),
            spare_time.clone(),
        );
        spawn("frames", H::THREADS, 0, watchdog.clone(), || worker.run())?;
        Ok(Self {
            hardware,
            cache,
            watchdog,
            metrics,
            spare_time,
            frame_worker,
            kernel_cache: Mutex::default(),
            next_id: AtomicU64::new(0),
            view_budget: Arc::new(Mutex::new(ViewBudget::new(Instant::now()))),
            has_view_worker: Mutex::new(false),
        })
    }

    /// Starts the worker that cuts views, unless it runs already.
    fn start_view_worker(&self) -> Result<()> {
        let mut is_running = lock(&self.has_view_worker);
        if !*is_running {
            let worker = ViewWorker::new(self.low_priority_queue()?, self.metrics.clone())?;
            let (sender, jobs) = crossbeam_channel::unbounded();
            let work = move || worker.run(&jobs, H::DETECTOR_GATHER_TIMEOUT);
            spawn(
                "views",
                H::THREADS,
                H::NICENESS,
                self.watchdog.clone(),
                work,
            )?;
            self.send(Message::AddViewWorker(sender));
            *is_running = true;
        }
        Ok(())
    }

    fn low_priority_queue(&self) -> ops::Result<(H::CommandQueue, BatchTimer)> {
        timed_queue(&self.hardware, Priority::Low, &self.watchdog)
    }

    fn send(&self, message: Message<H::CommandQueue>) {
        let _ = self.frame_worker.send(message);
    }
}

fn timed_queue<H: Hardware>(
    hardware: &H,
    priority: Priority,
    watchdog: &Watchdog,
) -> ops::Result<(H::CommandQueue, BatchTimer)> {
    let queue = hardware.queue(priority)?;
    let timer = watchdog.register(queue.probe());
    Ok((queue, timer))
}

impl<H: Hardware> AnyWorkers for Workers<H> {
    fn open(
        self: Arc<Self>,
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
    ) -> Result<Box<dyn FrameSender>> {
        let priority = settings.priority;
        let new_queue = || self.low_priority_queue();
        let state = lock(&self.kernel_cache).state(settings, motions, new_queue)?;
        let stream = self.next_id.fetch_add(1, Ordering::Relaxed);
        self.send(Message::Open {
            stream,
            priority,
            state,
        });
        Ok(Box::new(OpenStream {
            workers: self,
            stream,
        }))
    }

    fn load(self: Arc<Self>, files: ModelFiles) -> Result<(Box<dyn ModelHandle>, ModelInfo)> {
        let (job_sender, jobs) = crossbeam_channel::unbounded();
        let (report, outcome) = crossbeam_channel::bounded(1);
        let queue = self.low_priority_queue()?;
        let cache = self.cache.clone();
        let metrics = self.metrics.clone();
        let spare_time = self.spare_time.clone();
        // The worker loads its own model, since ONNX Runtime keeps its CUDA state for each thread.
        let work = move || {
            let cache = cache.as_deref();
            match InferenceWorker::load(files, queue, cache, metrics, spare_time) {
                Ok(mut worker) => {
                    let _ = report.send(Ok(worker.info().clone()));
                    worker.run(&jobs, H::DETECTOR_GATHER_TIMEOUT);
                }
                Err(error) => {
                    let _ = report.send(Err(error));
                }
            }
        };
        let watchdog = self.watchdog.clone();
        spawn("inference", H::THREADS, H::NICENESS, watchdog, work)?;
        let info = outcome.recv().context("the model's worker has stopped")??;
        let id = ModelId(self.next_id.fetch_add(1, Ordering::Relaxed));
        self.send(Message::AddModel(id, job_sender));
        Ok((Box::new(OpenModel { workers: self, id }), info))
    }

    fn load_for_views(&self, files: ImageModelFiles) -> Result<Sender<ImageJob>> {
        self.start_view_worker()?;
        let (job_sender, jobs) = crossbeam_channel::unbounded();
        let (report, outcome) = crossbeam_channel::bounded(1);
        let (mut queue, timer) = self.low_priority_queue()?;
        let cache = self.cache.clone();
        let services = ImageServices {
            metrics: self.metrics.clone(),
            spare_time: self.spare_time.clone(),
            budget: self.view_budget.clone(),
        };
        let work = move || match files.load(&mut queue, cache.as_deref(), Purpose::Streams) {
            Ok(model) => {
                let _ = report.send(Ok(()));
                let worker = ImageWorker::new(model, (queue, timer), services);
                worker.run(&jobs, H::VIEW_GATHER_TIMEOUT);
            }
            Err(error) => {
                let _ = report.send(Err(error));
            }
        };
        let watchdog = self.watchdog.clone();
        spawn("view-model", H::THREADS, H::NICENESS, watchdog, work)?;
        outcome.recv().context("the model's worker has stopped")??;
        Ok(job_sender)
    }
}

struct OpenStream<H: Hardware> {
    workers: Arc<Workers<H>>,
    stream: StreamId,
}

impl<H: Hardware> FrameSender for OpenStream<H> {
    fn id(&self) -> StreamId {
        self.stream
    }

    fn send(&self, message: StreamMessage) {
        self.workers.send(Message::Stream(self.stream, message));
    }
}

impl<H: Hardware> Drop for OpenStream<H> {
    fn drop(&mut self) {
        self.workers.send(Message::Close(self.stream));
    }
}

struct OpenModel<H: Hardware> {
    workers: Arc<Workers<H>>,
    id: ModelId,
}

impl<H: Hardware> ModelHandle for OpenModel<H> {
    fn id(&self) -> ModelId {
        self.id
    }
}

impl<H: Hardware> Drop for OpenModel<H> {
    fn drop(&mut self) {
        self.workers.send(Message::RemoveModel(self.id));
    }
}
