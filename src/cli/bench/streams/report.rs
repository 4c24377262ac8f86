//! The result of `bench streams`, as a table or as JSON.

use std::fmt;

use serde::Serialize;

use super::search::TrialResult;
use super::trial::Outcome;

#[derive(Serialize)]
pub struct Report {
    frames_a_second: f64,
    /// Whether the streams of `analysing` kept up.
    holds: bool,
    limit: Option<String>,
    decoding: Outcome,
    analysing: Outcome,
}

impl Report {
    /// The bottleneck is reported only if the trials are the results of a search, or did not keep up.
    pub fn new(
        frames_a_second: f64,
        decoding: Outcome,
        analysing: Outcome,
        was_searched: bool,
    ) -> Self {
        let holds = analysing.holds();
        let limit = (was_searched || !holds).then(|| bottleneck(&decoding, &analysing));
        Self {
            frames_a_second,
            holds,
            limit,
            decoding,
            analysing,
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

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            decoding,
            analysing,
            frames_a_second,
            ..
        } = self;
        let decoder = decoding.decoder.as_deref().unwrap_or("no decoder");
        writeln!(
            f,
            "{}, {decoder}, {frames_a_second:.0} frames a second\n",
            analysing.device
        )?;
        writeln!(f, "{:<26}{:>15}{:>10}", "", "decoding alone", "sightd")?;
        let mut row = |name: &str, decimals: usize, value: fn(&Outcome) -> Option<f64>| {
            let cell =
                |outcome| value(outcome).map_or("-".into(), |value| format!("{value:.decimals$}"));
            writeln!(f, "{name:<26}{:>15}{:>10}", cell(decoding), cell(analysing))
        };
        row("streams", 0, |outcome| Some(outcome.streams as f64))?;
        row("frames kept, %", 1, |outcome| {
            Some(100.0 * outcome.frames_share)
        })?;
        row("detector runs made, %", 1, |outcome| {
            Some(100.0 * outcome.analysis.as_ref()?.detector_runs_share)
        })?;
        row("mean latency, ms", 1, |outcome| {
            Some(outcome.analysis.as_ref()?.mean_latency_ms)
        })?;
        row("p99 latency at most, ms", 0, |outcome| {
            outcome.analysis.as_ref()?.p99_latency_at_most_ms
        })?;
        row("cores busy", 1, |outcome| Some(outcome.cores_busy))?;
        row("host memory a stream, MB", 1, |outcome| {
            Some(outcome.host_megabytes_a_stream)
        })?;
        row("GPU memory a stream, MB", 1, |outcome| {
            outcome.device_megabytes_a_stream
        })?;

        if let Some(analysis) = &analysing.analysis {
            writeln!(f)?;
            for (stage, share) in &analysis.stages {
                writeln!(
                    f,
                    "{:<41}{:>10.1}",
                    format!("time in {stage}, %"),
                    100.0 * share
                )?;
            }
            for (worker, frames) in &analysis.mean_batch {
                writeln!(
                    f,
                    "{:<41}{frames:>10.1}",
                    format!("frames a batch, {worker} lane")
                )?;
            }
        }
        let verb = match (self.holds, &self.limit) {
            (true, Some(_)) => "holds",
            (true, None) => "holds at least",
            (false, _) => "does not hold",
        };
        write!(
            f,
            "\nThis machine {verb} {} such streams.",
            analysing.streams
        )?;
        if let Some(limit) = &self.limit {
            write!(f, " The limit is {limit}.")?;
        }
        writeln!(f)
    }
}
