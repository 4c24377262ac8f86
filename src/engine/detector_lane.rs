//! The lane of cascades and networks, which may be slow without holding up any frame.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::Receiver;
use tokio::sync::oneshot;

use super::device::Hardware;
use super::fair::{FairQueue, Id};
use super::supervisor::Watch;
use crate::analysis::Detect;
use crate::metrics::device::{DeviceMetrics, Lane};
use crate::object::Detection;
use crate::ops::stage::Timeline;
use crate::ops::{Backend, Picture, Result};

/// A stream's wish that a detector look at one of its frames.
pub(super) struct Order {
    pub detector: Id,
    /// Whether the stream stands still until it has the answer, so that gathering would only delay.
    pub is_awaited: bool,
    pub reply: oneshot::Sender<Result<Vec<Detection>>>,
}

pub(super) struct Run<B: Backend> {
    pub order: Order,
    pub picture: Arc<Picture<B>>,
}

/// Each detector has its own queue, so that it can be loaded while the lane runs.
pub(super) struct Resident<B: Backend> {
    // Dropped before the queue, whose CUDA stream a network's session uses.
    pub detect: Box<dyn Detect<B>>,
    pub queue: B,
    pub watch: Watch,
}

pub(super) enum Message<B: Backend> {
    /// Work that has to be done on the lane's own thread.
    Call(Box<dyn FnOnce() + Send>),
    Add(Id, Box<Resident<B>>),
    Remove(Id),
    Run {
        stream: Id,
        priority: u32,
        run: Run<B>,
    },
}

pub(super) struct DetectorLane<H: Hardware> {
    inbox: Receiver<Message<H::Queue>>,
    metrics: DeviceMetrics,
    residents: HashMap<Id, Box<Resident<H::Queue>>>,
    waiting: FairQueue<Run<H::Queue>>,
}

impl<H: Hardware> DetectorLane<H> {
    pub fn new(inbox: Receiver<Message<H::Queue>>, metrics: DeviceMetrics) -> Self {
        Self {
            inbox,
            metrics,
            residents: HashMap::new(),
            waiting: FairQueue::default(),
        }
    }

    /// Runs until nothing can send to it any more.
    pub fn run(mut self) {
        let mut gather_until = Instant::now();
        loop {
            while self.waiting.is_empty() {
                let Ok(message) = self.inbox.recv() else {
                    return;
                };
                self.accept(message);
            }
            while let Ok(message) = self.inbox.recv_deadline(if self.has_room() {
                gather_until
            } else {
                Instant::now()
            }) {
                self.accept(message);
            }
            gather_until = Instant::now() + H::GATHER_PICTURES;
            self.detect();
        }
    }

    /// Whether the next batch is worth filling further.
    fn has_room(&self) -> bool {
        self.waiting.first().is_some_and(|Run { order, .. }| {
            let batch = self
                .residents
                .get(&order.detector)
                .map_or(0, |resident| resident.detect.max_batch());
            !order.is_awaited && self.waiting.len() < batch
        })
    }

    fn accept(&mut self, message: Message<H::Queue>) {
        match message {
            Message::Call(work) => work(),
            Message::Add(id, resident) => drop(self.residents.insert(id, resident)),
            Message::Remove(id) => drop(self.residents.remove(&id)),
            Message::Run {
                stream,
                priority,
                run,
            } => self.waiting.push(stream, priority, run),
        }
    }

    /// Runs one batch of the detector that has waited longest.
    fn detect(&mut self) {
        let Some(id) = self.waiting.first().map(|run| run.order.detector) else {
            return;
        };
        let resident = self.residents.get_mut(&id);
        let most = resident
            .as_ref()
            .map_or(usize::MAX, |resident| resident.detect.max_batch());
        let mut runs = self.waiting.take(most, |run| run.order.detector == id);
        runs.retain(|run| !run.order.reply.is_closed());
        let Some(Resident {
            detect,
            queue,
            watch,
        }) = resident.map(Box::as_mut).filter(|_| !runs.is_empty())
        else {
            return;
        };

        let pictures: Vec<_> = runs.iter().map(|run| run.picture.as_ref()).collect();
        watch.begin();
        let found = watch.end(
            queue
                .enter(detect.stage())
                .and_then(|()| detect.detect(queue, &pictures)),
        );
        self.metrics
            .batch(Lane::Detector, runs.len(), queue.timings());
        // The pictures go first, so that a stream which has its answer finds its copy free.
        let replies: Vec<_> = runs.into_iter().map(|run| run.order.reply).collect();
        match found {
            Ok(found) => replies
                .into_iter()
                .zip(found)
                .for_each(|(reply, found)| drop(reply.send(Ok(found)))),
            Err(error) => replies
                .into_iter()
                .for_each(|reply| drop(reply.send(Err(error.clone())))),
        }
    }
}
