//! `[classifiers.NAME]`.

use std::collections::BTreeMap;

use super::{Resolver, network, values};
use crate::engine::ClassifierSettings;
use crate::infer::{DEFAULT_MIN_PROBABILITY, ImageModelSettings, ImageTask, check_text};
use crate::model::network::{ModelOptions, ModelSource};
use crate::rules::Labels;
use crate::spec::classifier_types::ClassifierSpec;
use crate::spec::limits;

/// `search` is the model of `[search]`, if that is on. Prompts use it too, unless they name another.
pub fn resolve(
    resolver: &mut Resolver,
    spec: &ClassifierSpec,
    search: Option<&ImageModelSettings>,
) -> Option<ClassifierSettings> {
    let threshold = network::threshold(resolver, spec.threshold);
    if spec.labels.as_ref().is_some_and(Vec::is_empty) {
        resolver.report(
            "labels",
            "the list is empty; leave it out to match everything",
        );
    }
    let mut model = match (&spec.prompts, &spec.model) {
        (Some(prompts), None) => {
            check_prompts(resolver, prompts);
            embedding_model(resolver, spec, search)
        }
        (None, Some(_)) => own_network(resolver, spec),
        (Some(_), Some(_)) => {
            let problem = "a classifier has `prompts` or a `model`, and not both; \
                           `embedding_model` names the model for prompts";
            resolver.report("model", problem);
            None
        }
        (None, None) => {
            resolver.report_table("`prompts` or `model` is missing");
            None
        }
    }?;
    model.provider = spec.provider.or(model.provider);
    model.options.precision = spec.precision.or(model.options.precision);
    Some(ClassifierSettings {
        labels: Labels(spec.labels.clone().unwrap_or_default()),
        model,
        prompts: spec.prompts.clone().unwrap_or_default(),
        threshold: threshold.unwrap_or(DEFAULT_MIN_PROBABILITY),
    })
}

fn check_prompts(resolver: &mut Resolver, prompts: &BTreeMap<String, String>) {
    if let Err(problem) = limits::check_count(prompts.len(), limits::PROMPTS) {
        return resolver.report("prompts", problem);
    }
    if prompts.len() < 2 {
        let problem = "a classifier chooses among at least two; add one for everything else";
        resolver.report("prompts", problem);
    }
    resolver.inside("prompts", |resolver| {
        for (class, text) in prompts {
            resolver.check(class, check_class(class));
            resolver.check(class, check_text(text));
            let mut earlier = prompts.range::<String, _>(..class);
            if let Some((twin, _)) = earlier.find(|(_, other)| other.trim() == text.trim()) {
                resolver.report(class, format!("`{twin}` has the same prompt"));
            }
        }
    });
}

/// A class must be one that a filter of the API can name.
fn check_class(class: &str) -> Result<(), String> {
    values::check_printable(class)?;
    if class.contains(',') || class.trim() != class {
        return Err("the name of a class has no comma, and no space at either end".into());
    }
    Ok(())
}

fn embedding_model(
    resolver: &mut Resolver,
    spec: &ClassifierSpec,
    search: Option<&ImageModelSettings>,
) -> Option<ImageModelSettings> {
    for (key, is_written) in [
        ("classes", spec.classes.is_some()),
        ("colour_order", spec.colour_order.is_some()),
        ("normalization", spec.normalization.is_some()),
        ("resize", spec.resize.is_some()),
        ("input_size", spec.input_size.is_some()),
    ] {
        if is_written {
            resolver.report(key, "it applies only with `model`");
        }
    }
    let source = match &spec.embedding_model {
        Some(written) => {
            let source = network::model_source(resolver.folder(), written);
            resolver.check("embedding_model", source)?
        }
        None => search.map_or_else(ModelSource::default_embedding, |of| of.source.clone()),
    };
    let shared = search.filter(|search| search.source == source).cloned();
    Some(shared.unwrap_or_else(|| ImageModelSettings::new(ImageTask::Embed, source)))
}

fn own_network(resolver: &mut Resolver, spec: &ClassifierSpec) -> Option<ImageModelSettings> {
    if spec.embedding_model.is_some() {
        resolver.report("embedding_model", "it applies only with `prompts`");
    }
    let classes = spec.classes.clone().unwrap_or_default();
    for class in &classes {
        resolver.check("classes", check_class(class));
    }
    let (normalization, size) = (spec.normalization, spec.input_size.as_deref());
    let options = ModelOptions {
        colour_order: spec.colour_order,
        normalization: resolver.optional("normalization", normalization, network::normalization),
        resize: spec.resize,
        input_size: resolver.optional("input_size", size, network::input_size),
        ..ModelOptions::default()
    };
    let source = network::model_source(resolver.folder(), spec.model.as_ref()?);
    Some(ImageModelSettings {
        options,
        classes,
        ..ImageModelSettings::new(ImageTask::Classify, resolver.check("model", source)?)
    })
}
