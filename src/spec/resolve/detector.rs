//! `[detectors.NAME]`.

use super::values::{seconds, within};
use super::{Resolver, model_file, network};
use crate::analysis::settings::{DetectorMethod, DetectorSettings, MotionSettings};
use crate::frame::MAX_SIDE;
use crate::infer::CascadeSettings;
use crate::ops::cascade::Params;
use crate::spec::types::{CascadeSpec, DetectorSpec, MotionSpec};

pub fn resolve(resolver: &mut Resolver, spec: &DetectorSpec) -> Option<DetectorSettings> {
    let (method, fps, skip_still) = match spec {
        DetectorSpec::Onnx(spec) => (
            network::resolve(resolver, spec).map(DetectorMethod::Network),
            spec.fps,
            spec.skip_still,
        ),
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
    let model = resolver.check(
        "model",
        model_file::existing(resolver.folder(), &spec.model, []),
    );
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
