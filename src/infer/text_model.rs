//! From text to an embedding. The tokenizer and the network are loaded when the first text comes.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::Context;

use super::settings::cannot_use;
use super::vectors::unit_length;
use crate::backend::onnx::TextSession;
use crate::model::network::{ModelSource, TextTower, logit_scale};
use crate::sync::lock;

/// Far more than fits a text tower, so that a longer text is refused without loading one.
const MAX_CHARACTERS: usize = 1000;

#[derive(Debug, thiserror::Error)]
pub enum TextError {
    #[error("the text is empty")]
    Empty,
    #[error("the text is too long: it has {len} {unit}, and the limit is {limit}")]
    TooLong {
        len: usize,
        limit: usize,
        unit: &'static str,
    },
    #[error("{0:#}")]
    Model(anyhow::Error),
}

/// The checks that need no model.
pub fn check_text(text: &str) -> Result<(), TextError> {
    match text.trim().chars().count() {
        0 => Err(TextError::Empty),
        1..=MAX_CHARACTERS => Ok(()),
        len => Err(TextError::TooLong {
            len,
            limit: MAX_CHARACTERS,
            unit: "characters",
        }),
    }
}

pub struct TextModel {
    source: ModelSource,
    loaded: Mutex<Option<Loaded>>,
}

struct Loaded {
    tower: TextTower,
    session: TextSession,
    last_used: Instant,
}

impl TextModel {
    pub fn new(source: ModelSource) -> Self {
        Self {
            source,
            loaded: Mutex::new(None),
        }
    }

    /// A vector of length 1. It blocks, and calls take turns. A text that does not fit the model is
    /// refused, since cutting it short would change its meaning without a word.
    pub fn embed(&self, text: &str) -> Result<Vec<f32>, TextError> {
        check_text(text)?;
        let failed =
            |error: anyhow::Error| TextError::Model(error.context(cannot_use(&self.source)));
        let mut slot = lock(&self.loaded);
        let loaded = match &mut *slot {
            Some(loaded) => loaded,
            empty => empty.insert(Loaded::new(&self.source).map_err(failed)?),
        };
        loaded.last_used = Instant::now();
        let tokens = loaded.tower.tokenize(text).map_err(failed)?;
        if tokens.len() > loaded.tower.context() {
            return Err(TextError::TooLong {
                len: tokens.len(),
                limit: loaded.tower.context(),
                unit: "tokens (words or parts of words)",
            });
        }
        loaded.run(&tokens).map_err(failed)
    }

    /// Frees the model's memory if it has not been used for `idle`. It never waits for a call.
    pub fn unload_if_idle(&self, idle: Duration) {
        if let Ok(mut slot) = self.loaded.try_lock() {
            slot.take_if(|loaded| loaded.last_used.elapsed() >= idle);
        }
    }

    pub(super) fn logit_scale(&self) -> f32 {
        logit_scale(&self.source)
    }
}

impl Loaded {
    fn new(source: &ModelSource) -> anyhow::Result<Self> {
        let tower = TextTower::open(source)?;
        let session = TextSession::new(tower.session_source()?)?;
        tracing::debug!(model = %source, "the text model is loaded");
        Ok(Self {
            tower,
            session,
            last_used: Instant::now(),
        })
    }

    fn run(&mut self, tokens: &[u32]) -> anyhow::Result<Vec<f32>> {
        let inputs = self.tower.inputs(tokens)?;
        let values = self.session.run(inputs, &self.tower.output)?;
        unit_length(values).context("its text tower gives zeros or NaN")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_empty_or_overlong_text_is_refused_before_the_model_is_loaded() {
        let model = TextModel::new(ModelSource::Path("/nowhere".into()));
        let refusal = |text: &str| model.embed(text).unwrap_err();
        assert!(matches!(refusal(" \u{a0}\r\n"), TextError::Empty));
        assert!(matches!(
            refusal(&"é".repeat(1001)),
            TextError::TooLong { len: 1001, .. }
        ));
        assert!(matches!(refusal(&"é".repeat(1000)), TextError::Model(_)));
    }
}
