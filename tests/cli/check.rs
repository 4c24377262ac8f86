use std::process::Command;

use tempfile::TempDir;

use crate::support::{clip, fails, sightd, succeeds};

/// Checks `config` on the CPU back end, as if ONNX Runtime were not installed.
fn check(folder: &TempDir, config: &str) -> Command {
    let config = format!("compute.backend = 'cpu'\n{config}");
    std::fs::write(folder.path().join("c.toml"), config).unwrap();
    let mut command = sightd();
    command
        .current_dir(folder)
        .args(["check", "--config", "c.toml"]);
    command.env("ORT_DYLIB_PATH", folder.path().join("missing.so"));
    command
}

#[test]
fn passes_when_only_unused_things_are_missing_and_touches_nothing() {
    let folder = TempDir::new().unwrap();
    clip::write_ball(&folder.path().join("ball.mkv"), (64, 48), 10, 2);
    let config = "server.state_dir = 'state'\nstreams.gate.url = 'ball.mkv'\n\
                  sinks.log = {kind = 'jsonl', path = 'logs/log'}";
    let report = succeeds(&mut check(&folder, config));
    let is_noted = |line: &str| line.starts_with("note") && line.contains("ONNX Runtime");
    assert!(report.lines().any(is_noted), "{report}");
    assert_eq!(folder.path().read_dir().unwrap().count(), 2);
}

#[test]
fn names_every_fault_with_its_line() {
    let folder = TempDir::new().unwrap();
    let config = "[detectors.net]\nkind = 'onnx'\nmodel = 'c.toml'\n\
                  [streams.gate]\nurl = 'missing.mp4'\n\
                  lines.door = {points = [[0, 0], [1, 1]], labels = ['moton']}\n\
                  [sinks.log]\nkind = 'jsonl'\npath = 'c.toml/log'";
    let faults = fails(&mut check(&folder, config));
    for expected in [
        "ONNX Runtime",
        "c.toml:2: detectors.net: ",
        "c.toml:5: streams.gate: missing.mp4 ",
        "rule `door`: unknown label `moton`; did you mean `motion`?",
        "c.toml:8: sinks.log: c.toml is not a folder",
        "error: 5 of the checks failed",
    ] {
        assert!(faults.contains(expected), "{expected} in {faults}");
    }
}
