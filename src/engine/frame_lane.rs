//! The lane that every frame goes through. It owns the streams' memory on the device.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use tokio::sync::oneshot;

use super::detector_lane::{self, Order, Run};
use super::device::Hardware;
use super::fair::{FairQueue, Id};
use super::supervisor::Watch;
use crate::analysis::{Input, Measured, State, Work, queue_batch};
use crate::metrics::device::{DeviceMetrics, Lane};
use crate::ops::stage::{Stage, Timeline};
use crate::ops::{Backend, Queue, Result};

/// With this many waiting, gathering more gains nothing.
const ENOUGH: usize = 32;
/// How often idle queues give back transfer memory, with or without frames.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Request {
    pub input: Input,
    /// The cascades and networks that are to look at this frame.
    pub orders: Vec<Order>,
    pub reply: oneshot::Sender<Result<Measured>>,
}

pub(super) enum Message<B: Backend> {
    Open {
        stream: Id,
        priority: u32,
        state: State<B>,
    },
    Analyse(Id, Request),
    Close(Id),
}

struct Stream<B: Backend> {
    priority: u32,
    state: State<B>,
}

/// Where the results of one frame in a batch go.
struct Return {
    stream: Id,
    orders: Vec<Order>,
    reply: oneshot::Sender<Result<Measured>>,
}

struct Flight<B: Backend> {
    queue: B,
    watch: Watch,
    batch: Vec<Work<B>>,
    returns: Vec<Return>,
    queued: Result<()>,
}

pub(super) struct FrameLane<H: Hardware> {
    inbox: Receiver<Message<H::Queue>>,
    detectors: Sender<detector_lane::Message<H::Queue>>,
    metrics: DeviceMetrics,
    streams: HashMap<Id, Stream<H::Queue>>,
    waiting: FairQueue<(Id, Request)>,
    idle: Vec<Flight<H::Queue>>,
    in_flight: VecDeque<Flight<H::Queue>>,
    gather_until: Instant,
    trim_at: Instant,
}

impl<H: Hardware> FrameLane<H> {
    pub fn new(
        inbox: Receiver<Message<H::Queue>>,
        detectors: Sender<detector_lane::Message<H::Queue>>,
        queues: Vec<(H::Queue, Watch)>,
        metrics: DeviceMetrics,
    ) -> Self {
        let flight = |(queue, watch)| Flight {
            queue,
            watch,
            batch: Vec::new(),
            returns: Vec::new(),
            queued: Ok(()),
        };
        Self {
            inbox,
            detectors,
            metrics,
            streams: HashMap::new(),
            waiting: FairQueue::default(),
            idle: queues.into_iter().map(flight).collect(),
            in_flight: VecDeque::new(),
            gather_until: Instant::now(),
            trim_at: Instant::now() + TRIM_INTERVAL,
        }
    }

    /// Runs until nothing can send to it any more.
    pub fn run(mut self) {
        while self.gather() {
            // A second batch starts only if it is large: small ones would each pay for every launch.
            let least = if self.in_flight.is_empty() {
                1
            } else {
                H::BATCH / 2
            };
            if self.waiting.len() >= least
                && let Some(flight) = self.idle.pop()
            {
                self.launch(flight);
            } else if let Some(flight) = self.in_flight.pop_front() {
                self.land(flight);
            }
        }
    }

    /// Takes in what has been sent, and says whether the lane is still needed. It waits for a
    /// deadline, never for a given camera.
    fn gather(&mut self) -> bool {
        while let Ok(message) = self.inbox.try_recv() {
            self.accept(message);
        }
        while self.in_flight.is_empty() && self.waiting.is_empty() {
            match self.inbox.recv_deadline(self.trim_at) {
                Ok(message) => self.accept(message),
                Err(RecvTimeoutError::Timeout) => self.trim_if_due(),
                Err(RecvTimeoutError::Disconnected) => return false,
            }
        }
        while self.in_flight.is_empty()
            && self.waiting.len() < self.streams.len().min(ENOUGH)
            && let Ok(message) = self.inbox.recv_deadline(self.gather_until)
        {
            self.accept(message);
        }
        true
    }

    fn trim_if_due(&mut self) {
        let now = Instant::now();
        if now >= self.trim_at {
            self.trim_at = now + TRIM_INTERVAL;
            for flight in &mut self.idle {
                flight.queue.trim();
            }
        }
    }

    fn accept(&mut self, message: Message<H::Queue>) {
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

    fn launch(&mut self, mut flight: Flight<H::Queue>) {
        flight.watch.begin();
        let entered = flight.queue.enter(Stage::Upload);
        for (
            stream,
            Request {
                input,
                orders,
                reply,
            },
        ) in self.waiting.take(H::BATCH, |_| true)
        {
            let Some(Stream { state, .. }) = self.streams.get_mut(&stream) else {
                continue;
            };
            match flight
                .watch
                .screen(Work::begin(&mut flight.queue, state, input))
            {
                Ok(work) => {
                    flight.batch.push(work);
                    flight.returns.push(Return {
                        stream,
                        orders,
                        reply,
                    });
                }
                Err(error) => drop(reply.send(Err(error))),
            }
        }
        flight.queued = entered.and_then(|()| queue_batch(&mut flight.queue, &mut flight.batch));
        self.in_flight.push_back(flight);
    }

    fn land(&mut self, mut flight: Flight<H::Queue>) {
        let outcome = flight
            .watch
            .end(flight.queue.wait().and(flight.queued.clone()));
        self.metrics
            .batch(Lane::Frame, flight.batch.len(), flight.queue.timings());
        for (
            mut work,
            Return {
                stream,
                orders,
                reply,
            },
        ) in flight.batch.drain(..).zip(flight.returns.drain(..))
        {
            let Some(Stream { state, priority }) = self.streams.get_mut(&stream) else {
                continue;
            };
            if let Some(picture) = work.take_copy().filter(|_| outcome.is_ok()) {
                for order in orders {
                    let run = Run {
                        order,
                        picture: picture.clone(),
                    };
                    // If the lane is gone, dropping the order tells its stream.
                    drop(self.detectors.send(detector_lane::Message::Run {
                        stream,
                        priority: *priority,
                        run,
                    }));
                }
            }
            drop(
                reply.send(
                    outcome
                        .clone()
                        .and_then(|()| work.finish(&flight.queue, state)),
                ),
            );
        }
        self.idle.push(flight);
        self.trim_if_due();
        self.gather_until = Instant::now() + H::GATHER_FRAMES;
    }
}
