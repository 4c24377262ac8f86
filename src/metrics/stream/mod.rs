//! Exports the cameras' statistics. Each scrape builds the series from [`CameraStats`], so a
//! camera's task updates no Prometheus object except the two histograms.

mod families;
mod stats;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use prometheus::core::{Collector, Desc};
use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};
use prometheus::{Histogram, HistogramOpts, Registry, Result};

use super::Metrics;
use super::series::registered;
use crate::sync::lock;
use families::{FAMILIES, Family};
pub use stats::{CameraState, CameraStats, DroppedFrames, MainStreamStats};

const LATENCY_BUCKETS: [f64; 14] = [
    0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.5, 1.0, 2.5, 10.0,
];

type ReadStats = Arc<dyn Fn() -> CameraStats + Send + Sync>;

/// The cameras that are exported, by stream name.
type Cameras = Arc<Mutex<BTreeMap<String, ReadStats>>>;

pub(super) struct Families {
    cameras: Cameras,
    latency: Histogram,
    delay: Histogram,
}

impl Families {
    pub fn new(registry: &Registry) -> Result<Self> {
        let cameras = Cameras::default();
        registry.register(Box::new(StatsCollector {
            cameras: cameras.clone(),
            descriptors: FAMILIES.iter().map(descriptor).collect::<Result<_>>()?,
        }))?;
        let latency = HistogramOpts::new(
            "sightd_frame_latency_seconds",
            "From a frame being decoded to its messages being queued for the sinks.",
        );
        let latency = Histogram::with_opts(latency.buckets(LATENCY_BUCKETS.into()));
        let delay = HistogramOpts::new(
            "sightd_frame_delay_seconds",
            "From an encoded frame's arrival to its messages being queued for the sinks.",
        );
        let delay = Histogram::with_opts(delay.buckets(LATENCY_BUCKETS.into()));
        Ok(Self {
            cameras,
            delay: registered(registry, delay)?,
            latency: registered(registry, latency)?,
        })
    }
}

impl Metrics {
    /// Exports a stream's series until the result is dropped. Each scrape calls `read` once.
    pub fn export_stream(
        &self,
        name: &str,
        read: impl Fn() -> CameraStats + Send + Sync + 'static,
    ) -> StreamMetrics {
        let Families {
            cameras,
            latency,
            delay,
        } = &self.streams;
        lock(cameras).insert(name.to_owned(), Arc::new(read));
        StreamMetrics {
            name: name.to_owned(),
            cameras: cameras.clone(),
            latency: latency.clone(),
            delay: delay.clone(),
        }
    }
}

/// Keeps a stream's series exported. There must be one at a time for each name.
pub struct StreamMetrics {
    name: String,
    cameras: Cameras,
    latency: Histogram,
    delay: Histogram,
}

impl StreamMetrics {
    pub fn observe_delay(&self, delay: Duration) {
        self.delay.observe(delay.as_secs_f64());
    }

    pub fn observe_latency(&self, latency: Duration) {
        self.latency.observe(latency.as_secs_f64());
    }
}

impl Drop for StreamMetrics {
    fn drop(&mut self) {
        lock(&self.cameras).remove(&self.name);
    }
}

struct StatsCollector {
    cameras: Cameras,
    descriptors: Vec<Desc>,
}

impl Collector for StatsCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.descriptors.iter().collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        // The series are built from copies, so that a scrape blocks no camera's task for long.
        let cameras = lock(&self.cameras).clone();
        let cameras: Vec<_> = cameras
            .into_iter()
            .map(|(name, read)| (name, read()))
            .collect();
        FAMILIES
            .iter()
            .map(|family| collect_family(family, &cameras))
            .collect()
    }
}

fn descriptor(family: &Family) -> Result<Desc> {
    let labels = ["stream"].iter().chain(family.labels);
    let labels = labels.map(|&label| label.to_owned()).collect();
    Desc::new(
        family.name.to_owned(),
        family.help.to_owned(),
        labels,
        HashMap::new(),
    )
}

fn collect_family(family: &Family, cameras: &[(String, CameraStats)]) -> MetricFamily {
    let mut series = Vec::with_capacity(cameras.len());
    for (stream, stats) in cameras {
        (family.read)(stats, &mut |labels, value| {
            series.push(build_series(family, stream, labels, value));
        });
    }
    let mut collected = MetricFamily::default();
    collected.set_name(family.name.to_owned());
    collected.set_help(family.help.to_owned());
    collected.set_field_type(family.kind);
    collected.set_metric(series);
    collected
}

fn build_series(family: &Family, stream: &str, label_values: &[&str], value: f64) -> Metric {
    let mut labels = Vec::with_capacity(1 + label_values.len());
    for (name, value) in family.labels.iter().zip(label_values) {
        labels.push(label(name, value));
    }
    labels.push(label("stream", stream));
    // By name, as the `prometheus` crate orders the labels of every other metric.
    labels.sort();
    let mut metric = Metric::from_label(labels);
    if family.kind == MetricType::COUNTER {
        let mut counter = Counter::default();
        counter.set_value(value);
        metric.set_counter(counter);
    } else {
        let mut gauge = Gauge::default();
        gauge.set_value(value);
        metric.set_gauge(gauge);
    }
    metric
}

fn label(name: &str, value: &str) -> LabelPair {
    let mut pair = LabelPair::default();
    pair.set_name(name.to_owned());
    pair.set_value(value.to_owned());
    pair
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_go_with_their_rule_and_their_stream() {
        let metrics = Metrics::new().unwrap();
        let stats = Arc::new(Mutex::new(CameraStats::default()));
        let scraped = stats.clone();
        let stream = metrics.export_stream("gate", move || lock(&scraped).clone());
        {
            let mut stats = lock(&stats);
            stats.failures.insert("silent", 1);
            stats.set_rules(&rules(&["door", "hatch"]), &rules(&["lawn"]));
            stats.lines.get_mut("door").unwrap().inward += 1;
            stats.set_rules(&rules(&["door"]), &rules(&["yard"]));
            stats.zones.get_mut("yard").unwrap().occupancy = Some(0);
        }

        let text = metrics.render().unwrap();
        assert!(text.contains(r#"{direction="in",line="door",stream="gate"} 1"#));
        assert!(text.contains(r#"sightd_zone_occupancy{stream="gate",zone="yard"} 0"#));
        assert!(!text.contains("hatch") && !text.contains("lawn"));
        drop(stream);
        assert!(!metrics.render().unwrap().contains("\"gate\""));
    }

    fn rules(names: &[&str]) -> BTreeMap<String, ()> {
        names.iter().map(|&name| (name.to_owned(), ())).collect()
    }
}
