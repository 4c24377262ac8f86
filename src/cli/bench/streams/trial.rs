//! One trial: a fixed number of streams, either only decoded or run through the whole daemon.

use std::collections::{BTreeMap, HashMap};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use jiff::Timestamp;
use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry};
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

use super::events::{self, CrossingsBySecond};
use super::outcome::{Analysis, Outcome};
use super::period::{MeasuredPeriod, Timing, UP};
use super::reading::MetricsSample;
use crate::daemon::Daemon;
use crate::engine::{Device, Engine};
use crate::ingest::{Connection, Decoders, GopRing};
use crate::metrics::series::registered;
use crate::publish::{Destination, Filter, SinkSettings};
use crate::rtsp_server::{ClipServer, Cycle, camera_url};
use crate::spec::Config;

const PROCESSED: &str = "sightd_frames_processed_total";
const DECODER: &str = "sightd_stream_decoder_info";
const DELAY: &str = "sightd_frame_delay_seconds";
/// How long after the measurement its events may still come, from cameras that wake late.
const LATE_EVENT_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Work {
    Decode,
    Analyse,
    AnalyseWithoutIdling,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Trial {
    server: SocketAddr,
    frames_per_second: f64,
    cycle: Option<Cycle>,
    /// For the daemon's files. It outlives the trial's process, whose threads use them to the end.
    folder: PathBuf,
    pub streams: usize,
    pub work: Work,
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

impl Trial {
    pub fn new(server: &ClipServer, folder: &Path, streams: usize, work: Work) -> Self {
        Self {
            server: server.address(),
            frames_per_second: server.frames_per_second(),
            cycle: server.cycle(),
            folder: folder.into(),
            streams,
            work,
        }
    }

    /// Each stream's name, and its offset into the video in frames. The offsets are spread evenly over
    /// a cycle, with a jitter that keeps the keyframes apart.
    fn cameras(&self) -> impl Iterator<Item = (String, usize)> {
        let spacing = self
            .cycle
            .map(|cycle| cycle.frames as f64 / self.streams as f64);
        let mut random = fastrand::Rng::with_seed(1);
        (0..self.streams).map(move |index| {
            let offset = match spacing {
                Some(spacing) => ((index as f64 + random.f64()) * spacing) as usize,
                None => index,
            };
            (format!("camera{index}"), offset)
        })
    }

    /// By stream name.
    pub fn urls(&self) -> Vec<(String, String)> {
        let with_url = |(name, offset)| (name, camera_url(self.server, offset));
        self.cameras().map(with_url).collect()
    }

    pub async fn run(&self, config: Config, timing: Timing) -> Result<Outcome> {
        match self.work {
            Work::Decode => self.decode(config, timing).await,
            Work::Analyse | Work::AnalyseWithoutIdling => self.analyse(config, timing).await,
        }
    }

    async fn analyse(&self, mut config: Config, timing: Timing) -> Result<Outcome> {
        config.server.state_dir = Some(self.folder.join("state"));
        let destination = Destination::JsonLines(self.folder.join("messages.jsonl").into());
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
        let filter = Filter {
            types: Some(events::KINDS.into()),
            ..Filter::default()
        };
        let counters = metrics.sink("bench").counters();
        let (subscription, messages) = daemon.bus().subscribe(filter, usize::MAX, counters);
        let collector = tokio::spawn(events::collect(messages));

        let baseline = Baseline::take(&engine, metrics.registry())?;
        let opened = Instant::now();
        daemon.reload(config).await?;
        let measure = MeasuredPeriod::measure(metrics.registry(), self.streams, opened, timing);
        let period = tokio::select! {
            period = measure => period,
            fault = engine.failed() => bail!(fault),
        };
        let mut outcome = self.outcome(&baseline, &period)?;
        let mut analysis = analysis(&period, baseline.devices.len());
        if self.cycle.is_some() {
            tokio::time::sleep(LATE_EVENT_TIME).await;
        }
        drop(subscription);
        let events = collector.await??;
        if let Some(cycle) = self.cycle {
            let times = period.began..period.began + period.length;
            let elapsed = period.began.duration_since(cycle.began).as_secs_f64();
            let seconds = |frames: usize| frames as f64 / self.frames_per_second;
            let position = |(name, offset)| (name, elapsed + seconds(offset));
            let positions: HashMap<_, _> = self.cameras().map(position).collect();
            analysis.p99_first_event_delay_seconds = events::first_event_delay(&events, &times);
            analysis.crossings = Some(CrossingsBySecond::count(
                &events,
                &times,
                &positions,
                seconds(cycle.frames),
            ));
        }
        outcome.analysis = Some(analysis);
        outcome.stop_began = Timestamp::now();
        daemon.stop().await;
        Ok(outcome)
    }

    /// Opens the same connections as the daemon would, but only counts their frames.
    async fn decode(&self, config: Config, timing: Timing) -> Result<Outcome> {
        let registry = &Registry::new();
        registry.register(Box::new(
            prometheus::process_collector::ProcessCollector::for_self(),
        ))?;
        let options = |name| Opts::new(name, "As in the daemon.");
        let up = registered(registry, IntGaugeVec::new(options(UP), &["stream"]))?;
        let decoders = registered(registry, IntGaugeVec::new(options(DECODER), &["decoder"]))?;
        let decoded = IntCounterVec::new(options(PROCESSED), &["stream"]);
        let decoded = registered(registry, decoded)?;
        let engine = Engine::start(&config.compute, registry)?;
        let baseline = Baseline::take(&engine, registry)?;

        let has_gpu = engine.devices().any(|device| device.number().is_some());
        let (opened, pools) = (
            Instant::now(),
            Decoders::start(config.compute.decoders, has_gpu)?,
        );
        let mut readers = JoinSet::new();
        for ((name, stream), device) in config.streams.iter().zip(engine.devices().cycle()) {
            let connection = Connection::open_pooled(
                &stream.source,
                device.target(),
                GopRing::default(),
                &pools,
            );
            let (up, decoded) = (
                up.with_label_values(&[name]),
                decoded.with_label_values(&[name]),
            );
            let decoders = decoders.clone();
            readers.spawn(async move {
                let end = loop {
                    if let Err(end) = connection.next().await {
                        break end;
                    }
                    if up.get() == 0
                        && let Some(decoder) = connection.decoder()
                    {
                        up.set(1);
                        decoders.with_label_values(&[decoder.name()]).inc();
                    }
                    decoded.inc();
                };
                up.set(0);
                tracing::error!("a stream ended: {end}");
            });
        }
        let period = MeasuredPeriod::measure(registry, self.streams, opened, timing).await;
        let outcome = Outcome {
            stop_began: Timestamp::now(),
            ..self.outcome(&baseline, &period)?
        };
        pools.abandon();
        readers.shutdown().await;
        Ok(outcome)
    }

    /// The frames that each stream kept, as a fraction of those that it was sent.
    ///
    /// An idle camera's frames wait in its ring until it has checked a later keyframe. So where any
    /// camera idles, a frame counts as kept unless it was dropped.
    fn frame_shares(&self, period: &MeasuredPeriod) -> Vec<f64> {
        let mut kept = period.growth_by(PROCESSED, "stream");
        if period.growth("sightd_frames_idle_total") > 0.0 {
            kept = period.growth_by("sightd_frames_received_total", "stream");
            for (stream, dropped) in period.growth_by("sightd_frames_dropped_total", "stream") {
                *kept.entry(stream).or_default() -= dropped;
            }
        }
        let sent = period.seconds() * self.frames_per_second;
        let share = |(name, _): (String, _)| kept.get(&*name).map_or(0.0, |frames| frames / sent);
        self.cameras().map(share).collect()
    }

    fn outcome(&self, baseline: &Baseline, period: &MeasuredPeriod) -> Result<Outcome> {
        const RESIDENT: &str = "process_resident_memory_bytes";
        let each = |bytes: f64| bytes / 1e6 / self.streams as f64;
        let device_bytes = memory_used(&baseline.devices)?.zip(baseline.device_bytes);
        let names: Vec<_> = baseline.devices.iter().map(Device::name).collect();
        let shares = self.frame_shares(period);
        // A frame can arrive just outside either end of the time.
        let one_frame = (period.seconds() * self.frames_per_second).recip();

        let up = period.start().totals_by(UP, "stream");
        let still_up = period.end().totals_by(UP, "stream");
        let failures = period.growth_by("sightd_stream_failures_total", "stream");
        let was_down = |(name, _): &(String, usize)| {
            let value = |values: &BTreeMap<&str, f64>| values.get(&**name).copied().unwrap_or(0.0);
            value(&up) == 0.0 || value(&still_up) == 0.0 || value(&failures) > 0.0
        };
        let decoders = period.end().totals_by(DECODER, "decoder").into_iter();
        let streams_by_decoder: BTreeMap<_, _> = decoders
            .map(|(decoder, streams)| (decoder.to_owned(), streams as usize))
            .collect();
        let most_used = streams_by_decoder.iter().max_by_key(|(_, count)| **count);
        Ok(Outcome {
            backend: baseline.devices[0].backend().into(),
            device: names.join(" + "),
            streams: self.streams,
            all_up_seconds: period.all_up_after.map(|time| time.as_secs_f64()),
            streams_down: self.cameras().filter(was_down).count(),
            frames_share: shares.iter().sum::<f64>() / self.streams as f64,
            worst_stream_frames_share: shares
                .iter()
                .fold(1.0, |worst, share| f64::min(worst, share + one_frame)),
            frames_processed_per_second: period.growth(PROCESSED) / period.seconds(),
            cores_busy: period.cpu_time.as_secs_f64() / period.seconds(),
            threads: period.end().total("process_threads"),
            host_megabytes_a_stream: each(
                period.end().total(RESIDENT) - baseline.sample.total(RESIDENT),
            ),
            device_megabytes_a_stream: device_bytes
                .map(|(now, then)| each(now as f64 - then as f64)),
            decoder: most_used.map(|(decoder, _)| decoder.clone()),
            streams_by_decoder,
            ..Outcome::default()
        })
    }
}

fn analysis(period: &MeasuredPeriod, devices: usize) -> Analysis {
    let (start, end) = (period.start(), period.end());
    let per_second = |name| period.growth(name) / period.seconds();
    let sums = |name| {
        let all = end.sums_since(start, name).into_iter();
        all.filter(|(_, (_, count))| *count > 0.0)
    };
    let mean_delay_ms = |from: usize, to: usize| {
        let sums = period.samples[to].sums_since(&period.samples[from], DELAY);
        let means = sums.values().map(|(sum, count)| sum / count.max(1.0));
        1e3 * means.sum::<f64>()
    };
    let idle = period.samples.iter();
    let idle = idle.map(|sample| sample.total("sightd_stream_idle"));
    let counts_by = |name, label| {
        let counts = period.growth_by(name, label).into_iter();
        let counts = counts.filter(|(_, count)| *count > 0.0);
        counts
            .map(|(value, count)| (value.to_owned(), count))
            .collect()
    };
    let crops_per_second = per_second("sightd_detector_crops_total");
    Analysis {
        detector_runs_share: end.runs_share_since(start),
        images_per_second: crops_per_second
            + (end.runs_of(super::NETWORK) - start.runs_of(super::NETWORK)) / period.seconds(),
        crops_per_second,
        views_cut_per_second: per_second("sightd_views_cut_total"),
        view_runs_per_second: per_second("sightd_view_runs_total"),
        views_shed_per_second: per_second("sightd_views_shed_total"),
        tracks_per_second: per_second("sightd_tracks_started_total"),
        idle_streams: idle.sum::<f64>() / period.samples.len() as f64,
        frames_decoded_per_second: per_second("sightd_frames_decoded_total"),
        wakes: counts_by("sightd_stream_wakes_total", "cause"),
        skipped_runs: counts_by("sightd_detector_runs_skipped_total", "reason"),
        mean_latency_ms: mean_delay_ms(0, 3),
        early_and_late_latency_ms: [mean_delay_ms(0, 1), mean_delay_ms(2, 3)],
        p99_latency_at_most_ms: end.bound_since(start, DELAY, 0.99).map(|bound| 1e3 * bound),
        mean_batch: sums("sightd_batch_frames")
            .map(|(worker, (sum, count))| (worker, sum / count))
            .collect(),
        stages: sums("sightd_stage_duration_seconds")
            .map(|(stage, (sum, _))| (stage, sum / period.seconds() / devices as f64))
            .collect(),
        ..Analysis::default()
    }
}
