//! A model that is loaded on the GPUs, and that any number of detectors can share.

use std::sync::Arc;

use super::workers::ModelHandle;
use crate::infer::{ModelId, ModelInfo, ModelSettings};

/// Cheap to clone. The model is unloaded when the last clone is dropped. Only clones are equal.
#[derive(Clone)]
pub struct Model(Arc<Shared>);

struct Shared {
    settings: ModelSettings,
    info: ModelInfo,
    /// By GPU index; `None` where the model could not be loaded.
    handles: Vec<Option<Box<dyn ModelHandle>>>,
}

impl Model {
    pub(super) fn new(
        settings: ModelSettings,
        info: ModelInfo,
        handles: Vec<Option<Box<dyn ModelHandle>>>,
    ) -> Self {
        Self(Arc::new(Shared {
            settings,
            info,
            handles,
        }))
    }

    pub fn settings(&self) -> &ModelSettings {
        &self.0.settings
    }

    /// The names of its classes, before any detector renames or leaves out some.
    pub fn labels(&self) -> impl Iterator<Item = &str> {
        self.0.info.labels.names().map(AsRef::as_ref)
    }

    pub(super) fn info(&self) -> &ModelInfo {
        &self.0.info
    }

    /// `None` if the model is not loaded on that GPU.
    pub(super) fn id_on(&self, gpu_index: usize) -> Option<ModelId> {
        Some(self.0.handles[gpu_index].as_ref()?.id())
    }
}

impl PartialEq for Model {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
