//! The pools of decoders, read at each scrape.

use std::sync::Mutex;

use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{IntGaugeVec, Opts, Result};

use super::Metrics;
use crate::sync::lock;

/// The decoders of one kind.
#[derive(Clone, Copy, Debug, Default)]
pub struct DecoderUsage {
    pub decoder: &'static str,
    pub lent: usize,
    pub free: usize,
    pub waiting: usize,
    pub is_short: bool,
}

struct DecoderCollector<F> {
    /// The lock serialises scrapes.
    read: Mutex<F>,
    decoders: IntGaugeVec,
    waiters: IntGaugeVec,
    short: IntGaugeVec,
}

impl Metrics {
    /// `read` is called at each scrape.
    pub fn export_decoders(
        &self,
        read: impl Fn() -> Vec<DecoderUsage> + Send + 'static,
    ) -> Result<()> {
        let gauge = |name, help, labels: &[&str]| IntGaugeVec::new(Opts::new(name, help), labels);
        self.registry.register(Box::new(DecoderCollector {
            read: Mutex::new(read),
            decoders: gauge(
                "sightd_decoders",
                "Decoders that are lent to a stream, or free.",
                &["decoder", "state"],
            )?,
            waiters: gauge(
                "sightd_decoder_waiters",
                "Streams that wait for a decoder.",
                &["decoder"],
            )?,
            short: gauge(
                "sightd_decoders_short",
                "1 while quiet streams idle because the decoders are short.",
                &["decoder"],
            )?,
        }))
    }
}

impl<F> DecoderCollector<F> {
    fn families(&self) -> impl Iterator<Item = &IntGaugeVec> {
        [&self.decoders, &self.waiters, &self.short].into_iter()
    }
}

impl<F: Fn() -> Vec<DecoderUsage> + Send> Collector for DecoderCollector<F> {
    fn desc(&self) -> Vec<&Desc> {
        self.families().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let read = lock(&self.read);
        for usage in read() {
            let set = |family: &IntGaugeVec, labels: &[&str], value: usize| {
                family.with_label_values(labels).set(value as i64);
            };
            set(&self.decoders, &[usage.decoder, "lent"], usage.lent);
            set(&self.decoders, &[usage.decoder, "free"], usage.free);
            set(&self.waiters, &[usage.decoder], usage.waiting);
            set(&self.short, &[usage.decoder], usage.is_short.into());
        }
        self.families().flat_map(Collector::collect).collect()
    }
}
