//! Helpers shared by the test binaries, each of which includes this module by its path.

// No single test binary uses every helper.
#![allow(dead_code)]

pub mod camera;
pub mod cascade;
pub mod clip;
mod data;
pub mod image_models;
pub mod messages;
pub mod onnx;
pub mod proxy;
pub mod squares;
pub mod tools;
pub mod visits;

use std::io::BufRead;
use std::path::PathBuf;
use std::process::{Command, Output};
use std::time::{Duration, Instant};

#[allow(unused_imports)]
pub use data::test_data;

/// How long a test waits for something that should happen soon, even on a loaded machine.
pub const TIMEOUT: Duration = Duration::from_secs(120);

/// Picks `long` if `SIGHTD_SOAK_LONG` is set. The long form of a test needs an idle machine.
pub fn short_or_long<T>(short: T, long: T) -> T {
    std::env::var_os("SIGHTD_SOAK_LONG").map_or(short, |_| long)
}

/// The binary under test. `SIGHTD_BIN` names it on a machine that did not build it.
pub fn sightd_path() -> PathBuf {
    std::env::var_os("SIGHTD_BIN").map_or(env!("CARGO_BIN_EXE_sightd").into(), PathBuf::from)
}

/// A command that runs the binary under test.
pub fn sightd() -> Command {
    isolated(Command::new(sightd_path()))
}

/// A command that runs the binary under test through another program, such as `timeout`.
pub fn sightd_under(program: &str, arguments: &[&str]) -> Command {
    let mut command = isolated(Command::new(program));
    command.args(arguments).arg(sightd_path());
    command
}

/// A command that runs the binary under test from a shell, after the shell has run `script`.
pub fn sightd_after(script: &str) -> Command {
    sightd_under("sh", &["-c", &format!("{script}; exec \"$0\" \"$@\"")])
}

/// Removes the caller's log settings and systemd variables from the environment of `command`.
pub fn isolated(mut command: Command) -> Command {
    for name in [
        "SIGHTD_LOG",
        "SIGHTD_LOG_FORMAT",
        "NOTIFY_SOCKET",
        "WATCHDOG_USEC",
        "WATCHDOG_PID",
        "CREDENTIALS_DIRECTORY",
    ] {
        command.env_remove(name);
    }
    command
}

/// Runs a command that must succeed, and returns its standard output.
#[track_caller]
pub fn succeeds(command: &mut Command) -> String {
    let (output, log) = run(command);
    assert!(output.status.success(), "{command:?} failed: {log}");
    String::from_utf8(output.stdout).unwrap()
}

/// Runs a command that must be refused, without a panic or a crash, and returns its standard error.
#[track_caller]
pub fn fails(command: &mut Command) -> String {
    let (output, log) = run(command);
    let status = output.status;
    assert!(
        matches!(status.code(), Some(1 | 2)),
        "{command:?} ended with {status}: {log}"
    );
    log
}

fn run(command: &mut Command) -> (Output, String) {
    let output = command.output().expect("the command starts");
    let log = String::from_utf8_lossy(&output.stderr).into_owned();
    (output, log)
}

/// Reads the lines of an HTTP or RTSP message as far as its body. Empty if the peer has closed.
pub fn read_head(input: impl BufRead) -> Vec<String> {
    let lines = input.lines().map_while(Result::ok);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// Polls `probe` until it returns a value, and panics after [`TIMEOUT`].
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(answer) = probe() {
            return answer;
        }
        assert!(start.elapsed() < TIMEOUT, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

/// Waits until `condition` holds.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    wait_for(what, || condition().then_some(()));
}
