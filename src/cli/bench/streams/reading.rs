//! The daemon's metrics at one moment.

use std::collections::BTreeMap;
use std::time::Instant;

use prometheus::Registry;
use prometheus::proto::{Metric, MetricFamily};

pub struct MetricsSample {
    pub taken: Instant,
    families: Vec<MetricFamily>,
}

fn value(series: &Metric) -> f64 {
    series.get_counter().get_value() + series.get_gauge().get_value()
}

impl MetricsSample {
    pub fn take(registry: &Registry) -> Self {
        Self {
            taken: Instant::now(),
            families: registry.gather(),
        }
    }

    fn series(&self, name: &str) -> impl Iterator<Item = &Metric> {
        self.families
            .iter()
            .filter(move |family| family.name() == name)
            .flat_map(MetricFamily::get_metric)
    }

    /// The sum over all the series of a counter or a gauge.
    pub fn total(&self, name: &str) -> f64 {
        self.series(name).map(value).sum()
    }

    /// The sums of a counter's or a gauge's series, by the value of one label.
    pub fn totals_by(&self, name: &str, label: &str) -> BTreeMap<&str, f64> {
        let mut totals = BTreeMap::new();
        for series in self.series(name) {
            if let Some(pair) = series.get_label().iter().find(|pair| pair.name() == label) {
                *totals.entry(pair.value()).or_default() += value(series);
            }
        }
        totals
    }

    /// The runs that a detector has made.
    pub fn runs_of(&self, detector: &str) -> f64 {
        let runs = self.totals_by("sightd_detector_runs_total", "detector");
        runs.get(detector).copied().unwrap_or(0.0)
    }

    /// The fraction of its due runs that a detector made since `earlier`, for the worst detector.
    pub fn runs_share_since(&self, earlier: &Self) -> f64 {
        let mut detectors = BTreeMap::<&str, [f64; 2]>::new();
        for (index, name) in [
            "sightd_detector_runs_total",
            "sightd_detector_runs_skipped_total",
        ]
        .into_iter()
        .enumerate()
        {
            for (now, then) in self.series(name).zip(earlier.series(name)) {
                let mut labels = now.get_label().iter().map(|label| label.value());
                let runs = detectors
                    .entry(labels.next().unwrap_or_default())
                    .or_default();
                // A run that is skipped because nothing moves is no sign of overload.
                if labels.next() != Some("still") {
                    runs[index] += now.get_counter().get_value() - then.get_counter().get_value();
                }
            }
        }
        let shedding = detectors.values().filter(|[_, shed]| *shed > 0.0);
        shedding
            .map(|[made, shed]| made / (made + shed))
            .fold(1.0, f64::min)
    }

    /// The growth since `earlier` of a histogram's sum and count over all GPUs, by its other label.
    pub fn sums_since(&self, earlier: &Self, name: &str) -> BTreeMap<String, (f64, f64)> {
        let mut sums = BTreeMap::<String, (f64, f64)>::new();
        for (now, then) in self.series(name).zip(earlier.series(name)) {
            let label = now.get_label().iter().find(|label| label.name() != "gpu");
            let label = label.map(|label| label.value().to_owned());
            let (sum, count) = sums.entry(label.unwrap_or_default()).or_default();
            let (now, then) = (now.get_histogram(), then.get_histogram());
            *sum += now.get_sample_sum() - then.get_sample_sum();
            *count += (now.get_sample_count() - then.get_sample_count()) as f64;
        }
        sums
    }

    /// An upper bound on a quantile of a histogram's observations since `earlier`: that of its bucket.
    pub fn bound_since(&self, earlier: &Self, name: &str, quantile: f64) -> Option<f64> {
        let now = self.series(name).next()?.get_histogram();
        let then = earlier.series(name).next()?.get_histogram();
        let wanted = quantile * (now.get_sample_count() - then.get_sample_count()) as f64;
        let mut buckets = now.get_bucket().iter().zip(then.get_bucket());
        let reached = buckets.find(|(now, then)| {
            (now.cumulative_count() - then.cumulative_count()) as f64 >= wanted
        });
        reached.map(|(bucket, _)| bucket.upper_bound())
    }
}
