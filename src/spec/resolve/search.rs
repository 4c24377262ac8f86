//! `[search]`.

use super::values::{self, days, megabytes};
use super::{Resolver, network};
use crate::infer::{ImageModelSettings, ImageTask};
use crate::model::network::ModelSource;
use crate::search::SearchSettings;
use crate::spec::types::SearchSpec;

pub fn resolve(resolver: &mut Resolver, spec: &SearchSpec) -> Option<SearchSettings> {
    let mut settings = SearchSettings::default();
    let retention = &mut settings.retention;
    resolver.set("days", &mut retention.age, spec.days, days);
    resolver.set("megabytes", &mut retention.bytes, spec.megabytes, megabytes);
    settings.labels = spec.labels.clone().unwrap_or_default();
    for label in &settings.labels {
        resolver.check("labels", values::check_printable(label));
    }
    if spec.enabled == Some(true) {
        let folder = resolver.folder();
        let source = resolver.optional("model", spec.model.as_deref(), |written| {
            network::model_source(folder, written)
        });
        let source = source.unwrap_or_else(ModelSource::default_embedding);
        settings.model = Some(ImageModelSettings {
            provider: spec.provider,
            ..ImageModelSettings::new(ImageTask::Embed, source)
        });
    }
    Some(settings)
}
