//! One stream's interface to the engine. It sends each frame to the frame worker, starts detector
//! runs, and has their late detections propagated through the optical flow to the present frame.
//!
//! An error has one of three scopes. A failed detector run affects that request alone, and is
//! skipped. A frame that cannot be analysed is an error of its camera, which reconnects.
//! [`Error::Fatal`](crate::ops::Error::Fatal), from either, is an error of the device, and ends the
//! process.

use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::detector::Detector;
use super::detector_runs::{CompletedRun, DetectorRuns, FailedRuns, FrameStamp, worker_stopped};
use super::frame_worker::{FrameOutputs, InferenceRequest, StreamMessage};
use super::snapshot_worker::PendingSnapshots;
use super::view_pool::View;
use super::view_worker::CutRequest;
use super::workers::FrameSender;
use crate::analysis::settings::Pacing;
use crate::analysis::{BoxMeasurement, FrameInput, FrameResult, SnapshotRequest};
use crate::frame::{Frame, GpuTarget, PictureSettings};
use crate::geometry::Rect;
use crate::metrics::views::{ShedReason, ViewMetrics};
use crate::object::{BoxMotion, Detection, DetectorRun, MAX_OBJECTS, Measurement, Observations};
use crate::ops::Result;
use crate::ops::box_flow::BoxQuery;

/// The score of every motion blob, which has none of its own.
const MOTION_SCORE: f32 = 0.9;

/// A frame counts as having motion if more than this fraction of it moves.
const MIN_MOVING_FRACTION: f32 = 0.0005;

/// A stream is falling behind when its frames take more than this share of the time between them.
const MAX_LOAD: f32 = 0.8;

/// Above this share it gets no views, so they are shed before its detector runs are.
const MAX_LOAD_FOR_VIEWS: f32 = 0.6;

/// Which frames the device keeps until their runs' results have been seen, to cut views from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KeptFrames {
    #[default]
    None,
    /// Those that cascades and networks see, which are copied anyway.
    OfModels,
    /// Also the next one that a motion detector sees, which costs a copy.
    All,
}

/// A stream's connection to its GPU.
pub(super) struct StreamHandle {
    pub gpu_index: usize,
    pub sender: Box<dyn FrameSender>,
    pub target: Option<GpuTarget>,
    pub picture: PictureSettings,
    pub metrics: ViewMetrics,
}

pub struct Analyser {
    stream: StreamHandle,
    runs: DetectorRuns,
    pacing: Pacing,
    latest: Option<FrameStamp>,
    /// A moving average of the time that a frame takes, divided by the time between frames.
    load: f32,
    snapshot_requests: Vec<SnapshotRequest>,
    snapshots: PendingSnapshots,
    kept_frames: KeptFrames,
    /// The number of the frame of each of the latest observations' runs, as far as they are kept.
    run_frames: Vec<u64>,
}

impl Analyser {
    pub(super) fn new(stream: StreamHandle, detectors: Vec<Detector>, pacing: Pacing) -> Self {
        // Multiples of the golden ratio spread any number of streams evenly.
        let phase = match pacing {
            Pacing::Live => (stream.sender.id() as f64 * 0.618_033_988_75).fract() as f32,
            Pacing::Lag(_) => 0.0,
        };
        Self {
            runs: DetectorRuns::new(detectors, stream.gpu_index, pacing, phase),
            stream,
            pacing,
            latest: None,
            load: 0.0,
            snapshot_requests: Vec::new(),
            snapshots: PendingSnapshots::default(),
            kept_frames: KeptFrames::None,
            run_frames: Vec::new(),
        }
    }

    /// Where the decoder should put frames; `None` on the CPU back end.
    pub fn target(&self) -> Option<GpuTarget> {
        self.stream.target.clone()
    }

    /// Treats the next frame as the first, as after a reconnect.
    pub fn reset(&mut self) {
        self.latest = None;
        self.restart_detectors();
    }

    /// Discards the pending runs, and makes every detector due on the next frame.
    pub fn restart_detectors(&mut self) {
        self.runs.restart();
    }

    /// Switches to new rates, thresholds and labels from the next frame on. The optical flow, the
    /// motion background and the pending runs are kept.
    ///
    /// Returns `false`, and changes nothing, unless each detector
    /// [can replace](Detector::can_replace) the present one at its index.
    #[must_use]
    pub fn set_detectors(&mut self, detectors: Vec<Detector>) -> bool {
        let motions = detectors.iter().filter_map(Detector::motion).collect();
        let is_replaced = self.runs.set_detectors(detectors);
        if is_replaced {
            self.stream.sender.send(StreamMessage::SetMotions(motions));
        }
        is_replaced
    }

    /// Applies from the next frame on.
    pub fn set_priority(&mut self, priority: u32) {
        let message = StreamMessage::SetPriority(priority);
        self.stream.sender.send(message);
    }

    /// A detector's result is discarded if its frame is older than this.
    pub fn set_max_age(&mut self, max_age: Duration) {
        self.runs.max_age = max_age;
    }

    /// The bounding boxes of the stream's lines and zones, in fractions of the frame. Crops visit
    /// them more often than the rest of it.
    pub fn set_rule_bounds(&mut self, bounds: impl Iterator<Item = Rect>) {
        self.runs.rule_bounds.clear();
        self.runs.rule_bounds.extend(bounds);
    }

    /// Says whether the next frame is from a backlog, so that its detector runs are not skipped.
    pub fn set_catching_up(&mut self, is_catching_up: bool) {
        self.runs.is_catching_up = is_catching_up;
    }

    /// Fails if any detector run has failed since the analyser was opened.
    pub fn check_runs(&self) -> Result<(), FailedRuns> {
        self.runs.failed().cloned().map_or(Ok(()), Err)
    }

    /// Asks for these snapshots of the next frame, which [`Self::take_snapshots`] then returns.
    pub fn request_snapshots(&mut self, requests: Vec<SnapshotRequest>) {
        self.snapshot_requests = requests;
    }

    /// The snapshots that were requested of the latest frame.
    pub fn take_snapshots(&mut self) -> PendingSnapshots {
        std::mem::take(&mut self.snapshots)
    }

    /// Asks for a full-size snapshot of a frame that has been analysed already.
    pub fn snapshot_of(&self, frame: Frame) -> PendingSnapshots {
        self.snapshots_of(frame, vec![SnapshotRequest::FULL])
    }

    /// As [`Self::snapshot_of`], at any sizes.
    pub fn snapshots_of(&self, frame: Frame, requests: Vec<SnapshotRequest>) -> PendingSnapshots {
        let (pending, wanted) = PendingSnapshots::new(requests);
        if let Some(wanted) = wanted {
            let message = StreamMessage::Snapshot(frame, wanted);
            self.stream.sender.send(message);
        }
        pending
    }

    /// Applies from the next frame on.
    pub fn keep_frames(&mut self, kept_frames: KeptFrames) {
        self.kept_frames = kept_frames;
    }

    /// Whether views can be cut from the frame of run `run` of the latest observations.
    pub fn has_frame_of(&self, run: usize) -> bool {
        run < self.run_frames.len()
    }

    /// Asks for a view of each of `regions` of that frame. The channel of a view that is shed closes
    /// without a value.
    pub fn cut_views(&self, run: usize, regions: &[Rect]) -> Vec<oneshot::Receiver<View>> {
        let with_channel = |&region| {
            let (reply, view) = oneshot::channel();
            ((region, reply), view)
        };
        let (views, receivers) = regions.iter().map(with_channel).unzip();
        if self.pacing == Pacing::Live && self.load > MAX_LOAD_FOR_VIEWS {
            let metrics = &self.stream.metrics;
            metrics.shed(ShedReason::Overload, regions.len());
        } else if let Some(&number) = self.run_frames.get(run) {
            let gpu_index = self.stream.gpu_index;
            let message = StreamMessage::Cut(number, CutRequest { gpu_index, views });
            self.stream.sender.send(message);
        }
        receivers
    }

    /// Notes the frames of the runs that `now` will report, and returns those that must be kept.
    fn frames_to_keep(
        &mut self,
        completed: &[CompletedRun],
        motion_runs: usize,
        now: FrameStamp,
    ) -> Vec<u64> {
        self.run_frames.clear();
        if self.kept_frames == KeptFrames::None {
            return Vec::new();
        }
        let numbers = completed.iter().map(|run| run.frame.number);
        self.run_frames.extend(numbers);
        if self.kept_frames == KeptFrames::All {
            let numbers = std::iter::repeat_n(now.number, motion_runs);
            self.run_frames.extend(numbers);
        }
        let reported = self.run_frames.iter().copied();
        reported.chain(self.runs.pending_frames()).collect()
    }

    /// `time` is video time, and `boxes` are where the tracks were in the previous frame.
    pub async fn analyse(
        &mut self,
        frame: Frame,
        time: Duration,
        boxes: &[Rect],
    ) -> Result<Observations> {
        let observations = self.try_analyse(frame, time, boxes).await;
        if observations.is_err() {
            self.reset();
        }
        observations
    }

    async fn try_analyse(
        &mut self,
        frame: Frame,
        time: Duration,
        boxes: &[Rect],
    ) -> Result<Observations> {
        let size = self.stream.picture.size_of(&frame);
        if self
            .latest
            .is_some_and(|latest| latest.size != size || latest.time > time)
        {
            self.reset();
        }
        let elapsed = self.latest.map(|latest| time - latest.time);
        let now = FrameStamp {
            number: self.latest.map_or(0, |latest| latest.number + 1),
            time,
            size,
            began: Instant::now(),
        };
        self.latest = Some(now);

        let mut completed = self.runs.collect(time).await?;
        let truncated = self.runs.cap_detections(&mut completed);
        let due = self.runs.start_due(
            now,
            elapsed.unwrap_or_default(),
            self.load > MAX_LOAD,
            boxes,
        );

        // The detections are queried first, and only they get an appearance. The tracks follow.
        let mut queries = Vec::new();
        for run in &completed {
            let frames = (now.number - run.frame.number) as u32;
            queries.extend(run.detections.iter().map(|found| BoxQuery {
                rect: found.detection.rect,
                frames,
            }));
        }
        let detection_count = queries.len();
        if elapsed.is_some() {
            let tracks = boxes.iter().take(MAX_OBJECTS);
            queries.extend(tracks.map(|&rect| BoxQuery { rect, frames: 1 }));
        }

        let kept = self.frames_to_keep(&completed, due.motion.len(), now);
        let input = FrameInput {
            frame,
            time,
            elapsed,
            queries,
            appearance_count: detection_count,
            wants_copy: !due.inferences.is_empty() || kept.contains(&now.number),
        };
        let result = self
            .send_frame(input, now.number, due.inferences, kept)
            .await?;
        let (of_detections, of_tracks) = result.boxes.split_at(detection_count);
        let mut runs = self.propagate(completed, of_detections, now);
        runs.extend(self.motion_runs(&result.objects, &due.motion, now));
        let mut motions: Vec<_> = of_tracks.iter().map(box_motion).collect();
        motions.resize(boxes.len(), None);
        Ok(Observations {
            size: now.size,
            camera_motion: result.camera_motion,
            motions,
            flow_scale: result.factor,
            runs,
            unchanged_detectors: due.unchanged,
            failing_detectors: self.runs.failing(),
            truncated: truncated || result.truncated,
            statistics: result.statistics,
            values: result.values,
        })
    }

    /// Has the frame worker analyse a frame, and waits for the result.
    async fn send_frame(
        &mut self,
        input: FrameInput,
        number: u64,
        inferences: Vec<InferenceRequest>,
        kept: Vec<u64>,
    ) -> Result<FrameResult> {
        let started = Instant::now();
        let interval = input.elapsed.filter(|interval| !interval.is_zero());
        let (reply, result) = oneshot::channel();
        let (pending, snapshots) =
            PendingSnapshots::new(std::mem::take(&mut self.snapshot_requests));
        self.snapshots = pending;
        let outputs = FrameOutputs {
            inferences,
            snapshots,
            number,
            kept,
            reply,
        };
        let message = StreamMessage::Analyse(Box::new(input), outputs);
        self.stream.sender.send(message);
        let result = result.await.map_err(|_| worker_stopped())??;
        if let Some(interval) = interval {
            self.load += (started.elapsed().div_duration_f32(interval).min(2.0) - self.load) / 16.0;
        }
        self.runs.record_thumbnail(&result.statistics);
        if result.moving_fraction > MIN_MOVING_FRACTION {
            self.runs.record_motion();
        }
        Ok(result)
    }

    /// Moves the runs' detections to the frame `now`. `boxes` has an entry for each detection.
    fn propagate(
        &self,
        completed: Vec<CompletedRun>,
        boxes: &[BoxMeasurement],
        now: FrameStamp,
    ) -> Vec<DetectorRun> {
        let mut boxes = boxes.iter();
        let propagate_run = |run: CompletedRun| {
            let pairs = run.detections.into_iter().zip(&mut boxes);
            let measurements =
                pairs.map(|(found, flow)| measurement(found.detection, found.region, flow));
            let age = now.time - run.frame.time;
            self.detector_run(run.detector, age, run.regions, measurements.collect())
        };
        completed.into_iter().map(propagate_run).collect()
    }

    /// The runs of the motion detectors in `due`. `objects` has an entry for each motion detector.
    fn motion_runs(
        &self,
        objects: &[Vec<(Rect, BoxMeasurement)>],
        due: &[usize],
        now: FrameStamp,
    ) -> Vec<DetectorRun> {
        let detectors = self.runs.detectors().iter().enumerate();
        let motion_detectors = detectors.filter(|(_, detector)| detector.motion().is_some());
        let mut runs = Vec::new();
        for ((index, detector), objects) in motion_detectors.zip(objects) {
            if !due.contains(&index) {
                continue;
            }
            let measurements = objects.iter().map(|(rect, flow)| {
                let detection = Detection {
                    label: detector.labels()[0].clone(),
                    score: MOTION_SCORE,
                    rect: *rect,
                };
                measurement(detection, Rect::covering(now.size), flow)
            });
            let regions = vec![Rect::covering(now.size)];
            runs.push(self.detector_run(index, Duration::ZERO, regions, measurements.collect()));
        }
        runs
    }

    fn detector_run(
        &self,
        index: usize,
        age: Duration,
        regions: Vec<Rect>,
        measurements: Vec<Measurement>,
    ) -> DetectorRun {
        let detector = &self.runs.detectors()[index];
        DetectorRun {
            detector: index,
            kind: detector.kind(),
            threshold: detector.filter().threshold(),
            label_thresholds: detector.filter().label_thresholds().clone(),
            age,
            regions,
            measurements,
        }
    }
}

fn measurement(detection: Detection, region: Rect, flow: &BoxMeasurement) -> Measurement {
    let carried = flow.displacement.total;
    Measurement {
        detection: Detection {
            rect: detection.rect.shifted(carried),
            ..detection
        },
        region,
        carried,
        motion: box_motion(flow),
        appearance: flow.appearance,
    }
}

fn box_motion(BoxMeasurement { displacement, .. }: &BoxMeasurement) -> Option<BoxMotion> {
    (displacement.valid != 0).then_some(BoxMotion {
        shift: displacement.shift,
        spread: displacement.spread,
    })
}
