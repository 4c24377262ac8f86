//! The worker of one classifier's network, or of one embedding model, on one device. It runs views of
//! all cameras in batches, on a low-priority CUDA stream, in the time that [`ViewBudget`] allows.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use image::RgbImage;
use tokio::sync::oneshot;

use super::spare_time::SpareTime;
use super::view_pool::{PooledImage, View, shrunk};
use super::view_queue::{Urgency, ViewBudget, ViewQueue};
use super::watchdog::BatchTimer;
use crate::geometry::Size;
use crate::infer::ImageModel;
use crate::log_throttle::LogThrottle;
use crate::metrics::device::{DeviceMetrics, WorkerKind};
use crate::metrics::views::ShedReason;
use crate::ops::stage::Stage;
use crate::ops::view::{Job, Pixel, ViewFrame};
use crate::ops::{Backend, Buffer, Error, Image, Result};
use crate::sync::lock;

/// How often views that wait for the device's time ask for it again.
const BUDGET_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct ViewRequest {
    pub view: View,
    pub urgency: Urgency,
    /// That of its stream.
    pub priority: u32,
    /// The longest side of a thumbnail of the view, if one is wanted.
    pub thumbnail_side: Option<u32>,
}

pub struct ViewOutput {
    /// An embedding, or the probability of each class.
    pub values: Vec<f32>,
    pub thumbnail: Option<RgbImage>,
}

/// The reply of a view that is shed is dropped.
pub(super) type ImageJob = (ViewRequest, oneshot::Sender<ViewOutput>);

/// What the image workers of one device share.
#[derive(Clone)]
pub(super) struct ImageServices {
    pub metrics: DeviceMetrics,
    pub spare_time: SpareTime,
    pub budget: Arc<Mutex<ViewBudget>>,
}

pub(super) struct ImageWorker<B: Backend> {
    // Dropped before the queue, whose CUDA stream its sessions use.
    model: ImageModel<B>,
    /// Where thumbnails are scaled, for as many as one batch has had.
    canvases: Vec<Buffer<B, Pixel>>,
    queue: B,
    timer: BatchTimer,
    services: ImageServices,
    waiting: ViewQueue<ImageJob>,
    warnings: LogThrottle,
}

impl<B: Backend> ImageWorker<B> {
    /// `model` was loaded with `queue`, on this thread.
    pub fn new(
        model: ImageModel<B>,
        (queue, timer): (B, BatchTimer),
        services: ImageServices,
    ) -> Self {
        Self {
            model,
            canvases: Vec::new(),
            queue,
            timer,
            services,
            waiting: ViewQueue::new(),
            warnings: LogThrottle::per_minute(),
        }
    }

    /// Runs until the sender is dropped. A batch that is not full gathers until `gather_timeout`
    /// after the previous one began.
    pub fn run(mut self, jobs: &Receiver<ImageJob>, gather_timeout: Duration) {
        let (mut gather_until, mut blocked_until) = (Instant::now(), Instant::now());
        loop {
            let is_full = self.waiting.len() >= self.model.max_batch();
            let received = match self.waiting.urgency() {
                None => jobs.recv().map_err(RecvTimeoutError::from),
                Some(Urgency::Last | Urgency::Offline) => jobs.recv_timeout(Duration::ZERO),
                Some(_) if is_full => jobs.recv_deadline(blocked_until),
                Some(_) => jobs.recv_deadline(blocked_until.max(gather_until)),
            };
            let now = Instant::now();
            match received {
                Ok(job) => self.waiting.push(now, job.0.urgency, job.0.priority, job),
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    if self.serve_if_allowed(now) {
                        gather_until = now + gather_timeout;
                    } else {
                        blocked_until = now + BUDGET_POLL_INTERVAL;
                    }
                }
            }
        }
    }

    fn serve_if_allowed(&mut self, now: Instant) -> bool {
        let stale = self.waiting.shed(now);
        let metrics = &self.services.metrics.views;
        metrics.shed(ShedReason::Stale, stale.len());
        let level = self.services.spare_time.level();
        let urgency = self.waiting.urgency().unwrap_or(Urgency::Low);
        if !lock(&self.services.budget).allows(now, level, urgency) {
            return false;
        }
        let mut jobs = self.waiting.take(self.model.max_batch());
        let abandoned = jobs.extract_if(.., |(_, reply)| reply.is_closed()).count();
        metrics.shed(ShedReason::Stale, abandoned);
        let (requests, replies): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        if !requests.is_empty() {
            let work = self.serve(requests, replies);
            lock(&self.services.budget).spend(Instant::now(), level, work);
        }
        true
    }

    /// Returns the device's time for the model.
    fn serve(
        &mut self,
        requests: Vec<ViewRequest>,
        replies: Vec<oneshot::Sender<ViewOutput>>,
    ) -> Duration {
        let mut work = Duration::ZERO;
        self.timer.begin();
        let outputs = match self.run_batch(&requests, &mut work) {
            // Work that was queued before the error may still read the views.
            Err(error) if !matches!(error, Error::Fatal(_)) => self.queue.wait().and(Err(error)),
            outputs => outputs,
        };
        drop(requests);
        let metrics = &self.services.metrics.views;
        match self.timer.end(outputs) {
            Ok(outputs) => {
                metrics.runs.inc_by(outputs.len() as u64);
                for (reply, output) in replies.into_iter().zip(outputs) {
                    let _ = reply.send(output);
                }
            }
            Err(error) => {
                metrics.shed(ShedReason::Failed, replies.len());
                if self.warnings.allows() {
                    tracing::warn!(
                        "a model failed on a batch of views: {error}; \
                         this is logged at most once a minute"
                    );
                }
            }
        }
        work
    }

    fn run_batch(
        &mut self,
        requests: &[ViewRequest],
        work: &mut Duration,
    ) -> Result<Vec<ViewOutput>> {
        let views = requests.iter().map(|request| frame_of(&request.view));
        let views: Vec<ViewFrame<B>> = views.collect::<Result<_>>()?;
        let frames: Vec<_> = views.iter().map(|view| &**view).collect();
        self.queue.begin_stage(Stage::Views)?;
        let vectors = self.model.run(&mut self.queue, &frames)?;
        let (services, timings) = (&self.services, self.queue.timings());
        services
            .metrics
            .batch(WorkerKind::View, views.len(), timings);
        *work = services.spare_time.spend(timings);

        let mut outputs: Vec<_> = vectors
            .into_iter()
            .map(|values| ViewOutput {
                values,
                thumbnail: None,
            })
            .collect();
        self.add_thumbnails(requests, &views, &mut outputs)?;
        Ok(outputs)
    }

    fn add_thumbnails(
        &mut self,
        requests: &[ViewRequest],
        views: &[ViewFrame<B>],
        outputs: &mut [ViewOutput],
    ) -> Result<()> {
        let mut scaled = Vec::new();
        for (index, (request, view)) in requests.iter().zip(views).enumerate() {
            if let Some(side) = request.thumbnail_side {
                scaled.push((index, self.canvas(view.format()?.size, side)?));
            }
        }
        if scaled.is_empty() {
            return Ok(());
        }
        let jobs = scaled.iter_mut().map(|(index, view)| Job {
            region: &views[*index],
            view,
        });
        self.queue.cut_views(jobs)?;
        let mut readbacks = Vec::new();
        for (_, image) in &scaled {
            readbacks.push(self.queue.read(image.buffer(), image.size().area())?);
        }
        self.queue.wait()?;
        for ((index, image), readback) in scaled.into_iter().zip(readbacks) {
            let Size { width, height } = image.size();
            let bytes = self.queue.fetch(&readback).as_flattened().to_vec();
            outputs[index].thumbnail = RgbImage::from_raw(width, height, bytes);
            self.canvases.push(image.buffer);
        }
        Ok(())
    }

    /// An image for a view of the size `view`, scaled down to fit a square of `side`.
    fn canvas(&mut self, view: Size, side: u32) -> Result<Image<B, Pixel>> {
        let area = Size::new(side, side).area();
        let reused = self.canvases.pop().filter(|one| one.capacity() >= area);
        let buffer = reused.map_or_else(|| self.queue.zeroed(area), Ok)?;
        // The half keeps the longer side from being rounded down.
        let scale = (f64::from(side) + 0.5) / f64::from(view.width.max(view.height));
        let size = shrunk(view, scale);
        Image::new(buffer, size, size.width as usize)
    }
}

fn frame_of<B: Backend>(view: &View) -> Result<ViewFrame<'_, B>> {
    let pooled = view.image.downcast_ref::<PooledImage<B>>();
    let pooled = pooled.ok_or_else(|| Error::Refused("the view is of another back end".into()))?;
    pooled.image().as_frame()
}
