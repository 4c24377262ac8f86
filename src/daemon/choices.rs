//! Lists what the keys of a stream or of an alert may name, for the API's editors.

use super::DetectorSet;
use crate::engine::Classifier;
use crate::http::{Choices, ClassifierChoice, DetectorChoice};
use crate::message::Kind;
use crate::model::network::BuiltIn;
use crate::object::Label;
use crate::spec::Config;

impl DetectorSet {
    pub(super) fn choices(&self, config: &Config) -> Choices {
        let names = config.detectors.keys();
        let with_tables = names.filter(|key| Config::stream_of_detector(key).is_none());
        let detector = |name: &String| {
            Some(DetectorChoice {
                name: name.clone(),
                labels: self.get(name)?.labels().to_vec(),
            })
        };
        let classifier = |classifier: &Classifier| ClassifierChoice {
            name: classifier.name().clone(),
            labels: classifier.settings().labels.0.clone(),
            classes: classifier.classes().cloned().collect(),
        };
        let events = Kind::EVENTS.into_iter().filter(|kind| *kind != Kind::Alert);
        Choices {
            labels: self.default_labels(config).unwrap_or_default(),
            models: BuiltIn::names().collect(),
            detectors: with_tables.filter_map(detector).collect(),
            classifiers: self.classifiers.iter().map(classifier).collect(),
            sinks: config.sinks.keys().cloned().collect(),
            event_types: events.map(Kind::name).collect(),
        }
    }

    /// The labels of the model that `detect` uses by default.
    fn default_labels(&self, config: &Config) -> Option<Vec<Label>> {
        let files = config.files();
        let model = files.default_model();
        if let Some(built_in) = model.built_in() {
            return Some(built_in.labels().names().cloned().collect());
        }
        let mut detectors = config.detectors.iter();
        let (key, _) = detectors
            .find(|(_, one)| one.network().is_some_and(|network| network.model == *model))?;
        Some(self.get(key)?.model()?.labels().map(Label::from).collect())
    }
}
