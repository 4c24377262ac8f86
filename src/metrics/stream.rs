//! What a stream, its lines and its zones count.

use std::collections::BTreeMap;
use std::time::Duration;

use prometheus::{
    Counter, CounterVec, Gauge, GaugeVec, Histogram, HistogramOpts, IntCounter, IntCounterVec,
    IntGauge, IntGaugeVec, Opts, Registry, Result,
};

use super::series::{Series, registered};
use super::{Metrics, unix_seconds};
use crate::health::Condition;

const LATENCY_BUCKETS: [f64; 14] = [
    0.001, 0.002, 0.005, 0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.2, 0.5, 1.0, 2.5, 10.0,
];

#[derive(Clone)]
pub(super) struct Families {
    up: IntGaugeVec,
    health: IntGaugeVec,
    decoder: IntGaugeVec,
    device: IntGaugeVec,
    up_since: GaugeVec,
    last_frame: GaugeVec,
    failures: IntCounterVec,
    processed: IntCounterVec,
    dropped: IntCounterVec,
    packets_lost: IntCounterVec,
    latency: Histogram,
    objects: IntGaugeVec,
    at_object_limit: IntCounterVec,
    tracks: IntCounterVec,
    crossings: IntCounterVec,
    occupancy: IntGaugeVec,
    entries: IntCounterVec,
    dwells: IntCounterVec,
    stayed: CounterVec,
}

impl Families {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, labels: &[&str], help: &str| {
            registered(registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name: &str, labels: &[&str], help: &str| {
            registered(registry, IntGaugeVec::new(Opts::new(name, help), labels))
        };
        let timestamp = |name: &str, help: &str| {
            registered(registry, GaugeVec::new(Opts::new(name, help), &["stream"]))
        };
        let latency = HistogramOpts::new(
            "sightd_frame_latency_seconds",
            "From a frame being decoded to its messages being queued for the sinks.",
        );
        let latency = Histogram::with_opts(latency.buckets(LATENCY_BUCKETS.into()));
        let stayed = Opts::new(
            "sightd_zone_stay_seconds_total",
            "The summed length of the stays in a zone that have ended.",
        );
        Ok(Self {
            up: gauge(
                "sightd_stream_up",
                &["stream"],
                "1 only while frames arrive.",
            )?,
            health: gauge(
                "sightd_camera_health",
                &["stream", "condition"],
                "1 while the camera is in this condition.",
            )?,
            decoder: gauge(
                "sightd_stream_decoder_info",
                &["stream", "decoder"],
                "Always 1; the label says what decodes the stream.",
            )?,
            device: gauge(
                "sightd_stream_device_info",
                &["stream", "gpu"],
                "Always 1; the label says which GPU the stream is on.",
            )?,
            up_since: timestamp(
                "sightd_stream_last_up_timestamp_seconds",
                "When the stream last came up; 0 if it never has.",
            )?,
            last_frame: timestamp(
                "sightd_stream_last_frame_timestamp_seconds",
                "When the latest frame was analysed; 0 if none has been.",
            )?,
            failures: counter(
                "sightd_stream_failures_total",
                &["stream", "cause"],
                "Connections that failed or ended.",
            )?,
            processed: counter(
                "sightd_frames_processed_total",
                &["stream"],
                "Frames that were analysed.",
            )?,
            dropped: counter(
                "sightd_frames_dropped_total",
                &["stream", "reason"],
                "Frames that were not analysed.",
            )?,
            packets_lost: counter(
                "sightd_packets_lost_total",
                &["stream"],
                "RTP packets that never arrived.",
            )?,
            latency: registered(registry, latency)?,
            objects: gauge("sightd_objects", &["stream"], "Objects in view.")?,
            at_object_limit: counter(
                "sightd_frames_at_object_limit_total",
                &["stream"],
                "Frames that reached the limit of objects, past which some are left out.",
            )?,
            tracks: counter(
                "sightd_tracks_started_total",
                &["stream"],
                "Objects that were given a track.",
            )?,
            crossings: counter(
                "sightd_line_crossings_total",
                &["stream", "line", "direction"],
                "Crossings of a line.",
            )?,
            occupancy: gauge(
                "sightd_zone_occupancy",
                &["stream", "zone"],
                "Objects in a zone.",
            )?,
            entries: counter(
                "sightd_zone_entries_total",
                &["stream", "zone"],
                "Entries into a zone.",
            )?,
            dwells: counter(
                "sightd_zone_dwells_total",
                &["stream", "zone"],
                "Stays that reached the zone's dwell time.",
            )?,
            stayed: registered(registry, CounterVec::new(stayed, &["stream", "zone"]))?,
        })
    }
}

/// Owns a stream's series.
pub struct StreamMetrics {
    name: String,
    families: Families,
    up: Series<IntGauge>,
    up_since: Series<Gauge>,
    last_frame: Series<Gauge>,
    failures: BTreeMap<&'static str, Series<IntCounter>>,
    processed: Series<IntCounter>,
    /// There is no series while the count is unknown.
    objects: Option<Series<IntGauge>>,
    decoder: Option<(&'static str, Series<IntGauge>)>,
    device: Option<Series<IntGauge>>,
    /// By [`Condition`].
    pub health: [Series<IntGauge>; 4],
    pub dropped: DroppedFrames,
    pub packets_lost: Series<IntCounter>,
    pub at_object_limit: Series<IntCounter>,
    pub tracks: Series<IntCounter>,
    pub lines: BTreeMap<String, LineMetrics>,
    pub zones: BTreeMap<String, ZoneMetrics>,
}

/// Frames that were not analysed, by reason.
pub struct DroppedFrames {
    pub overload: Series<IntCounter>,
    pub damaged: Series<IntCounter>,
    pub failed: Series<IntCounter>,
}

impl DroppedFrames {
    pub fn total(&self) -> u64 {
        self.overload.get() + self.damaged.get() + self.failed.get()
    }
}

pub struct LineMetrics {
    pub inward: Series<IntCounter>,
    pub outward: Series<IntCounter>,
}

pub struct ZoneMetrics {
    /// There is no series while the count is unknown.
    occupancy: Option<Series<IntGauge>>,
    pub entries: Series<IntCounter>,
    pub dwells: Series<IntCounter>,
    pub stayed: Series<Counter>,
}

impl ZoneMetrics {
    pub fn occupancy(&self) -> Option<i64> {
        self.occupancy.as_ref().map(|series| series.get())
    }
}

impl Metrics {
    pub fn stream(&self, name: &str) -> StreamMetrics {
        let families = self.streams.clone();
        let dropped = |reason| Series::new(&families.dropped, &[name, reason]);
        StreamMetrics {
            name: name.to_owned(),
            up: Series::new(&families.up, &[name]),
            up_since: Series::new(&families.up_since, &[name]),
            last_frame: Series::new(&families.last_frame, &[name]),
            failures: BTreeMap::new(),
            decoder: None,
            device: None,
            health: Condition::ALL
                .map(|condition| Series::new(&families.health, &[name, condition.name()])),
            processed: Series::new(&families.processed, &[name]),
            objects: None,
            dropped: DroppedFrames {
                overload: dropped("overload"),
                damaged: dropped("damaged"),
                failed: dropped("failed"),
            },
            packets_lost: Series::new(&families.packets_lost, &[name]),
            at_object_limit: Series::new(&families.at_object_limit, &[name]),
            tracks: Series::new(&families.tracks, &[name]),
            lines: BTreeMap::new(),
            zones: BTreeMap::new(),
            families,
        }
    }
}

impl StreamMetrics {
    pub fn came_up(&self) {
        self.up.set(1);
        self.up_since.set(unix_seconds());
    }

    pub fn went_down(&mut self) {
        self.up.set(0);
        self.objects = None;
    }

    pub fn set_decoder(&mut self, decoder: Option<&'static str>) {
        if self.decoder.as_ref().map(|(name, _)| *name) != decoder {
            self.decoder = decoder.map(|name| {
                (
                    name,
                    Series::new(&self.families.decoder, &[&self.name, name]),
                )
            });
            self.decoder.iter().for_each(|(_, series)| series.set(1));
        }
    }

    pub fn set_gpu(&mut self, gpu: Option<u32>) {
        // First, since the old series may be the same as the new one.
        self.device = None;
        let series = |gpu: u32| Series::new(&self.families.device, &[&self.name, &gpu.to_string()]);
        self.device = gpu.map(series).inspect(|series| series.set(1));
    }

    pub fn failed(&mut self, cause: &'static str) {
        let new = || Series::new(&self.families.failures, &[&self.name, cause]);
        self.failures.entry(cause).or_insert_with(new).inc();
    }

    pub fn analysed(&mut self, objects: usize, latency: Duration) {
        self.processed.inc();
        let new = || Series::new(&self.families.objects, &[&self.name]);
        self.objects.get_or_insert_with(new).set(objects as i64);
        self.last_frame.set(unix_seconds());
        self.families.latency.observe(latency.as_secs_f64());
    }

    /// An unknown count removes the zone's series.
    pub fn set_occupancy(&mut self, zone: &str, count: Option<usize>) {
        let Some(metrics) = self.zones.get_mut(zone) else {
            return;
        };
        match count {
            Some(count) => {
                let new = || Series::new(&self.families.occupancy, &[&self.name, zone]);
                metrics.occupancy.get_or_insert_with(new).set(count as i64);
            }
            None => metrics.occupancy = None,
        }
    }

    /// Leaves a series for each of these lines and zones. Those that were there keep their counts.
    pub fn set_rules<L, Z>(&mut self, lines: &BTreeMap<String, L>, zones: &BTreeMap<String, Z>) {
        let (families, stream) = (&self.families, self.name.as_str());
        sync_series(&mut self.lines, lines, |line| LineMetrics {
            inward: Series::new(&families.crossings, &[stream, line, "in"]),
            outward: Series::new(&families.crossings, &[stream, line, "out"]),
        });
        sync_series(&mut self.zones, zones, |zone| ZoneMetrics {
            occupancy: None,
            entries: Series::new(&families.entries, &[stream, zone]),
            dwells: Series::new(&families.dwells, &[stream, zone]),
            stayed: Series::new(&families.stayed, &[stream, zone]),
        });
    }
}

/// Gives `series` the keys of `rules`.
fn sync_series<M, R>(
    series: &mut BTreeMap<String, M>,
    rules: &BTreeMap<String, R>,
    new: impl Fn(&str) -> M,
) {
    series.retain(|name, _| rules.contains_key(name));
    for name in rules.keys() {
        series.entry(name.clone()).or_insert_with(|| new(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(names: &[&str]) -> BTreeMap<String, ()> {
        names.iter().map(|&name| (name.to_owned(), ())).collect()
    }

    #[test]
    fn series_go_with_their_rule_and_their_stream() {
        let metrics = Metrics::new().unwrap();
        let mut stream = metrics.stream("gate");
        stream.failed("silent");
        stream.set_rules(&rules(&["door", "hatch"]), &rules(&["lawn"]));
        stream.lines["door"].inward.inc();
        stream.set_rules(&rules(&["door"]), &rules(&["yard"]));
        stream.set_occupancy("yard", Some(0));

        let text = metrics.render().unwrap();
        assert!(text.contains(r#"{direction="in",line="door",stream="gate"} 1"#));
        assert!(text.contains(r#"sightd_zone_occupancy{stream="gate",zone="yard"} 0"#));
        assert!(!text.contains("hatch") && !text.contains("lawn"));
        drop(stream);
        assert!(!metrics.render().unwrap().contains("\"gate\""));
    }
}
