//! The lane of cascades and networks, which may be slow without holding up any frame.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use crossbeam_channel::Receiver;
use tokio::sync::oneshot;

use super::device::Hardware;
use super::fair_queue::{FairQueue, Id};
use super::watchdog::BatchTimer;
use crate::analysis::Detect;
use crate::metrics::device::{DeviceMetrics, WorkerKind};
use crate::object::Detection;
use crate::ops::{Backend, DeviceFrame, Error, Result};

/// A stream's wish that a detector look at one of its frames.
pub(super) struct InferenceRequest {
    pub detector: Id,
    /// Whether the stream stands still until it has the answer, so that gathering would only delay.
    pub is_awaited: bool,
    pub reply: oneshot::Sender<Result<Vec<Detection>>>,
}

pub(super) struct PendingInference<B: Backend> {
    pub request: InferenceRequest,
    pub frame: Arc<DeviceFrame<B>>,
}

/// Each detector has its own queue, so that it can be loaded while the lane runs.
pub(super) struct LoadedModel<B: Backend> {
    // Dropped before the queue, whose CUDA stream a network's session uses.
    pub detect: Box<dyn Detect<B>>,
    pub queue: B,
    pub timer: BatchTimer,
}

impl<B: Backend> LoadedModel<B> {
    /// One result for each picture. A batch that fails is run again one picture at a time, so that
    /// one camera's picture cannot cost the others their results.
    fn detect_each(
        &mut self,
        frames: &[&DeviceFrame<B>],
        metrics: &DeviceMetrics,
    ) -> Vec<Result<Vec<Detection>>> {
        match self.detect_batch(frames, metrics) {
            Ok(found) => found.into_iter().map(Ok).collect(),
            Err(error) if frames.len() == 1 || matches!(error, Error::Fatal(_)) => {
                vec![Err(error); frames.len()]
            }
            Err(_) => frames
                .chunks(1)
                .flat_map(|frame| self.detect_each(frame, metrics))
                .collect(),
        }
    }

    fn detect_batch(
        &mut self,
        frames: &[&DeviceFrame<B>],
        metrics: &DeviceMetrics,
    ) -> Result<Vec<Vec<Detection>>> {
        self.timer.begin();
        let entered = self.queue.begin_stage(self.detect.stage());
        let found = match entered.and_then(|()| self.detect.detect(&mut self.queue, frames)) {
            // Work that was queued before the error may still read the pictures.
            Err(error) if !matches!(error, Error::Fatal(_)) => self.queue.wait().and(Err(error)),
            found => found,
        };
        let found = self.timer.end(found);
        metrics.batch(WorkerKind::Detector, frames.len(), self.queue.timings());
        found
    }
}

pub(super) enum Message<B: Backend> {
    /// Work that has to be done on the lane's own thread.
    Call(Box<dyn FnOnce() + Send>),
    Add(Id, Box<LoadedModel<B>>),
    Remove(Id),
    PendingInference {
        stream: Id,
        priority: u32,
        run: PendingInference<B>,
    },
}

pub(super) struct DetectorWorker<H: Hardware> {
    receiver: Receiver<Message<H::CommandQueue>>,
    metrics: DeviceMetrics,
    models: HashMap<Id, Box<LoadedModel<H::CommandQueue>>>,
    waiting: FairQueue<PendingInference<H::CommandQueue>>,
}

impl<H: Hardware> DetectorWorker<H> {
    pub fn new(receiver: Receiver<Message<H::CommandQueue>>, metrics: DeviceMetrics) -> Self {
        Self {
            receiver,
            metrics,
            models: HashMap::new(),
            waiting: FairQueue::default(),
        }
    }

    /// Runs until nothing can send to it any more.
    pub fn run(mut self) {
        let mut gather_until = Instant::now();
        loop {
            while self.waiting.is_empty() {
                let Ok(message) = self.receiver.recv() else {
                    return;
                };
                self.accept(message);
            }
            while let Ok(message) = self.receiver.recv_deadline(if self.batch_has_space() {
                gather_until
            } else {
                Instant::now()
            }) {
                self.accept(message);
            }
            gather_until = Instant::now() + H::DETECTOR_GATHER_TIMEOUT;
            self.detect();
        }
    }

    /// Whether the next batch is worth filling further.
    fn batch_has_space(&self) -> bool {
        self.waiting
            .first()
            .is_some_and(|PendingInference { request, .. }| {
                let batch = self
                    .models
                    .get(&request.detector)
                    .map_or(0, |model| model.detect.max_batch());
                !request.is_awaited && self.waiting.len() < batch
            })
    }

    fn accept(&mut self, message: Message<H::CommandQueue>) {
        match message {
            Message::Call(work) => work(),
            Message::Add(id, model) => drop(self.models.insert(id, model)),
            Message::Remove(id) => drop(self.models.remove(&id)),
            Message::PendingInference {
                stream,
                priority,
                run,
            } => self.waiting.push(stream, priority, run),
        }
    }

    /// Runs one batch of the detector that has waited longest.
    fn detect(&mut self) {
        let Some(id) = self.waiting.first().map(|run| run.request.detector) else {
            return;
        };
        let model = self.models.get_mut(&id);
        let max = model
            .as_ref()
            .map_or(usize::MAX, |model| model.detect.max_batch());
        let mut runs = self.waiting.take(max, |run| run.request.detector == id);
        runs.retain(|run| !run.request.reply.is_closed());
        let Some(model) = model.filter(|_| !runs.is_empty()) else {
            return;
        };

        let frames: Vec<_> = runs.iter().map(|run| run.frame.as_ref()).collect();
        let results = model.detect_each(&frames, &self.metrics);
        // The pictures go first, so that a stream which has its answer finds its copy free.
        let replies: Vec<_> = runs.into_iter().map(|run| run.request.reply).collect();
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
    use crate::engine::watchdog::Watchdog;
    use crate::frame::Frame;
    use crate::geometry::Size;
    use crate::ops::CommandQueue;
    use crate::ops::stage::{Stage, StageTimer};

    /// Fails with its error on any batch that holds an empty picture.
    struct Failing(Error);

    impl Detect<Cpu> for Failing {
        fn stage(&self) -> Stage {
            Stage::Network
        }

        fn max_batch(&self) -> usize {
            16
        }

        fn detect(
            &mut self,
            _: &mut Cpu,
            batch: &[&DeviceFrame<Cpu>],
        ) -> Result<Vec<Vec<Detection>>> {
            if batch.iter().any(|frame| frame.format().is_err()) {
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
            let (mut queue, mut good, bad) = (
                Cpu::default(),
                DeviceFrame::default(),
                DeviceFrame::default(),
            );
            let frame = Frame::from_grey(Size::new(64, 64), vec![0; 64 * 64]).unwrap();
            queue.load(&frame, &mut good).unwrap();
            let watchdog = Watchdog::start(Duration::MAX).unwrap();
            let mut model = LoadedModel {
                detect: Box::new(Failing(error)),
                timer: watchdog.register(queue.probe()),
                queue,
            };
            let registry = prometheus::Registry::new();
            let metrics =
                DeviceMetrics::new(&registry, "cpu", "test", None, || unreachable!("no scrape"));
            let results = model.detect_each(&[&good, &bad, &good], &metrics.unwrap());
            assert!(results.iter().map(Result::is_ok).eq(succeeded));
            assert_eq!(watchdog.is_healthy(), is_healthy);
        }
    }
}
