//! The detector runs of one stream: which are due, which are pending, and what became of them.

use std::time::{Duration, Instant};

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::crop_queue::OptionalCrops;
use super::detector::Detector;
use super::frame_worker::InferenceRequest;
use super::schedule::{Conditions, Schedule};
use crate::analysis::settings::Pacing;
use crate::geometry::{Rect, Size};
use crate::infer::{CropPlan, CropPlanner, RegionDetection, Response};
use crate::metrics::detector::SkipReason;
use crate::object::{MAX_OBJECTS, Statistics};
use crate::ops::{Error, Result};

/// Containers round timestamps, so a frame this close to the lag has reached it.
const LAG_TOLERANCE: Duration = Duration::from_millis(1);

/// Live, crops may delay a run's result by this much, and by half the detector's period at most.
const MAX_CROP_DELAY: Duration = Duration::from_millis(250);

/// While a stream catches up, a result that is this old in video time is waited for, since the
/// frames come faster than in real time. The wait never slows them below this multiple of it.
const CATCH_UP_LAG: Duration = Duration::from_millis(100);
const MIN_CATCH_UP_SPEED: u32 = 2;

/// Identifies a frame of a stream.
#[derive(Clone, Copy)]
pub(super) struct FrameStamp {
    /// Counted from the analyser's last reset.
    pub number: u64,
    /// Video time.
    pub time: Duration,
    pub size: Size,
    /// When its analysis began. Video time alone hides a stall if the camera's clock stalls too.
    pub began: Instant,
}

/// What the detectors do with one frame. A detector is named by its index in the stream's list.
#[derive(Default)]
pub(super) struct DueRuns {
    pub inferences: Vec<InferenceRequest>,
    pub motion: Vec<usize>,
    /// Skipped because nothing has moved.
    pub unchanged: Vec<usize>,
}

struct PendingRun {
    detector: usize,
    frame: FrameStamp,
    crops: Option<CropPlan>,
    response: oneshot::Receiver<Result<Response>>,
}

/// The result of a cascade or a network, in the pixels of the frame that it saw.
pub(super) struct CompletedRun {
    pub detector: usize,
    pub frame: FrameStamp,
    pub regions: Vec<Rect>,
    pub detections: Vec<RegionDetection>,
}

/// The detector runs of one stream that failed.
#[derive(Clone, Debug, thiserror::Error)]
#[error(
    "{count} detector runs failed, so objects may be missing; \
     the first was of `{detector}`, at {first_at:.1?}: {cause}"
)]
pub struct FailedRuns {
    count: u64,
    detector: String,
    first_at: Duration,
    cause: String,
}

pub(super) struct DetectorRuns {
    detectors: Vec<Detector>,
    /// One for each detector.
    schedules: Vec<Schedule>,
    /// One for each detector, made at its first run that needs crops.
    planners: Vec<Option<CropPlanner>>,
    /// The latest frame's, with its size.
    thumbnail: (Vec<u8>, Size),
    /// The bounding boxes of the stream's lines and zones, in fractions of the frame.
    pub rule_bounds: Vec<Rect>,
    gpu_index: usize,
    pacing: Pacing,
    /// Oldest first.
    pending: Vec<PendingRun>,
    /// A result is discarded if its frame is older than this.
    pub max_age: Duration,
    pub is_catching_up: bool,
    failed: Option<FailedRuns>,
}

pub(super) fn worker_stopped() -> Error {
    Error::Fatal("a worker has stopped".into())
}

impl DetectorRuns {
    /// `phase`, from 0 to 1, staggers this stream's runs against those of other streams.
    pub fn new(detectors: Vec<Detector>, gpu_index: usize, pacing: Pacing, phase: f32) -> Self {
        let schedule = |detector: &Detector| Schedule::new(detector.period(), phase);
        Self {
            schedules: detectors.iter().map(schedule).collect(),
            planners: detectors.iter().map(|_| None).collect(),
            thumbnail: (Vec::new(), Size::default()),
            rule_bounds: Vec::new(),
            detectors,
            gpu_index,
            pacing,
            pending: Vec::new(),
            max_age: Duration::MAX,
            is_catching_up: false,
            failed: None,
        }
    }

    pub fn detectors(&self) -> &[Detector] {
        &self.detectors
    }

    /// Returns `false`, and changes nothing, unless each detector can replace the one at its index.
    pub fn set_detectors(&mut self, detectors: Vec<Detector>) -> bool {
        let mut pairs = detectors.iter().zip(&self.detectors);
        if detectors.len() != self.detectors.len() || !pairs.all(|(new, old)| new.can_replace(old))
        {
            return false;
        }
        for (schedule, detector) in self.schedules.iter_mut().zip(&detectors) {
            schedule.set_period(detector.period());
        }
        self.detectors = detectors;
        true
    }

    /// Discards the pending runs, and makes every detector due on the next frame.
    pub fn restart(&mut self) {
        for run in self.pending.drain(..) {
            let metrics = self.detectors[run.detector].metrics();
            metrics.skipped(SkipReason::Stale);
        }
        for schedule in &mut self.schedules {
            schedule.reset();
        }
        self.planners.fill_with(|| None);
        self.thumbnail.0.clear();
    }

    /// Keeps the latest frame's thumbnail, in which the next run looks for motion.
    pub fn record_thumbnail(&mut self, statistics: &Statistics) {
        self.thumbnail.0.clone_from(&statistics.thumbnail);
        self.thumbnail.1 = statistics.thumbnail_size;
    }

    /// Notes that something moved in the latest frame.
    pub fn record_motion(&mut self) {
        for schedule in &mut self.schedules {
            schedule.motion_since_last_run = true;
        }
    }

    /// The numbers of the frames whose results have not been collected.
    pub fn pending_frames(&self) -> impl Iterator<Item = u64> {
        self.pending.iter().map(|run| run.frame.number)
    }

    pub fn failed(&self) -> Option<&FailedRuns> {
        self.failed.as_ref()
    }

    /// The detectors that have given no usable result for several seconds.
    pub fn failing(&self) -> Vec<usize> {
        (0..self.schedules.len())
            .filter(|&index| self.schedules[index].is_failing())
            .collect()
    }

    /// Starts the runs that are due on `frame`, which came `elapsed` after the previous one.
    /// `is_behind` says that the stream's frames are taking too long. `tracks` has their boxes.
    pub fn start_due(
        &mut self,
        frame: FrameStamp,
        elapsed: Duration,
        is_behind: bool,
        tracks: &[Rect],
    ) -> DueRuns {
        let is_live = self.pacing == Pacing::Live;
        let mut due = DueRuns::default();
        let detectors = self.detectors.iter().zip(&mut self.schedules);
        for (index, (detector, schedule)) in detectors.enumerate() {
            let is_pending = is_live && self.pending.iter().any(|run| run.detector == index);
            let step = schedule.step(frame.time, elapsed, is_pending);
            if step.has_missed_run {
                detector.metrics().skipped(SkipReason::Busy);
            }
            if !step.is_due {
                continue;
            }
            let model = detector.model();
            let Some(model) = model.and_then(|model| model.id_on(self.gpu_index)) else {
                detector.metrics().ran();
                due.motion.push(index);
                continue;
            };
            let mut planner = detector.crop_input().and_then(|input| {
                let planner = &mut self.planners[index];
                if planner.is_none() {
                    *planner = CropPlanner::new(frame.size, input);
                }
                planner.as_mut()
            });
            if let Some(planner) = &mut planner {
                planner.observe(&self.thumbnail.0, self.thumbnail.1);
                schedule.motion_since_last_run |= planner.has_motion_to_search();
            }
            let conditions = Conditions {
                is_behind: is_live && is_behind,
                skips_still: detector.skips_still(),
            };
            if let Err(reason) = schedule.admit(frame.time, conditions) {
                detector.metrics().skipped(reason);
                if reason == SkipReason::NoMotion {
                    due.unchanged.push(index);
                }
                continue;
            }
            detector.metrics().ran();
            let plan = planner.map(|planner| planner.plan(frame.time, tracks, &self.rule_bounds));
            let rects: Vec<_> = plan.iter().flat_map(CropPlan::rects).collect();
            let mut regions = vec![Rect::covering(frame.size)];
            let mut crops = None;
            if !is_live {
                regions.extend(rects);
            } else if !rects.is_empty() && !is_behind && !self.is_catching_up {
                crops = Some(OptionalCrops {
                    rects,
                    deadline: frame.began + MAX_CROP_DELAY.min(detector.period() / 2),
                });
            }
            let (reply, response) = oneshot::channel();
            due.inferences.push(InferenceRequest {
                model,
                regions,
                crops,
                filter: detector.filter().clone(),
                is_awaited: !is_live,
                reply,
            });
            self.pending.push(PendingRun {
                detector: index,
                frame,
                crops: plan,
                response,
            });
        }
        due
    }

    /// The runs to apply to the frame at video time `time`.
    pub async fn collect(&mut self, time: Duration) -> Result<Vec<CompletedRun>> {
        let mut completed = Vec::new();
        for mut run in std::mem::take(&mut self.pending) {
            let received = match self.pacing {
                Pacing::Lag(lag) if time + LAG_TOLERANCE < run.frame.time + lag => {
                    Err(TryRecvError::Empty)
                }
                Pacing::Lag(_) => (&mut run.response).await.map_err(|_| TryRecvError::Closed),
                Pacing::Live if self.is_catching_up && time >= run.frame.time + CATCH_UP_LAG => {
                    let deadline = run.frame.began + (time - run.frame.time) / MIN_CATCH_UP_SPEED;
                    match tokio::time::timeout_at(deadline.into(), &mut run.response).await {
                        Ok(response) => response.map_err(|_| TryRecvError::Closed),
                        Err(_) => Err(TryRecvError::Empty),
                    }
                }
                Pacing::Live => run.response.try_recv(),
            };
            match received {
                Ok(Ok(response)) => completed.extend(self.accept(&run, response, time)),
                Ok(Err(error @ Error::Fatal(_))) => return Err(error),
                Ok(Err(error)) => self.record_failure(&run, &error),
                Err(TryRecvError::Empty) => self.pending.push(run),
                Err(TryRecvError::Closed) => return Err(worker_stopped()),
            }
        }
        Ok(completed)
    }

    /// `None` if the response is too old at video time `time`.
    fn accept(
        &mut self,
        run: &PendingRun,
        response: Response,
        time: Duration,
    ) -> Option<CompletedRun> {
        let mut age = time.saturating_sub(run.frame.time);
        if self.pacing == Pacing::Live {
            age = age.max(run.frame.began.elapsed());
        }
        let schedule = &mut self.schedules[run.detector];
        if age > self.max_age {
            let cause = format!("its result came {age:.1?} after its frame");
            self.detectors[run.detector].report_unusable(SkipReason::Stale, cause);
            schedule.record_failure(run.frame.time);
            return None;
        }
        schedule.record_result();
        let regions: Vec<_> = response.iter().map(|result| result.region).collect();
        let detections = match (&run.crops, &mut self.planners[run.detector]) {
            (Some(plan), Some(planner)) => {
                let detector = &self.detectors[run.detector];
                detector
                    .metrics()
                    .cropped(regions.len() - 1, plan.rects().len());
                planner.complete(plan, response, detector.filter())
            }
            _ => {
                let region = Rect::covering(run.frame.size);
                let detections = response.into_iter().flat_map(|result| result.detections);
                detections
                    .map(|detection| RegionDetection { detection, region })
                    .collect()
            }
        };
        Some(CompletedRun {
            detector: run.detector,
            frame: run.frame,
            regions,
            detections,
        })
    }

    fn record_failure(&mut self, run: &PendingRun, error: &Error) {
        let detector = &self.detectors[run.detector];
        detector.report_unusable(SkipReason::Failed, error);
        self.schedules[run.detector].record_failure(run.frame.time);
        let failed = self.failed.get_or_insert_with(|| FailedRuns {
            count: 0,
            detector: detector.name().to_owned(),
            first_at: run.frame.time,
            cause: error.to_string(),
        });
        failed.count += 1;
    }

    /// Limits `runs` to [`MAX_OBJECTS`] detections in all. Returns whether a run has filled its
    /// share with detections that could each start a track: losing weaker ones does not count.
    pub fn cap_detections(&self, runs: &mut [CompletedRun]) -> bool {
        let total: usize = runs.iter().map(|run| run.detections.len()).sum();
        let limit = MAX_OBJECTS / if total > MAX_OBJECTS { runs.len() } else { 1 };
        let mut truncated = false;
        for run in runs {
            if total > MAX_OBJECTS {
                run.detections
                    .sort_by(|a, b| b.detection.score.total_cmp(&a.detection.score));
                run.detections.truncate(limit);
            }
            let filter = self.detectors[run.detector].filter();
            truncated |= run.detections.len() == limit
                && run
                    .detections
                    .iter()
                    .all(|one| one.detection.score >= filter.threshold_of(&one.detection.label));
        }
        truncated
    }
}
