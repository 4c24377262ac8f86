//! One number of streams, decoded alone or through the whole daemon, for a while.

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
use super::search::Verdict;
use crate::daemon::Daemon;
use crate::engine::{Device, Engine};
use crate::ingest::{Connection, Decoder, ReadMode};
use crate::metrics::series::registered;
use crate::publish::{Destination, Filter, SinkSettings};
use crate::rtsp_server::ClipServer;
use crate::spec::{Config, StreamConfig};

/// For all streams to connect and meet a keyframe. An overloaded machine is measured as it then is.
const START_TIMEOUT: Duration = Duration::from_secs(40);
/// For the backlog of starting up to drain.
const SETTLE_TIME: Duration = Duration::from_secs(4);

const MIN_FRAME_RATIO: f64 = 0.99;
/// Of the detector runs that were due, lest a machine pass by shedding them.
const MIN_RUN_RATIO: f64 = 0.95;

const UP: &str = "sightd_stream_up";
const PROCESSED: &str = "sightd_frames_processed_total";
const LATENCY: &str = "sightd_frame_latency_seconds";

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    server: SocketAddr,
    frames_a_second: f64,
    pub streams: usize,
    analyse: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    pub backend: String,
    pub device: String,
    pub streams: usize,
    /// Of those that the cameras' clocks say were sent.
    pub frames_share: f64,
    pub cores_busy: f64,
    pub host_megabytes_a_stream: f64,
    /// By the driver's count, which takes in other processes.
    pub device_megabytes_a_stream: Option<f64>,
    /// Of decoding alone.
    pub decoder: Option<String>,
    pub analysis: Option<Analysis>,
}

#[derive(Serialize, Deserialize)]
pub struct Analysis {
    pub detector_runs_share: f64,
    pub mean_latency_ms: f64,
    /// The bound of the histogram's bucket; `None` is past the last.
    pub p99_latency_at_most_ms: Option<f64>,
    /// By lane.
    pub mean_batch: BTreeMap<String, f64>,
    /// The share of the time for which a batch was in each stage, on the mean device. Lanes overlap.
    pub stages: BTreeMap<String, f64>,
}

impl Verdict for Outcome {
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

/// What a process holds before its streams start.
struct Baseline {
    devices: Vec<Device>,
    device_bytes: Option<usize>,
    reading: MetricsSample,
}

impl Baseline {
    fn take(engine: &Engine, registry: &Registry) -> Result<Self> {
        let devices: Vec<_> = engine.devices().cloned().collect();
        Ok(Self {
            device_bytes: memory_used(&devices)?,
            devices,
            reading: MetricsSample::take(registry),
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
struct Window {
    start: MetricsSample,
    end: MetricsSample,
    seconds: f64,
    cpu_seconds: f64,
}

fn cpu_seconds() -> f64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

impl Window {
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
                .map(|(lane, (sum, count))| (lane, sum / count))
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
            frames_a_second: server.frames_per_second(),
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
        let window = tokio::select! {
            window = Window::measure(metrics.registry(), self.streams, length) => window,
            fault = engine.failed() => bail!(fault),
        };
        let outcome = Outcome {
            analysis: Some(window.analysis(baseline.devices.len())),
            ..self.outcome(&baseline, &window)?
        };
        daemon.stop().await;
        Ok(outcome)
    }

    /// The same connections, whose frames are counted and let go.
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
        let dealt = config.streams.values().zip(engine.devices().cycle());
        let connections: Vec<_> = dealt.map(open).collect();
        let mut readers = JoinSet::new();
        for connection in &connections {
            let (connection, up, decoded) = (connection.clone(), up.clone(), decoded.clone());
            readers.spawn(async move {
                let mut is_first = true;
                let end = loop {
                    if let Err(end) = connection.next().await {
                        break end;
                    }
                    up.add(std::mem::take(&mut is_first).into());
                    decoded.inc();
                };
                tracing::error!("a stream ended: {end}");
            });
        }
        let window = Window::measure(registry, self.streams, length).await;
        let decoder = connections
            .iter()
            .find_map(|connection| connection.decoder());
        let outcome = Outcome {
            decoder: decoder.map(|decoder| Decoder::name(decoder).into()),
            ..self.outcome(&baseline, &window)?
        };
        readers.shutdown().await;
        Ok(outcome)
    }

    fn outcome(&self, baseline: &Baseline, window: &Window) -> Result<Outcome> {
        const RESIDENT: &str = "process_resident_memory_bytes";
        let each = |bytes: f64| bytes / 1e6 / self.streams as f64;
        let device_bytes = memory_used(&baseline.devices)?.zip(baseline.device_bytes);
        let names: Vec<_> = baseline.devices.iter().map(Device::name).collect();
        Ok(Outcome {
            backend: baseline.devices[0].backend().into(),
            device: names.join(" + "),
            streams: self.streams,
            frames_share: window.growth(PROCESSED)
                / (window.seconds * self.frames_a_second * self.streams as f64),
            cores_busy: window.cpu_seconds / window.seconds,
            host_megabytes_a_stream: each(
                window.end.total(RESIDENT) - baseline.reading.total(RESIDENT),
            ),
            device_megabytes_a_stream: device_bytes
                .map(|(now, then)| each(now as f64 - then as f64)),
            decoder: None,
            analysis: None,
        })
    }
}
