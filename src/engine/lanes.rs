//! Starts a device's lanes, and puts streams and detectors on them.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use crossbeam_channel::Sender;

use super::capture::CaptureWindow;
use super::detector_lane::{self, DetectorLane, Resident};
use super::device::Hardware;
use super::fair::Id;
use super::frame_lane::{self, FrameLane, Request};
use super::supervisor::{Supervisor, Watch};
use super::threads::spawn;
use super::workshop::Workshop;
use crate::analysis::settings::{MotionSettings, StreamSettings};
use crate::analysis::{Description, Model};
use crate::backend::cuda::Priority;
use crate::metrics::device::DeviceMetrics;
use crate::ops;
use crate::ops::stage::Timeline;
use crate::sync::lock;

/// [`Lanes`] without the type of the back end. Both calls block.
pub(super) trait AnyLanes: Send + Sync {
    fn open(
        self: Arc<Self>,
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
    ) -> Result<Box<dyn Port>>;

    /// `is_alone` says that no other thread uses any device meanwhile.
    fn load(self: Arc<Self>, model: Model, is_alone: bool) -> Result<(Box<dyn Seat>, Description)>;
}

/// A stream's way into the frame lane. Dropping it frees the stream's memory.
pub(super) trait Port: Send + Sync {
    fn id(&self) -> Id;

    /// If the lane is gone, the request is dropped, which its reply shows.
    fn send(&self, request: Request);
}

/// A detector's place on the detector lane. Dropping it unloads the detector.
pub(super) trait Seat: Send + Sync {
    fn id(&self) -> Id;
}

pub(super) struct Lanes<H: Hardware> {
    hardware: H,
    cache: Option<PathBuf>,
    supervisor: Supervisor,
    capture: CaptureWindow,
    frames: Sender<frame_lane::Message<H::Queue>>,
    detectors: Sender<detector_lane::Message<H::Queue>>,
    workshop: Mutex<Workshop<H::Queue>>,
    next_id: AtomicU64,
}

impl<H: Hardware> Lanes<H> {
    pub fn start(
        hardware: H,
        cache: Option<PathBuf>,
        supervisor: Supervisor,
        capture: CaptureWindow,
        metrics: DeviceMetrics,
    ) -> Result<Self> {
        let queue = |priority| watched_queue(&hardware, priority, &supervisor);
        let (frames, frame_inbox) = crossbeam_channel::unbounded();
        let (detectors, detector_inbox) = crossbeam_channel::unbounded();
        let queues = (0..H::BATCHES_IN_FLIGHT)
            .map(|_| queue(Priority::High))
            .collect::<ops::Result<_>>()?;
        let frame_lane =
            FrameLane::<H>::new(frame_inbox, detectors.clone(), queues, metrics.clone());
        let detector_lane = DetectorLane::<H>::new(detector_inbox, metrics);
        spawn("frames", H::THREADS, 0, supervisor.clone(), || {
            frame_lane.run()
        })?;
        spawn(
            "detectors",
            H::THREADS,
            H::NICENESS,
            supervisor.clone(),
            || detector_lane.run(),
        )?;
        Ok(Self {
            hardware,
            cache,
            supervisor,
            capture,
            frames,
            detectors,
            workshop: Mutex::default(),
            next_id: AtomicU64::new(0),
        })
    }

    fn add(&self, id: Id, model: Model, is_alone: bool) -> Result<Description> {
        let (mut queue, watch) = watched_queue(&self.hardware, Priority::Low, &self.supervisor)?;
        let (detect, description) = model.load(&mut queue, self.cache.as_deref(), is_alone)?;
        drop(self.detectors.send(detector_lane::Message::Add(
            id,
            Box::new(Resident {
                detect,
                queue,
                watch,
            }),
        )));
        Ok(description)
    }
}

fn watched_queue<H: Hardware>(
    hardware: &H,
    priority: Priority,
    supervisor: &Supervisor,
) -> ops::Result<(H::Queue, Watch)> {
    let queue = hardware.queue(priority)?;
    let watch = supervisor.watch(queue.probe());
    Ok((queue, watch))
}

impl<H: Hardware> AnyLanes for Lanes<H> {
    fn open(
        self: Arc<Self>,
        settings: StreamSettings,
        motions: Vec<MotionSettings>,
    ) -> Result<Box<dyn Port>> {
        let priority = settings.priority;
        let new_queue = || watched_queue(&self.hardware, Priority::Low, &self.supervisor);
        let state = lock(&self.workshop).state(settings, motions, new_queue)?;
        let stream = self.next_id.fetch_add(1, Ordering::Relaxed);
        drop(self.frames.send(frame_lane::Message::Open {
            stream,
            priority,
            state,
        }));
        Ok(Box::new(OpenStream {
            lanes: self,
            stream,
        }))
    }

    fn load(self: Arc<Self>, model: Model, is_alone: bool) -> Result<(Box<dyn Seat>, Description)> {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let description = if !is_alone {
            self.add(id, model, false)?
        } else {
            // ONNX Runtime keeps a CUDA graph for the thread that recorded it.
            let (lanes, (done, result)) = (self.clone(), crossbeam_channel::bounded(1));
            let work = Box::new(move || drop(done.send(lanes.add(id, model, true))));
            drop(self.detectors.send(detector_lane::Message::Call(work)));
            result.recv().context("the detector lane has stopped")??
        };
        Ok((Box::new(LoadedDetector { lanes: self, id }), description))
    }
}

struct OpenStream<H: Hardware> {
    lanes: Arc<Lanes<H>>,
    stream: Id,
}

impl<H: Hardware> Port for OpenStream<H> {
    fn id(&self) -> Id {
        self.stream
    }

    fn send(&self, request: Request) {
        drop(
            self.lanes
                .frames
                .send(frame_lane::Message::Analyse(self.stream, request)),
        );
    }
}

impl<H: Hardware> Drop for OpenStream<H> {
    fn drop(&mut self) {
        drop(
            self.lanes
                .frames
                .send(frame_lane::Message::Close(self.stream)),
        );
    }
}

struct LoadedDetector<H: Hardware> {
    lanes: Arc<Lanes<H>>,
    id: Id,
}

impl<H: Hardware> Seat for LoadedDetector<H> {
    fn id(&self) -> Id {
        self.id
    }
}

impl<H: Hardware> Drop for LoadedDetector<H> {
    fn drop(&mut self) {
        self.lanes.capture.close();
        drop(
            self.lanes
                .detectors
                .send(detector_lane::Message::Remove(self.id)),
        );
    }
}
