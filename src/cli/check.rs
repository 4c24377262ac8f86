//! `sightd check`: whether `sightd run` would work here, and how to fix what would not.
//!
//! It connects to no camera, opens no port or sink and joins no fleet, so it is safe beside a running daemon.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustix::fs::Access;

use crate::analysis::settings::DetectorMethod;
use crate::backend::cuda::{self, Nvrtc};
use crate::backend::{BackendChoice, onnx};
use crate::daemon::{self, ClassifierSet, DetectorSet};
use crate::engine::Engine;
use crate::fleet::{self, SharedConfig, SharedContent};
use crate::ingest::{self, Decode, Headroom, PipelineCost, Source};
use crate::libraries;
use crate::publish::FileSettings;
use crate::spec::{Config, FileConfig, Records, SecretFiles, Section};

#[derive(clap::Args)]
pub struct Args {
    /// The config to check. Without one, only the machine is checked
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
}

pub fn run(args: Args) -> Result<()> {
    let mut report = Report::default();
    let config = match &args.config {
        Some(path) => check_config(path, &mut report),
        None => Config::default(),
    };
    check_cuda(&config, &report);
    check_gstreamer(&mut report);
    check_nvdec(&config, &mut report);
    check_onnx_runtime(&config, &mut report);
    check_files(&config, &mut report);
    check_limits(&config, &mut report);
    super::block_on(async {
        check_engine(&config, &mut report).await;
        check_fleet(&config, &mut report).await;
        Ok(())
    })?;
    let failures = report.failures;
    ensure!(failures == 0, "{failures} of the checks failed");
    Ok(())
}

/// The exit status is the result, so a line that cannot be printed does not stop the checks.
#[derive(Default)]
struct Report {
    failures: usize,
}

impl Report {
    fn ok(&self, finding: impl Display) {
        let _ = writeln!(io::stdout(), "ok      {finding:#}");
    }

    /// Something is missing, which is a failure only if the config needs it.
    fn missing(&mut self, is_needed: bool, finding: impl Display) {
        if is_needed {
            self.failed(finding);
        } else {
            self.note(finding);
        }
    }

    fn note(&self, finding: impl Display) {
        let _ = writeln!(io::stdout(), "note    {finding:#}");
    }

    fn failed(&mut self, finding: impl Display) {
        self.failures += 1;
        let _ = writeln!(io::stderr(), "FAILED  {finding:#}");
    }
}

/// Returns the parts of the config that have no error.
fn check_config(path: &Path, report: &mut Report) -> Config {
    let (files, errors) = FileConfig::load_leniently(path, SecretFiles::Read);
    let records = files.stored_records().unwrap_or_else(|error| {
        report.failed(error);
        Records::default()
    });
    let mut config = files.with_records(Arc::new(records));
    config
        .streams
        .retain(|_, stream| stream.source.config_error.is_none());
    let beyond_files = config.problems.iter().skip(files.config().problems.len());
    for error in errors.iter().chain(beyond_files) {
        report.failed(error);
    }
    if let Err(error) = config.check_records_can_be_shared() {
        report.failed(error);
    }
    for warning in &config.warnings {
        report.note(warning);
    }
    if !config.records.is_empty() {
        let [streams, alerts] = Section::ALL.map(|section| config.records.count(section));
        report.note(format_args!(
            "stored through the API: streams: {streams}, alerts: {alerts}"
        ));
    }
    if report.failures == 0 {
        let (streams, sinks) = (config.streams.len(), config.sinks.len());
        let path = path.display();
        report.ok(format_args!(
            "config: {path}; streams: {streams}, sinks: {sinks}"
        ));
    }
    config
}

/// Names the driver's file. [`check_engine`] reports what is wrong with it.
fn check_cuda(config: &Config, report: &Report) {
    if config.compute.backend == BackendChoice::Cpu {
        return;
    }
    let version = cuda::driver_version();
    let Some(file) = libraries::loaded("libcuda.so") else {
        return report.note("driver: libcuda.so.1 was not found, so no GPU can be used");
    };
    let Ok((major, minor)) = version else {
        return report.note(format_args!("driver: {} is unusable", file.display()));
    };
    report.ok(format_args!(
        "driver: CUDA {major}.{minor} ({})",
        file.display()
    ));
    // NVRTC is loaded now, as in the daemon: before GStreamer loads the system's.
    let _ = Nvrtc::get();
}

fn check_gstreamer(report: &mut Report) {
    let found = match ingest::check_plugins() {
        Ok(found) => found,
        Err(error) => return report.failed(error),
    };
    report.ok(format_args!("GStreamer: {}", found.version));
    if let Some(warning) = found.warning {
        report.note(format_args!("GStreamer: {warning}"));
    }
    for plugin in found.missing {
        let finding = format!(
            "GStreamer: `{}`, for {}, is missing; install {}",
            plugin.element, plugin.needed_for, plugin.package
        );
        report.missing(plugin.required, finding);
    }
}

fn check_nvdec(config: &Config, report: &mut Report) {
    let files = match config.compute.backend {
        BackendChoice::Cpu => Err("it takes the CUDA back end".into()),
        _ => ingest::check_nvdec(),
    };
    match files {
        Ok(files) => {
            let files: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
            report.ok(format_args!("NVDEC: found ({})", files.join(", ")));
        }
        Err(why) => {
            let mut streams = config.streams.values();
            let is_needed = streams.any(|stream| stream.source.decode == Decode::Nvdec);
            let finding = format!("NVDEC: not found, so only the CPU can decode; {why}");
            report.missing(is_needed, finding);
        }
    }
}

fn check_onnx_runtime(config: &Config, report: &mut Report) {
    let is_needed = config
        .detectors
        .values()
        .any(|d| matches!(d.method, DetectorMethod::Network(_)))
        || !config.classifiers.is_empty()
        || config.search.model.is_some();
    match onnx::check() {
        Ok(path) => report.ok(format_args!("ONNX Runtime: {}", path.display())),
        Err(error) => report.missing(is_needed, error),
    }
}

fn check_files(config: &Config, report: &mut Report) {
    let mut tried = HashSet::new();
    for (name, stream) in config.enabled_streams() {
        for settings in stream.sources() {
            if let Source::File(path) = &settings.source
                && tried.insert(path)
                && let Err(error) = ingest::first_frame(path)
            {
                report.failed(config.locations.error("streams", name, error));
            }
        }
    }
    for (name, sink) in &config.sinks {
        let Some(FileSettings { path, .. }) = sink.file() else {
            continue;
        };
        let writable = if path.is_dir() {
            Err(format!("{} is a folder; name a file", path.display()))
        } else {
            writable(path)
        };
        if let Err(problem) = writable {
            report.failed(config.locations.error("sinks", name, problem));
        }
    }
    let state = crate::store::state_folder(config.server.state_dir.as_deref());
    let state = state.map_err(|error| error.to_string());
    if let Err(problem) = state.and_then(|folder| writable(&folder)) {
        report.failed(format_args!("server.state_dir: {problem}"));
    }
}

/// Whether `path` could be written, or else created, without doing either.
fn writable(path: &Path) -> Result<(), String> {
    let nearest = path.ancestors().find(|path| path.exists());
    let nearest = nearest.unwrap_or(Path::new("."));
    if nearest != path && !nearest.is_dir() {
        return Err(format!("{} is not a folder", nearest.display()));
    }
    rustix::fs::access(nearest, Access::WRITE_OK).map_err(|error| {
        let path = nearest.display();
        format!("this user cannot write to {path}: {error}; check as the user that sightd runs as")
    })
}

fn check_limits(config: &Config, report: &mut Report) {
    // What a daemon with no streams needs beyond what this command already uses.
    const DAEMON: PipelineCost = PipelineCost {
        descriptors: 32,
        threads: 16,
    };
    let capacity = config.fleet.as_ref().and_then(|fleet| fleet.capacity);
    let streams = config
        .streams
        .values()
        .filter(|stream| stream.enabled)
        .map(|stream| stream.sources().map(PipelineCost::of).sum::<PipelineCost>());
    let streams = streams.take(capacity.map_or(usize::MAX, |most| most as usize));
    let needed: PipelineCost = streams.chain([DAEMON]).sum();
    daemon::raise_descriptor_limit();
    for room in Headroom::measure().iter().filter(|room| !room.fits(needed)) {
        report.failed(format_args!(
            "limits: these streams need up to {} open files and {} threads, but {}",
            needed.descriptors, needed.threads, room.limit
        ));
    }
}

async fn check_engine(config: &Config, report: &mut Report) {
    let engine = match Engine::start(&config.compute, &prometheus::Registry::new()) {
        Ok(engine) => engine,
        Err(error) => return report.failed(format_args!("back end: {error:#}")),
    };
    // Every GPU has accepted NVRTC by now.
    if engine.devices().any(|device| device.number().is_some())
        && let Ok(nvrtc) = Nvrtc::get()
    {
        report.ok(format_args!("NVRTC: {nvrtc}"));
    }
    for device in engine.devices() {
        let (backend, name) = (device.backend(), device.name());
        let number = device.number().map(|number| format!("; GPU {number}"));
        report.ok(format_args!(
            "back end: {backend}; device: {name}{}",
            number.unwrap_or_default()
        ));
    }

    let (mut detectors, none) = (DetectorSet::default(), DetectorSet::default());
    for name in config.detectors.keys() {
        match detectors.load(&engine, config, name, &none).await {
            Ok(()) => report.ok(format_args!("detector: {name}")),
            Err(error) => report.failed(error),
        }
    }
    let errors;
    (detectors.classifiers, errors) =
        ClassifierSet::load_all(&engine, config, &none.classifiers).await;
    for classifier in detectors.classifiers.iter() {
        let (name, classes) = (classifier.name(), classifier.classes().count());
        report.ok(format_args!("classifier: {name}; classes: {classes}"));
    }
    if let Some(model) = &config.search.model
        && errors.iter().all(|(classifier, _)| classifier.is_some())
    {
        report.ok(format_args!("search: {model}"));
    }
    let errors = errors.into_iter().map(|(_, error)| error);
    for error in errors.chain(detectors.classifier_errors(config)) {
        report.failed(error);
    }
    for warning in detectors.search_warnings(config) {
        report.note(warning);
    }
    for name in config.unused_classifiers() {
        report.note(format_args!("classifier: no stream lists {name}"));
    }
    for error in detectors.alert_errors(config) {
        report.failed(error);
    }
    for (name, cause) in config.unused_alerts() {
        report.note(format_args!("alert: {name} {cause}"));
    }
    for name in config.unused_detectors() {
        report.note(format_args!("detector: no stream lists {name}"));
    }
    for (_, error) in detectors
        .stream_errors(&engine, config, &Config::default())
        .await
    {
        report.failed(error);
    }
}

async fn check_fleet(config: &Config, report: &mut Report) {
    if let Some(settings) = &config.fleet {
        match fleet::check(settings).await {
            Ok(true) => report.ok(format_args!(
                "fleet: NATS has its bucket; node: {}",
                settings.node
            )),
            Ok(false) => report.ok(format_args!(
                "fleet: NATS has JetStream, and no bucket yet, for which a cluster needs 3 servers up; node: {}",
                settings.node
            )),
            Err(error) => return report.failed(format_args!("fleet: {error}")),
        }
        match SharedConfig::new(settings.clone()).read().await {
            Ok((_, SharedContent::Unreadable { reason, .. })) => {
                report.failed(format_args!("fleet: {reason}"))
            }
            Ok(_) if config.access.allows_writing() && settings.secret.is_none() => report
                .note("fleet: the API cannot write until every node has the same `secret_file`"),
            Ok(_) => {}
            Err(error) => report.failed(format_args!("fleet: {error}")),
        }
    }
}
