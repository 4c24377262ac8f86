//! The worker of one model on one device. Each has a thread and a low-priority CUDA stream of its
//! own, so a slow model delays neither frames nor other models.

use std::path::Path;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tokio::sync::oneshot;

use super::fair_queue::{FairQueue, StreamId};
use super::watchdog::BatchTimer;
use crate::infer::{
    Detect, Input, ModelFiles, ModelInfo, Purpose, Request, Response, run_requests,
};
use crate::metrics::device::{DeviceMetrics, WorkerKind};
use crate::object::{Detection, DetectorKind};
use crate::ops::stage::Stage;
use crate::ops::{Backend, Error, Result};

pub(super) struct InferenceJob<B: Backend> {
    pub stream: StreamId,
    pub priority: u32,
    pub request: Request<B>,
    /// The stream is blocked until it has the response, so gathering a batch would only delay it.
    pub is_awaited: bool,
    pub reply: oneshot::Sender<Result<Response>>,
}

pub(super) struct InferenceWorker<B: Backend> {
    // Dropped before the queue, whose CUDA stream a network's sessions use.
    model: Box<dyn Detect<B>>,
    queue: B,
    timer: BatchTimer,
    metrics: DeviceMetrics,
}

impl<B: Backend> InferenceWorker<B> {
    /// After a failure, all the device memory that it took is free again.
    pub fn load(
        files: ModelFiles,
        (mut queue, timer): (B, BatchTimer),
        cache: Option<&Path>,
        may_capture_graph: bool,
        metrics: DeviceMetrics,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            model: files.load(&mut queue, cache, Purpose::Streams { may_capture_graph })?,
            queue,
            timer,
            metrics,
        })
    }

    pub fn info(&self) -> &ModelInfo {
        self.model.info()
    }

    /// Runs until the last sender is dropped. A batch that is not full gathers until
    /// `gather_timeout` after the previous one began.
    pub fn run(&mut self, jobs: &Receiver<InferenceJob<B>>, gather_timeout: Duration) {
        let max_batch = self.model.max_batch();
        let mut waiting = FairQueue::default();
        let mut gather_until = Instant::now();
        loop {
            if waiting.is_empty() {
                let Ok(job) = jobs.recv() else {
                    return;
                };
                enqueue(&mut waiting, job);
            }
            loop {
                let is_awaited = waiting.first().is_some_and(|job| job.is_awaited);
                let next = if is_awaited || waiting.slots() >= max_batch {
                    jobs.try_recv().ok()
                } else {
                    jobs.recv_deadline(gather_until).ok()
                };
                let Some(job) = next else {
                    break;
                };
                enqueue(&mut waiting, job);
            }
            gather_until = Instant::now() + gather_timeout;
            self.serve(waiting.take(max_batch));
        }
    }

    fn serve(&mut self, jobs: Vec<InferenceJob<B>>) {
        let (requests, replies): (Vec<_>, Vec<_>) = jobs
            .into_iter()
            .filter(|job| !job.reply.is_closed())
            .map(|job| (job.request, job.reply))
            .unzip();
        let responses = self.respond(&requests);
        // A stream that has its response must find its copy of the frame free for reuse.
        drop(requests);
        for (reply, response) in replies.into_iter().zip(responses) {
            let _ = reply.send(response);
        }
    }

    fn respond(&mut self, requests: &[Request<B>]) -> Vec<Result<Response>> {
        let max_batch = self.model.max_batch();
        run_requests(requests, max_batch, |inputs| self.run_batch(inputs))
    }

    fn run_batch(&mut self, inputs: &[Input<B>]) -> Result<Vec<Vec<Detection>>> {
        let stage = match self.info().kind {
            DetectorKind::Cascade => Stage::Cascade,
            _ => Stage::Network,
        };
        self.timer.begin();
        let began = self.queue.begin_stage(stage);
        let detections = match began.and_then(|()| self.model.detect(&mut self.queue, inputs)) {
            // Work that was queued before the error may still read the frames.
            Err(error) if !matches!(error, Error::Fatal(_)) => self.queue.wait().and(Err(error)),
            detections => detections,
        };
        let detections = self.timer.end(detections);
        self.metrics
            .batch(WorkerKind::Detector, inputs.len(), self.queue.timings());
        detections
    }
}

fn enqueue<B: Backend>(waiting: &mut FairQueue<InferenceJob<B>>, job: InferenceJob<B>) {
    waiting.push(job.stream, job.priority, job.request.regions.len(), job);
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::backend::cpu::Cpu;
    use crate::engine::watchdog::Watchdog;
    use crate::frame::Frame;
    use crate::geometry::{Rect, Size};
    use crate::infer::{Cost, Filter, ModelId};
    use crate::ops::stage::StageTimer;
    use crate::ops::{CommandQueue, DeviceFrame};

    const GOOD: Size = Size::new(64, 64);
    const BAD: Size = Size::new(13, 13);

    /// Fails with its error on any batch that holds an image of the size [`BAD`].
    struct Failing(Error, ModelInfo);

    impl Detect<Cpu> for Failing {
        fn info(&self) -> &ModelInfo {
            &self.1
        }

        fn max_batch(&self) -> usize {
            16
        }

        fn detect(&mut self, _: &mut Cpu, batch: &[Input<Cpu>]) -> Result<Vec<Vec<Detection>>> {
            let is_bad = |input: &Input<Cpu>| input.image.format().unwrap().size == BAD;
            if batch.iter().any(is_bad) {
                return Err(self.0.clone());
            }
            Ok(vec![Vec::new(); batch.len()])
        }
    }

    fn request(size: Size) -> Request<Cpu> {
        let frame = Frame::from_grey(size, vec![0; size.area()]).unwrap();
        let mut loaded = DeviceFrame::default();
        Cpu::default().load(&frame, &mut loaded).unwrap();
        Request {
            model: ModelId(0),
            frame: Arc::new(loaded),
            regions: vec![Rect::covering(size)],
            filter: Arc::new(Filter::single("object".into())),
        }
    }

    #[test]
    fn one_image_fails_alone_unless_the_device_has_failed() {
        for (error, succeeded, is_healthy) in [
            (Error::Refused("bad".into()), [true, false, true], true),
            (Error::OutOfMemory { bytes: 1 }, [true, false, true], true),
            (Error::Fatal("lost".into()), [false; 3], false),
        ] {
            let queue = Cpu::default();
            let watchdog = Watchdog::start(Duration::MAX).unwrap();
            let registry = prometheus::Registry::new();
            let metrics =
                DeviceMetrics::new(&registry, "cpu", "test", None, || unreachable!("no scrape"));
            let info = ModelInfo::built_in(DetectorKind::Network, Cost::default());
            let mut worker = InferenceWorker {
                model: Box::new(Failing(error, info)),
                timer: watchdog.register(queue.probe()),
                queue,
                metrics: metrics.unwrap(),
            };
            let results = worker.respond(&[GOOD, BAD, GOOD].map(request));
            assert!(results.iter().map(Result::is_ok).eq(succeeded));
            assert_eq!(watchdog.is_healthy(), is_healthy);
        }
    }
}
