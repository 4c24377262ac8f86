//! The back end, its batches and stages, and the detectors.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use prometheus::{
    Histogram, HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts,
    PullingGauge, Registry, Result, exponential_buckets,
};

use super::series::{Series, registered};
use crate::ops::stage::Stage;

#[derive(Clone, Copy)]
pub enum Lane {
    Frame,
    Detector,
}

/// Why a detector's run was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skip {
    Busy,
    Overload,
    Still,
}

/// Hands out the same series while a reload has both the old and the new detector of one name.
struct Pool<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: std::hash::Hash + Eq, V> Pool<K, V> {
    fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut pool = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        pool.retain(|_, value| value.strong_count() > 0);
        let value = pool
            .get(&key)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(make()));
        pool.insert(key, Arc::downgrade(&value));
        value
    }
}

pub struct EngineMetrics {
    /// By [`Stage`].
    stages: [Histogram; Stage::ALL.len()],
    /// By [`Lane`].
    batches: [Histogram; 2],
    detector_info: IntGaugeVec,
    runs: IntCounterVec,
    skipped: IntCounterVec,
    infos: Pool<(String, &'static str), Series<IntGauge>>,
    counters: Pool<String, Counters>,
}

impl EngineMetrics {
    pub fn new(registry: &Registry, backend: &str, device: &str) -> Result<Self> {
        let gauges = |name, help, labels| {
            registered(registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let counters = |name, help, labels| {
            registered(registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let histograms = |name, help, label, buckets| {
            registered(
                registry,
                HistogramVec::new(HistogramOpts::new(name, help).buckets(buckets), &[label]),
            )
        };
        gauges(
            "sightd_backend_info",
            "Always 1; the labels say what the analysis runs on.",
            &["backend", "device"],
        )?
        .with_label_values(&[backend, device])
        .set(1);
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
            detector_info: gauges(
                "sightd_detector_info",
                "Always 1; the labels say what runs a detector.",
                &["detector", "provider"],
            )?,
            runs: counters(
                "sightd_detector_runs_total",
                "Frames that a detector was given.",
                &["detector"],
            )?,
            skipped: counters(
                "sightd_detector_runs_skipped_total",
                "Runs that were due but not made.",
                &["detector", "reason"],
            )?,
            infos: Pool(Mutex::default()),
            counters: Pool(Mutex::default()),
        })
    }

    pub fn batch(&self, lane: Lane, frames: usize, timings: &[(Stage, Duration)]) {
        self.batches[lane as usize].observe(frames as f64);
        for (stage, time) in timings {
            self.stages[*stage as usize].observe(time.as_secs_f64());
        }
    }

    pub fn detector(&self, name: &str, provider: &'static str) -> DetectorMetrics {
        let info = self.infos.get((name.to_owned(), provider), || {
            Series::new(&self.detector_info, &[name, provider])
        });
        info.set(1);
        let counters = self.counters.get(name.to_owned(), || Counters {
            runs: Series::new(&self.runs, &[name]),
            skipped: ["busy", "overload", "still"]
                .map(|reason| Series::new(&self.skipped, &[name, reason])),
        });
        DetectorMetrics {
            _info: info,
            counters,
        }
    }
}

/// `held` gives the bytes of device memory and of pinned memory.
pub fn export_memory(
    registry: &Registry,
    held: impl Fn() -> [usize; 2] + Clone + Send + Sync + 'static,
) -> Result<()> {
    let gauges = [
        (
            "sightd_device_memory_bytes",
            "GPU memory that the analysis holds, without decoders and networks.",
        ),
        (
            "sightd_pinned_memory_bytes",
            "Pinned host memory, for uploads and downloads.",
        ),
    ];
    for (index, (name, help)) in gauges.into_iter().enumerate() {
        let held = held.clone();
        registered(
            registry,
            PullingGauge::new(name, help, Box::new(move || held()[index] as f64)),
        )?;
    }
    Ok(())
}

struct Counters {
    runs: Series<IntCounter>,
    /// By [`Skip`].
    skipped: [Series<IntCounter>; 3],
}

pub struct DetectorMetrics {
    _info: Arc<Series<IntGauge>>,
    counters: Arc<Counters>,
}

impl DetectorMetrics {
    pub fn ran(&self) {
        self.counters.runs.inc();
    }

    pub fn skipped(&self, reason: Skip) {
        self.counters.skipped[reason as usize].inc();
    }
}
