//! The detectors of a config with their loaded models, and the checks that need a running engine.

use std::collections::BTreeMap;

use anyhow::Result;

use super::classifiers::ClassifierSet;
use super::diff::ModelVersion;
use crate::analysis::settings::{DetectorSettings, Pacing, StreamSettings};
use crate::engine::{Detector, Engine, Model};
use crate::infer::ModelSettings;
use crate::model::network::require_label;
use crate::ops;
use crate::spec::{self, Config, StreamConfig};

#[derive(Default)]
pub struct DetectorSet {
    loaded: BTreeMap<String, LoadedDetector>,
    /// The models whose files are not looked at again.
    kept: Vec<ModelVersion>,
    /// The stage that follows the detectors.
    pub classifiers: ClassifierSet,
}

#[derive(Clone)]
struct LoadedDetector {
    settings: DetectorSettings,
    /// `None` for motion.
    version: Option<ModelVersion>,
    detector: Detector,
}

impl DetectorSet {
    /// Makes [`Self::load`] use the models of `earlier`, even if their files have changed.
    pub(super) fn keep_models_of(&mut self, earlier: &Self) {
        self.kept = earlier.model_versions().into_values().collect();
    }

    /// Adds the config's detector `name`. Its model is loaded only if no detector of this set or of
    /// `earlier` has it.
    pub async fn load(
        &mut self,
        engine: &Engine,
        config: &Config,
        name: &str,
        earlier: &Self,
    ) -> Result<(), spec::Error> {
        let loaded = self.make(engine, name, &config.detectors[name], earlier);
        let loaded = loaded
            .await
            .map_err(|error| config.detector_error(name, error))?;
        self.loaded.insert(name.to_owned(), loaded);
        Ok(())
    }

    async fn make(
        &self,
        engine: &Engine,
        name: &str,
        settings: &DetectorSettings,
        earlier: &Self,
    ) -> Result<LoadedDetector> {
        let version = settings.model().map(|model| {
            let kept = self.kept.iter().find(|kept| kept.settings == model);
            kept.cloned().unwrap_or_else(|| version_of(model))
        });
        if let Some(unchanged) = earlier.loaded.get(name)
            && unchanged.settings == *settings
            && unchanged.version == version
        {
            return Ok(unchanged.clone());
        }
        let model = match &version {
            None => None,
            Some(version) => match self.model(version).or_else(|| earlier.model(version)) {
                Some(model) => Some(model.clone()),
                None => Some(engine.load_model(&version.settings).await?),
            },
        };
        Ok(LoadedDetector {
            settings: settings.clone(),
            version,
            detector: engine.detector(spec::detector_name(name), settings, model)?,
        })
    }

    fn model(&self, version: &ModelVersion) -> Option<&Model> {
        let mut detectors = self.loaded.values();
        let user = detectors.find(|loaded| loaded.version.as_ref() == Some(version))?;
        user.detector.model()
    }

    /// The model of each detector that has one.
    pub(super) fn model_versions(&self) -> BTreeMap<String, ModelVersion> {
        let detectors = self.loaded.iter();
        detectors
            .filter_map(|(name, loaded)| Some((name.clone(), loaded.version.clone()?)))
            .collect()
    }

    pub(super) fn get(&self, key: &str) -> Option<&Detector> {
        Some(&self.loaded.get(key)?.detector)
    }

    /// Those of the stream's detectors that are loaded, in its order.
    pub fn of(&self, stream: &StreamConfig) -> impl Iterator<Item = &Detector> {
        let names = stream.detectors.iter();
        names.filter_map(|name| self.get(name))
    }

    /// Fails if a rule of the config's stream `name` names a label that its detectors never report or
    /// a class that its classifier lacks, or if a threshold names one that their models lack.
    pub fn check_labels(&self, config: &Config, name: &str) -> Result<(), spec::Error> {
        let detectors = self.of(&config.streams[name]);
        let labels: Vec<_> = detectors.flat_map(|detector| detector.labels()).collect();
        config.check_labels(name, &labels)?;
        self.classifiers.check_rules(config, name)?;
        self.check_thresholds(&config.streams[name])
            .map_err(|error| {
                config
                    .locations
                    .error("streams", name, format!("`thresholds`: {error}"))
                    .in_field(&["thresholds"])
            })
    }

    fn check_thresholds(&self, stream: &StreamConfig) -> Result<()> {
        let (mut known, mut named) = (Vec::new(), Vec::new());
        for loaded in stream
            .detectors
            .iter()
            .filter_map(|key| self.loaded.get(key))
        {
            if let Some((network, model)) = loaded.settings.network().zip(loaded.detector.model()) {
                let renamed = |label| network.rename.get(label).map_or(label, String::as_str);
                known.extend(model.labels().map(renamed));
                named.extend(network.thresholds.keys());
            }
        }
        named
            .into_iter()
            .try_for_each(|label| require_label(label, known.iter().copied()))
    }

    /// The streams of `config` that can never work, each with its error: an unknown label, a kernel
    /// that does not compile, or a GPU that does not exist. Analysis settings that `running` already
    /// uses are not tried again.
    pub async fn stream_errors(
        &self,
        engine: &Engine,
        config: &Config,
        running: &Config,
    ) -> Vec<(String, spec::Error)> {
        let mut errors = Vec::new();
        let mut tried: Vec<(&StreamSettings, Option<String>)> = Vec::new();
        for stream in running.streams.values() {
            if !tried.iter().any(|(tried, _)| **tried == stream.analysis) {
                tried.push((&stream.analysis, None));
            }
        }
        for (name, stream) in &config.streams {
            // A detector that did not load has had its own error, and its labels are unknown.
            if self.of(stream).count() == stream.detectors.len()
                && let Err(error) = self.check_labels(config, name)
            {
                errors.push((name.clone(), error));
            }
            let problem = match tried.iter().find(|(tried, _)| **tried == stream.analysis) {
                Some((_, problem)) => problem.clone(),
                None => {
                    let problem = try_settings(engine, &stream.analysis).await;
                    tried.push((&stream.analysis, problem.clone()));
                    problem
                }
            };
            if let Some(problem) = problem {
                let error = config.locations.error("streams", name, problem);
                errors.push((name.clone(), error));
            }
        }
        errors
    }
}

fn version_of(settings: ModelSettings) -> ModelVersion {
    let files = settings.local_files();
    ModelVersion::new(settings, &files)
}

/// Opens an analyser with `settings`, and returns why the engine refuses them, if it does.
async fn try_settings(engine: &Engine, settings: &StreamSettings) -> Option<String> {
    let opened = async {
        let assignment = engine.assign_gpu(settings, &[])?;
        engine
            .open(&assignment, settings, Vec::new(), Pacing::Live)
            .await
    };
    let error = opened.await.err()?;
    // A lack of memory may be temporary, so the stream is left to retry.
    let is_temporary = matches!(error.downcast_ref(), Some(ops::Error::OutOfMemory { .. }));
    (!is_temporary).then(|| format!("{error:#}"))
}
