//! The metrics of alerts.

use prometheus::{IntCounter, IntCounterVec, Opts, Registry, Result};

use super::series::{Series, registered};

pub(super) struct Families {
    raised: IntCounterVec,
    grouped: IntCounterVec,
    unanswered: IntCounterVec,
}

/// One alert's series, which are exported until it is dropped.
pub struct AlertMetrics {
    pub raised: Series<IntCounter>,
    pub grouped: Series<IntCounter>,
    pub unanswered: Series<IntCounter>,
}

impl Families {
    pub fn new(registry: &Registry) -> Result<Self> {
        let counter = |name: &str, help: &str| {
            let family = IntCounterVec::new(Opts::new(name, help), &["alert"]);
            registered(registry, family)
        };
        Ok(Self {
            raised: counter("sightd_alerts_total", "Alerts that were raised.")?,
            grouped: counter(
                "sightd_alert_events_grouped_total",
                "Events that joined an incident during its cooldown, and raised no alert.",
            )?,
            unanswered: counter(
                "sightd_alert_events_unanswered_total",
                "Events that raised no alert because a classifier gave no answer in time.",
            )?,
        })
    }
}

impl super::Metrics {
    pub fn alert(&self, name: &str) -> AlertMetrics {
        AlertMetrics {
            raised: Series::new(&self.alerts.raised, &[name]),
            grouped: Series::new(&self.alerts.grouped, &[name]),
            unanswered: Series::new(&self.alerts.unanswered, &[name]),
        }
    }
}
