//! `sightd bench streams`: serves a clip as many cameras, and searches for the largest number that
//! keeps up.

mod events;
mod outcome;
mod period;
mod reading;
mod report;
mod search;
mod trial;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use self::outcome::{DelayLimit, Outcome};
use self::period::Timing;
use self::report::Report;
use self::search::max_sustained;
use self::trial::{Trial, Work};
use crate::analysis::settings::{DetectorMethod, DetectorSettings};
use crate::backend::BackendChoice;
use crate::daemon;
use crate::infer::{ImageModelSettings, ImageTask, NetworkSettings, Regions};
use crate::ingest::{Decode, Idle, Source, SourceSettings};
use crate::model::network::ModelSource;
use crate::rtsp_server::ClipServer;
use crate::rules::{Anchor, Labels, LineSettings};
use crate::spec::{Config, SecretFiles, StreamConfig, limits};

/// The name of the detector that `--model` adds.
const NETWORK: &str = "network";
/// How long a camera is active at a time.
const ACTIVE_TIME: Duration = Duration::from_secs(30);
/// What a first event may take beyond one GOP.
const FIRST_EVENT_SLACK: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Args {
    /// An H.264 or H.265 file that is like your cameras' video
    clip: PathBuf,
    /// The same scene with nothing happening. Each camera then plays CLIP for 30 s at a time, and this
    /// in between
    #[arg(long, value_name = "FILE", requires = "streams")]
    quiet: Option<PathBuf>,
    /// The percentage of the time that each camera plays CLIP
    #[arg(long, value_name = "PERCENT", default_value_t = 10, requires = "quiet", value_parser = clap::value_parser!(u32).range(1..100))]
    active: u32,
    /// How many cameras run without idling, to give the crossings that are expected
    #[arg(long, value_name = "N", default_value_t = 150, requires = "quiet", value_parser = count)]
    reference_streams: usize,
    /// Take the detectors, the classifiers, the rules and the rest from a stream of this config, and
    /// its [search]. Without one, the motion detector runs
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
    /// Whether the model also runs on crops
    #[arg(long, value_enum, default_value = "auto", requires = "model")]
    regions: Regions,
    /// Turn search on, with this embedding model [default: siglip2-base]
    #[arg(
        long,
        value_name = "MODEL",
        conflicts_with = "config",
        require_equals = true
    )]
    search: Option<Option<PathBuf>>,
    /// Where to compute [default: the config's choice, or auto]
    #[arg(long)]
    backend: Option<BackendChoice>,
    /// Decode in software even where there is NVDEC
    #[arg(long)]
    software_decode: bool,
    /// Try this many streams alone, instead of searching
    #[arg(long, value_name = "N", value_parser = count)]
    streams: Option<usize>,
    /// Leave out the trial to compare with, which only decodes or never idles
    #[arg(long, requires = "streams")]
    no_baseline: bool,
    /// Begin the search here, if you know roughly where it ends
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "streams")]
    from: Option<usize>,
    /// How long each trial is measured for
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
    /// How long each trial runs before that, once its streams are up [default: 4, and 1 for each 10
    /// streams, at most 34]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(..=3600))]
    settle: Option<u64>,
    /// The most that 99% of the frames may take, from their arrival to their messages
    #[arg(
        long,
        value_name = "MS",
        default_value_t = 500,
        conflicts_with = "quiet"
    )]
    max_latency: u32,
    /// Serve the API and the dashboard here during each trial
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:0", hide_default_value = true, value_parser = loopback)]
    listen: SocketAddr,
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

/// A trial has no tokens.
fn loopback(text: &str) -> Result<SocketAddr> {
    let address: SocketAddr = text.parse()?;
    ensure!(address.ip().is_loopback(), "it must be a loopback address");
    Ok(address)
}

impl Args {
    pub fn trial(&self) -> Option<&Trial> {
        self.trial.as_ref()
    }

    pub fn run(&self) -> Result<Report> {
        daemon::raise_descriptor_limit();
        // Reports an error in the config now, and not only after the first trial.
        self.config(&[])?;
        let (server, limit) = self.start_server()?;
        let attempt = |streams, work| {
            let folder = tempfile::tempdir()?;
            self.spawn_trial(&Trial::new(&server, folder.path(), streams, work), limit)
        };
        let (baseline, analysing) = match self.streams {
            Some(streams) => {
                let baseline = match self.quiet {
                    _ if self.no_baseline => None,
                    Some(_) => Some((
                        self.reference_streams.min(streams),
                        Work::AnalyseWithoutIdling,
                    )),
                    None => Some((streams, Work::Decode)),
                };
                let baseline = baseline.map(|(streams, work)| attempt(streams, work));
                (baseline.transpose()?, attempt(streams, Work::Analyse)?)
            }
            None => {
                let decoding = max_sustained(self.from, limits::STREAMS, |streams| {
                    attempt(streams, Work::Decode)
                })?;
                let ceiling = decoding.streams;
                let analysing = max_sustained(Some(ceiling), ceiling, |streams| {
                    attempt(streams, Work::Analyse)
                })?;
                (Some(decoding), analysing)
            }
        };
        Ok(Report::new(
            server.frames_per_second(),
            if self.quiet.is_some() {
                self.active
            } else {
                100
            },
            baseline,
            analysing,
            self.streams.is_none(),
        ))
    }

    fn start_server(&self) -> Result<(ClipServer, DelayLimit)> {
        let Some(quiet) = &self.quiet else {
            let milliseconds = self.max_latency.into();
            let limit = DelayLimit::EveryFrame { milliseconds };
            return Ok((ClipServer::start(&self.clip)?, limit));
        };
        let quiet_time = ACTIVE_TIME * (100 - self.active) / self.active;
        let server = ClipServer::start_cycle((&self.clip, ACTIVE_TIME), (quiet, quiet_time))?;
        let seconds = (server.gop_length() + FIRST_EVENT_SLACK).as_secs_f64();
        Ok((server, DelayLimit::FirstEvent { seconds }))
    }

    fn spawn_trial(&self, trial: &Trial, limit: DelayLimit) -> Result<Outcome> {
        let output = Command::new(std::env::current_exe()?)
            .args(std::env::args_os().skip(1))
            .arg(format!("--trial={}", serde_json::to_string(trial)?))
            .env(
                "SIGHTD_LOG",
                std::env::var_os("SIGHTD_LOG").unwrap_or("error".into()),
            )
            .stderr(Stdio::inherit())
            .output()?;
        ensure!(
            output.status.success(),
            "the trial of {} streams failed",
            trial.streams
        );
        let mut outcome: Outcome =
            serde_json::from_slice(&output.stdout).context("a trial gave no result")?;
        outcome.stop_seconds = Timestamp::now()
            .duration_since(outcome.stop_began)
            .as_secs_f64();
        outcome.judge(limit);
        tracing::info!("{outcome}");
        Ok(outcome)
    }

    pub fn run_trial(&self, trial: &Trial) -> Result<Outcome> {
        daemon::reexec_without_gslice();
        daemon::spawn_trim_thread()?;
        daemon::raise_descriptor_limit();
        let mut config = self.config(&trial.urls())?;
        if trial.work == Work::AnalyseWithoutIdling {
            for stream in config.streams.values_mut() {
                stream.idle = Idle::Never;
            }
        }
        // A busy GPU creates about 10 decoders a second, and has at most about 300.
        let settle = self
            .settle
            .unwrap_or(4 + trial.streams.min(300) as u64 / 10);
        let timing = Timing {
            settle: Duration::from_secs(settle),
            length: Duration::from_secs(self.seconds),
        };
        crate::cli::block_on(trial.run(config, timing))
    }

    /// A config with one copy of the chosen stream for each name and URL, and no other streams or sinks.
    fn config(&self, urls: &[(String, String)]) -> Result<Config> {
        let mut config = Config::default();
        let mut template = StreamConfig::new(Source::File(self.clip.clone()));
        if let Some(path) = &self.config {
            let own = Config::load(path, SecretFiles::Skip)?;
            template = own.stream(self.stream.as_deref())?.1.clone();
            (config.compute, config.detectors) = (own.compute, own.detectors);
            (config.classifiers, config.search) = (own.classifiers, own.search);
            // The copies are spread over the GPUs.
            template.analysis.gpu = None;
        }
        if let Some(model) = &self.model {
            let model = ModelSource::parse(Path::new(model), Path::new(""));
            let network = NetworkSettings {
                regions: self.regions,
                ..NetworkSettings::new(model)
            };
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
        config
            .classifiers
            .retain(|name, _| template.classifiers.contains(name));
        if let Some(model) = &self.search {
            let parse = |model: &PathBuf| ModelSource::parse(model, Path::new(""));
            let source = model
                .as_ref()
                .map_or_else(ModelSource::default_embedding, parse);
            config.search.model = Some(ImageModelSettings::new(ImageTask::Embed, source));
        }
        config.compute.backend = self.backend.unwrap_or(config.compute.backend);
        config.server.listen = self.listen;
        if self.quiet.is_some() && template.rules.lines.is_empty() {
            let middle = LineSettings {
                points: vec![vec![0.5, 0.0], vec![0.5, 1.0]].try_into()?,
                labels: Labels::default(),
                attributes: Default::default(),
                anchor: Anchor::default(),
                snapshot: false,
                clip: false,
            };
            template.rules.lines.insert("middle".into(), middle);
        }

        let decode = if self.software_decode {
            Decode::Software
        } else {
            template.source.decode
        };
        for (name, url) in urls {
            let source = SourceSettings {
                decode,
                ..SourceSettings::new(Source::parse(url, Path::new(""))?)
            };
            config.streams.insert(
                name.clone(),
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
