//! What a trial measured, and whether its streams kept up.

use std::collections::BTreeMap;
use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::events::CrossingsBySecond;
use super::search::TrialResult;

const MIN_FRAME_RATIO: f64 = 0.99;
/// For each stream, so that a few starved cameras cannot hide in the mean.
const MIN_STREAM_FRAME_RATIO: f64 = 0.95;
/// The fraction of due detector runs that must be made, so that skipping runs is no way to pass.
const MIN_RUN_RATIO: f64 = 0.95;
/// A backlog grows if the mean delay of the last third is over this multiple of the first third's,
/// plus the slack.
const MAX_DELAY_GROWTH: f64 = 1.5;
const DELAY_SLACK_MS: f64 = 100.0;

#[derive(Default, Serialize, Deserialize)]
pub struct Outcome {
    pub backend: String,
    pub device: String,
    pub streams: usize,
    /// `None` if some streams never came up.
    pub all_up_seconds: Option<f64>,
    /// The streams that were down at some time of the measurement.
    pub streams_down: usize,
    /// The frames that were processed or skipped as idle, as a fraction of those that the clip's frame
    /// rate implies.
    pub frames_share: f64,
    pub worst_stream_frames_share: f64,
    pub frames_processed_per_second: f64,
    pub cores_busy: f64,
    pub threads: f64,
    pub host_megabytes_a_stream: f64,
    /// From the driver's count, which includes other processes.
    pub device_megabytes_a_stream: Option<f64>,
    /// The decoder of most streams.
    pub decoder: Option<String>,
    pub streams_by_decoder: BTreeMap<String, usize>,
    pub stop_began: Timestamp,
    /// Until the trial's process had exited.
    pub stop_seconds: f64,
    pub analysis: Option<Analysis>,
    /// Why the streams did not keep up. Empty if they did.
    pub failures: Vec<String>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Analysis {
    pub detector_runs_share: f64,
    /// Whole frames and crops.
    pub images_per_second: f64,
    pub crops_per_second: f64,
    /// The crops of tracks that were cut, that a model ran on, and that were shed.
    pub views_cut_per_second: f64,
    pub view_runs_per_second: f64,
    pub views_shed_per_second: f64,
    pub tracks_per_second: f64,
    pub idle_streams: f64,
    pub frames_decoded_per_second: f64,
    pub wakes: BTreeMap<String, f64>,
    /// The detector runs that gave no result, by reason.
    pub skipped_runs: BTreeMap<String, f64>,
    /// From a frame's arrival until its messages are queued.
    pub mean_latency_ms: f64,
    /// The mean in the first and in the last third of the time.
    pub early_and_late_latency_ms: [f64; 2],
    /// The upper bound of the histogram's bucket; `None` if it is past the last bucket.
    pub p99_latency_at_most_ms: Option<f64>,
    pub p99_first_event_delay_seconds: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none", default)]
    pub crossings: Option<CrossingsBySecond>,
    /// Frames per batch, by worker.
    pub mean_batch: BTreeMap<String, f64>,
    /// The fraction of the time spent in each stage, averaged over the devices. Workers run
    /// concurrently, so the sum may exceed 1.
    pub stages: BTreeMap<String, f64>,
}

/// Which delay a trial is held to.
#[derive(Clone, Copy)]
pub enum DelayLimit {
    EveryFrame {
        milliseconds: f64,
    },
    /// A camera that wakes decodes its past, so its frames are late by design.
    FirstEvent {
        seconds: f64,
    },
}

impl Outcome {
    pub fn judge(&mut self, limit: DelayLimit) {
        let mut require = |holds: bool, failure: String| {
            if !holds {
                self.failures.push(failure);
            }
        };
        let percent = |share: f64| format!("{:.1}%", 100.0 * share);
        require(
            self.all_up_seconds.is_some() && self.streams_down == 0,
            format!("not every stream was up ({} down)", self.streams_down),
        );
        require(
            self.frames_share >= MIN_FRAME_RATIO,
            format!("{} of the frames were kept", percent(self.frames_share)),
        );
        let worst = self.worst_stream_frames_share;
        require(
            worst >= MIN_STREAM_FRAME_RATIO,
            format!("one stream kept {} of its frames", percent(worst)),
        );
        let Some(analysis) = &self.analysis else {
            return;
        };
        let runs = analysis.detector_runs_share;
        require(
            runs >= MIN_RUN_RATIO,
            format!("{} of a detector's runs were made", percent(runs)),
        );
        let [early, late] = analysis.early_and_late_latency_ms;
        require(
            late <= MAX_DELAY_GROWTH * early + DELAY_SLACK_MS,
            format!("the mean latency grew from {early:.0} to {late:.0} ms"),
        );
        match limit {
            DelayLimit::EveryFrame { milliseconds } => require(
                analysis
                    .p99_latency_at_most_ms
                    .is_some_and(|p99| p99 <= milliseconds),
                format!("over 1% of the frames took more than {milliseconds} ms"),
            ),
            DelayLimit::FirstEvent { seconds } => require(
                analysis
                    .p99_first_event_delay_seconds
                    .is_none_or(|p99| p99 <= seconds),
                format!("over 1% of the first events took more than {seconds:.1} s"),
            ),
        }
    }
}

impl TrialResult for Outcome {
    fn holds(&self) -> bool {
        self.failures.is_empty()
    }

    fn share(&self) -> f64 {
        match &self.analysis {
            Some(analysis) if self.frames_share >= MIN_FRAME_RATIO => analysis.detector_runs_share,
            _ => self.frames_share,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let work = if self.analysis.is_some() {
            "analysed"
        } else {
            "decoded"
        };
        let (streams, cores) = (self.streams, self.cores_busy);
        write!(f, "{streams} streams {work}, on {cores:.1} cores: ")?;
        if self.holds() {
            write!(f, "they kept up")
        } else {
            write!(f, "{}", self.failures.join("; "))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failures(limit: DelayLimit, spoil: fn(&mut Outcome, &mut Analysis)) -> usize {
        let mut analysis = Analysis {
            detector_runs_share: 1.0,
            early_and_late_latency_ms: [10.0, 12.0],
            p99_latency_at_most_ms: Some(50.0),
            p99_first_event_delay_seconds: Some(1.0),
            ..Analysis::default()
        };
        let mut outcome = Outcome {
            all_up_seconds: Some(3.0),
            frames_share: 1.0,
            worst_stream_frames_share: 0.99,
            ..Outcome::default()
        };
        spoil(&mut outcome, &mut analysis);
        outcome.analysis = Some(analysis);
        outcome.judge(limit);
        outcome.failures.len()
    }

    #[test]
    fn each_condition_alone_fails_a_trial() {
        let every_frame = DelayLimit::EveryFrame {
            milliseconds: 100.0,
        };
        assert_eq!(failures(every_frame, |_, _| {}), 0);
        let faults: [fn(&mut Outcome, &mut Analysis); 8] = [
            |outcome, _| outcome.all_up_seconds = None,
            |outcome, _| outcome.streams_down = 1,
            |outcome, _| outcome.frames_share = 0.98,
            |outcome, _| outcome.worst_stream_frames_share = 0.9,
            |_, analysis| analysis.detector_runs_share = 0.9,
            |_, analysis| analysis.early_and_late_latency_ms[1] = 200.0,
            |_, analysis| analysis.p99_latency_at_most_ms = Some(200.0),
            |_, analysis| analysis.p99_latency_at_most_ms = None,
        ];
        for fault in faults {
            assert_eq!(failures(every_frame, fault), 1);
        }
        let first_event = |seconds| failures(DelayLimit::FirstEvent { seconds }, |_, _| {});
        assert_eq!([first_event(2.5), first_event(0.5)], [0, 1]);
    }
}
