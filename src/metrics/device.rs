//! What runs on one device. On a GPU, every series has the label `gpu`.

use std::time::Duration;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    exponential_buckets,
};

use super::series::registered;
use crate::ops::stage::Stage;

#[derive(Clone, Copy)]
pub enum Lane {
    Frame,
    Detector,
}

pub struct Usage {
    pub streams: i64,
    pub load: i64,
    pub device_bytes: i64,
    pub pinned_bytes: i64,
}

type Part = fn(&Usage) -> i64;

const USAGE: [(&str, &str, Part); 4] = [
    (
        "sightd_device_streams",
        "Streams that have their place on the device.",
        |usage| usage.streams,
    ),
    (
        "sightd_device_load_pixels_per_second",
        "The video of those streams, and their detectors' runs as the pixels that would cost as much.",
        |usage| usage.load,
    ),
    (
        "sightd_device_memory_bytes",
        "GPU memory that the analysis holds, without decoders and networks.",
        |usage| usage.device_bytes,
    ),
    (
        "sightd_pinned_memory_bytes",
        "Pinned host memory, for uploads and downloads.",
        |usage| usage.pinned_bytes,
    ),
];

/// Asks at each scrape.
struct UsageGauges<F> {
    /// By [`USAGE`].
    gauges: Vec<IntGauge>,
    read: F,
}

impl<F: Fn() -> Usage + Send + Sync> Collector for UsageGauges<F> {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges.iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let usage = (self.read)();
        for (gauge, (.., value)) in self.gauges.iter().zip(USAGE) {
            gauge.set(value(&usage));
        }
        self.gauges.iter().flat_map(Collector::collect).collect()
    }
}

#[derive(Clone)]
pub struct DeviceMetrics {
    /// By [`Stage`].
    stages: [Histogram; Stage::ALL.len()],
    /// By [`Lane`].
    batches: [Histogram; 2],
}

impl DeviceMetrics {
    pub fn new(
        registry: &Registry,
        backend: &str,
        device: &str,
        gpu: Option<u32>,
        usage: impl Fn() -> Usage + Send + Sync + 'static,
    ) -> Result<Self> {
        let opts = |name, help| {
            let label = gpu.map(|number| ("gpu".to_owned(), number.to_string()));
            Opts::new(name, help).const_labels(label.into_iter().collect())
        };
        let info = opts(
            "sightd_backend_info",
            "Always 1; the labels say what the analysis runs on.",
        );
        registered(registry, IntGaugeVec::new(info, &["backend", "device"]))?
            .with_label_values(&[backend, device])
            .set(1);
        let gauges = USAGE.map(|(name, help, _)| IntGauge::with_opts(opts(name, help)));
        registry.register(Box::new(UsageGauges {
            gauges: gauges.into_iter().collect::<Result<_>>()?,
            read: usage,
        }))?;

        let histograms = |name, help, label, buckets| {
            let opts = HistogramOpts::from(opts(name, help)).buckets(buckets);
            registered(registry, HistogramVec::new(opts, &[label]))
        };
        let stages = histograms(
            "sightd_stage_duration_seconds",
            "The device's time in a stage, for one batch.",
            "stage",
            exponential_buckets(25e-6, 4.0, 9)?,
        )?;
        let batches = histograms(
            "sightd_batch_frames",
            "Frames in a batch.",
            "lane",
            exponential_buckets(1.0, 2.0, 7)?,
        )?;
        Ok(Self {
            stages: Stage::ALL.map(|stage| stages.with_label_values(&[stage.name()])),
            batches: ["frame", "detector"].map(|lane| batches.with_label_values(&[lane])),
        })
    }

    pub fn batch(&self, lane: Lane, frames: usize, timings: &[(Stage, Duration)]) {
        self.batches[lane as usize].observe(frames as f64);
        for (stage, time) in timings {
            self.stages[*stage as usize].observe(time.as_secs_f64());
        }
    }
}
