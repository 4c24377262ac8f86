//! The classifiers of a config and the model of its search, loaded, and the checks that need them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::diff::ModelVersion;
use crate::alerts::AlertSettings;
use crate::attributes::AttributeFilter;
use crate::camera::ViewModels;
use crate::engine::{Classifier, ClassifierSettings, Engine, ViewModel, run_on_thread};
use crate::infer::{ImageModelSettings, Prompts, TextModel};
use crate::model::network::ModelSource;
use crate::search::SearchSettings;
use crate::spec::{self, Config, StreamConfig, explain};

#[derive(Clone, Default)]
pub struct ClassifierSet {
    classifiers: BTreeMap<String, Classifier>,
    search: Option<(ViewModel, Arc<SearchSettings>)>,
    /// Each model that those use, once.
    models: Vec<(ModelVersion<ImageModelSettings>, ViewModel)>,
}

/// The text model that the latest prompts needed. It is large, so it is kept only while a config loads.
#[derive(Default)]
struct PromptEmbedder(Option<(ModelSource, Arc<TextModel>)>);

impl PromptEmbedder {
    async fn embed(&mut self, settings: &ClassifierSettings) -> Result<Prompts> {
        let source = &settings.model.source;
        self.0.take_if(|(loaded, _)| loaded != source);
        let load = || (source.clone(), Arc::new(TextModel::new(source.clone())));
        let model = self.0.get_or_insert_with(load).1.clone();
        let prompts = settings.prompts.clone();
        run_on_thread(move || {
            let prompts = prompts.iter().map(|(class, text)| (&**class, &**text));
            Prompts::embed(&model, prompts)
        })
        .await
    }
}

impl ClassifierSet {
    /// Loads the config's classifiers and its search model, as far as `earlier` lacks them. Each
    /// error comes with the name of its classifier, or with `None` if it is that of search.
    pub async fn load_all(
        engine: &Engine,
        config: &Config,
        earlier: &Self,
    ) -> (Self, Vec<(Option<String>, spec::Error)>) {
        let (mut set, mut errors) = (Self::default(), Vec::new());
        let mut embedder = PromptEmbedder::default();
        for (name, settings) in &config.classifiers {
            match set
                .make(engine, name, settings, earlier, &mut embedder)
                .await
            {
                Ok(classifier) => {
                    set.classifiers.insert(name.clone(), classifier);
                }
                Err(error) => {
                    let error = config.locations.error("classifiers", name, error);
                    errors.push((Some(name.clone()), error));
                }
            }
        }
        if let Some(settings) = &config.search.model {
            match set.model(engine, settings, earlier).await {
                Ok(model) => set.search = Some((model, Arc::new(config.search.clone()))),
                Err(error) => errors.push((None, config.locations.error("search", "model", error))),
            }
        }
        (set, errors)
    }

    async fn make(
        &mut self,
        engine: &Engine,
        name: &str,
        settings: &ClassifierSettings,
        earlier: &Self,
        embedder: &mut PromptEmbedder,
    ) -> Result<Classifier> {
        let model = self.model(engine, &settings.model, earlier).await?;
        let old = earlier.classifiers.get(name);
        let old = old.filter(|old| *old.model() == model);
        let prompts = match old {
            Some(old) if old.settings() == settings => return Ok(old.clone()),
            Some(old) if old.settings().prompts == settings.prompts => old.prompts().cloned(),
            _ if settings.prompts.is_empty() => None,
            _ => Some(embedder.embed(settings).await?),
        };
        engine.classifier(name, settings, model, prompts)
    }

    async fn model(
        &mut self,
        engine: &Engine,
        settings: &ImageModelSettings,
        earlier: &Self,
    ) -> Result<ViewModel> {
        let version = ModelVersion::new(settings.clone(), &settings.local_files());
        let find = |set: &Self| {
            let found = set.models.iter().find(|(loaded, _)| *loaded == version);
            found.map(|(_, model)| model.clone())
        };
        if let Some(model) = find(self) {
            return Ok(model);
        }
        let model = match find(earlier) {
            Some(model) => model,
            None => engine.load_view_model(settings).await?,
        };
        self.models.push((version, model.clone()));
        Ok(model)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Classifier> {
        self.classifiers.values()
    }

    pub(super) fn search_model(&self) -> Option<&ViewModel> {
        self.search.as_ref().map(|(model, _)| model)
    }

    pub fn of(&self, stream: &StreamConfig) -> ViewModels {
        let names = stream.classifiers.iter();
        let classifiers = names.filter_map(|name| self.classifiers.get(name));
        ViewModels {
            classifiers: classifiers.cloned().collect(),
            search: self.search.clone(),
        }
    }

    /// Fails if the `attributes` of a rule of the config's stream `name` can never match.
    pub(super) fn check_rules(&self, config: &Config, name: &str) -> Result<(), spec::Error> {
        config.streams[name].rules.filters().try_for_each(|rule| {
            self.check_filter(rule.attributes, &rule.labels.0)
                .map_err(|problem| {
                    let problem = format!("rule `{}`: {problem}", rule.name);
                    let error = config.locations.error("streams", name, problem);
                    error.in_field(&[rule.table, rule.name, "attributes"])
                })
        })
    }

    /// Fails if the alert's `attributes` can never match.
    pub(super) fn check_alert(&self, config: &Config, alert: &AlertSettings) -> Result<(), String> {
        for name in alert.attributes.0.keys() {
            if !config.defines_classifier(name) {
                let known = config.classifiers.keys().map(String::as_str);
                let problem = explain::unknown("classifier", name, known);
                return Err(format!("`attributes`: {problem}"));
            }
            // What a stream with an error lists is unknown.
            let may_list = |stream: &StreamConfig| {
                stream.source.config_error.is_some() || stream.classifiers.contains(name)
            };
            let mut streams = config.streams_of(alert).peekable();
            if streams.peek().is_some() && !streams.any(|(_, stream)| may_list(stream)) {
                return Err(format!(
                    "`attributes`: none of its streams has `{name}` in its `classifiers`"
                ));
            }
        }
        self.check_filter(&alert.attributes, &alert.labels)
    }

    /// Fails if `filter` names a class that its classifier lacks, or if that looks at none of `labels`.
    fn check_filter(&self, filter: &AttributeFilter, labels: &[String]) -> Result<(), String> {
        for (name, wanted) in &filter.0 {
            // A classifier that did not load has had its own error.
            let Some(classifier) = self.classifiers.get(name) else {
                continue;
            };
            let classes = || classifier.classes().map(|class| &**class);
            if let Some(class) = wanted.iter().find(|one| classes().all(|c| c != *one)) {
                let problem = explain::unknown("class", class, classes());
                return Err(format!("`attributes.{name}`: {problem}"));
            }
            if !labels.is_empty() && !labels.iter().any(|label| classifier.looks_at(label)) {
                return Err(format!(
                    "the classifier `{name}` looks at none of its `labels`"
                ));
            }
        }
        Ok(())
    }
}
