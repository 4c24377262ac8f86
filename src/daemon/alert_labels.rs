//! Checks the labels of alerts, which are known only once the models are loaded.

use std::collections::BTreeSet;

use super::DetectorSet;
use crate::alerts::AlertSettings;
use crate::spec::{self, Config};

impl DetectorSet {
    /// An error for each alert that names a label which none of its streams reports.
    pub fn alert_errors(&self, config: &Config) -> impl Iterator<Item = spec::Error> {
        config.alerts.iter().filter_map(|(name, alert)| {
            let labels = self.labels_for(config, alert)?;
            config.check_alert_labels(name, &labels).err()
        })
    }

    /// `None` if the labels are unknown: a stream or a detector has an error, or there is none.
    fn labels_for<'a>(
        &'a self,
        config: &'a Config,
        alert: &'a AlertSettings,
    ) -> Option<BTreeSet<&'a str>> {
        let mut labels = BTreeSet::new();
        for (_, stream) in config.streams_of(alert) {
            let is_loaded = self.of(stream).count() == stream.detectors.len();
            if stream.source.config_error.is_some() || !is_loaded {
                return None;
            }
            let reported = self.of(stream).flat_map(|detector| detector.labels());
            labels.extend(reported.map(|label| &**label));
        }
        (!labels.is_empty()).then_some(labels)
    }
}
