//! The detectors' metrics, summed over all devices.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result};

use super::series::{Series, registered};
use crate::sync::lock;

/// Why a detector's run was not made, or gave no result that could be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    Busy,
    Overload,
    NoMotion,
    Failed,
    Stale,
}

/// Hands out the same series while a reload has both the old and the new owner of one name.
pub(super) struct Pool<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K: std::hash::Hash + Eq, V> Pool<K, V> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    pub fn get(&self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        let mut pool = lock(&self.0);
        pool.retain(|_, value| value.strong_count() > 0);
        let value = pool
            .get(&key)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Arc::new(make()));
        pool.insert(key, Arc::downgrade(&value));
        value
    }
}

pub struct DetectorFamilies {
    detector_info: IntGaugeVec,
    runs: IntCounterVec,
    skipped: IntCounterVec,
    crops: IntCounterVec,
    crops_shed: IntCounterVec,
    infos: Pool<(String, &'static str), Series<IntGauge>>,
    counters: Pool<String, Counters>,
}

impl DetectorFamilies {
    pub fn new(registry: &Registry) -> Result<Self> {
        let gauges = |name, help, labels| {
            registered(registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let counters = |name, help, labels| {
            registered(registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        Ok(Self {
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
                "Runs that were due but gave no result.",
                &["detector", "reason"],
            )?,
            crops: counters(
                "sightd_detector_crops_total",
                "Crops that a network ran on, besides whole frames.",
                &["detector"],
            )?,
            crops_shed: counters(
                "sightd_detector_crops_shed_total",
                "Crops that were planned but not run, for lack of spare capacity.",
                &["detector"],
            )?,
            infos: Pool::new(),
            counters: Pool::new(),
        })
    }

    pub fn detector(&self, name: &str, provider: &'static str) -> DetectorMetrics {
        let info = self.infos.get((name.to_owned(), provider), || {
            Series::new(&self.detector_info, &[name, provider])
        });
        info.set(1);
        let counters = self.counters.get(name.to_owned(), || Counters {
            runs: Series::new(&self.runs, &[name]),
            crops: Series::new(&self.crops, &[name]),
            crops_shed: Series::new(&self.crops_shed, &[name]),
            skipped: ["busy", "overload", "still", "failed", "stale"]
                .map(|reason| Series::new(&self.skipped, &[name, reason])),
        });
        DetectorMetrics {
            _info: info,
            counters,
        }
    }
}

struct Counters {
    runs: Series<IntCounter>,
    crops: Series<IntCounter>,
    crops_shed: Series<IntCounter>,
    /// By [`SkipReason`].
    skipped: [Series<IntCounter>; 5],
}

pub struct DetectorMetrics {
    _info: Arc<Series<IntGauge>>,
    counters: Arc<Counters>,
}

impl DetectorMetrics {
    pub fn ran(&self) {
        self.counters.runs.inc();
    }

    pub fn cropped(&self, run: usize, planned: usize) {
        self.counters.crops.inc_by(run as u64);
        self.counters.crops_shed.inc_by((planned - run) as u64);
    }

    pub fn skipped(&self, reason: SkipReason) {
        self.counters.skipped[reason as usize].inc();
    }
}
