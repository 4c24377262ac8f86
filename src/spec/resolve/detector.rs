//! `[detectors.NAME]`.

use std::path::{Path, PathBuf};

use super::Resolver;
use super::values::{self, seconds, within};
use crate::analysis::settings::{DetectorMethod, DetectorSettings, MotionSettings};
use crate::frame::MAX_SIDE;
use crate::infer::{CascadeSettings, NetworkSettings};
use crate::model::network::ModelSource;
use crate::ops::cascade::Params;
use crate::spec::explain;
use crate::spec::types::{CascadeSpec, DetectorSpec, MotionSpec, OnnxSpec};

pub fn resolve(resolver: &mut Resolver, spec: &DetectorSpec) -> Option<DetectorSettings> {
    let (method, fps, skip_still) = match spec {
        DetectorSpec::Onnx(spec) => (network(resolver, spec), spec.fps, spec.skip_still),
        DetectorSpec::Cascade(spec) => (cascade(resolver, spec), spec.fps, spec.skip_still),
        DetectorSpec::Motion(spec) => (Some(motion(resolver, spec)), spec.fps, None),
    };
    Some(DetectorSettings {
        fps: resolver.optional("fps", fps, within(0.01..=1000.0)),
        skip_still: skip_still.unwrap_or(false),
        method: method?,
    })
}

fn motion(resolver: &mut Resolver, spec: &MotionSpec) -> DetectorMethod {
    let mut settings = MotionSettings::default();
    let MotionSettings {
        threshold,
        min_area,
        hold,
    } = &mut settings;
    resolver.set("threshold", threshold, spec.threshold, within(1.0..=255.0));
    resolver.set("min_area", min_area, spec.min_area, within(0.0..=1.0));
    let duration = seconds(0.1..=1000.0);
    resolver.set("hold_seconds", hold, spec.hold_seconds, duration);
    DetectorMethod::Motion(settings)
}

fn cascade(resolver: &mut Resolver, spec: &CascadeSpec) -> Option<DetectorMethod> {
    let model = resolver.check("model", existing(resolver.folder(), &spec.model));
    let params = Params {
        scale_factor: spec.scale_factor.unwrap_or(Params::DEFAULT.scale_factor),
        min_neighbors: spec.min_neighbors.unwrap_or(Params::DEFAULT.min_neighbors),
        min_size: resolver.optional("min_size", spec.min_size, within(0..=MAX_SIDE)),
        max_size: resolver.optional("max_size", spec.max_size, within(0..=MAX_SIDE)),
        largest: spec.largest.unwrap_or(Params::DEFAULT.largest),
    };
    if let Err(error) = params.check() {
        resolver.report_table(error);
    }
    let label = spec.label.as_deref();
    Some(DetectorMethod::Cascade(CascadeSettings {
        model: model?,
        label: label.unwrap_or(CascadeSettings::DEFAULT_LABEL).into(),
        params,
    }))
}

fn network(resolver: &mut Resolver, spec: &OnnxSpec) -> Option<DetectorMethod> {
    let model = resolver.check("model", model_source(resolver.folder(), &spec.model));
    let threshold = resolver.optional("threshold", spec.threshold, within(0.001..=0.999));
    Some(DetectorMethod::Network(NetworkSettings {
        model: model?,
        labels: spec.labels.clone().unwrap_or_default(),
        threshold,
        provider: spec.provider,
        regions: spec.regions.unwrap_or_default(),
    }))
}

fn model_source(folder: &Path, written: &Path) -> Result<ModelSource, String> {
    let model = ModelSource::parse(written, folder);
    if matches!(model, ModelSource::Path(_)) {
        existing(folder, written)?;
    }
    for file in model.local_files() {
        refuse_special_file(&file)?;
    }
    Ok(model)
}

/// Reading a pipe or a device can block for ever.
fn refuse_special_file(path: &Path) -> Result<(), String> {
    if path.exists() && !path.is_file() && !path.is_dir() {
        return Err(format!("{} is not a regular file", path.display()));
    }
    Ok(())
}

/// The path of a model that exists. The error suggests a similar name in the same folder.
fn existing(folder: &Path, written: &Path) -> Result<PathBuf, String> {
    let path = values::path(folder, written)?;
    let Err(error) = path.metadata() else {
        refuse_special_file(&path)?;
        return Ok(path);
    };
    let neighbours = path.with_file_name(".").read_dir().into_iter().flatten();
    let names: Vec<_> = neighbours
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let fix = match explain::nearest(&name, names.iter().map(String::as_str)) {
        Some(meant) if meant != name => format!("did you mean `{meant}`?"),
        _ => "a relative path starts from this file's folder".into(),
    };
    Err(format!("cannot find {}: {error}; {fix}", path.display()))
}
