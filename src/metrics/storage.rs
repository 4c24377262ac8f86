//! The metrics of the event store and of the evidence folder.

use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result};

use super::series::registered;

#[derive(Clone)]
pub struct StoreMetrics {
    pub stored: IntCounter,
    pub unstored: IntCounter,
    pub evicted: IntCounter,
    pub rebuilds: IntCounterVec,
    pub orphaned: IntGaugeVec,
    pub up: IntGauge,
    pub bytes: IntGauge,
    pub counts_bytes: IntGauge,
    pub counts_evicted: IntCounter,
}

impl StoreMetrics {
    pub(super) fn new(registry: &Registry) -> Result<Self> {
        let counter = |name, help| registered(registry, IntCounter::new(name, help));
        let bytes = IntGauge::new("sightd_store_bytes", "The size of the event store.");
        let up = IntGauge::new(
            "sightd_store_up",
            "0 while the event store's disk does not respond, or the store cannot be rebuilt.",
        );
        let rebuilds = Opts::new(
            "sightd_store_rebuilds_total",
            "Times that the event store was rebuilt from what could be read of it.",
        );
        let rebuilds = registered(registry, IntCounterVec::new(rebuilds, &["cause"]))?;
        for cause in ["damaged", "replaced"] {
            rebuilds.with_label_values(&[cause]);
        }
        let orphaned = Opts::new(
            "sightd_sink_orphaned_events",
            "The backlog that a sink had when it left the config.",
        );
        Ok(Self {
            evicted: counter(
                "sightd_events_evicted_total",
                "Events that were removed because the store had reached its size.",
            )?,
            counts_bytes: registered(
                registry,
                IntGauge::new(
                    "sightd_counts_bytes",
                    "The size of the counts in the event store.",
                ),
            )?,
            counts_evicted: counter(
                "sightd_counts_evicted_total",
                "Minutes and quarter-hours of counts that were removed for lack of room.",
            )?,
            rebuilds,
            orphaned: registered(registry, IntGaugeVec::new(orphaned, &["sink"]))?,
            up: registered(registry, up)?,
            stored: counter("sightd_events_stored_total", "Events that were stored.")?,
            unstored: counter(
                "sightd_events_unstored_total",
                "Events that the disk did not take.",
            )?,
            bytes: registered(registry, bytes)?,
        })
    }
}

#[derive(Clone)]
pub struct EvidenceMetrics {
    pub saved: IntCounterVec,
    pub failures: IntCounterVec,
    pub evicted: IntCounterVec,
    pub up: IntGauge,
    pub bytes: IntGauge,
}

impl EvidenceMetrics {
    pub(super) fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, help: &str| {
            let family = IntCounterVec::new(Opts::new(name, help), &["medium"]);
            registered(registry, family)
        };
        let bytes = IntGauge::new(
            "sightd_evidence_bytes",
            "The size of all snapshots and clips.",
        );
        let up = IntGauge::new(
            "sightd_evidence_up",
            "0 while the evidence folder's disk does not respond.",
        );
        Ok(Self {
            evicted: counter(
                "sightd_evidence_evicted_total",
                "Events whose snapshot or clip was removed for lack of room.",
            )?,
            up: registered(registry, up)?,
            saved: counter(
                "sightd_evidence_saved_total",
                "Events that got the snapshot or clip that their rule asks for.",
            )?,
            failures: counter(
                "sightd_evidence_failures_total",
                "Events that did not get the snapshot or clip that their rule asks for.",
            )?,
            bytes: registered(registry, bytes)?,
        })
    }
}
