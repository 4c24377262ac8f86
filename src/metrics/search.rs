//! The metrics of search and of its store.

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, Opts, Registry, Result,
};

use super::series::registered;

#[derive(Clone)]
pub struct SearchMetrics {
    pub up: IntGauge,
    pub tracks: IntGauge,
    pub bytes: IntGauge,
    pub stored: IntCounter,
    pub dropped_by_overflow: IntCounter,
    pub dropped_by_failure: IntCounter,
    pub dropped_as_unusable: IntCounter,
    pub expired: IntCounter,
    pub evicted: IntCounter,
    pub masked: IntCounter,
    pub rebuilds: IntCounter,
    pub seconds: Histogram,
}

impl SearchMetrics {
    pub(super) fn new(registry: &Registry) -> Result<Self> {
        let gauge = |name, help| registered(registry, IntGauge::new(name, help));
        let counter = |name, help| registered(registry, IntCounter::new(name, help));
        let by_reason = |name, help| {
            registered(
                registry,
                IntCounterVec::new(Opts::new(name, help), &["reason"]),
            )
        };
        let up = gauge(
            "sightd_search_up",
            "0 while the search store cannot be used.",
        )?;
        up.set(1);
        let dropped = by_reason(
            "sightd_search_embeddings_dropped_total",
            "Embeddings that were made, and not stored.",
        )?;
        let removed = by_reason(
            "sightd_search_tracks_removed_total",
            "Tracks whose embedding and thumbnail were removed.",
        )?;
        let seconds = HistogramOpts::new(
            "sightd_search_seconds",
            "How long searches of this node's tracks took, without the text model.",
        );
        let seconds = seconds.buckets(vec![0.01, 0.025, 0.05, 0.1, 0.2, 0.5, 1.0, 5.0]);
        Ok(Self {
            up,
            tracks: gauge("sightd_search_tracks", "Tracks that a search can find.")?,
            bytes: gauge("sightd_search_bytes", "The size of the search store.")?,
            stored: counter(
                "sightd_search_embeddings_stored_total",
                "Embeddings that were stored, also in place of a track's earlier one.",
            )?,
            dropped_by_overflow: dropped.with_label_values(&["queue_full"]),
            dropped_by_failure: dropped.with_label_values(&["store_failed"]),
            dropped_as_unusable: dropped.with_label_values(&["unusable"]),
            expired: removed.with_label_values(&["age"]),
            evicted: removed.with_label_values(&["size"]),
            masked: removed.with_label_values(&["mask"]),
            rebuilds: counter(
                "sightd_search_rebuilds_total",
                "Times that a damaged search store was rebuilt from what could be read of it.",
            )?,
            seconds: registered(registry, Histogram::with_opts(seconds))?,
        })
    }
}
