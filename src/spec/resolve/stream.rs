//! `[streams.NAME]` and `[defaults]`.
//!
//! `[defaults]` is resolved once, with the paths of its own file. Each stream starts as a copy of
//! the result, and overwrites what its table sets.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::values::{self, seconds, within};
use super::{Resolver, attributes, picture, rules, secrets};
use crate::analysis::settings::{KernelSource, StreamSettings};
use crate::evidence::ClipSettings;
use crate::frame::MAX_SIDE;
use crate::geometry::Size;
use crate::ingest::{Fingerprint, Source, SourceSettings};
use crate::ops::hardware_flow::Grid;
use crate::spec::types::StreamSpec;
use crate::spec::{StreamConfig, explain, limits};

/// What all the streams of a config are resolved against.
#[derive(Clone)]
pub struct Defaults {
    /// Its source is a placeholder.
    stream: StreamConfig,
    detector_names: BTreeSet<String>,
    pub classifier_names: BTreeSet<String>,
}

impl Defaults {
    pub fn new(detector_names: BTreeSet<&str>) -> Self {
        Self {
            stream: StreamConfig::new(Source::File(PathBuf::new())),
            detector_names: detector_names.into_iter().map(String::from).collect(),
            classifier_names: BTreeSet::new(),
        }
    }

    /// Applies `[defaults]`. A key with an error is left out, so that no stream repeats the error.
    pub fn set<'s>(&mut self, resolver: &mut Resolver<'s>, spec: &'s StreamSpec) {
        for (key, url) in [("url", &spec.url), ("evidence_url", &spec.evidence_url)] {
            if url.is_some() {
                resolver.report(key, "each stream needs its own; move it to [streams.NAME]");
            }
        }
        self.stream = self.overwritten(resolver, spec, None);
    }

    pub fn resolve<'s>(
        &self,
        resolver: &mut Resolver<'s>,
        spec: &'s StreamSpec,
    ) -> Option<StreamConfig> {
        let folder = resolver.folder();
        let source = resolver.optional("url", spec.url.as_ref(), |url| {
            Source::parse(url.expose(), folder)
        });
        let has_source = source.is_some();
        let mut stream = self.overwritten(resolver, spec, source);
        let evidence_url = spec.evidence_url.as_ref().filter(|_| has_source);
        stream.evidence_source = resolver.optional("evidence_url", evidence_url, |url| {
            let source = Source::parse(url.expose(), folder).map_err(|error| error.to_string())?;
            self.evidence_source(source, &stream.source, spec)
        });
        if spec.url.is_none() {
            resolver.report_table(explain::missing("url"));
        }
        attributes::check_listed(resolver, &stream, &self.classifier_names);
        has_source.then_some(stream)
    }

    /// For a camera of the API, whose address must not get the login of `[defaults]`.
    pub fn resolve_without_login<'s>(
        &self,
        resolver: &mut Resolver<'s>,
        spec: &'s StreamSpec,
    ) -> Option<StreamConfig> {
        let mut defaults = self.clone();
        defaults.stream.source.username = None;
        defaults.stream.source.password = None;
        defaults.resolve(resolver, spec)
    }

    /// For a file's camera to which the API has added keys. Its connection and its kernel stay as
    /// they were `loaded`, and `spec` is [`without_local_files`].
    pub fn resolve_again<'s>(
        &self,
        resolver: &mut Resolver<'s>,
        spec: &'s StreamSpec,
        loaded: &StreamConfig,
    ) -> StreamConfig {
        let mut stream = self.overwritten(resolver, spec, None);
        stream.source.clone_from(&loaded.source);
        stream.evidence_source.clone_from(&loaded.evidence_source);
        stream.analysis.kernel.clone_from(&loaded.analysis.kernel);
        stream
    }

    /// The main stream has the settings of the `analysed` one, but for a login in that one's URL.
    fn evidence_source(
        &self,
        source: Source,
        analysed: &SourceSettings,
        spec: &StreamSpec,
    ) -> Result<SourceSettings, String> {
        let is_file = |source: &Source| matches!(source, Source::File(_));
        if is_file(&source) != is_file(&analysed.source) {
            return Err("this and `url` must both be cameras, or both be files".into());
        }
        let mut settings = analysed.clone();
        settings.username.clone_from(&self.stream.source.username);
        settings.password.clone_from(&self.stream.source.password);
        set_source(&mut settings, source);
        if spec.username.is_some() {
            settings.username.clone_from(&analysed.username);
        }
        if has_password(spec) {
            settings.password.clone_from(&analysed.password);
        }
        Ok(settings)
    }

    fn overwritten<'s>(
        &self,
        resolver: &mut Resolver<'s>,
        spec: &'s StreamSpec,
        source: Option<Source>,
    ) -> StreamConfig {
        let mut stream = self.stream.clone();
        if let Some(source) = source {
            set_source(&mut stream.source, source);
        }
        let names = spec.detectors.as_deref();
        resolver.set("detectors", &mut stream.detectors, names, |names| {
            listed("detector", names, &self.detector_names)
        });
        let names = spec.classifiers.as_deref();
        resolver.set("classifiers", &mut stream.classifiers, names, |names| {
            listed("classifier", names, &self.classifier_names)
        });
        set_connection(resolver, &mut stream.source, spec);
        set_analysis(resolver, &mut stream.analysis, spec);
        picture::set(resolver, &mut stream.analysis.picture, spec);
        stream.enabled = spec.enabled.unwrap_or(stream.enabled);
        set_clip(resolver, &mut stream.clip, spec);
        rules::set(resolver, &mut stream.rules, spec);
        stream.idle = spec.idle.unwrap_or(stream.idle);
        if let Some(health) = &spec.health {
            stream.health.clone_from(health);
        }
        stream
    }
}

fn listed(what: &str, names: &[String], known: &BTreeSet<String>) -> Result<Vec<String>, String> {
    for (index, name) in names.iter().enumerate() {
        if !known.contains(name.as_str()) {
            let known = known.iter().map(String::as_str);
            return Err(explain::unknown(what, name, known));
        }
        if names[..index].contains(name) {
            return Err(format!("`{name}` is listed twice"));
        }
    }
    Ok(names.to_vec())
}

pub fn without_local_files(spec: StreamSpec) -> StreamSpec {
    StreamSpec {
        password: None,
        password_file: None,
        password_env: None,
        kernel: None,
        ..spec
    }
}

/// A username or a password in the URL takes precedence over the default one.
fn set_source(settings: &mut SourceSettings, source: Source) {
    if let Source::Camera(url) = &source {
        if url.username.is_some() {
            settings.username = None;
        }
        if url.password.is_some() {
            settings.password = None;
        }
    }
    settings.source = source;
}

fn has_password(spec: &StreamSpec) -> bool {
    spec.password.is_some() || spec.password_file.is_some() || spec.password_env.is_some()
}

fn set_connection(resolver: &mut Resolver, settings: &mut SourceSettings, spec: &StreamSpec) {
    if spec.username.is_some() {
        settings.username.clone_from(&spec.username);
    }
    let (password, file) = (spec.password.as_ref(), spec.password_file.as_deref());
    if has_password(spec) {
        let variable = spec.password_env.as_deref();
        settings.password = secrets::secret(resolver, "password", password, file, variable);
    }
    settings.auth = spec.auth.unwrap_or(settings.auth);
    settings.transport = spec.transport.unwrap_or(settings.transport);
    settings.decode = spec.decode.unwrap_or(settings.decode);
    settings.range = spec.range.or(settings.range);
    settings.matrix = spec.matrix.or(settings.matrix);
    resolver.set(
        "tls_fingerprint",
        &mut settings.tls_fingerprint,
        spec.tls_fingerprint.as_deref(),
        |text| text.parse::<Fingerprint>().map(Some),
    );
    let timeout = seconds(0.1..=3600.0);
    resolver.set(
        "packet_timeout_seconds",
        &mut settings.timeouts.packets,
        spec.packet_timeout_seconds,
        &timeout,
    );
    resolver.set(
        "picture_timeout_seconds",
        &mut settings.timeouts.picture,
        spec.picture_timeout_seconds,
        &timeout,
    );
}

fn set_analysis(resolver: &mut Resolver, settings: &mut StreamSettings, spec: &StreamSpec) {
    let StreamSettings {
        flow,
        max_size,
        priority,
        gpu,
        kernel,
        picture: _,
    } = settings;
    resolver.set("priority", priority, spec.priority, within(1..=100));
    *gpu = spec.device.or(*gpu);
    resolver.set("max_size", max_size, spec.max_size.as_deref(), |sides| {
        size(sides).map(Some)
    });
    if let Some(spec) = &spec.flow {
        flow.engine = spec.engine.unwrap_or(flow.engine);
        flow.preset = spec.preset.unwrap_or(flow.preset);
        flow.quality = spec.quality.unwrap_or(flow.quality);
        resolver.inside("flow", |resolver| {
            resolver.set("grid", &mut flow.grid, spec.grid, Grid::try_from);
        });
    }
    let folder = resolver.folder();
    resolver.set("kernel", kernel, spec.kernel.as_deref(), |path| {
        read_kernel(folder, path).map(Some)
    });
}

fn set_clip(resolver: &mut Resolver, settings: &mut ClipSettings, spec: &StreamSpec) {
    let length = seconds(0.0..=60.0);
    let (before, after) = (spec.clip_before_seconds, spec.clip_after_seconds);
    resolver.set("clip_before_seconds", &mut settings.before, before, &length);
    resolver.set("clip_after_seconds", &mut settings.after, after, &length);
}

fn size(sides: &[u32]) -> Result<Size, String> {
    const MIN_SIDE: u32 = 64;
    let is_side = |side| (MIN_SIDE..=MAX_SIDE).contains(&side);
    match *sides {
        [width, height] if is_side(width) && is_side(height) => Ok(Size::new(width, height)),
        _ => Err(format!(
            "expected [width, height], each from {MIN_SIDE} to {MAX_SIDE}"
        )),
    }
}

fn read_kernel(folder: &Path, written: &Path) -> Result<KernelSource, String> {
    let path = values::path(folder, written)?;
    let text = values::read_text(&path, limits::KERNEL_BYTES)?;
    Ok(KernelSource { path, text })
}
