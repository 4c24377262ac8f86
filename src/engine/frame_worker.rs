//! The lane that every frame goes through. It owns the streams' memory on the device.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::oneshot;

use super::detector_worker::{self, InferenceRequest, PendingInference};
use super::device::Hardware;
use super::fair_queue::{FairQueue, Id};
use super::watchdog::BatchTimer;
use crate::analysis::{BatchItem, FrameInput, FrameResult, StreamState, queue_batch};
use crate::metrics::device::{DeviceMetrics, WorkerKind};
use crate::ops::stage::{Stage, StageTimer};
use crate::ops::{Backend, CommandQueue, Result};

/// With this many waiting, gathering more gains nothing.
const MAX_GATHER: usize = 32;
/// How often idle queues give back transfer memory, with or without frames.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct FrameRequest {
    pub input: FrameInput,
    /// The cascades and networks that are to look at this frame.
    pub inference_requests: Vec<InferenceRequest>,
    pub reply: oneshot::Sender<Result<FrameResult>>,
}

pub(super) enum Message<B: Backend> {
    Open {
        stream: Id,
        priority: u32,
        state: StreamState<B>,
    },
    Analyse(Id, FrameRequest),
    Close(Id),
}

struct Stream<B: Backend> {
    priority: u32,
    state: StreamState<B>,
}

/// Where the results of one frame in a batch go.
struct ResultRoute {
    stream: Id,
    inference_requests: Vec<InferenceRequest>,
    reply: oneshot::Sender<Result<FrameResult>>,
}

struct InFlightBatch<B: Backend> {
    queue: B,
    timer: BatchTimer,
    batch: Vec<BatchItem<B>>,
    routes: Vec<ResultRoute>,
    queued: Result<()>,
}

pub(super) struct FrameWorker<H: Hardware> {
    receiver: Receiver<Message<H::CommandQueue>>,
    detectors: Sender<detector_worker::Message<H::CommandQueue>>,
    metrics: DeviceMetrics,
    streams: HashMap<Id, Stream<H::CommandQueue>>,
    waiting: FairQueue<(Id, FrameRequest)>,
    idle: Vec<InFlightBatch<H::CommandQueue>>,
    in_flight: VecDeque<InFlightBatch<H::CommandQueue>>,
    gather_until: Instant,
    trim_at: Instant,
}

impl<H: Hardware> FrameWorker<H> {
    pub fn new(
        receiver: Receiver<Message<H::CommandQueue>>,
        detectors: Sender<detector_worker::Message<H::CommandQueue>>,
        queues: Vec<(H::CommandQueue, BatchTimer)>,
        metrics: DeviceMetrics,
    ) -> Self {
        let batch_slot = |(queue, timer)| InFlightBatch {
            queue,
            timer,
            batch: Vec::new(),
            routes: Vec::new(),
            queued: Ok(()),
        };
        Self {
            receiver,
            detectors,
            metrics,
            streams: HashMap::new(),
            waiting: FairQueue::default(),
            idle: queues.into_iter().map(batch_slot).collect(),
            in_flight: VecDeque::new(),
            gather_until: Instant::now(),
            trim_at: Instant::now() + TRIM_INTERVAL,
        }
    }

    /// Runs until nothing can send to it any more.
    pub fn run(mut self) {
        while self.gather() {
            // A second batch starts only if it is large: small ones would each pay for every launch.
            let min_frames = if self.in_flight.is_empty() {
                1
            } else {
                H::MAX_BATCH / 2
            };
            if self.waiting.len() >= min_frames
                && let Some(batch_slot) = self.idle.pop()
            {
                self.launch(batch_slot);
            } else if let Some(batch_slot) = self.in_flight.pop_front() {
                self.complete(batch_slot);
            }
        }
    }

    /// Takes in what has been sent, and says whether the lane is still needed. It waits for a
    /// deadline, never for a given camera.
    fn gather(&mut self) -> bool {
        while let Ok(message) = self.receiver.try_recv() {
            self.accept(message);
        }
        while self.in_flight.is_empty() && self.waiting.is_empty() {
            match self.receiver.recv_deadline(self.trim_at) {
                Ok(message) => self.accept(message),
                Err(RecvTimeoutError::Timeout) => self.trim_if_due(),
                Err(RecvTimeoutError::Disconnected) => return false,
            }
        }
        while self.in_flight.is_empty()
            && self.waiting.len() < self.streams.len().min(MAX_GATHER)
            && let Ok(message) = self.receiver.recv_deadline(self.gather_until)
        {
            self.accept(message);
        }
        true
    }

    fn trim_if_due(&mut self) {
        let now = Instant::now();
        if now >= self.trim_at {
            self.trim_at = now + TRIM_INTERVAL;
            for batch_slot in &mut self.idle {
                batch_slot.queue.trim();
            }
        }
    }

    fn accept(&mut self, message: Message<H::CommandQueue>) {
        match message {
            Message::Open {
                stream,
                priority,
                state,
            } => drop(self.streams.insert(stream, Stream { priority, state })),
            Message::Analyse(stream, request) => {
                if let Some(Stream { priority, .. }) = self.streams.get(&stream) {
                    self.waiting.push(stream, *priority, (stream, request));
                }
            }
            Message::Close(stream) => drop(self.streams.remove(&stream)),
        }
    }

    fn launch(&mut self, mut batch_slot: InFlightBatch<H::CommandQueue>) {
        batch_slot.timer.begin();
        let entered = batch_slot.queue.begin_stage(Stage::Upload);
        for (
            stream,
            FrameRequest {
                input,
                inference_requests,
                reply,
            },
        ) in self.waiting.take(H::MAX_BATCH, |_| true)
        {
            let Some(Stream { state, .. }) = self.streams.get_mut(&stream) else {
                continue;
            };
            match batch_slot.timer.report_if_fatal(BatchItem::begin(
                &mut batch_slot.queue,
                state,
                input,
            )) {
                Ok(item) => {
                    batch_slot.batch.push(item);
                    batch_slot.routes.push(ResultRoute {
                        stream,
                        inference_requests,
                        reply,
                    });
                }
                Err(error) => drop(reply.send(Err(error))),
            }
        }
        batch_slot.queued =
            entered.and_then(|()| queue_batch(&mut batch_slot.queue, &mut batch_slot.batch));
        self.in_flight.push_back(batch_slot);
    }

    fn complete(&mut self, mut batch_slot: InFlightBatch<H::CommandQueue>) {
        let outcome = batch_slot
            .timer
            .end(batch_slot.queue.wait().and(batch_slot.queued.clone()));
        self.metrics.batch(
            WorkerKind::Frame,
            batch_slot.batch.len(),
            batch_slot.queue.timings(),
        );
        for (
            mut item,
            ResultRoute {
                stream,
                inference_requests,
                reply,
            },
        ) in batch_slot.batch.drain(..).zip(batch_slot.routes.drain(..))
        {
            let Some(Stream { state, priority }) = self.streams.get_mut(&stream) else {
                continue;
            };
            if let Some(frame) = item.take_copy().filter(|_| outcome.is_ok()) {
                for request in inference_requests {
                    let run = PendingInference {
                        request,
                        frame: frame.clone(),
                    };
                    // If the lane is gone, dropping the order tells its stream.
                    drop(
                        self.detectors
                            .send(detector_worker::Message::PendingInference {
                                stream,
                                priority: *priority,
                                run,
                            }),
                    );
                }
            }
            drop(
                reply.send(
                    outcome
                        .clone()
                        .and_then(|()| item.finish(&batch_slot.queue, state)),
                ),
            );
        }
        self.idle.push(batch_slot);
        self.trim_if_due();
        self.gather_until = Instant::now() + H::FRAME_GATHER_TIMEOUT;
    }
}
