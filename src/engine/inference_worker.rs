//! The worker of one model on one device. Each has a thread and a low-priority CUDA stream of its
//! own, so a slow model delays neither frames nor other models.

use std::path::Path;
use std::time::{Duration, Instant};

use crossbeam_channel::Receiver;
use tokio::sync::oneshot;

use super::crop_queue::{CropJob, CropQueue, OptionalCrops};
use super::fair_queue::{FairQueue, StreamId};
use super::spare_time::SpareTime;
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
    /// The results of those that are run follow the request's own in the response.
    pub crops: Option<OptionalCrops>,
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
    spare_time: SpareTime,
    crops: CropQueue<B>,
}

impl<B: Backend> InferenceWorker<B> {
    /// After a failure, all the device memory that it took is free again.
    pub fn load(
        files: ModelFiles,
        (mut queue, timer): (B, BatchTimer),
        cache: Option<&Path>,
        metrics: DeviceMetrics,
        spare_time: SpareTime,
    ) -> anyhow::Result<Self> {
        Ok(Self {
            model: files.load(&mut queue, cache, Purpose::Streams)?,
            queue,
            timer,
            metrics,
            spare_time,
            crops: CropQueue::new(),
        })
    }

    pub fn info(&self) -> &ModelInfo {
        self.model.info()
    }

    /// Runs until the last sender is dropped. A batch that is not full gathers until
    /// `gather_timeout` after the previous one began, and optional crops run in the meantime.
    pub fn run(&mut self, jobs: &Receiver<InferenceJob<B>>, gather_timeout: Duration) {
        let max_batch = self.model.max_batch();
        let mut waiting = FairQueue::default();
        let mut gather_until = Instant::now();
        let is_ready = |waiting: &FairQueue<InferenceJob<B>>| {
            waiting.first().is_some_and(|job| job.is_awaited) || waiting.slots() >= max_batch
        };
        loop {
            if waiting.is_empty() && self.crops.is_empty() {
                let Ok(job) = jobs.recv() else {
                    return;
                };
                enqueue(&mut waiting, job);
            }
            loop {
                let next = if is_ready(&waiting) || !self.crops.is_empty() {
                    jobs.try_recv().ok()
                } else {
                    jobs.recv_deadline(gather_until).ok()
                };
                let Some(job) = next else {
                    break;
                };
                enqueue(&mut waiting, job);
            }
            let is_due = !waiting.is_empty() && Instant::now() >= gather_until;
            if is_due || is_ready(&waiting) || self.crops.is_empty() {
                gather_until = Instant::now() + gather_timeout;
                self.serve(waiting.take(max_batch));
            } else {
                self.serve_crops();
            }
            if !self.crops.is_empty() {
                self.crops.shed(Instant::now(), self.spare_time.level());
            }
        }
    }

    fn serve(&mut self, jobs: Vec<InferenceJob<B>>) {
        let (requests, rest): (Vec<_>, Vec<_>) = jobs
            .into_iter()
            .filter(|job| !job.reply.is_closed())
            .map(|job| (job.request, (job.crops, job.priority, job.reply)))
            .unzip();
        let responses = self.respond(&requests);
        let answers = requests.into_iter().zip(responses).zip(rest);
        for ((mut request, response), (crops, priority, reply)) in answers {
            match (response, crops) {
                (Ok(response), Some(OptionalCrops { rects, deadline })) => {
                    request.regions = rects;
                    let job = CropJob {
                        request,
                        deadline,
                        response,
                        reply,
                    };
                    self.crops.push(job, self.spare_time.level(), priority);
                }
                (response, _) => {
                    // A stream that has its response must find its copy of the frame free for reuse.
                    drop(request);
                    let _ = reply.send(response);
                }
            }
        }
    }

    fn serve_crops(&mut self) {
        let requests = self.crops.take(self.model.max_batch());
        let responses = self.respond(&requests);
        drop(requests);
        self.crops.complete(responses);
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
        let time = self.spare_time.spend(self.queue.timings());
        self.crops.record_batch(inputs.len(), time);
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

    /// Takes one image at a time, and reports its width.
    struct Recording(crossbeam_channel::Sender<u32>, ModelInfo);

    impl Detect<Cpu> for Recording {
        fn info(&self) -> &ModelInfo {
            &self.1
        }

        fn max_batch(&self) -> usize {
            1
        }

        fn detect(&mut self, _: &mut Cpu, batch: &[Input<Cpu>]) -> Result<Vec<Vec<Detection>>> {
            self.0.send(batch[0].image.format()?.size.width).unwrap();
            Ok(vec![Vec::new()])
        }
    }

    fn info() -> ModelInfo {
        ModelInfo::built_in(DetectorKind::Network, Cost::default())
    }

    fn worker(model: impl Detect<Cpu> + 'static, watchdog: &Watchdog) -> InferenceWorker<Cpu> {
        let queue = Cpu::default();
        let registry = prometheus::Registry::new();
        let metrics =
            DeviceMetrics::new(&registry, "cpu", "test", None, || unreachable!("no scrape"));
        InferenceWorker {
            model: Box::new(model),
            timer: watchdog.register(queue.probe()),
            queue,
            metrics: metrics.unwrap(),
            spare_time: SpareTime::plenty(),
            crops: CropQueue::new(),
        }
    }

    #[test]
    fn every_whole_frame_runs_before_any_crop_and_late_crops_are_shed() {
        let (sender, jobs) = crossbeam_channel::unbounded();
        let hour = Duration::from_secs(3600);
        let answers = [(0, hour), (1, Duration::ZERO), (2, hour)].map(|(stream, time_left)| {
            let (reply, answer) = oneshot::channel();
            let crops = OptionalCrops {
                rects: vec![Rect::new(0.0, 0.0, 10.0 + stream as f32, 8.0); 2],
                deadline: Instant::now() + time_left,
            };
            let job = InferenceJob {
                stream,
                priority: 1,
                request: request(GOOD),
                crops: Some(crops),
                is_awaited: false,
                reply,
            };
            assert!(sender.send(job).is_ok());
            answer
        });
        drop(sender);
        let (report, widths) = crossbeam_channel::unbounded();
        let watchdog = Watchdog::start(Duration::MAX).unwrap();
        worker(Recording(report, info()), &watchdog).run(&jobs, Duration::ZERO);
        assert_eq!(Vec::from_iter(widths), [64, 64, 64, 10, 10, 12, 12]);
        let results = answers.map(|mut answer| answer.try_recv().unwrap().unwrap().len());
        assert_eq!(results, [3, 1, 3]);
    }

    #[test]
    fn one_image_fails_alone_unless_the_device_has_failed() {
        for (error, succeeded, is_healthy) in [
            (Error::Refused("bad".into()), [true, false, true], true),
            (Error::OutOfMemory { bytes: 1 }, [true, false, true], true),
            (Error::Fatal("lost".into()), [false; 3], false),
        ] {
            let watchdog = Watchdog::start(Duration::MAX).unwrap();
            let mut worker = worker(Failing(error, info()), &watchdog);
            let results = worker.respond(&[GOOD, BAD, GOOD].map(request));
            assert!(results.iter().map(Result::is_ok).eq(succeeded));
            assert_eq!(watchdog.is_healthy(), is_healthy);
        }
    }
}
