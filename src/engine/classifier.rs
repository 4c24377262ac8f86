//! A classifier: a network, or an embedding model with prompts, and the labels and the threshold that
//! it is used with.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Context, Result};

use super::view_model::ViewModel;
use crate::infer::{ImageModelSettings, Prompts, vote};
use crate::metrics::views::ClassifierMetrics;
use crate::model::network::Labels;
use crate::object::Label;
use crate::rules;

#[derive(Clone, Debug, PartialEq)]
pub struct ClassifierSettings {
    /// Of the tracks that it looks at.
    pub labels: rules::Labels,
    /// With prompts, an embedding model.
    pub model: ImageModelSettings,
    /// By the name of the class.
    pub prompts: BTreeMap<String, String>,
    /// The least probability of an answer.
    pub threshold: f32,
}

/// Cheap to clone. Only clones are equal.
#[derive(Clone)]
pub struct Classifier(Arc<Shared>);

struct Shared {
    name: Arc<str>,
    settings: ClassifierSettings,
    model: ViewModel,
    prompts: Option<Prompts>,
    classes: Labels,
    metrics: Arc<ClassifierMetrics>,
}

impl Classifier {
    pub(super) fn new(
        name: &str,
        settings: &ClassifierSettings,
        model: ViewModel,
        prompts: Option<Prompts>,
        metrics: Arc<ClassifierMetrics>,
    ) -> Result<Self> {
        let classes = prompts.as_ref().map(Prompts::labels).or(model.classes());
        let classes = classes.context("an embedding model needs prompts")?.clone();
        Ok(Self(Arc::new(Shared {
            name: name.into(),
            settings: settings.clone(),
            model,
            prompts,
            classes,
            metrics,
        })))
    }

    pub fn name(&self) -> &Arc<str> {
        &self.0.name
    }

    pub fn settings(&self) -> &ClassifierSettings {
        &self.0.settings
    }

    pub fn model(&self) -> &ViewModel {
        &self.0.model
    }

    pub fn prompts(&self) -> Option<&Prompts> {
        self.0.prompts.as_ref()
    }

    /// Every answer that it can give.
    pub fn classes(&self) -> impl Iterator<Item = &Label> {
        self.0.classes.names()
    }

    pub fn looks_at(&self, label: &str) -> bool {
        self.0.settings.labels.matches(label)
    }

    /// The probability of each class, from what its model gave for a view.
    pub fn probabilities(&self, output: &[f32]) -> Vec<f32> {
        match self.prompts() {
            Some(prompts) => prompts.probabilities(output),
            None => output.to_vec(),
        }
    }

    /// Its answer from the weight and the probabilities of each view, or `None` if it is unsure.
    pub fn vote(&self, views: &[(f32, Vec<f32>)]) -> Option<Label> {
        let views = views.iter().map(|(weight, view)| (*weight, &view[..]));
        let class = vote(views, &self.0.classes, self.0.settings.threshold);
        match class {
            Some(_) => self.0.metrics.sure.inc(),
            None => self.0.metrics.unsure.inc(),
        }
        class.cloned()
    }
}

impl PartialEq for Classifier {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
