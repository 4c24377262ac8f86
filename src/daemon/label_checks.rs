//! Checks the labels and attributes of alerts, classifiers and search, which are known only once the
//! models are loaded.

use std::collections::BTreeSet;

use super::DetectorSet;
use crate::spec::{self, Config, StreamConfig, explain};

impl DetectorSet {
    /// An error for each alert that names a label which none of its streams reports, or attributes
    /// that can never match.
    pub fn alert_errors(&self, config: &Config) -> impl Iterator<Item = spec::Error> {
        config.alerts.iter().filter_map(|(name, alert)| {
            if let Err(problem) = self.classifiers.check_alert(config, alert) {
                let error = config.locations.error("alerts", name, problem);
                return Some(error.in_field(&["attributes"]));
            }
            let labels = self.labels_of(config.streams_of(alert).map(|(_, stream)| stream))?;
            config.check_alert_labels(name, &labels).err()
        })
    }

    /// An error for each classifier that looks at none of the labels that its streams report.
    pub fn classifier_errors(&self, config: &Config) -> impl Iterator<Item = spec::Error> {
        config.classifiers.iter().filter_map(|(name, classifier)| {
            let reported = self.labels_of(config.users_of_classifier(name))?;
            if reported
                .iter()
                .any(|label| classifier.labels.matches(label))
            {
                return None;
            }
            let problem = explain::unknown("label", classifier.labels.0.first()?, reported);
            Some(config.locations.error("classifiers", name, problem))
        })
    }

    /// A warning for each label of `[search]` that no stream reports. It is no error, since a camera
    /// that is added later may.
    pub fn search_warnings(&self, config: &Config) -> Vec<String> {
        if config.search.model.is_none() {
            return Vec::new();
        }
        let Some(reported) = self.labels_of(config.streams.values()) else {
            return Vec::new();
        };
        let labels = config.search.labels.iter();
        let unknown = labels.filter(|label| !reported.contains(label.as_str()));
        let warning = |label: &String| {
            let problem = explain::unknown("label", label, reported.iter().copied());
            format!("search.labels: {problem}")
        };
        unknown.map(warning).collect()
    }

    /// `None` if the labels are unknown: a stream or a detector has an error, or there is none.
    fn labels_of<'a>(
        &'a self,
        streams: impl Iterator<Item = &'a StreamConfig>,
    ) -> Option<BTreeSet<&'a str>> {
        let mut labels = BTreeSet::new();
        for stream in streams {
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
