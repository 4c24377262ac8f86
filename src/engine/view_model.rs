//! A model that runs on views, loaded on every GPU: a classifier's network, or an embedding model that
//! search and any number of classifiers share.

use std::sync::Arc;

use crossbeam_channel::Sender;
use tokio::sync::oneshot;

use super::image_worker::{ImageJob, ViewOutput, ViewRequest};
use crate::infer::EmbeddingId;
use crate::model::network::Labels;

/// Cheap to clone. The model is unloaded when the last clone is dropped. Only clones are equal.
#[derive(Clone)]
pub struct ViewModel(Arc<Shared>);

struct Shared {
    embedding_id: Option<EmbeddingId>,
    classes: Option<Labels>,
    /// By GPU index.
    workers: Vec<Sender<ImageJob>>,
}

impl ViewModel {
    pub(super) fn new(
        embedding_id: Option<EmbeddingId>,
        classes: Option<Labels>,
        workers: Vec<Sender<ImageJob>>,
    ) -> Self {
        Self(Arc::new(Shared {
            embedding_id,
            classes,
            workers,
        }))
    }

    /// `None` for a classifier's network.
    pub fn embedding_id(&self) -> Option<&EmbeddingId> {
        self.0.embedding_id.as_ref()
    }

    /// `None` for an embedding model.
    pub(super) fn classes(&self) -> Option<&Labels> {
        self.0.classes.as_ref()
    }

    /// Never blocks. The channel closes without a value if the view is shed.
    pub fn run(&self, request: ViewRequest) -> oneshot::Receiver<ViewOutput> {
        let (reply, output) = oneshot::channel();
        let _ = self.0.workers[request.view.gpu_index].send((request, reply));
        output
    }
}

impl PartialEq for ViewModel {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}
