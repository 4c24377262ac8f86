//! One trial: a fixed number of streams, either only decoded or run through the whole daemon.

use std::collections::BTreeMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use prometheus::{IntCounter, IntGauge, Registry};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::reading::MetricsSample;
use super::search::TrialResult;
use crate::daemon::Daemon;
use crate::engine::{Device, Engine};
use crate::ingest::{Connection, Decoder, ReadMode};
use crate::metrics::series::registered;
use crate::publish::{Destination, Filter, SinkSettings};
use crate::rtsp_server::ClipServer;
use crate::spec::{Config, StreamConfig};

/// How long the streams get to connect and reach a keyframe. Measuring then starts regardless.
const START_TIMEOUT: Duration = Duration::from_secs(40);
/// The wait before measuring, in which the backlog from starting up drains.
const SETTLE_TIME: Duration = Duration::from_secs(4);

const MIN_FRAME_RATIO: f64 = 0.99;
/// The fraction of due detector runs that must be made, so that skipping runs is no way to pass.
const MIN_RUN_RATIO: f64 = 0.95;

const UP: &str = "sightd_stream_up";
const PROCESSED: &str = "sightd_frames_processed_total";
const LATENCY: &str = "sightd_frame_latency_seconds";

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    server: SocketAddr,
    frames_per_second: f64,
    pub streams: usize,
    analyse: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub backend: String,
    pub device: String,
    pub streams: usize,
    /// The frames that were processed, as a fraction of those that the clip's frame rate implies.
    pub frames_share: f64,
    pub cores_busy: f64,
    pub host_megabytes_a_stream: f64,
    /// From the driver's count, which includes other processes.
    pub device_megabytes_a_stream: Option<f64>,
    /// Set only in a trial that decodes without analysing.
    pub decoder: Option<String>,
    pub analysis: Option<Analysis>,
}

#[derive(Serialize, Deserialize)]
pub struct Analysis {
    pub detector_runs_share: f64,
    pub mean_latency_ms: f64,
    /// The upper bound of the histogram's bucket; `None` if it is past the last bucket.
    pub p99_latency_at_most_ms: Option<f64>,
    /// Frames per batch, by worker.
    pub mean_batch: BTreeMap<String, f64>,
    /// The fraction of the time spent in each stage, averaged over the devices. Workers run
    /// concurrently, so the sum may exceed 1.
    pub stages: BTreeMap<String, f64>,
}

impl TrialResult for Outcome {
    fn holds(&self) -> bool {
        let runs_hold = |analysis: &Analysis| analysis.detector_runs_share >= MIN_RUN_RATIO;
        self.frames_share >= MIN_FRAME_RATIO && self.analysis.as_ref().is_none_or(runs_hold)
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
        write!(
            f,
            "{} streams: {:.1}% of frames {work}",
            self.streams,
            100.0 * self.frames_share
        )?;
        if let Some(analysis) = &self.analysis {
            write!(
                f,
                ", {:.1}% of detector runs made",
                100.0 * analysis.detector_runs_share
            )?;
        }
        write!(f, ", {:.1} cores busy", self.cores_busy)
    }
}

/// The memory in use before its streams start.
struct Baseline {
    devices: Vec<Device>,
    device_bytes: Option<usize>,
    sample: MetricsSample,
}

impl Baseline {
    fn take(engine: &Engine, registry: &Registry) -> Result<Self> {
        let devices: Vec<_> = engine.devices().cloned().collect();
        Ok(Self {
            device_bytes: memory_used(&devices)?,
            devices,
            sample: MetricsSample::take(registry),
        })
    }
}

fn memory_used(devices: &[Device]) -> Result<Option<usize>> {
    let used = devices.iter().map(|device| match device {
        Device::Cpu => Ok(None),
        Device::Cuda { gpu, .. } => Ok(Some(gpu.memory_used()?)),
    });
    used.sum()
}

/// The metrics at both ends of the measured time.
struct MeasuredPeriod {
    start: MetricsSample,
    end: MetricsSample,
    seconds: f64,
    cpu_seconds: f64,
}

fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl MeasuredPeriod {
    async fn measure(registry: &Registry, streams: usize, length: Duration) -> Self {
        let began = Instant::now();
        while MetricsSample::take(registry).total(UP) < streams as f64
            && began.elapsed() < START_TIMEOUT
        {
            sleep(Duration::from_millis(250)).await;
        }
        sleep(SETTLE_TIME).await;
        let (began, cpu, start) = (Instant::now(), cpu_seconds(), MetricsSample::take(registry));
        sleep(length).await;
        Self {
            seconds: began.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds() - cpu,
            end: MetricsSample::take(registry),
            start,
        }
    }

    fn growth(&self, name: &str) -> f64 {
        self.end.total(name) - self.start.total(name)
    }

    fn analysis(&self, devices: usize) -> Analysis {
        let sums = |name| {
            self.end
                .sums_since(&self.start, name)
                .into_iter()
                .filter(|(_, (_, count))| *count > 0.0)
        };
        Analysis {
            detector_runs_share: self.end.runs_share_since(&self.start),
            mean_latency_ms: sums(LATENCY)
                .map(|(_, (sum, count))| 1e3 * sum / count)
                .sum(),
            p99_latency_at_most_ms: self
                .end
                .bound_since(&self.start, LATENCY, 0.99)
                .map(|bound| 1e3 * bound),
            mean_batch: sums("sightd_batch_frames")
                .map(|(worker, (sum, count))| (worker, sum / count))
                .collect(),
            stages: sums("sightd_stage_duration_seconds")
                .map(|(stage, (sum, _))| (stage, sum / self.seconds / devices as f64))
                .collect(),
        }
    }
}

impl Trial {
    pub fn new(server: &ClipServer, streams: usize, analyse: bool) -> Self {
        Self {
            server: server.address(),
            frames_per_second: server.frames_per_second(),
            streams,
            analyse,
        }
    }

    pub fn urls(&self) -> Vec<String> {
        (0..self.streams)
            .map(|camera| format!("rtsp://{}/{camera}", self.server))
            .collect()
    }

    pub async fn run(&self, config: Config, length: Duration) -> Result<Outcome> {
        if self.analyse {
            self.analyse(config, length).await
        } else {
            self.decode(config, length).await
        }
    }

    async fn analyse(&self, mut config: Config, length: Duration) -> Result<Outcome> {
        let folder = tempfile::tempdir()?;
        config.server.state_dir = Some(folder.path().join("state"));
        let destination = Destination::JsonLines(folder.path().join("messages.jsonl").into());
        config.sinks.insert(
            "log".into(),
            SinkSettings {
                destination,
                filter: Filter::default(),
            },
        );
        let mut daemon = Daemon::start(Config {
            streams: BTreeMap::new(),
            ..config.clone()
        })
        .await?;
        let (engine, metrics) = (daemon.engine().clone(), daemon.metrics().clone());
        let baseline = Baseline::take(&engine, metrics.registry())?;
        daemon.reload(config).await?;
        let period = tokio::select! {
            period = MeasuredPeriod::measure(metrics.registry(), self.streams, length) => period,
            fault = engine.failed() => bail!(fault),
        };
        let outcome = Outcome {
            analysis: Some(period.analysis(baseline.devices.len())),
            ..self.outcome(&baseline, &period)?
        };
        daemon.stop().await;
        Ok(outcome)
    }

    /// Opens the same connections as the daemon would, but only counts their frames.
    async fn decode(&self, config: Config, length: Duration) -> Result<Outcome> {
        let registry = &Registry::new();
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        let up = registered(
            registry,
            IntGauge::new(UP, "Streams that have given a frame."),
        )?;
        let decoded = registered(registry, IntCounter::new(PROCESSED, "Frames decoded."))?;
        let engine = Engine::start(&config.compute, registry)?;
        let baseline = Baseline::take(&engine, registry)?;

        let open = |(stream, device): (&StreamConfig, &Device)| {
            Arc::new(Connection::open(
                &stream.source,
                device.target(),
                ReadMode::Live,
            ))
        };
        let round_robin = config.streams.values().zip(engine.devices().cycle());
        let connections: Vec<_> = round_robin.map(open).collect();
        let mut readers = JoinSet::new();
        for connection in &connections {
            let (connection, up, decoded) = (connection.clone(), up.clone(), decoded.clone());
            readers.spawn(async move {
                let mut is_first = true;
                let end = loop {
                    if let Err(end) = connection.next().await {
                        break end;
                    }
                    if is_first {
                        up.inc();
                        is_first = false;
                    }
                    decoded.inc();
                };
                tracing::error!("a stream ended: {end}");
            });
        }
        let period = MeasuredPeriod::measure(registry, self.streams, length).await;
        let decoder = connections
            .iter()
            .find_map(|connection| connection.decoder());
        let outcome = Outcome {
            decoder: decoder.map(|decoder| Decoder::name(decoder).into()),
            ..self.outcome(&baseline, &period)?
        };
        readers.shutdown().await;
        Ok(outcome)
    }

    fn outcome(&self, baseline: &Baseline, period: &MeasuredPeriod) -> Result<Outcome> {
        const RESIDENT: &str = "process_resident_memory_bytes";
        let each = |bytes: f64| bytes / 1e6 / self.streams as f64;
        let device_bytes = memory_used(&baseline.devices)?.zip(baseline.device_bytes);
        let names: Vec<_> = baseline.devices.iter().map(Device::name).collect();
        Ok(Outcome {
            backend: baseline.devices[0].backend().into(),
            device: names.join(" + "),
            streams: self.streams,
            frames_share: period.growth(PROCESSED)
                / (period.seconds * self.frames_per_second * self.streams as f64),
            cores_busy: period.cpu_seconds / period.seconds,
            host_megabytes_a_stream: each(
                period.end.total(RESIDENT) - baseline.sample.total(RESIDENT),
            ),
            device_megabytes_a_stream: device_bytes
                .map(|(now, then)| each(now as f64 - then as f64)),
            decoder: None,
            analysis: None,
        })
    }
}
