//! Views and classifiers without a device, for tests that play the part of the image worker.

use std::sync::Arc;

use crossbeam_channel::Receiver;
use prometheus::Registry;

use super::classifier::{Classifier, ClassifierSettings};
use super::image_worker::{ImageJob, ViewOutput};
use super::view_model::ViewModel;
use super::view_pool::View;
use super::view_queue::Urgency;
use crate::geometry::Rect;
use crate::infer::{ImageModelSettings, ImageTask};
use crate::metrics::views::ClassifierFamilies;
use crate::model::network::{Labels, ModelSource};
use crate::rules;

pub struct MockWorker(Receiver<ImageJob>);

impl MockWorker {
    /// Says "yes" to the one view that waits, and returns its urgency.
    pub fn answer(&self) -> Urgency {
        let (request, reply) = self.0.try_recv().unwrap();
        let _ = reply.send(ViewOutput {
            values: vec![1.0, 0.0],
            thumbnail: None,
        });
        request.urgency
    }

    pub fn shed(&self) {
        assert!(self.0.try_recv().is_ok());
    }
}

/// A classifier with the classes "yes" and "no", and a model of its own.
pub fn classifier(name: &str) -> (Classifier, MockWorker) {
    let (worker, jobs) = crossbeam_channel::unbounded();
    let model = ViewModel::new(None, Some(Labels::new(["yes", "no"])), vec![worker]);
    let settings = ClassifierSettings {
        labels: rules::Labels(Vec::new()),
        model: ImageModelSettings::new(ImageTask::Classify, ModelSource::Path(name.into())),
        prompts: Default::default(),
        threshold: 0.7,
    };
    let families = ClassifierFamilies::new(&Registry::new()).unwrap();
    let classifier = Classifier::new(name, &settings, model, None, families.classifier(name));
    (classifier.unwrap(), MockWorker(jobs))
}

pub fn view() -> View {
    View {
        image: Arc::new(()),
        gpu_index: 0,
        region: Rect::default(),
        sharpness: 1.0,
    }
}
