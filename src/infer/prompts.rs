//! Zero-shot classification: an image's embedding against the embeddings of one text for each class.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::text_model::{TextModel, check_text};
use super::vectors::{cosine, softmax};
use crate::model::network::Labels;

/// Cheap to clone. It does not keep the text model loaded.
#[derive(Clone, Debug)]
pub struct Prompts {
    labels: Arc<Labels>,
    embeddings: Arc<[Vec<f32>]>,
    logit_scale: f32,
}

impl Prompts {
    /// From each class's name and prompt. It blocks while the text model loads and runs.
    pub fn embed<'a>(
        model: &TextModel,
        prompts: impl IntoIterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        let prompts: Vec<_> = prompts.into_iter().collect();
        let cannot_use = |name: &str| format!("cannot use the prompt for {name:?}");
        for (name, text) in &prompts {
            check_text(text).with_context(|| cannot_use(name))?;
        }
        ensure!(
            prompts.len() >= 2,
            "a classifier needs at least two prompts to choose from; add one for everything else"
        );
        let embeddings = prompts
            .iter()
            .map(|(name, text)| model.embed(text).with_context(|| cannot_use(name)));
        Ok(Self {
            embeddings: embeddings.collect::<Result<_>>()?,
            labels: Labels::new(prompts.iter().map(|&(name, _)| name)).into(),
            logit_scale: model.logit_scale(),
        })
    }

    pub fn labels(&self) -> &Labels {
        &self.labels
    }

    /// The probability of each class, given that one of them applies, at the temperature that the
    /// model learned in training.
    pub fn probabilities(&self, embedding: &[f32]) -> Vec<f32> {
        let logit = |prompt: &Vec<f32>| self.logit_scale * cosine(prompt, embedding);
        softmax(self.embeddings.iter().map(logit).collect())
    }
}
