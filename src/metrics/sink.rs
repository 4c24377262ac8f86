//! The metrics of the sinks: deliveries, losses and backlog.

use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result};

use super::Metrics;
use super::series::{Series, registered};

pub(super) struct Families {
    delivered: IntCounterVec,
    dropped: IntCounterVec,
    errors: IntCounterVec,
    expired: IntCounterVec,
    refused: IntCounterVec,
    up: IntGaugeVec,
    backlog: IntGaugeVec,
}

impl Families {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, labels: &[&str], help: &str| {
            registered(registry, IntCounterVec::new(Opts::new(name, help), labels))
        };
        let gauge = |name: &str, help: &str| {
            registered(registry, IntGaugeVec::new(Opts::new(name, help), &["sink"]))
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
            expired: counter(
                "sightd_sink_events_expired_total",
                &["sink"],
                "Events that retention removed before a sink had them.",
            )?,
            refused: counter(
                "sightd_sink_events_refused_total",
                &["sink"],
                "Events that a sink's receiver refused for good.",
            )?,
            up: gauge("sightd_sink_up", "0 while a sink cannot deliver.")?,
            backlog: gauge(
                "sightd_sink_backlog_events",
                "Events, of any type, that came after a sink's place in the store.",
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
    expired: Series<IntCounter>,
    refused: Series<IntCounter>,
    up: Series<IntGauge>,
    backlog: Series<IntGauge>,
}

/// Clones of a sink's counters, for a worker that may keep running after its sink has left the
/// config.
#[derive(Clone)]
pub struct SinkCounters {
    pub delivered: IntCounter,
    pub frames_dropped: IntCounter,
    pub events_dropped: IntCounter,
    pub errors: IntCounter,
    pub expired: IntCounter,
    pub refused: IntCounter,
    pub up: IntGauge,
    pub backlog: IntGauge,
}

impl Metrics {
    pub fn sink(&self, name: &str) -> SinkMetrics {
        let families = &self.sinks;
        let up = Series::new(&families.up, &[name]);
        up.set(1);
        SinkMetrics {
            delivered: Series::new(&families.delivered, &[name]),
            frames_dropped: Series::new(&families.dropped, &[name, "frame"]),
            events_dropped: Series::new(&families.dropped, &[name, "event"]),
            errors: Series::new(&families.errors, &[name]),
            expired: Series::new(&families.expired, &[name]),
            refused: Series::new(&families.refused, &[name]),
            backlog: Series::new(&families.backlog, &[name]),
            up,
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
            expired: self.expired.clone(),
            refused: self.refused.clone(),
            up: self.up.clone(),
            backlog: self.backlog.clone(),
        }
    }
}
