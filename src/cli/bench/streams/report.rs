//! The result of `bench streams`, as a table or as JSON.

use std::fmt;

use serde::Serialize;

use super::ACTIVE_TIME;
use super::events::CrossingCount;
use super::outcome::{Analysis, Outcome};
use super::search::TrialResult;

/// Of the crossings that a trial without idling leads one to expect.
const MIN_CROSSING_RATIO: f64 = 0.99;

#[derive(Serialize)]
pub struct Report {
    frames_a_second: f64,
    active_percent: u32,
    /// Whether the streams of `analysing` kept up.
    holds: bool,
    limit: Option<String>,
    decoding: Option<Outcome>,
    without_idling: Option<Outcome>,
    analysing: Outcome,
    crossings: Option<CrossingCount>,
    /// Those of `crossings` that are in the quiet clip.
    crossings_while_quiet: Option<CrossingCount>,
}

impl Report {
    /// The bottleneck is reported only if the trials are the results of a search, or did not keep up.
    pub fn new(
        frames_a_second: f64,
        active_percent: u32,
        mut baseline: Option<Outcome>,
        mut analysing: Outcome,
        was_searched: bool,
    ) -> Self {
        let mut without_idling = baseline.take_if(|baseline| baseline.analysis.is_some());
        let take_crossings = |outcome: &mut Outcome| outcome.analysis.as_mut()?.crossings.take();
        let compared =
            take_crossings(&mut analysing).zip(without_idling.as_mut().and_then(take_crossings));
        let crossings_from = |second: usize| {
            let (own, reference) = compared.as_ref()?;
            Some(own.against(reference, second..usize::MAX))
        };
        let crossings = crossings_from(0);
        if crossings.is_some_and(|count| count.found < MIN_CROSSING_RATIO * count.expected) {
            analysing
                .failures
                .push("over 1% of the crossings were missed".into());
        }
        if without_idling.as_ref().is_some_and(|trial| !trial.holds()) {
            let failure = "the trial without idling did not keep up, so lower --reference-streams";
            analysing.failures.push(failure.into());
        }
        let holds = analysing.holds();
        let decoding = baseline.as_ref().filter(|_| was_searched || !holds);
        Self {
            frames_a_second,
            active_percent,
            holds,
            limit: decoding.map(|decoding| bottleneck(decoding, &analysing)),
            decoding: baseline,
            without_idling,
            analysing,
            crossings,
            crossings_while_quiet: crossings_from(ACTIVE_TIME.as_secs() as usize),
        }
    }

    /// Fails if the streams did not keep up, so that a script can rely on the exit status.
    pub fn check(&self) -> anyhow::Result<()> {
        let streams = self.analysing.streams;
        anyhow::ensure!(self.holds, "{streams} streams did not keep up");
        Ok(())
    }
}

/// Names what most likely keeps the machine from analysing more streams.
fn bottleneck(decoding: &Outcome, analysing: &Outcome) -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from) as f64;
    let stages = analysing
        .analysis
        .iter()
        .flat_map(|analysis| &analysis.stages);
    let matches_decoding = analysing.holds() && 20 * analysing.streams >= 19 * decoding.streams;
    match stages.max_by(|a, b| a.1.total_cmp(b.1)) {
        _ if matches_decoding || !decoding.holds() => "decoding".into(),
        _ if analysing.backend != "cpu" && analysing.cores_busy > 0.8 * cores => {
            "the host's cores".into()
        }
        Some((stage, _)) => format!("the analysis, most of all its {stage} stage"),
        None => "the analysis".into(),
    }
}

/// A row's name, its decimals, and its value for a trial.
type Row = (&'static str, usize, fn(&Outcome) -> Option<f64>);

fn analysed(outcome: &Outcome, value: fn(&Analysis) -> f64) -> Option<f64> {
    outcome.analysis.as_ref().map(value)
}

#[rustfmt::skip]
const ROWS: [Row; 18] = [
    ("streams", 0, |trial| Some(trial.streams as f64)),
    ("idle streams", 0, |trial| analysed(trial, |all| all.idle_streams)),
    ("frames kept, %", 1, |trial| Some(100.0 * trial.frames_share)),
    ("by the worst stream, %", 1, |trial| Some(100.0 * trial.worst_stream_frames_share)),
    ("frames processed a second", 0, |trial| Some(trial.frames_processed_per_second)),
    ("frames decoded a second", 0, |trial| analysed(trial, |all| all.frames_decoded_per_second)),
    ("detector runs made, %", 1, |trial| analysed(trial, |all| 100.0 * all.detector_runs_share)),
    ("network images a second", 0, |trial| analysed(trial, |all| all.images_per_second)),
    ("of which crops", 0, |trial| analysed(trial, |all| all.crops_per_second)),
    ("mean latency, ms", 1, |trial| analysed(trial, |all| all.mean_latency_ms)),
    ("p99 latency at most, ms", 0, |trial| trial.analysis.as_ref()?.p99_latency_at_most_ms),
    ("p99 first event delay, s", 2, |trial| trial.analysis.as_ref()?.p99_first_event_delay_seconds),
    ("cores busy", 1, |trial| Some(trial.cores_busy)),
    ("threads", 0, |trial| Some(trial.threads)),
    ("host memory a stream, MB", 1, |trial| Some(trial.host_megabytes_a_stream)),
    ("GPU memory a stream, MB", 1, |trial| trial.device_megabytes_a_stream),
    ("all up after, s", 1, |trial| trial.all_up_seconds),
    ("stopped after, s", 1, |trial| Some(trial.stop_seconds)),
];

impl Report {
    fn write_trials(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let columns = [
            ("decoding alone", self.decoding.as_ref()),
            ("without idling", self.without_idling.as_ref()),
            ("sightd", Some(&self.analysing)),
        ];
        let columns = columns.map(|(name, trial)| Some((name, trial?)));
        write!(f, "{:<28}", "")?;
        for (name, _) in columns.iter().flatten() {
            write!(f, "{name:>16}")?;
        }
        for (name, decimals, value) in ROWS {
            write!(f, "\n{name:<28}")?;
            for (_, trial) in columns.iter().flatten() {
                let cell = value(trial).map_or("-".into(), |value| format!("{value:.decimals$}"));
                write!(f, "{cell:>16}")?;
            }
        }
        writeln!(f, "\n")
    }

    fn write_details(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut row = |name: String, cell: String| writeln!(f, "{name:<34}{cell:>10}");
        for (decoder, streams) in &self.analysing.streams_by_decoder {
            row(format!("streams decoded by {decoder}"), streams.to_string())?;
        }
        for (name, count) in [
            ("crossings", self.crossings),
            ("crossings while quiet", self.crossings_while_quiet),
        ] {
            if let Some(CrossingCount { found, expected }) = count {
                row(name.into(), format!("{found:.0}"))?;
                row("expected without idling".into(), format!("{expected:.0}"))?;
            }
        }
        let Some(analysis) = &self.analysing.analysis else {
            return Ok(());
        };
        if analysis.views_cut_per_second + analysis.views_shed_per_second > 0.0 {
            for (name, rate) in [
                ("new tracks", analysis.tracks_per_second),
                ("crops cut as views", analysis.views_cut_per_second),
                ("crops through a model", analysis.view_runs_per_second),
                ("views shed", analysis.views_shed_per_second),
            ] {
                row(format!("{name} a second"), format!("{rate:.1}"))?;
            }
        }
        for (cause, wakes) in &analysis.wakes {
            row(format!("wakes on {cause}"), format!("{wakes:.0}"))?;
        }
        for (reason, runs) in &analysis.skipped_runs {
            row(format!("runs skipped as {reason}"), format!("{runs:.0}"))?;
        }
        for (stage, share) in &analysis.stages {
            row(
                format!("time in {stage}, %"),
                format!("{:.1}", 100.0 * share),
            )?;
        }
        for (worker, frames) in &analysis.mean_batch {
            row(
                format!("frames a batch, {worker} worker"),
                format!("{frames:.1}"),
            )?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Outcome {
            device,
            streams,
            failures,
            ..
        } = &self.analysing;
        writeln!(f, "{device}, {:.0} frames a second\n", self.frames_a_second)?;
        self.write_trials(f)?;
        self.write_details(f)?;
        let verb = match (self.holds, &self.limit) {
            (true, Some(_)) => "holds",
            (true, None) => "holds at least",
            (false, _) => "does not hold",
        };
        let active = self.active_percent;
        write!(
            f,
            "\nThis machine {verb} {streams} such streams, each active {active}% of the time"
        )?;
        if !failures.is_empty() {
            write!(f, ": {}", failures.join("; "))?;
        }
        match &self.limit {
            Some(limit) => write!(f, ". The limit is {limit}."),
            None => write!(f, "."),
        }
    }
}
