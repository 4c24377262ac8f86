//! What is kept on the disk.

use prometheus::{IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result};

use super::series::registered;

#[derive(Clone)]
pub struct StoreMetrics {
    pub stored: IntCounter,
    pub unstored: IntCounter,
    pub bytes: IntGauge,
}

impl StoreMetrics {
    pub(super) fn new(registry: &Registry) -> Result<Self> {
        let counter = |name, help| registered(registry, IntCounter::new(name, help));
        let bytes = IntGauge::new("sightd_store_bytes", "The size of the event store.");
        Ok(Self {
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
        Ok(Self {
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
