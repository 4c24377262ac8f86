//! The keys of a detector of the kind `"onnx"`.

use std::collections::BTreeMap;
use std::path::Path;

use super::values::{self, within};
use super::{Resolver, model_file};
use crate::geometry::Size;
use crate::infer::NetworkSettings;
use crate::model::network::{BuiltIn, ModelOptions, ModelSource, Normalization};
use crate::spec::types::OnnxSpec;

pub fn resolve(resolver: &mut Resolver, spec: &OnnxSpec) -> Option<NetworkSettings> {
    let model = resolver.check("model", model_source(resolver.folder(), &spec.model));
    let threshold = threshold(resolver, spec.threshold);
    let thresholds = thresholds(resolver, &spec.thresholds);
    for new in spec.rename.values() {
        resolver.check("rename", values::check_printable(new.trim()));
    }
    let options = ModelOptions {
        layout: spec.layout,
        colour_order: spec.colour_order,
        normalization: resolver.optional("normalization", spec.normalization, normalization),
        resize: spec.resize,
        input_size: resolver.optional("input_size", spec.input_size.as_deref(), input_size),
        precision: spec.precision,
    };
    let settings = NetworkSettings {
        model: model?,
        options,
        labels: spec.labels.clone().unwrap_or_default(),
        rename: spec.rename.clone(),
        threshold,
        thresholds,
        provider: spec.provider,
        regions: spec.regions.unwrap_or_default(),
    };
    if let Err(error) = settings.check_built_in_labels() {
        resolver.report_table(format_args!("{error:#}"));
    }
    Some(settings)
}

pub fn model_source(folder: &Path, written: &Path) -> Result<ModelSource, String> {
    let model = ModelSource::parse(written, folder);
    if matches!(model, ModelSource::Path(_)) {
        model_file::existing(folder, written, BuiltIn::names())?;
    }
    for file in model.local_files() {
        model_file::refuse_special_file(&file)?;
    }
    Ok(model)
}

fn score(value: f32) -> Result<f32, String> {
    within(0.001..=0.999)(value)
}

pub fn threshold(resolver: &mut Resolver, written: Option<f32>) -> Option<f32> {
    resolver.optional("threshold", written, score)
}

pub fn thresholds(
    resolver: &mut Resolver,
    written: &BTreeMap<String, f32>,
) -> BTreeMap<String, f32> {
    resolver.inside("thresholds", |resolver| {
        let checked = |(label, &value): (&String, &f32)| {
            Some((label.clone(), resolver.check(label, score(value))?))
        };
        written.iter().filter_map(checked).collect()
    })
}

pub fn normalization(written: Normalization) -> Result<Normalization, String> {
    if let Normalization::Custom { mean, std } = written {
        for value in mean {
            within(0.0..=255.0)(value)?;
        }
        if !std.iter().all(|value| (1.0..=255.0).contains(value)) {
            return Err(
                "`std` is from 1 to 255; multiply fractions such as 0.229 by 255, in `mean` too"
                    .into(),
            );
        }
    }
    Ok(written)
}

pub fn input_size(sides: &[u32]) -> Result<Size, String> {
    match *sides {
        [width @ 32..=4096, height @ 32..=4096] => Ok(Size::new(width, height)),
        _ => Err("expected [width, height], each from 32 to 4096".into()),
    }
}
