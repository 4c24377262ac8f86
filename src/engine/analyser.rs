//! One stream's side of the engine: it orders detector runs, and has their answers moved up.
//!
//! An error has one of three scopes. A failed detector run is that request's alone, and is skipped.
//! A frame that cannot be analysed is an error of its camera, which connects anew.
//! [`Error::Fatal`], from either, is an error of the device, and ends the process.

use std::time::{Duration, Instant};

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::Detector;
use super::detector_worker::InferenceRequest;
use super::frame_worker::FrameRequest;
use super::schedule::{Conditions, Schedule};
use super::workers::FrameSender;
use crate::analysis::settings::Pacing;
use crate::analysis::{BoxMeasurement, FrameInput, FrameResult, RawSnapshot, SnapshotRequest};
use crate::frame::{Frame, GpuTarget};
use crate::geometry::{Rect, Size};
use crate::metrics::detector::SkipReason;
use crate::object::{BoxMotion, Detection, DetectorRun, MAX_OBJECTS, Measurement, Observations};
use crate::ops::box_flow::BoxQuery;
use crate::ops::{Error, Result};

/// A motion blob has no score of its own.
const MOTION_SCORE: f32 = 0.9;

/// A scene in which less than this share moves is still.
const MIN_MOVING_FRACTION: f32 = 0.0005;

/// Timestamps are rounded by containers, so a frame this close to the lag has reached it.
const LAG_TOLERANCE: Duration = Duration::from_millis(1);

/// A frame, as the stream counts them.
#[derive(Clone, Copy)]
struct FrameStamp {
    number: u64,
    time: Duration,
    size: Size,
    /// When its analysis began. Video time alone hides a stall if the camera's clock stalls too.
    began: Instant,
}

/// What the detectors do with one frame, by their places in the stream's list.
#[derive(Default)]
struct DueRuns {
    inference_requests: Vec<InferenceRequest>,
    motion: Vec<usize>,
    /// Skipped because nothing has moved.
    unchanged: Vec<usize>,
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

/// A run of a cascade or a network.
struct InferenceRun<T> {
    detector: usize,
    source_frame: FrameStamp,
    result: T,
}

/// A stream's hold on its card.
pub(super) struct StreamHandle {
    pub gpu_index: usize,
    pub sender: Box<dyn FrameSender>,
    pub target: Option<GpuTarget>,
}

pub struct Analyser {
    stream: StreamHandle,
    detectors: Vec<(Detector, Schedule)>,
    pacing: Pacing,
    latest: Option<FrameStamp>,
    /// From the oldest.
    pending_runs: Vec<InferenceRun<oneshot::Receiver<Result<Vec<Detection>>>>>,
    /// A running mean of the time that a frame takes, over the time between frames.
    load: f32,
    max_age: Duration,
    failed_runs: Option<FailedRuns>,
    snapshot_requests: Vec<SnapshotRequest>,
    snapshots: Vec<Option<RawSnapshot>>,
}

fn worker_stopped<E>(_: E) -> Error {
    Error::Fatal("a lane has stopped".into())
}

impl Analyser {
    pub(super) fn new(stream: StreamHandle, detectors: Vec<Detector>, pacing: Pacing) -> Self {
        // Steps of the golden ratio spread any number of streams evenly.
        let phase = match pacing {
            Pacing::Live => (stream.sender.id() as f64 * 0.618_033_988_75).fract() as f32,
            Pacing::Lag(_) => 0.0,
        };
        let scheduled =
            |detector: Detector| (detector.clone(), Schedule::new(detector.period(), phase));
        let detectors = detectors.into_iter().map(scheduled).collect();
        Self {
            stream,
            detectors,
            pacing,
            latest: None,
            pending_runs: Vec::new(),
            load: 0.0,
            max_age: Duration::MAX,
            failed_runs: None,
            snapshot_requests: Vec::new(),
            snapshots: Vec::new(),
        }
    }

    /// Where the decoder should put frames; `None` on the CPU back end.
    pub fn target(&self) -> Option<GpuTarget> {
        self.stream.target.clone()
    }

    /// The next frame follows from nothing, as after a reconnect.
    pub fn reset(&mut self) {
        self.latest = None;
        self.restart_detectors();
    }

    /// Discards the pending runs, and makes every detector due on the next frame.
    pub fn restart_detectors(&mut self) {
        for run in self.pending_runs.drain(..) {
            self.detectors[run.detector]
                .0
                .metrics()
                .skipped(SkipReason::Stale);
        }
        for (_, schedule) in &mut self.detectors {
            schedule.reset();
        }
    }

    /// A detector's result is discarded if its frame is older than this.
    pub fn set_max_age(&mut self, max_age: Duration) {
        self.max_age = max_age;
    }

    /// Fails if any detector run has failed since the analyser was opened.
    pub fn check_runs(&self) -> Result<(), FailedRuns> {
        self.failed_runs.clone().map_or(Ok(()), Err)
    }

    /// The next frame also comes down as these stills, for [`Self::take_snapshots`].
    pub fn request_snapshots(&mut self, snapshot_requests: Vec<SnapshotRequest>) {
        self.snapshot_requests = snapshot_requests;
    }

    /// One for each wish that the latest frame had.
    pub fn take_snapshots(&mut self) -> Vec<Option<RawSnapshot>> {
        std::mem::take(&mut self.snapshots)
    }

    /// `time` is video time, and `boxes` are where the tracks were in the previous frame.
    pub async fn analyse(
        &mut self,
        frame: Frame,
        time: Duration,
        boxes: &[Rect],
    ) -> Result<Observations> {
        let analysed = self.try_analyse(frame, time, boxes).await;
        analysed.inspect_err(|_| self.reset())
    }

    async fn try_analyse(
        &mut self,
        frame: Frame,
        time: Duration,
        boxes: &[Rect],
    ) -> Result<Observations> {
        if self
            .latest
            .is_some_and(|latest| latest.size != frame.size() || latest.time > time)
        {
            self.reset();
        }
        let elapsed = self.latest.map(|latest| time - latest.time);
        let now = FrameStamp {
            number: self.latest.map_or(0, |latest| latest.number + 1),
            time,
            size: frame.size(),
            began: Instant::now(),
        };
        self.latest = Some(now);

        let mut completed = self.collect_results(time).await?;
        let truncated = self.cap_detections(&mut completed);
        let due = self.schedule_runs(now, elapsed.unwrap_or_default());
        let mut queries = Vec::new();
        for run in &completed {
            let frames = (now.number - run.source_frame.number) as u32;
            queries.extend(run.result.iter().map(|found| BoxQuery {
                rect: found.rect,
                frames,
            }));
        }
        let appearance_count = queries.len();
        let tracked = if elapsed.is_some() { MAX_OBJECTS } else { 0 };
        queries.extend(
            boxes
                .iter()
                .take(tracked)
                .map(|&rect| BoxQuery { rect, frames: 1 }),
        );

        let input = FrameInput {
            frame,
            time,
            elapsed,
            queries,
            appearance_count,
            wants_copy: !due.inference_requests.is_empty(),
            snapshot_requests: std::mem::take(&mut self.snapshot_requests),
        };
        let measured = self.measure(input, due.inference_requests).await?;
        let mut runs = self.propagate(completed, &measured, now);
        runs.extend(self.motion_runs(&measured.objects, &due.motion));
        let mut motions: Vec<_> = measured.boxes[appearance_count..]
            .iter()
            .map(box_motion)
            .collect();
        motions.resize(boxes.len(), None);
        self.snapshots = measured.snapshots;
        Ok(Observations {
            size: now.size,
            camera_motion: measured.camera_motion,
            motions,
            runs,
            unchanged_detectors: due.unchanged,
            failing_detectors: (0..self.detectors.len())
                .filter(|&index| self.detectors[index].1.is_failing())
                .collect(),
            truncated: truncated || measured.truncated,
            statistics: measured.statistics,
            values: measured.values,
        })
    }

    async fn measure(
        &mut self,
        input: FrameInput,
        inference_requests: Vec<InferenceRequest>,
    ) -> Result<FrameResult> {
        let (started, interval, (reply, measured)) =
            (Instant::now(), input.elapsed, oneshot::channel());
        self.stream.sender.send(FrameRequest {
            input,
            inference_requests,
            reply,
        });
        let measured = measured.await.map_err(worker_stopped)??;
        if let Some(interval) = interval.filter(|interval| !interval.is_zero()) {
            self.load += (started.elapsed().div_duration_f32(interval).min(2.0) - self.load) / 16.0;
        }
        for (_, schedule) in &mut self.detectors {
            schedule.motion_since_last_run |= measured.moving_fraction > MIN_MOVING_FRACTION;
        }
        Ok(measured)
    }

    /// The runs to apply to the frame at `time`.
    async fn collect_results(
        &mut self,
        time: Duration,
    ) -> Result<Vec<InferenceRun<Vec<Detection>>>> {
        let mut completed = Vec::new();
        for mut run in std::mem::take(&mut self.pending_runs) {
            let result = match self.pacing {
                Pacing::Lag(lag) if time + LAG_TOLERANCE < run.source_frame.time + lag => {
                    Err(TryRecvError::Empty)
                }
                Pacing::Lag(_) => (&mut run.result).await.map_err(|_| TryRecvError::Closed),
                Pacing::Live => run.result.try_recv(),
            };
            match result {
                Ok(Err(error @ Error::Fatal(_))) => return Err(error),
                Ok(Err(error)) => self.skip_failed(run.detector, run.source_frame.time, &error),
                Ok(Ok(result)) => {
                    let age = self.age(run.source_frame, time);
                    let (detector, schedule) = &mut self.detectors[run.detector];
                    if age > self.max_age {
                        let cause = format!("its result came {age:.1?} after its frame");
                        detector.report_unusable(SkipReason::Stale, cause);
                        schedule.record_failure(run.source_frame.time);
                        continue;
                    }
                    schedule.record_result();
                    completed.push(InferenceRun {
                        detector: run.detector,
                        source_frame: run.source_frame,
                        result,
                    });
                }
                Err(TryRecvError::Empty) => self.pending_runs.push(run),
                Err(closed) => return Err(worker_stopped(closed)),
            }
        }
        Ok(completed)
    }

    /// How old the frame `seen` is at video time `time`.
    fn age(&self, source_frame: FrameStamp, time: Duration) -> Duration {
        let in_video = time.saturating_sub(source_frame.time);
        match self.pacing {
            Pacing::Live => in_video.max(source_frame.began.elapsed()),
            Pacing::Lag(_) => in_video,
        }
    }

    /// `time` is that of the frame on which the run failed.
    fn skip_failed(&mut self, index: usize, time: Duration, error: &Error) {
        let (detector, schedule) = &mut self.detectors[index];
        detector.report_unusable(SkipReason::Failed, error);
        schedule.record_failure(time);
        let failed = self.failed_runs.get_or_insert_with(|| FailedRuns {
            count: 0,
            detector: detector.name().to_owned(),
            first_at: time,
            cause: error.to_string(),
        });
        failed.count += 1;
    }

    /// Leaves the runs [`MAX_OBJECTS`] between them. Says whether one has filled its room with
    /// detections that could each start a track: the weaker ones are no loss.
    fn cap_detections(&self, runs: &mut [InferenceRun<Vec<Detection>>]) -> bool {
        let found: usize = runs.iter().map(|run| run.result.len()).sum();
        let limit = MAX_OBJECTS / if found > MAX_OBJECTS { runs.len() } else { 1 };
        let mut truncated = false;
        for run in runs {
            if found > MAX_OBJECTS {
                run.result.sort_by(|a, b| b.score.total_cmp(&a.score));
                run.result.truncate(limit);
            }
            let threshold = self.detectors[run.detector].0.info().threshold;
            truncated |=
                run.result.len() == limit && run.result.iter().all(|d| d.score >= threshold);
        }
        truncated
    }

    fn schedule_runs(&mut self, now: FrameStamp, elapsed: Duration) -> DueRuns {
        let is_live = self.pacing == Pacing::Live;
        let mut due = DueRuns::default();
        for (index, (detector, schedule)) in self.detectors.iter_mut().enumerate() {
            if !schedule.is_due(now.time, elapsed) {
                continue;
            }
            let Some(model_id) = detector.model_id(self.stream.gpu_index) else {
                detector.metrics().ran();
                due.motion.push(index);
                continue;
            };
            let conditions = Conditions {
                is_busy: is_live && self.pending_runs.iter().any(|run| run.detector == index),
                is_behind: is_live && self.load > 0.8,
                skips_still: detector.skips_still(),
            };
            if let Err(reason) = schedule.admit(now.time, conditions) {
                detector.metrics().skipped(reason);
                if reason == SkipReason::NoMotion {
                    due.unchanged.push(index);
                }
                continue;
            }
            detector.metrics().ran();
            let (reply, result) = oneshot::channel();
            due.inference_requests.push(InferenceRequest {
                detector: model_id,
                is_awaited: !is_live,
                reply,
            });
            self.pending_runs.push(InferenceRun {
                detector: index,
                source_frame: now,
                result,
            });
        }
        due
    }

    fn report(
        &self,
        detector: usize,
        age: Duration,
        measurements: Vec<Measurement>,
    ) -> DetectorRun {
        let info = self.detectors[detector].0.info();
        DetectorRun {
            detector,
            kind: info.kind,
            threshold: info.threshold,
            age,
            measurements,
        }
    }

    fn propagate(
        &self,
        completed: Vec<InferenceRun<Vec<Detection>>>,
        measured: &FrameResult,
        now: FrameStamp,
    ) -> Vec<DetectorRun> {
        let mut measures = measured.boxes.iter();
        let propagate_run = |run: InferenceRun<Vec<Detection>>| {
            let measurements = run.result.into_iter().zip(&mut measures).map(measurement);
            self.report(
                run.detector,
                now.time - run.source_frame.time,
                measurements.collect(),
            )
        };
        completed.into_iter().map(propagate_run).collect()
    }

    fn motion_runs(
        &self,
        objects: &[Vec<(Rect, BoxMeasurement)>],
        due: &[usize],
    ) -> Vec<DetectorRun> {
        let detectors = self
            .detectors
            .iter()
            .map(|(detector, _)| detector)
            .enumerate();
        let found = detectors
            .filter(|(_, detector)| detector.motion().is_some())
            .zip(objects);
        found
            .filter(|((index, _), _)| due.contains(index))
            .map(|((index, detector), objects)| {
                let label = &detector.labels()[0];
                let detection = |rect| Detection {
                    label: label.clone(),
                    score: MOTION_SCORE,
                    rect,
                };
                let measurements = objects
                    .iter()
                    .map(|(rect, measures)| measurement((detection(*rect), measures)));
                self.report(index, Duration::ZERO, measurements.collect())
            })
            .collect()
    }
}

fn measurement((found, measures): (Detection, &BoxMeasurement)) -> Measurement {
    let carried = measures.displacement.total;
    Measurement {
        detection: Detection {
            rect: found.rect.shifted(carried),
            ..found
        },
        carried,
        motion: box_motion(measures),
        appearance: measures.appearance,
    }
}

fn box_motion(BoxMeasurement { displacement, .. }: &BoxMeasurement) -> Option<BoxMotion> {
    (displacement.valid != 0).then_some(BoxMotion {
        shift: displacement.shift,
        spread: displacement.spread,
    })
}
