//! The metrics of one compute device. On a GPU, every series has the label `gpu`.

use std::time::Duration;

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntGaugeVec, Opts, Registry, Result,
    exponential_buckets,
};

use super::pulled::{self, GaugeSpec};
use super::series::registered;
use super::views::ViewMetrics;
use crate::stage::Stage;

#[derive(Clone, Copy)]
pub enum WorkerKind {
    Frame,
    Detector,
    View,
}

pub struct DeviceUsage {
    pub streams: usize,
    pub load: usize,
    pub device_bytes: usize,
    pub pinned_bytes: usize,
}

const USAGE: &[GaugeSpec<DeviceUsage>] = &[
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

#[derive(Clone)]
pub struct DeviceMetrics {
    /// By [`Stage`].
    stages: [Histogram; Stage::ALL.len()],
    /// By [`WorkerKind`].
    batches: [Histogram; 3],
    pub views: ViewMetrics,
}

impl DeviceMetrics {
    pub fn new(
        registry: &Registry,
        backend: &str,
        device: &str,
        gpu: Option<u32>,
        usage: impl Fn() -> DeviceUsage + Send + Sync + 'static,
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
        pulled::register(registry, USAGE, opts, usage)?;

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
            batches: ["frame", "detector", "view"]
                .map(|worker| batches.with_label_values(&[worker])),
            views: ViewMetrics::new(registry, opts)?,
        })
    }

    pub fn batch(&self, worker: WorkerKind, frames: usize, timings: &[(Stage, Duration)]) {
        self.batches[worker as usize].observe(frames as f64);
        self.stages(timings);
    }

    pub fn stages(&self, timings: &[(Stage, Duration)]) {
        for (stage, time) in timings {
            self.stages[*stage as usize].observe(time.as_secs_f64());
        }
    }
}
