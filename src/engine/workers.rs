//! Starts a device's lanes, and puts streams and detectors on them.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use crossbeam_channel::Sender;

use super::detector_worker::{self, DetectorWorker, LoadedModel};
use super::device::Hardware;
use super::fair_queue::Id;
use super::frame_worker::{self, FrameRequest, FrameWorker};
use super::graph_capture::CaptureWindow;
use super::kernel_cache::KernelCache;
use super::threads::spawn;
use super::watchdog::{BatchTimer, Watchdog};
use crate::analysis::settings::{MotionSettings, StreamSettings};
use crate::analysis::{DetectorInfo, Model};
use crate::backend::cuda::Priority;
use crate::metrics::device::DeviceMetrics;
use crate::ops;
use crate::ops::stage::StageTimer;
use crate::sync::lock;

/// [`Workers`] without the type of the back end. Both calls block.
pub(super) trait AnyWorkers: Send + Sync {
    fn open(
        self: Arc<Self>,
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
    ) -> Result<Box<dyn FrameSender>>;

    /// `is_alone` says that no other thread uses any device meanwhile.
    fn load(
        self: Arc<Self>,
        model: Model,
        is_exclusive: bool,
    ) -> Result<(Box<dyn ModelHandle>, DetectorInfo)>;
}

/// A stream's way into the frame lane. Dropping it frees the stream's memory.
pub(super) trait FrameSender: Send + Sync {
    fn id(&self) -> Id;

    /// If the lane is gone, the request is dropped, which its reply shows.
    fn send(&self, request: FrameRequest);
}

/// A detector's place on the detector lane. Dropping it unloads the detector.
pub(super) trait ModelHandle: Send + Sync {
    fn id(&self) -> Id;
}

pub(super) struct Workers<H: Hardware> {
    hardware: H,
    cache: Option<PathBuf>,
    watchdog: Watchdog,
    graph_capture: CaptureWindow,
    frames: Sender<frame_worker::Message<H::CommandQueue>>,
    detectors: Sender<detector_worker::Message<H::CommandQueue>>,
    kernel_cache: Mutex<KernelCache<H::CommandQueue>>,
    next_id: AtomicU64,
}

impl<H: Hardware> Workers<H> {
    pub fn start(
        hardware: H,
        cache: Option<PathBuf>,
        watchdog: Watchdog,
        graph_capture: CaptureWindow,
        metrics: DeviceMetrics,
    ) -> Result<Self> {
        let queue = |priority| timed_queue(&hardware, priority, &watchdog);
        let (frames, frame_receiver) = crossbeam_channel::unbounded();
        let (detectors, detector_receiver) = crossbeam_channel::unbounded();
        let queues = (0..H::BATCHES_IN_FLIGHT)
            .map(|_| queue(Priority::High))
            .collect::<ops::Result<_>>()?;
        let frame_worker =
            FrameWorker::<H>::new(frame_receiver, detectors.clone(), queues, metrics.clone());
        let detector_worker = DetectorWorker::<H>::new(detector_receiver, metrics);
        spawn("frames", H::THREADS, 0, watchdog.clone(), || {
            frame_worker.run()
        })?;
        spawn(
            "detectors",
            H::THREADS,
            H::NICENESS,
            watchdog.clone(),
            || detector_worker.run(),
        )?;
        Ok(Self {
            hardware,
            cache,
            watchdog,
            graph_capture,
            frames,
            detectors,
            kernel_cache: Mutex::default(),
            next_id: AtomicU64::new(0),
        })
    }

    fn add(&self, id: Id, model: Model, is_exclusive: bool) -> Result<DetectorInfo> {
        let (mut queue, timer) = timed_queue(&self.hardware, Priority::Low, &self.watchdog)?;
        let (detect, info) = model.load(&mut queue, self.cache.as_deref(), is_exclusive)?;
        drop(self.detectors.send(detector_worker::Message::Add(
            id,
            Box::new(LoadedModel {
                detect,
                queue,
                timer,
            }),
        )));
        Ok(info)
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
        let new_queue = || timed_queue(&self.hardware, Priority::Low, &self.watchdog);
        let state = lock(&self.kernel_cache).state(settings, motions, new_queue)?;
        let stream = self.next_id.fetch_add(1, Ordering::Relaxed);
        drop(self.frames.send(frame_worker::Message::Open {
            stream,
            priority,
            state,
        }));
        Ok(Box::new(OpenStream {
            workers: self,
            stream,
        }))
    }

    fn load(
        self: Arc<Self>,
        model: Model,
        is_exclusive: bool,
    ) -> Result<(Box<dyn ModelHandle>, DetectorInfo)> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let info = if !is_exclusive {
            self.add(id, model, false)?
        } else {
            // ONNX Runtime keeps a CUDA graph for the thread that recorded it.
            let (workers, (done, result)) = (self.clone(), crossbeam_channel::bounded(1));
            let work = Box::new(move || drop(done.send(workers.add(id, model, true))));
            drop(self.detectors.send(detector_worker::Message::Call(work)));
            result.recv().context("the detector lane has stopped")??
        };
        Ok((Box::new(OpenModel { workers: self, id }), info))
    }
}

struct OpenStream<H: Hardware> {
    workers: Arc<Workers<H>>,
    stream: Id,
}

impl<H: Hardware> FrameSender for OpenStream<H> {
    fn id(&self) -> Id {
        self.stream
    }

    fn send(&self, request: FrameRequest) {
        drop(
            self.workers
                .frames
                .send(frame_worker::Message::Analyse(self.stream, request)),
        );
    }
}

impl<H: Hardware> Drop for OpenStream<H> {
    fn drop(&mut self) {
        drop(
            self.workers
                .frames
                .send(frame_worker::Message::Close(self.stream)),
        );
    }
}

struct OpenModel<H: Hardware> {
    workers: Arc<Workers<H>>,
    id: Id,
}

impl<H: Hardware> ModelHandle for OpenModel<H> {
    fn id(&self) -> Id {
        self.id
    }
}

impl<H: Hardware> Drop for OpenModel<H> {
    fn drop(&mut self) {
        self.workers.graph_capture.close();
        drop(
            self.workers
                .detectors
                .send(detector_worker::Message::Remove(self.id)),
        );
    }
}
