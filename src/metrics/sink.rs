//! What became of the messages.

use prometheus::{IntCounter, IntCounterVec, Opts, Registry, Result};

use super::Metrics;
use super::series::{Series, registered};

pub(super) struct Families {
    delivered: IntCounterVec,
    dropped: IntCounterVec,
    errors: IntCounterVec,
}

impl Families {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, labels: &[&str], help: &str| {
            registered(registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        Ok(Self {
            delivered: counter(
                "sightd_sink_messages_total",
                &["sink"],
                "Messages that a sink has delivered.",
            )?,
            dropped: counter(
                "sightd_sink_messages_dropped_total",
                &["sink", "class"],
                "Messages that found a sink's queue full.",
            )?,
            errors: counter(
                "sightd_sink_errors_total",
                &["sink"],
                "Attempts at delivery that failed.",
            )?,
        })
    }
}

/// Owns a sink's series.
pub struct SinkMetrics {
    delivered: Series<IntCounter>,
    frames_dropped: Series<IntCounter>,
    events_dropped: Series<IntCounter>,
    errors: Series<IntCounter>,
}

/// The same counters, for a writer that may outlive its place in the config.
#[derive(Clone)]
pub struct SinkCounters {
    pub delivered: IntCounter,
    pub frames_dropped: IntCounter,
    pub events_dropped: IntCounter,
    pub errors: IntCounter,
}

impl Metrics {
    pub fn sink(&self, name: &str) -> SinkMetrics {
        let families = &self.sinks;
        SinkMetrics {
            delivered: Series::new(&families.delivered, &[name]),
            frames_dropped: Series::new(&families.dropped, &[name, "frame"]),
            events_dropped: Series::new(&families.dropped, &[name, "event"]),
            errors: Series::new(&families.errors, &[name]),
        }
    }
}

impl SinkMetrics {
    pub fn counters(&self) -> SinkCounters {
        SinkCounters {
            delivered: self.delivered.clone(),
            frames_dropped: self.frames_dropped.clone(),
            events_dropped: self.events_dropped.clone(),
            errors: self.errors.clone(),
        }
    }
}
