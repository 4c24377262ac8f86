//! Config folders for the tests of `spec`.

mod loading;
mod manual;
mod mistakes;

use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::analysis::settings::{FlowEngine, MotionSettings};
use crate::engine::EngineSettings;
use crate::ingest::{Source, Transport};
use crate::ops::hardware_flow::Grid;
use crate::secret::Secret;

pub(super) const SAMPLE: &str = include_str!("../../../config/sightd.toml");
const MANUAL: &str = include_str!("../../../docs/reference/configuration.md");
const GATE: &str = "[streams.gate]\nurl = 'rtsp://camera.example/main'\n";

pub(super) fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::create_dir(folder.path().join("conf.d")).unwrap();
    for (name, text) in files {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    folder
}

/// Loads `main.toml`. An error names files from the folder on.
pub(super) fn load(folder: &TempDir) -> Result<Config, String> {
    let prefix = format!("{}/", folder.path().display());
    Config::load(&folder.path().join("main.toml"), SecretFiles::Read)
        .map_err(|error| error.to_string().replace(&prefix, ""))
}

#[track_caller]
fn error_of(text: &str) -> String {
    load(&folder(&[("main.toml", text), ("model.onnx", "")])).expect_err(text)
}

fn password(config: &Config, stream: &str) -> Option<String> {
    let password = config.streams[stream].source.password.as_ref();
    password.map(Secret::expose).map(str::to_owned)
}

/// The sample, with the `#` removed from each example.
pub(super) fn sample_with_examples() -> String {
    let is_example = |rest: &&str| rest.starts_with(|c: char| c != ' ');
    let lines = SAMPLE.lines().map(|line| {
        let example = line.strip_prefix('#').filter(is_example);
        format!("{}\n", example.unwrap_or(line))
    });
    lines.collect()
}

/// A folder with `main` as its config, and with the files that the sample names.
pub(super) fn folder_with_named_files(main: &str) -> TempDir {
    folder(&[
        ("main.toml", main),
        ("yolox_nano.onnx", ""),
        ("haarcascade_frontalface_default.xml", ""),
        ("cameras.password", "tulip\n"),
        ("api.token", "crocus\n"),
        ("admin.token", "aster\n"),
        ("broker.password", "rose\n"),
        ("webhook.secret", "iris\n"),
    ])
}
