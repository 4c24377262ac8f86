//! The worker that cuts a device's views from the frames that detectors saw, in batches across
//! cameras, on a low-priority CUDA stream. It never waits for a model, so it frees those frames soon.

use std::sync::Arc;
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError};
use tokio::sync::oneshot;

use super::view_pool::{PooledImage, View, ViewPool};
use super::watchdog::BatchTimer;
use crate::geometry::Rect;
use crate::metrics::device::DeviceMetrics;
use crate::metrics::views::ShedReason;
use crate::ops::stage::Stage;
use crate::ops::view::{Detail, Job};
use crate::ops::{Backend, Buffer, Crop, DeviceFrame, Error, Result};

const MAX_BATCH: usize = 256;
/// How often a worker without jobs looks for memory to free. A busy one keeps it, since freeing each
/// buffer waits for the whole device.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);

/// The views that are wanted of one frame. The reply of one that is shed is dropped.
pub(super) struct CutRequest {
    pub gpu_index: usize,
    pub views: Vec<(Rect, oneshot::Sender<View>)>,
}

/// The channel of these has no bound of its own, since a camera has one at a time.
pub(super) struct CutJob<B: Backend> {
    pub frame: Arc<DeviceFrame<B>>,
    pub request: CutRequest,
}

struct Cut<'a, B: Backend> {
    crop: Crop<'a, B>,
    image: PooledImage<B>,
    gpu_index: usize,
    reply: oneshot::Sender<View>,
}

pub(super) struct ViewWorker<B: Backend> {
    pool: ViewPool<B>,
    details: Buffer<B, Detail>,
    queue: B,
    timer: BatchTimer,
    metrics: DeviceMetrics,
}

impl<B: Backend> ViewWorker<B> {
    pub fn new((mut queue, timer): (B, BatchTimer), metrics: DeviceMetrics) -> Result<Self> {
        Ok(Self {
            pool: ViewPool::new(),
            details: queue.zeroed(MAX_BATCH)?,
            queue,
            timer,
            metrics,
        })
    }

    /// Runs until the sender is dropped. A batch gathers until `gather_timeout` after the previous
    /// one began.
    pub fn run(mut self, jobs: &Receiver<CutJob<B>>, gather_timeout: Duration) {
        let mut gather_until = Instant::now();
        loop {
            match jobs.recv_timeout(TRIM_INTERVAL) {
                Ok(first) => {
                    let more = std::iter::from_fn(|| jobs.recv_deadline(gather_until).ok());
                    let batch = std::iter::once(first).chain(more).take(MAX_BATCH).collect();
                    gather_until = Instant::now() + gather_timeout;
                    self.serve(batch);
                }
                Err(RecvTimeoutError::Timeout) => {
                    self.queue.trim();
                    self.pool.trim();
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn serve(&mut self, jobs: Vec<CutJob<B>>) {
        let jobs = jobs.into_iter().map(|job| (job.frame, job.request));
        let (frames, requests): (Vec<_>, Vec<_>) = jobs.unzip();
        let mut cuts = Vec::new();
        for (frame, CutRequest { gpu_index, views }) in frames.iter().zip(requests) {
            for (rect, reply) in views {
                let prepared = frame.crop(rect).and_then(|crop| {
                    let image = self.pool.take(&mut self.queue, crop.format()?.size)?;
                    Ok((crop, image))
                });
                match self.timer.report_if_fatal(prepared) {
                    Ok((crop, image)) => cuts.push(Cut {
                        crop,
                        image,
                        gpu_index,
                        reply,
                    }),
                    Err(error) => self.count_failure(&error, 1),
                }
            }
        }
        while !cuts.is_empty() {
            let mut batch = cuts.split_off(cuts.len().saturating_sub(MAX_BATCH));
            match self.cut(&mut batch) {
                Ok(details) => {
                    self.metrics.views.cut.inc_by(batch.len() as u64);
                    for (cut, detail) in batch.into_iter().zip(details) {
                        cut.reply(detail);
                    }
                }
                Err(error) => self.count_failure(&error, batch.len()),
            }
        }
    }

    fn cut(&mut self, cuts: &mut [Cut<B>]) -> Result<Vec<Detail>> {
        self.timer.begin();
        let queued = self.queue.begin_stage(Stage::Views).and_then(|()| {
            self.queue.cut_views(cuts.iter_mut().map(|cut| Job {
                region: &cut.crop,
                view: cut.image.image_mut(),
            }))?;
            let views: Vec<_> = cuts.iter().map(|cut| cut.image.image()).collect();
            self.queue.measure_detail(&views, &mut self.details)?;
            self.queue.read(&self.details, cuts.len())
        });
        let details = self.timer.end(self.queue.wait().and(queued))?;
        self.metrics.stages(self.queue.timings());
        Ok(self.queue.fetch(&details).to_vec())
    }

    fn count_failure(&self, error: &Error, views: usize) {
        let reason = match error {
            Error::OutOfMemory { .. } => ShedReason::Memory,
            _ => ShedReason::Failed,
        };
        self.metrics.views.shed(reason, views);
    }
}

impl<B: Backend> Cut<'_, B> {
    fn reply(self, detail: Detail) {
        let view = View {
            sharpness: detail.sharpness(self.image.image().size().area()),
            region: self.crop.rect(),
            gpu_index: self.gpu_index,
            image: Arc::new(self.image),
        };
        let _ = self.reply.send(view);
    }
}
