//! Downloads models in the background at the start, so that they hold up only the streams that need
//! them. Those streams are down meanwhile, with the state of the download as their cause.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::task::{JoinSet, spawn_blocking};
use tracing::error;

use crate::analysis::settings::DetectorSettings;
use crate::backoff::ExponentialBackoff;
use crate::infer::ImageTask;
use crate::model::network::ModelSource;
use crate::spec::{Config, StreamConfig};

const RETRY: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_secs(2), Duration::from_secs(300)).with_jitter(0.25);

#[derive(Default)]
pub struct Downloads {
    /// The config as it is once they have all ended.
    wanted: Config,
    missing: Vec<MissingModel>,
    attempts: JoinSet<(ModelSource, Result<()>)>,
}

struct MissingModel {
    source: ModelSource,
    cause: String,
    failures: u32,
}

fn source_of(detector: &DetectorSettings) -> Option<&ModelSource> {
    detector.network().map(|network| &network.model)
}

/// The models that `config` names. An embedding model on the Hub has many files, and only its loading
/// knows which.
fn sources_of(config: &Config) -> impl Iterator<Item = &ModelSource> {
    let classifiers = config.classifiers.values().map(|one| &one.model);
    let of_views = classifiers.chain(&config.search.model).filter(|model| {
        model.task == ImageTask::Classify || matches!(model.source, ModelSource::BuiltIn(_))
    });
    let of_detectors = config.detectors.values().filter_map(source_of);
    of_detectors.chain(of_views.map(|model| &model.source))
}

impl Downloads {
    /// Waits for the downloads instead, and fails if one does, where no stream could run meanwhile.
    /// So it does in a fleet, where this node would take leases on streams that it cannot run. A model
    /// that only the API's records name never stops the start.
    pub async fn start(config: &Config) -> Result<Self> {
        let mut downloads = Self::default();
        for source in sources_of(config) {
            // Loading the model reports an error in its name.
            if downloads.position(source).is_none() && source.needs_download().unwrap_or(false) {
                downloads.missing.push(MissingModel {
                    source: source.clone(),
                    cause: format!("the model {source} is being downloaded"),
                    failures: 0,
                });
            }
        }
        let can_run = |stream: &StreamConfig| stream.source.config_error.is_none();
        if downloads.missing.is_empty() {
            return Ok(downloads);
        }
        // Only a running daemon lets the API's records be corrected.
        let is_of_use = !config.records.is_empty()
            || downloads
                .hold_back(config.clone())
                .streams
                .values()
                .any(can_run);
        if config.fleet.is_some() || !is_of_use {
            for model in std::mem::take(&mut downloads.missing) {
                let (source, result) = attempt(model.source.clone(), Duration::ZERO).await;
                let is_of_files = sources_of(config.files().config()).any(|one| *one == source);
                if result.is_err() && !is_of_files {
                    downloads.missing.push(model);
                } else {
                    result.with_context(|| format!("cannot use the model {source}"))?;
                }
            }
        }
        for model in &downloads.missing {
            downloads
                .attempts
                .spawn(attempt(model.source.clone(), Duration::ZERO));
        }
        downloads.wanted = config.clone();
        Ok(downloads)
    }

    /// `config` without the detectors, the classifiers and the search whose models are missing.
    pub fn hold_back(&self, mut config: Config) -> Config {
        let mut waiting = Vec::new();
        for (key, detector) in &config.detectors {
            if let Some(index) = source_of(detector).and_then(|source| self.position(source)) {
                let error = config.detector_error(key, &self.missing[index].cause);
                waiting.push((key.clone(), error));
            }
        }
        for (key, error) in waiting {
            config.withdraw_detector(&key, &error);
        }
        for (name, classifier) in config.classifiers.clone() {
            if let Some(index) = self.position(&classifier.model.source) {
                let cause = &self.missing[index].cause;
                let error = config.locations.error("classifiers", &name, cause);
                config.withdraw_classifier(&name, &error);
            }
        }
        let model = config.search.model.as_ref();
        if let Some(index) = model.and_then(|model| self.position(&model.source)) {
            config.search.model = None;
            config.search.unavailable = Some(self.missing[index].cause.clone());
        }
        config
    }

    /// For a reload that has been accepted. A model that it no longer names is not tried again.
    pub fn set_config(&mut self, config: Config) {
        self.missing
            .retain(|model| sources_of(&config).any(|source| *source == model.source));
        self.wanted = config;
    }

    /// The config to run, once a download has ended or has failed in a new way. It is cancel safe,
    /// and never resolves if nothing is being downloaded.
    pub async fn next_config(&mut self) -> Config {
        while let Some(joined) = self.attempts.join_next().await {
            let Ok((source, result)) = joined else {
                continue;
            };
            let Some(index) = self.position(&source) else {
                continue;
            };
            if let Err(error) = result {
                let model = &mut self.missing[index];
                let cause = format!("cannot use the model {source} yet, and will retry: {error:#}");
                self.attempts
                    .spawn(attempt(source, RETRY.delay(model.failures)));
                model.failures = model.failures.saturating_add(1);
                if model.cause == cause {
                    continue;
                }
                error!("{cause}");
                model.cause = cause;
            } else {
                self.missing.remove(index);
            }
            return self.hold_back(self.wanted.clone());
        }
        std::future::pending().await
    }

    fn position(&self, source: &ModelSource) -> Option<usize> {
        self.missing
            .iter()
            .position(|model| model.source == *source)
    }
}

async fn attempt(source: ModelSource, delay: Duration) -> (ModelSource, Result<()>) {
    tokio::time::sleep(delay).await;
    let model = source.clone();
    let result = match spawn_blocking(move || model.locate()).await {
        Ok(located) => located.map(|_| ()),
        Err(error) => Err(error.into()),
    };
    (source, result)
}
