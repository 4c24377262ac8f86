//! A stream's `detect`, `model`, `threshold` and `thresholds`, which `[defaults]` may have too.

use std::collections::BTreeMap;

use super::{Resolver, network};
use crate::analysis::settings::DetectorMethod;
use crate::infer::NetworkSettings;
use crate::model::network::ModelSource;
use crate::spec::types::StreamSpec;
use crate::spec::{Config, MOTION, StreamConfig};

#[derive(Clone, Default)]
pub struct DetectKeys {
    labels: Vec<String>,
    model: ModelSource,
    threshold: Option<f32>,
    thresholds: BTreeMap<String, f32>,
    /// Whether `detectors` is written beside `detect` or overrides a default, so that its `motion` stays.
    keeps_motion: bool,
}

impl DetectKeys {
    /// These keys, with those that a table sets.
    pub fn overwritten(&self, resolver: &mut Resolver, spec: &StreamSpec) -> Self {
        let mut keys = self.clone();
        if spec.detectors.is_some() || spec.detect.is_some() {
            keys.keeps_motion = spec.detectors.is_some();
        }
        if let Some(labels) = &spec.detect {
            keys.labels.clone_from(labels);
        }
        let folder = resolver.folder();
        let model = resolver.optional("model", spec.model.as_deref(), |written| {
            network::model_source(folder, written)
        });
        let has_bad_model = spec.model.is_some() && model.is_none();
        let is_changed = spec.detect.is_some() || model.is_some();
        keys.model = model.unwrap_or(keys.model);
        if is_changed
            && !has_bad_model
            && let Err(error) = keys.network().check_built_in_labels()
        {
            resolver.report("detect", format_args!("{error:#}"));
            // So that no stream repeats an error of `[defaults]`.
            keys.labels.clear();
        }
        keys.threshold = network::threshold(resolver, spec.threshold).or(keys.threshold);
        keys.thresholds
            .extend(network::thresholds(resolver, &spec.thresholds));
        keys
    }

    pub fn model(&self) -> &ModelSource {
        &self.model
    }

    /// Reports the keys of a stream's own table that would have no effect.
    pub fn check_used(
        &self,
        resolver: &mut Resolver,
        spec: &StreamSpec,
        stream: &StreamConfig,
        config: &Config,
    ) {
        if !self.labels.is_empty()
            || spec
                .detect
                .as_ref()
                .is_some_and(|labels| !labels.is_empty())
        {
            return;
        }
        if spec.model.is_some() {
            resolver.report(
                "model",
                "it is the model of `detect`; add `detect` with the labels to find",
            );
        }
        // A detector that is missing has had its own error.
        let may_be_network = |name| {
            config
                .detectors
                .get(name)
                .is_none_or(|one| one.network().is_some())
        };
        let written = [
            ("threshold", spec.threshold.is_some()),
            ("thresholds", !spec.thresholds.is_empty()),
        ];
        for (key, is_written) in written {
            if is_written && !stream.detectors.iter().any(may_be_network) {
                resolver.report(
                    key,
                    "this stream has no network; motion's `threshold` is in [detectors.motion]",
                );
            }
        }
    }

    /// Gives the stream `name` the detectors that these keys make.
    pub fn apply(&self, name: &str, stream: &mut StreamConfig, config: &mut Config) {
        for key in &mut stream.detectors {
            let Some(mut settings) = config.detectors.get(key).cloned() else {
                continue;
            };
            if let DetectorMethod::Network(network) = &mut settings.method {
                network.threshold = self.threshold.or(network.threshold);
                network.thresholds.extend(self.thresholds.clone());
                *key = config.detector_for(name, key, settings);
            }
        }
        if !self.labels.is_empty() {
            stream
                .detectors
                .retain(|key| self.keeps_motion || key != MOTION);
            stream
                .detectors
                .push(config.detect_for(name, self.network()));
        }
    }

    fn network(&self) -> NetworkSettings {
        NetworkSettings {
            labels: self.labels.clone(),
            threshold: self.threshold,
            thresholds: self.thresholds.clone(),
            ..NetworkSettings::new(self.model.clone())
        }
    }
}
