//! The crops of live streams that wait for a model. They run only while no whole frame is ready,
//! and are shed if there is no [spare time](super::spare_time) or their run's deadline is near.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use crate::geometry::Rect;
use crate::infer::{MAX_CROPS, Request, Response};
use crate::ops::{CommandQueue, Error, Result};

/// A batch of crops delays the whole frames that arrive meanwhile, so it is kept to about this
/// time, or to one crop.
const MAX_BATCH_TIME: Duration = Duration::from_millis(5);

/// The crops that a run would like besides its whole frame.
pub(super) struct OptionalCrops {
    /// Most urgent first.
    pub rects: Vec<Rect>,
    /// When the run must be answered, with the crops that have been run by then.
    pub deadline: Instant,
}

/// A run whose whole frame has its result.
pub(super) struct CropJob<Q: CommandQueue> {
    /// Its regions are the crops that are still to run.
    pub request: Request<Q>,
    pub deadline: Instant,
    pub response: Response,
    pub reply: oneshot::Sender<Result<Response>>,
}

impl<Q: CommandQueue> CropJob<Q> {
    fn finish(self) {
        // A stream that has its response must find its copy of the frame free for reuse.
        drop(self.request);
        let _ = self.reply.send(Ok(self.response));
    }
}

pub(super) struct CropQueue<Q: CommandQueue> {
    /// Oldest first. A stream has one run of a detector pending at most, which bounds this.
    jobs: VecDeque<CropJob<Q>>,
    /// A moving average of the model's time for one image.
    image_time: Option<Duration>,
    /// From 0 to 1. It rounds fractions of a crop up or down.
    dither: f32,
}

impl<Q: CommandQueue> CropQueue<Q> {
    pub fn new() -> Self {
        Self {
            jobs: VecDeque::new(),
            image_time: None,
            dither: 0.0,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.jobs.is_empty()
    }

    /// Notes that the model took `time` for a batch of whole frames or of crops.
    pub fn record_batch(&mut self, images: usize, time: Duration) {
        let latest = time / images.max(1) as u32;
        let average = self.image_time.unwrap_or(latest);
        self.image_time = Some((average * 3 + latest) / 4);
    }

    /// Queues as many of the job's crops as its share of the spare time allows. `level` is
    /// [`SpareTime::level`](super::spare_time::SpareTime::level).
    pub fn push(&mut self, mut job: CropJob<Q>, level: f32, priority: u32) {
        // Steps of the golden ratio give every stream the same mean, whatever their order.
        self.dither = (self.dither + 0.618_034).fract();
        let share = MAX_CROPS as f32 * level * priority as f32;
        job.request.regions.truncate((share + self.dither) as usize);
        if job.request.regions.is_empty() {
            job.finish();
        } else {
            self.jobs.push_back(job);
        }
    }

    /// Answers the jobs that have no time left for a crop, or all if there is no spare time.
    pub fn shed(&mut self, now: Instant, level: f32) {
        let earliest_end = now + self.image_time.unwrap_or_default();
        for job in std::mem::take(&mut self.jobs) {
            if level > 0.0 && earliest_end <= job.deadline && !job.reply.is_closed() {
                self.jobs.push_back(job);
            } else {
                job.finish();
            }
        }
    }

    /// The next batch: one request for each of the oldest jobs. [`Self::complete`] must follow.
    pub fn take(&mut self, max_batch: usize) -> Vec<Request<Q>> {
        let in_time = MAX_BATCH_TIME.div_duration_f32(self.image_time.unwrap_or_default());
        let mut room = (in_time as usize).clamp(1, max_batch);
        let mut requests = Vec::new();
        for CropJob { request, .. } in &mut self.jobs {
            if room == 0 {
                break;
            }
            let count = room.min(request.regions.len());
            room -= count;
            requests.push(Request {
                model: request.model,
                frame: request.frame.clone(),
                regions: request.regions.drain(..count).collect(),
                filter: request.filter.clone(),
            });
        }
        requests
    }

    /// Takes the responses to a batch, and answers the jobs that are done. A crop that fails costs
    /// its run only the remaining crops, unless the device has failed.
    pub fn complete(&mut self, responses: Vec<Result<Response>>) {
        let served: Vec<_> = self.jobs.drain(..responses.len()).collect();
        for (mut job, response) in served.into_iter().zip(responses) {
            match response {
                Ok(results) => job.response.extend(results),
                Err(error @ Error::Fatal(_)) => {
                    let _ = job.reply.send(Err(error));
                    continue;
                }
                Err(_) => job.request.regions.clear(),
            }
            if job.request.regions.is_empty() {
                job.finish();
            } else {
                self.jobs.push_front(job);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::backend::cpu::Cpu;
    use crate::infer::{Filter, ModelId, RegionResult};

    const SECOND: Duration = Duration::from_secs(1);

    type Answer = oneshot::Receiver<Result<Response>>;

    /// Queues a run that wants its whole budget. A crop's `x` is its rank.
    fn push(queue: &mut CropQueue<Cpu>, deadline: Instant, level: f32, priority: u32) -> Answer {
        let (reply, answer) = oneshot::channel();
        let crop = |rank| Rect::new(rank as f32, 0.0, 1.0, 1.0);
        let job = CropJob {
            request: Request {
                model: ModelId(0),
                frame: Arc::default(),
                regions: (0..MAX_CROPS).map(crop).collect(),
                filter: Arc::new(Filter::single("object".into())),
            },
            deadline,
            response: Vec::new(),
            reply,
        };
        queue.push(job, level, priority);
        answer
    }

    /// Runs one batch, and returns its size.
    fn serve(queue: &mut CropQueue<Cpu>, max_batch: usize) -> usize {
        let requests = queue.take(max_batch);
        let result = |&region: &Rect| RegionResult {
            region,
            detections: Vec::new(),
        };
        let respond = |request: &Request<Cpu>| Ok(request.regions.iter().map(result).collect());
        queue.complete(requests.iter().map(respond).collect());
        requests.iter().map(|request| request.regions.len()).sum()
    }

    fn ranks(answer: &mut Answer) -> Vec<usize> {
        let response = answer.try_recv().unwrap().unwrap();
        response.iter().map(|one| one.region.x as usize).collect()
    }

    #[test]
    fn streams_share_half_a_crop_a_run_by_priority() {
        let mut queue = CropQueue::new();
        let mut crops = [0; 4];
        for _ in 0..200 {
            for (stream, priority) in [1, 1, 1, 3].into_iter().enumerate() {
                let mut answer = push(&mut queue, Instant::now(), 0.5 / 8.0, priority);
                serve(&mut queue, 16);
                crops[stream] += ranks(&mut answer).len();
            }
        }
        for (crops, expected) in crops.into_iter().zip([100, 100, 100, 300]) {
            assert!(crops.abs_diff(expected) <= 5, "{crops}");
        }
    }

    #[test]
    fn without_spare_time_a_run_is_answered_at_once() {
        let (mut queue, now) = (CropQueue::new(), Instant::now());
        assert!(ranks(&mut push(&mut queue, now + SECOND, 0.0, 100)).is_empty());
        let mut answer = push(&mut queue, now + SECOND, 1.0, 1);
        serve(&mut queue, 3);
        queue.shed(now, 0.0);
        assert_eq!(ranks(&mut answer), [0, 1, 2]);
    }

    #[test]
    fn a_slow_model_runs_one_crop_at_a_time_and_none_past_the_deadline() {
        let (mut queue, now) = (CropQueue::new(), Instant::now());
        queue.record_batch(2, SECOND * 8 / 10);
        let mut answer = push(&mut queue, now + SECOND, 1.0, 1);
        for tenths in [0, 4] {
            queue.shed(now + SECOND * tenths / 10, 1.0);
            assert_eq!(serve(&mut queue, 16), 1);
        }
        queue.shed(now + SECOND * 8 / 10, 1.0);
        assert_eq!(ranks(&mut answer), [0, 1]);
    }

    #[test]
    fn runs_share_batches_and_a_failed_crop_loses_no_earlier_result() {
        let (mut queue, now) = (CropQueue::new(), Instant::now());
        let mut answers = [(); 3].map(|()| push(&mut queue, now, 1.0, 1));
        assert_eq!(serve(&mut queue, 10), 10);
        assert_eq!(ranks(&mut answers[0]).len(), MAX_CROPS);
        assert_eq!(queue.take(7).len(), 2);
        let errors = [Error::Refused("bad".into()), Error::Fatal("lost".into())];
        queue.complete(errors.map(Err).into());
        assert_eq!(ranks(&mut answers[1]), [0, 1]);
        assert!(answers[2].try_recv().unwrap().is_err());
        assert!(queue.is_empty());
    }
}
