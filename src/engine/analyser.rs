//! One stream's side of the engine: it orders detector runs, and has their answers moved up.
//!
//! An error has one of three scopes. A failed detector run is that request's alone, and is skipped.
//! A frame that cannot be analysed is an error of its camera, which connects anew.
//! [`Error::Fatal`], from either, is an error of the device, and ends the process.

use std::time::{Duration, Instant};

use tokio::sync::oneshot::{self, error::TryRecvError};

use super::Detector;
use super::detector_lane::Order;
use super::frame_lane::Request;
use super::lanes::Port;
use super::schedule::{Conditions, Schedule};
use crate::analysis::settings::Pacing;
use crate::analysis::{Input, Measured, Measures, Still, Wish};
use crate::frame::{Frame, GpuTarget};
use crate::geometry::{Rect, Size};
use crate::metrics::detector::Skip;
use crate::object::{BoxMotion, Detection, DetectorRun, MAX_OBJECTS, Observations, Sighting};
use crate::ops::follow::Query;
use crate::ops::{Error, Result};

/// A motion blob has no score of its own.
const MOTION_SCORE: f32 = 0.9;

/// A scene in which less than this share moves is still.
const STILL: f32 = 0.0005;

/// Timestamps are rounded by containers, so a frame this close to the lag has reached it.
const LAG_TOLERANCE: Duration = Duration::from_millis(1);

/// A frame, as the stream counts them.
#[derive(Clone, Copy)]
struct Moment {
    number: u64,
    time: Duration,
    size: Size,
    /// When its analysis began. Video time alone hides a stall if the camera's clock stalls too.
    began: Instant,
}

/// What the detectors do with one frame, by their places in the stream's list.
#[derive(Default)]
struct DueRuns {
    orders: Vec<Order>,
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
struct Run<T> {
    detector: usize,
    seen: Moment,
    answer: T,
}

/// A stream's hold on its card.
pub(super) struct Berth {
    pub card: usize,
    pub port: Box<dyn Port>,
    pub target: Option<GpuTarget>,
}

pub struct Analyser {
    berth: Berth,
    detectors: Vec<(Detector, Schedule)>,
    pacing: Pacing,
    latest: Option<Moment>,
    /// From the oldest.
    ordered: Vec<Run<oneshot::Receiver<Result<Vec<Detection>>>>>,
    /// A running mean of the time that a frame takes, over the time between frames.
    load: f32,
    max_age: Duration,
    failed_runs: Option<FailedRuns>,
    wishes: Vec<Wish>,
    stills: Vec<Option<Still>>,
}

fn lane_stopped<E>(_: E) -> Error {
    Error::Fatal("a lane has stopped".into())
}

impl Analyser {
    pub(super) fn new(berth: Berth, detectors: Vec<Detector>, pacing: Pacing) -> Self {
        // Steps of the golden ratio spread any number of streams evenly.
        let phase = match pacing {
            Pacing::Live => (berth.port.id() as f64 * 0.618_033_988_75).fract() as f32,
            Pacing::Lag(_) => 0.0,
        };
        let scheduled =
            |detector: Detector| (detector.clone(), Schedule::new(detector.period(), phase));
        let detectors = detectors.into_iter().map(scheduled).collect();
        Self {
            berth,
            detectors,
            pacing,
            latest: None,
            ordered: Vec::new(),
            load: 0.0,
            max_age: Duration::MAX,
            failed_runs: None,
            wishes: Vec::new(),
            stills: Vec::new(),
        }
    }

    /// Where the decoder should put frames; `None` on the CPU back end.
    pub fn target(&self) -> Option<GpuTarget> {
        self.berth.target.clone()
    }

    /// The next frame follows from nothing, as after a reconnect.
    pub fn reset(&mut self) {
        self.latest = None;
        self.restart_detectors();
    }

    /// Discards the pending runs, and makes every detector due on the next frame.
    pub fn restart_detectors(&mut self) {
        for run in self.ordered.drain(..) {
            self.detectors[run.detector]
                .0
                .metrics()
                .skipped(Skip::Stale);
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

    /// The next frame also comes down as these stills, for [`Self::take_stills`].
    pub fn wish(&mut self, wishes: Vec<Wish>) {
        self.wishes = wishes;
    }

    /// One for each wish that the latest frame had.
    pub fn take_stills(&mut self) -> Vec<Option<Still>> {
        std::mem::take(&mut self.stills)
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
        let now = Moment {
            number: self.latest.map_or(0, |latest| latest.number + 1),
            time,
            size: frame.size(),
            began: Instant::now(),
        };
        self.latest = Some(now);

        let mut answered = self.collect_answers(time).await?;
        let is_cut = self.share_room(&mut answered);
        let due = self.order_runs(now, elapsed.unwrap_or_default());
        let mut queries = Vec::new();
        for run in &answered {
            let frames = (now.number - run.seen.number) as u32;
            queries.extend(run.answer.iter().map(|found| Query {
                rect: found.rect,
                frames,
            }));
        }
        let described = queries.len();
        let tracked = if elapsed.is_some() { MAX_OBJECTS } else { 0 };
        queries.extend(
            boxes
                .iter()
                .take(tracked)
                .map(|&rect| Query { rect, frames: 1 }),
        );

        let input = Input {
            frame,
            time,
            elapsed,
            queries,
            described,
            wants_copy: !due.orders.is_empty(),
            wishes: std::mem::take(&mut self.wishes),
        };
        let measured = self.measure(input, due.orders).await?;
        let mut runs = self.moved_up(answered, &measured, now);
        runs.extend(self.motion_runs(&measured.objects, &due.motion));
        let mut motions: Vec<_> = measured.boxes[described..].iter().map(box_motion).collect();
        motions.resize(boxes.len(), None);
        self.stills = measured.stills;
        Ok(Observations {
            size: now.size,
            camera: measured.camera,
            motions,
            runs,
            unchanged_detectors: due.unchanged,
            failing_detectors: (0..self.detectors.len())
                .filter(|&index| self.detectors[index].1.is_failing())
                .collect(),
            is_cut: is_cut || measured.is_cut,
            statistics: measured.statistics,
            values: measured.values,
        })
    }

    async fn measure(&mut self, input: Input, orders: Vec<Order>) -> Result<Measured> {
        let (started, interval, (reply, measured)) =
            (Instant::now(), input.elapsed, oneshot::channel());
        self.berth.port.send(Request {
            input,
            orders,
            reply,
        });
        let measured = measured.await.map_err(lane_stopped)??;
        if let Some(interval) = interval.filter(|interval| !interval.is_zero()) {
            self.load += (started.elapsed().div_duration_f32(interval).min(2.0) - self.load) / 16.0;
        }
        for (_, schedule) in &mut self.detectors {
            schedule.stirred |= measured.moving > STILL;
        }
        Ok(measured)
    }

    /// The runs to apply to the frame at `time`.
    async fn collect_answers(&mut self, time: Duration) -> Result<Vec<Run<Vec<Detection>>>> {
        let mut answered = Vec::new();
        for mut run in std::mem::take(&mut self.ordered) {
            let answer = match self.pacing {
                Pacing::Lag(lag) if time + LAG_TOLERANCE < run.seen.time + lag => {
                    Err(TryRecvError::Empty)
                }
                Pacing::Lag(_) => (&mut run.answer).await.map_err(|_| TryRecvError::Closed),
                Pacing::Live => run.answer.try_recv(),
            };
            match answer {
                Ok(Err(error @ Error::Fatal(_))) => return Err(error),
                Ok(Err(error)) => self.skip_failed(run.detector, run.seen.time, &error),
                Ok(Ok(answer)) => {
                    let age = self.age(run.seen, time);
                    let (detector, schedule) = &mut self.detectors[run.detector];
                    if age > self.max_age {
                        let cause = format!("its result came {age:.1?} after its frame");
                        detector.report_unusable(Skip::Stale, cause);
                        schedule.record_failure(run.seen.time);
                        continue;
                    }
                    schedule.record_result();
                    answered.push(Run {
                        detector: run.detector,
                        seen: run.seen,
                        answer,
                    });
                }
                Err(TryRecvError::Empty) => self.ordered.push(run),
                Err(closed) => return Err(lane_stopped(closed)),
            }
        }
        Ok(answered)
    }

    /// How old the frame `seen` is at video time `time`.
    fn age(&self, seen: Moment, time: Duration) -> Duration {
        let in_video = time.saturating_sub(seen.time);
        match self.pacing {
            Pacing::Live => in_video.max(seen.began.elapsed()),
            Pacing::Lag(_) => in_video,
        }
    }

    /// `time` is that of the frame on which the run failed.
    fn skip_failed(&mut self, index: usize, time: Duration, error: &Error) {
        let (detector, schedule) = &mut self.detectors[index];
        detector.report_unusable(Skip::Failed, error);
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
    fn share_room(&self, runs: &mut [Run<Vec<Detection>>]) -> bool {
        let found: usize = runs.iter().map(|run| run.answer.len()).sum();
        let room = MAX_OBJECTS / if found > MAX_OBJECTS { runs.len() } else { 1 };
        let mut is_cut = false;
        for run in runs {
            if found > MAX_OBJECTS {
                run.answer.sort_by(|a, b| b.score.total_cmp(&a.score));
                run.answer.truncate(room);
            }
            let threshold = self.detectors[run.detector].0.description().threshold;
            is_cut |= run.answer.len() == room && run.answer.iter().all(|d| d.score >= threshold);
        }
        is_cut
    }

    fn order_runs(&mut self, now: Moment, elapsed: Duration) -> DueRuns {
        let is_live = self.pacing == Pacing::Live;
        let mut due = DueRuns::default();
        for (index, (detector, schedule)) in self.detectors.iter_mut().enumerate() {
            if !schedule.is_due(now.time, elapsed) {
                continue;
            }
            let Some(seat) = detector.seat(self.berth.card) else {
                detector.metrics().ran();
                due.motion.push(index);
                continue;
            };
            let conditions = Conditions {
                is_busy: is_live && self.ordered.iter().any(|run| run.detector == index),
                is_behind: is_live && self.load > 0.8,
                skips_still: detector.skips_still(),
            };
            if let Err(reason) = schedule.admit(now.time, conditions) {
                detector.metrics().skipped(reason);
                if reason == Skip::Still {
                    due.unchanged.push(index);
                }
                continue;
            }
            detector.metrics().ran();
            let (reply, answer) = oneshot::channel();
            due.orders.push(Order {
                detector: seat,
                is_awaited: !is_live,
                reply,
            });
            self.ordered.push(Run {
                detector: index,
                seen: now,
                answer,
            });
        }
        due
    }

    fn report(&self, detector: usize, age: Duration, sightings: Vec<Sighting>) -> DetectorRun {
        let description = self.detectors[detector].0.description();
        DetectorRun {
            detector,
            kind: description.kind,
            threshold: description.threshold,
            age,
            sightings,
        }
    }

    fn moved_up(
        &self,
        answered: Vec<Run<Vec<Detection>>>,
        measured: &Measured,
        now: Moment,
    ) -> Vec<DetectorRun> {
        let mut measures = measured.boxes.iter();
        let move_up = |run: Run<Vec<Detection>>| {
            let sightings = run.answer.into_iter().zip(&mut measures).map(sighting);
            self.report(run.detector, now.time - run.seen.time, sightings.collect())
        };
        answered.into_iter().map(move_up).collect()
    }

    fn motion_runs(&self, objects: &[Vec<(Rect, Measures)>], due: &[usize]) -> Vec<DetectorRun> {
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
                let sightings = objects
                    .iter()
                    .map(|(rect, measures)| sighting((detection(*rect), measures)));
                self.report(index, Duration::ZERO, sightings.collect())
            })
            .collect()
    }
}

fn sighting((found, measures): (Detection, &Measures)) -> Sighting {
    let carried = measures.followed.carried;
    Sighting {
        detection: Detection {
            rect: found.rect.shifted(carried),
            ..found
        },
        carried,
        motion: box_motion(measures),
        appearance: measures.appearance,
    }
}

fn box_motion(Measures { followed, .. }: &Measures) -> Option<BoxMotion> {
    (followed.measured != 0).then_some(BoxMotion {
        shift: followed.shift,
        spread: followed.spread,
    })
}
