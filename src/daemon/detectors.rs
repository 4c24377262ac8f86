//! The detectors of a config, loaded, and the checks that need a running engine.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use crate::analysis::settings::{DetectorSettings, Pacing, StreamSettings};
use crate::engine::{Detector, Engine};
use crate::ops;
use crate::spec::{self, Config, StreamConfig};

#[derive(Default)]
pub struct DetectorSet(BTreeMap<String, LoadedDetector>);

#[derive(Clone)]
struct LoadedDetector {
    settings: DetectorSettings,
    /// So that a reload sees a model that was replaced under its old name.
    modified: Vec<Option<SystemTime>>,
    detector: Arc<Detector>,
}

impl DetectorSet {
    /// Loads the config's detector `name`, or shares it with `earlier` if it is unchanged.
    pub async fn load(
        &mut self,
        engine: &Engine,
        config: &Config,
        name: &str,
        earlier: &Self,
    ) -> Result<(), spec::Error> {
        let settings = &config.detectors[name];
        let modified: Vec<_> = (spec::model_files(settings).iter())
            .map(|file| file.metadata().ok()?.modified().ok())
            .collect();
        let loaded = match earlier.0.get(name) {
            Some(same) if same.settings == *settings && same.modified == modified => same.clone(),
            _ => {
                let detector = engine.load_detector(name, settings).await;
                let detector =
                    detector.map_err(|e| config.locations.error("detectors", name, e))?;
                LoadedDetector {
                    settings: settings.clone(),
                    modified,
                    detector: Arc::new(detector),
                }
            }
        };
        self.0.insert(name.to_owned(), loaded);
        Ok(())
    }

    /// Those of the stream's detectors that are loaded, in its order.
    pub fn of(&self, stream: &StreamConfig) -> impl Iterator<Item = &Arc<Detector>> {
        (stream.detectors.iter()).filter_map(|name| Some(&self.0.get(name)?.detector))
    }

    /// Refuses a rule of the config's stream `name` that waits for a label that never comes.
    pub fn check_labels(&self, config: &Config, name: &str) -> Result<(), spec::Error> {
        let detectors = self.of(&config.streams[name]);
        let labels: Vec<_> = detectors.flat_map(|detector| detector.labels()).collect();
        config.check_labels(name, &labels)
    }

    /// What can never work in the streams of `config`, each with its stream's name: a label that never
    /// comes, a kernel that does not compile, a GPU that is not there. Settings that `running` already
    /// uses are not tried again.
    pub async fn refusals(
        &self,
        engine: &Engine,
        config: &Config,
        running: &Config,
    ) -> Vec<(String, spec::Error)> {
        let mut refusals = Vec::new();
        let in_use = running.streams.values().map(|s| (&s.analysis, None));
        let mut tried: Vec<(&StreamSettings, Option<String>)> = in_use.collect();
        for (name, stream) in &config.streams {
            // A detector that did not load has had its own refusal, and its labels are unknown.
            if self.of(stream).count() == stream.detectors.len()
                && let Err(error) = self.check_labels(config, name)
            {
                refusals.push((name.clone(), error));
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
                refusals.push((
                    name.clone(),
                    config.locations.error("streams", name, problem),
                ));
            }
        }
        refusals
    }
}

/// Why the engine refuses `settings`, if it does.
async fn try_settings(engine: &Engine, settings: &StreamSettings) -> Option<String> {
    let opened = async {
        let place = engine.assign_gpu(settings, &[])?;
        engine
            .open(&place, settings, Vec::new(), Pacing::Live)
            .await
    };
    let error = opened.await.err()?;
    // A lack of memory may pass, so that is left for the stream itself to meet.
    let may_pass = matches!(error.downcast_ref(), Some(ops::Error::OutOfMemory { .. }));
    (!may_pass).then(|| format!("{error:#}"))
}
