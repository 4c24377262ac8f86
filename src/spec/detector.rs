//! A detector's table.

use std::path::{Path, PathBuf};

use super::Error;
use super::table::{Entry, Table};
use crate::analysis::settings::{DetectorMethod, DetectorSettings, MotionSettings};
use crate::frame::MAX_SIDE;
use crate::infer::{CascadeSettings, NetworkSettings};
use crate::model::network::ModelSource;
use crate::ops::cascade::Params;

type Reader = fn(&mut Table) -> Result<DetectorMethod, Error>;

const KINDS: [(&str, Reader); 3] = [("onnx", network), ("cascade", cascade), ("motion", motion)];

/// The motion detector, as it is when nothing is said about it.
pub fn built_in() -> DetectorSettings {
    DetectorSettings {
        fps: None,
        skip_still: false,
        method: DetectorMethod::Motion(MotionSettings::default()),
    }
}

/// The local files that a detector is loaded from.
pub fn model_files(settings: &DetectorSettings) -> Vec<PathBuf> {
    match &settings.method {
        DetectorMethod::Motion(_) => Vec::new(),
        DetectorMethod::Cascade(cascade) => vec![cascade.model.clone()],
        DetectorMethod::Network(network) => network.model.local_files(),
    }
}

pub fn read(mut table: Table) -> Result<DetectorSettings, Error> {
    let method = table.require("kind")?.choice(&KINDS)?;
    let mut settings = DetectorSettings {
        method: method(&mut table)?,
        fps: table.optional("fps", |entry| entry.within(0.01..=1000.0))?,
        ..built_in()
    };
    if !matches!(settings.method, DetectorMethod::Motion(_)) {
        table.set("skip_still", &mut settings.skip_still, Entry::get)?;
    }
    table.finish()?;
    Ok(settings)
}

fn motion(table: &mut Table) -> Result<DetectorMethod, Error> {
    let mut motion = MotionSettings::default();
    table.set("threshold", &mut motion.threshold, |e| {
        e.within(1.0..=255.0)
    })?;
    table.set("min_area", &mut motion.min_area, |e| e.within(0.0..=1.0))?;
    table.set("hold_seconds", &mut motion.hold, |e| {
        e.seconds(0.1..=1000.0)
    })?;
    Ok(DetectorMethod::Motion(motion))
}

fn cascade(table: &mut Table) -> Result<DetectorMethod, Error> {
    let model = existing(&table.require("model")?)?;
    let label = table.optional("label", Entry::get)?;
    let mut params = Params::DEFAULT;
    table.set("scale_factor", &mut params.scale_factor, Entry::get)?;
    table.set("min_neighbors", &mut params.min_neighbors, Entry::get)?;
    params.min_size = table.optional("min_size", |e| e.within(0..=MAX_SIDE))?;
    params.max_size = table.optional("max_size", |e| e.within(0..=MAX_SIDE))?;
    table.set("largest", &mut params.largest, Entry::get)?;
    params.check().map_err(|error| table.error(error))?;
    Ok(DetectorMethod::Cascade(CascadeSettings {
        model,
        label: label.unwrap_or_else(|| CascadeSettings::DEFAULT_LABEL.into()),
        params,
    }))
}

fn network(table: &mut Table) -> Result<DetectorMethod, Error> {
    let entry = table.require("model")?;
    let model = ModelSource::parse(&entry.get::<PathBuf>()?, entry.folder());
    if matches!(model, ModelSource::Path(_)) {
        existing(&entry)?;
    }
    for file in model.local_files() {
        refuse_special_file(&entry, &file)?;
    }
    Ok(DetectorMethod::Network(NetworkSettings {
        model,
        labels: table.optional("labels", Entry::get)?.unwrap_or_default(),
        threshold: table.optional("threshold", |e| e.within(0.001..=0.999))?,
        provider: table.optional("provider", Entry::get)?,
    }))
}

/// Reading a pipe or a device can block for ever.
fn refuse_special_file(entry: &Entry, path: &Path) -> Result<(), Error> {
    if path.exists() && !path.is_file() && !path.is_dir() {
        let path = path.display();
        return Err(entry.error(format_args!("{path} is not a regular file")));
    }
    Ok(())
}

/// The path of a model that is there, or else the neighbour that was probably meant.
fn existing(entry: &Entry) -> Result<PathBuf, Error> {
    let path = entry.path()?;
    let Err(error) = path.metadata() else {
        refuse_special_file(entry, &path)?;
        return Ok(path);
    };
    let neighbours = path.with_file_name(".").read_dir().into_iter().flatten();
    let names: Vec<_> = neighbours
        .flat_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mend = match super::explain::nearest(&name, names.iter().map(String::as_str)) {
        Some(meant) if meant != name => format!("did you mean `{meant}`?"),
        _ => "a relative path starts from this file's folder".into(),
    };
    Err(entry.error(format_args!(
        "cannot find {}: {error}; {mend}",
        path.display()
    )))
}
