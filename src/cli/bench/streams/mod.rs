//! `sightd bench streams`: serves a clip as many cameras, and searches for the largest number that
//! keeps up.

mod reading;
mod report;
mod search;
mod trial;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use self::report::Report;
use self::search::max_sustained;
use self::trial::{Outcome, Trial};
use crate::analysis::settings::{DetectorMethod, DetectorSettings};
use crate::backend::BackendChoice;
use crate::daemon::raise_descriptor_limit;
use crate::infer::NetworkSettings;
use crate::ingest::{Decode, Source, SourceSettings};
use crate::model::network::ModelSource;
use crate::rtsp_server::ClipServer;
use crate::spec::{Config, SecretFiles, StreamConfig, limits};

/// The name of the detector that `--model` adds.
const NETWORK: &str = "network";

#[derive(clap::Args)]
pub struct Args {
    /// An H.264 or H.265 file that is like your cameras' video
    clip: PathBuf,
    /// Take the detectors, the rules and the rest from a stream of this config. Without one, the
    /// motion detector runs
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Which stream of the config, if it has more than one
    #[arg(long, value_name = "NAME", requires = "config")]
    stream: Option<String>,
    /// Run this ONNX detector too
    #[arg(long, conflicts_with = "config")]
    model: Option<String>,
    /// The model's runs a second on each stream
    #[arg(long, default_value_t = 5, requires = "model", value_parser = clap::value_parser!(u16).range(1..))]
    fps: u16,
    /// Where to compute [default: the config's choice, or auto]
    #[arg(long)]
    backend: Option<BackendChoice>,
    /// Decode in software even where there is NVDEC
    #[arg(long)]
    software_decode: bool,
    /// Try this many streams alone, instead of searching
    #[arg(long, value_name = "N", value_parser = count)]
    streams: Option<usize>,
    /// Begin the search here, if you know roughly where it ends
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "streams")]
    from: Option<usize>,
    /// How long each trial is measured for
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// Each trial is a process of its own, so that it inherits no memory from the last.
    #[arg(long, hide = true, value_parser = |text: &str| serde_json::from_str::<Trial>(text))]
    trial: Option<Trial>,
}

fn count(text: &str) -> Result<usize> {
    let count = text.parse()?;
    ensure!(
        (1..=limits::STREAMS).contains(&count),
        "it must be from 1 to {}",
        limits::STREAMS
    );
    Ok(count)
}

impl Args {
    pub fn trial(&self) -> Option<&Trial> {
        self.trial.as_ref()
    }

    pub fn run(&self) -> Result<Report> {
        raise_descriptor_limit();
        // Reports an error in the config now, and not only after the first trial.
        self.config(&[])?;
        let server = ClipServer::start(&self.clip)?;
        let attempt = |streams, analyse| self.spawn_trial(&Trial::new(&server, streams, analyse));
        let (decoding, analysing) = match self.streams {
            Some(streams) => (attempt(streams, false)?, attempt(streams, true)?),
            None => {
                let decoding = max_sustained(self.from, limits::STREAMS, |streams| {
                    attempt(streams, false)
                })?;
                let ceiling = decoding.streams;
                (
                    decoding,
                    max_sustained(Some(ceiling), ceiling, |streams| attempt(streams, true))?,
                )
            }
        };
        Ok(Report::new(
            server.frames_per_second(),
            decoding,
            analysing,
            self.streams.is_none(),
        ))
    }

    fn spawn_trial(&self, trial: &Trial) -> Result<Outcome> {
        let output = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .arg(format!("--trial={}", serde_json::to_string(trial)?))
            .env("SIGHTD_LOG", "error")
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(
            output.status.success(),
            "the trial of {} streams failed",
            trial.streams
        );
        let outcome: Outcome =
            serde_json::from_slice(&output.stdout).context("a trial gave no result")?;
        tracing::info!("{outcome}");
        Ok(outcome)
    }

    pub fn run_trial(&self, trial: &Trial) -> Result<Outcome> {
        raise_descriptor_limit();
        let config = self.config(&trial.urls())?;
        crate::cli::block_on(trial.run(config, Duration::from_secs(self.seconds)))
    }

    /// A config with one copy of the chosen stream for each of `urls`, and no other streams or sinks.
    fn config(&self, urls: &[String]) -> Result<Config> {
        let mut config = Config::default();
        let mut template = StreamConfig::new(Source::File(self.clip.clone()));
        if let Some(path) = &self.config {
            let own = Config::load(path, SecretFiles::Skip)?;
            template = own.stream(self.stream.as_deref())?.1.clone();
            (config.compute, config.detectors) = (own.compute, own.detectors);
            // The copies are spread over the GPUs.
            template.analysis.gpu = None;
        }
        if let Some(model) = &self.model {
            let model = ModelSource::parse(Path::new(model), Path::new(""));
            let network = NetworkSettings::new(model);
            let settings = DetectorSettings {
                fps: Some(self.fps.into()),
                skip_still: false,
                method: DetectorMethod::Network(network),
            };
            config.detectors.insert(NETWORK.into(), settings);
            template.detectors.push(NETWORK.into());
        }
        config
            .detectors
            .retain(|name, _| template.detectors.contains(name));
        config.compute.backend = self.backend.unwrap_or(config.compute.backend);
        config.server.listen.set_port(0);

        let decode = if self.software_decode {
            Decode::Software
        } else {
            template.source.decode
        };
        for (index, url) in urls.iter().enumerate() {
            let source = SourceSettings {
                decode,
                ..SourceSettings::new(Source::parse(url, Path::new(""))?)
            };
            config.streams.insert(
                format!("camera{index}"),
                StreamConfig {
                    source,
                    enabled: true,
                    evidence_source: None,
                    ..template.clone()
                },
            );
        }
        Ok(config)
    }
}
