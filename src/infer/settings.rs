//! A detector's settings, divided into those that identify its model and those of its filter.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::detect::ModelInfo;
use super::filter::Filter;
use crate::backend::onnx::Provider;
use crate::model::cascade::Cascade;
use crate::model::network::{Labels, ModelOptions, ModelSource};
use crate::object::{Detection, Label, LabelThresholds};
use crate::ops::cascade::{CascadeObject, Params};

/// What identifies a model. Detectors with equal values can share one loaded model.
#[derive(Clone, Debug, PartialEq)]
pub enum ModelSettings {
    Cascade {
        file: PathBuf,
        /// All the images of a batch are scanned alike, so these belong to the model.
        params: Params,
    },
    Network {
        source: ModelSource,
        options: ModelOptions,
        provider: Option<Provider>,
    },
}

impl ModelSettings {
    /// The local files that the model is loaded from.
    pub fn local_files(&self) -> Vec<PathBuf> {
        match self {
            Self::Cascade { file, .. } => vec![file.clone()],
            Self::Network { source, .. } => source.local_files(),
        }
    }
}

impl fmt::Display for ModelSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cascade { file, .. } => file.display().fmt(f),
            Self::Network { source, .. } => source.fmt(f),
        }
    }
}

/// A detector that uses a neural network.
#[derive(Clone, Debug, PartialEq)]
pub struct NetworkSettings {
    pub model: ModelSource,
    pub options: ModelOptions,
    /// The labels to report. An empty list reports all.
    pub labels: Vec<String>,
    /// New names for some of the model's labels.
    pub rename: BTreeMap<String, String>,
    /// The lowest score that starts a track. The default depends on the model's family.
    pub threshold: Option<f32>,
    /// Thresholds for single labels, by their new names.
    pub thresholds: BTreeMap<String, f32>,
    /// The default is the back end's own: CUDA or the CPU.
    pub provider: Option<Provider>,
    pub regions: Regions,
}

/// Which parts of a frame a network runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Regions {
    /// The whole frame, and crops of it if it is much larger than the network's input.
    #[default]
    Auto,
    /// The whole frame alone.
    Off,
}

impl NetworkSettings {
    /// With the default for every key but the model.
    pub fn new(model: ModelSource) -> Self {
        Self {
            model,
            options: ModelOptions::default(),
            labels: Vec::new(),
            rename: BTreeMap::new(),
            threshold: None,
            thresholds: BTreeMap::new(),
            provider: None,
            regions: Regions::default(),
        }
    }

    pub fn model_settings(&self) -> ModelSettings {
        ModelSettings::Network {
            source: self.model.clone(),
            options: self.options,
            provider: self.provider,
        }
    }

    /// Fails if a wanted label is not one of the model's.
    pub fn filter(&self, model: &ModelInfo) -> Result<Filter> {
        let thresholds = self.thresholds.iter();
        let thresholds = thresholds.map(|(label, &threshold)| (label.as_str().into(), threshold));
        Ok(Filter::new(
            self.threshold.unwrap_or(model.default_threshold),
            LabelThresholds::new(thresholds.collect()),
            self.select(&model.labels)?,
        ))
    }

    /// The labels of a built-in model are known, so a mistake in them need not wait for a download.
    pub fn check_built_in_labels(&self) -> Result<()> {
        if let Some(model) = self.model.built_in() {
            self.select(&model.labels())?;
        }
        Ok(())
    }

    fn select(&self, labels: &Labels) -> Result<Labels> {
        let selected = labels.select(&self.labels, &self.rename);
        selected.with_context(|| cannot_use(&self.model))
    }
}

/// The context of every error about a network.
pub(super) fn cannot_use(source: &ModelSource) -> String {
    format!("cannot use the model {source}")
}

/// A detector that uses a Haar cascade.
#[derive(Clone, Debug, PartialEq)]
pub struct CascadeSettings {
    pub model: PathBuf,
    /// A cascade's file does not say what it finds.
    pub label: Label,
    pub params: Params,
}

impl CascadeSettings {
    pub const DEFAULT_LABEL: &str = "object";

    pub fn model_settings(&self) -> ModelSettings {
        ModelSettings::Cascade {
            file: self.model.clone(),
            params: self.params,
        }
    }

    pub fn filter(&self) -> Filter {
        Filter::single(self.label.clone())
    }

    /// Checks the settings and reads the file.
    pub fn open(&self) -> Result<Cascade> {
        self.params.check()?;
        Cascade::open(&self.model)
    }

    pub fn detection(&self, object: &CascadeObject) -> Detection {
        Detection {
            label: self.label.clone(),
            score: object.score(),
            rect: object.rect,
        }
    }
}
