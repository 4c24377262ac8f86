//! The settings of `[search]`.

use std::time::Duration;

use crate::infer::ImageModelSettings;
use crate::store::Retention;

#[derive(Clone, Debug, PartialEq)]
pub struct SearchSettings {
    /// `None` while search is off.
    pub model: Option<ImageModelSettings>,
    /// Set in place of `model` while that is being downloaded or cannot be loaded: the cause.
    pub unavailable: Option<String>,
    /// Empty for every label.
    pub labels: Vec<String>,
    /// It also applies while search is off, to what was stored before.
    pub retention: Retention,
}

impl Default for SearchSettings {
    fn default() -> Self {
        Self {
            model: None,
            unavailable: None,
            labels: Vec::new(),
            retention: Retention {
                age: Duration::from_secs(14 * 24 * 3600),
                bytes: 10_000_000_000,
            },
        }
    }
}

impl SearchSettings {
    /// Whether tracks with `label` get an embedding.
    pub fn covers(&self, label: &str) -> bool {
        let is_listed = self.labels.iter().any(|listed| listed == label);
        self.model.is_some() && (is_listed || self.labels.is_empty())
    }
}
