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
use crate::ops::{Backend, Error, Picture, Result};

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

impl<B: Backend> Resident<B> {
    /// One result for each picture. A batch that fails is run again one picture at a time, so that
    /// one camera's picture cannot cost the others their results.
    fn detect_each(
        &mut self,
        pictures: &[&Picture<B>],
        metrics: &DeviceMetrics,
    ) -> Vec<Result<Vec<Detection>>> {
        match self.detect_batch(pictures, metrics) {
            Ok(found) => found.into_iter().map(Ok).collect(),
            Err(error) if pictures.len() == 1 || matches!(error, Error::Fatal(_)) => {
                vec![Err(error); pictures.len()]
            }
            Err(_) => pictures
                .chunks(1)
                .flat_map(|picture| self.detect_each(picture, metrics))
                .collect(),
        }
    }

    fn detect_batch(
        &mut self,
        pictures: &[&Picture<B>],
        metrics: &DeviceMetrics,
    ) -> Result<Vec<Vec<Detection>>> {
        self.watch.begin();
        let entered = self.queue.enter(self.detect.stage());
        let found = match entered.and_then(|()| self.detect.detect(&mut self.queue, pictures)) {
            // Work that was queued before the error may still read the pictures.
            Err(error) if !matches!(error, Error::Fatal(_)) => self.queue.wait().and(Err(error)),
            found => found,
        };
        let found = self.watch.end(found);
        metrics.batch(Lane::Detector, pictures.len(), self.queue.timings());
        found
    }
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
        let Some(resident) = resident.filter(|_| !runs.is_empty()) else {
            return;
        };

        let pictures: Vec<_> = runs.iter().map(|run| run.picture.as_ref()).collect();
        let results = resident.detect_each(&pictures, &self.metrics);
        // The pictures go first, so that a stream which has its answer finds its copy free.
        let replies: Vec<_> = runs.into_iter().map(|run| run.order.reply).collect();
        for (reply, result) in replies.into_iter().zip(results) {
            let _ = reply.send(result);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::backend::cpu::Cpu;
    use crate::engine::supervisor::Supervisor;
    use crate::frame::Frame;
    use crate::geometry::Size;
    use crate::ops::Queue;
    use crate::ops::stage::{Stage, Timeline};

    /// Fails with its error on any batch that holds an empty picture.
    struct Failing(Error);

    impl Detect<Cpu> for Failing {
        fn stage(&self) -> Stage {
            Stage::Network
        }

        fn max_batch(&self) -> usize {
            16
        }

        fn detect(&mut self, _: &mut Cpu, batch: &[&Picture<Cpu>]) -> Result<Vec<Vec<Detection>>> {
            if batch.iter().any(|picture| picture.format().is_err()) {
                return Err(self.0.clone());
            }
            Ok(vec![Vec::new(); batch.len()])
        }
    }

    #[test]
    fn one_picture_fails_alone_unless_the_device_has_failed() {
        for (error, succeeded, is_healthy) in [
            (Error::Refused("bad".into()), [true, false, true], true),
            (Error::OutOfMemory { bytes: 1 }, [true, false, true], true),
            (Error::Fatal("lost".into()), [false; 3], false),
        ] {
            let (mut queue, mut good, bad) =
                (Cpu::default(), Picture::default(), Picture::default());
            let frame = Frame::from_grey(Size::new(64, 64), vec![0; 64 * 64]).unwrap();
            queue.load(&frame, &mut good).unwrap();
            let supervisor = Supervisor::start(Duration::MAX).unwrap();
            let mut resident = Resident {
                detect: Box::new(Failing(error)),
                watch: supervisor.watch(queue.probe()),
                queue,
            };
            let registry = prometheus::Registry::new();
            let metrics =
                DeviceMetrics::new(&registry, "cpu", "test", None, || unreachable!("no scrape"));
            let results = resident.detect_each(&[&good, &bad, &good], &metrics.unwrap());
            assert!(results.iter().map(Result::is_ok).eq(succeeded));
            assert_eq!(supervisor.is_healthy(), is_healthy);
        }
    }
}
