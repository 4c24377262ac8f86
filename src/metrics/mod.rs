//! Every Prometheus metric is declared in this module, and described in docs/reference/metrics.md.
//!
//! Labels are names from the config or words from a closed set. A series comes and goes with the
//! stream, rule or sink that it is about.

mod alert;
mod decoders;
pub(crate) mod detector;
pub(crate) mod device;
mod fleet;
mod gpu;
mod log;
mod pulled;
mod search;
pub(crate) mod series;
mod sink;
mod storage;
mod stream;
pub(crate) mod views;

use prometheus::process_collector::ProcessCollector;
use prometheus::{
    Gauge, IntCounter, IntGauge, IntGaugeVec, Opts, PullingGauge, Registry, Result, TextEncoder,
};

pub use alert::AlertMetrics;
pub use decoders::DecoderUsage;
pub use fleet::FleetStats;
pub use log::DROPPED_LOG_LINES;
pub use search::SearchMetrics;
use series::registered;
pub use sink::{SinkCounters, SinkMetrics};
pub use storage::{EvidenceMetrics, StoreMetrics};
pub use stream::{CameraState, CameraStats, DroppedFrames, MainStreamStats, StreamMetrics};

/// The metrics of one daemon. The registry is not global, so a process may hold several.
pub struct Metrics {
    registry: Registry,
    streams: stream::Families,
    sinks: sink::Families,
    alerts: alert::Families,
    pub store: StoreMetrics,
    pub evidence: EvidenceMetrics,
    pub search: SearchMetrics,
    pub subscribers: IntGauge,
    reload_succeeded: IntGauge,
    reloads: IntCounter,
    loaded_at: Gauge,
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new();
        registry.register(Box::new(ProcessCollector::for_self()))?;
        registry.register(Box::new(gpu::NvmlCollector::new()?))?;
        registry.register(Box::new(DROPPED_LOG_LINES.clone()))?;
        let build = Opts::new("sightd_build_info", "Always 1; the label is the release.");
        registered(&registry, IntGaugeVec::new(build, &["version"]))?
            .with_label_values(&[env!("CARGO_PKG_VERSION")])
            .set(1);
        let subscribers = IntGauge::new(
            "sightd_subscribers",
            "Clients that are connected to /api/v1/messages.",
        );
        let reload_succeeded = IntGauge::new(
            "sightd_config_last_reload_successful",
            "0 if the latest reload was refused and the config before it still runs.",
        );
        let reloads = IntCounter::new(
            "sightd_config_reloads_total",
            "Reloads that were carried out or refused.",
        );
        let loaded_at = Gauge::new(
            "sightd_config_last_reload_success_timestamp_seconds",
            "When the running config was loaded.",
        );
        Ok(Self {
            streams: stream::Families::new(&registry)?,
            sinks: sink::Families::new(&registry)?,
            alerts: alert::Families::new(&registry)?,
            store: StoreMetrics::new(&registry)?,
            evidence: EvidenceMetrics::new(&registry)?,
            search: SearchMetrics::new(&registry)?,
            subscribers: registered(&registry, subscribers)?,
            reload_succeeded: registered(&registry, reload_succeeded)?,
            reloads: registered(&registry, reloads)?,
            loaded_at: registered(&registry, loaded_at)?,
            registry,
        })
    }

    pub fn registry(&self) -> &Registry {
        &self.registry
    }

    /// All series, in Prometheus's text format.
    pub fn render(&self) -> Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    /// `count` is called at each scrape.
    pub fn export_stuck_teardowns(&self, count: fn() -> usize) -> Result<()> {
        let gauge = PullingGauge::new(
            "sightd_stuck_teardowns",
            "Closed connections that have failed to stop, and still hold threads and memory.",
            Box::new(move || count() as f64),
        );
        registered(&self.registry, gauge)?;
        Ok(())
    }

    pub fn config_loaded(&self) {
        self.reload_succeeded.set(1);
        self.loaded_at.set(unix_seconds());
    }

    pub fn reloaded(&self, succeeded: bool) {
        self.reload_succeeded.set(succeeded.into());
        self.reloads.inc();
    }
}

fn unix_seconds() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}
