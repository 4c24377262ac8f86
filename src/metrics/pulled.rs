//! Gauges that are computed at each scrape, all from one reading.

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntGauge, Opts, Registry, Result};

/// A gauge's name, its help text, and the function that takes its value from the reading.
pub(super) type GaugeSpec<T> = (&'static str, &'static str, fn(&T) -> usize);

struct Pulled<T: 'static, F> {
    specs: &'static [GaugeSpec<T>],
    /// In the order of `specs`.
    gauges: Vec<IntGauge>,
    read: F,
}

pub(super) fn register<T>(
    registry: &Registry,
    specs: &'static [GaugeSpec<T>],
    opts: impl Fn(&'static str, &'static str) -> Opts,
    read: impl Fn() -> T + Send + Sync + 'static,
) -> Result<()> {
    let gauges = specs
        .iter()
        .map(|(name, help, _)| IntGauge::with_opts(opts(name, help)));
    registry.register(Box::new(Pulled {
        specs,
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
        for (gauge, (.., value_of)) in self.gauges.iter().zip(self.specs) {
            gauge.set(value_of(&reading) as i64);
        }
        self.gauges.iter().flat_map(Collector::collect).collect()
    }
}
