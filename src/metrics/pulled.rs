//! Gauges that are all parts of one reading, which each scrape takes anew.

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntGauge, Opts, Registry, Result};

/// A gauge's name, its help, and its part of the reading.
pub(super) type Part<T> = (&'static str, &'static str, fn(&T) -> usize);

struct Pulled<T: 'static, F> {
    parts: &'static [Part<T>],
    /// By part.
    gauges: Vec<IntGauge>,
    read: F,
}

pub(super) fn register<T>(
    registry: &Registry,
    parts: &'static [Part<T>],
    opts: impl Fn(&'static str, &'static str) -> Opts,
    read: impl Fn() -> T + Send + Sync + 'static,
) -> Result<()> {
    let gauges = parts
        .iter()
        .map(|(name, help, _)| IntGauge::with_opts(opts(name, help)));
    registry.register(Box::new(Pulled {
        parts,
        gauges: gauges.collect::<Result<_>>()?,
        read,
    }))
}

impl<T, F: Fn() -> T + Send + Sync> Collector for Pulled<T, F> {
    fn desc(&self) -> Vec<&Desc> {
        self.gauges.iter().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let reading = (self.read)();
        for (gauge, (.., part)) in self.gauges.iter().zip(self.parts) {
            gauge.set(part(&reading) as i64);
        }
        self.gauges.iter().flat_map(Collector::collect).collect()
    }
}
