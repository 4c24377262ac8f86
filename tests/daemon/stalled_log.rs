//! The daemon's standard error, when its reader stops.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::rig::{Daemon, Workspace, stream};
use crate::support::{sightd, sightd_under, wait_until};

/// A `cat` between the daemon and the test, which the test can stop.
struct Reader(Pid);

impl Reader {
    fn pause(&self) {
        kill_process(self.0, Signal::STOP).unwrap();
    }

    fn resume(&self) {
        // It has already ended if the daemon has.
        let _ = kill_process(self.0, Signal::CONT);
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        self.resume();
    }
}

/// Each reload warns of these unused detectors, in about 13 kB.
fn noisy_config() -> String {
    let detector = |index| format!("[detectors.d{index:0120}]\nkind = 'motion'\n");
    (0..60).map(detector).collect::<String>() + &stream("gate", "ball.mkv")
}

fn start() -> (Daemon, Reader) {
    let workspace = Workspace::new("cpu").with_ball();
    let script = r#"exec "$0" "$@" 2> >(echo $BASHPID >reader.pid; exec cat >&2)"#;
    let mut command = sightd_under("bash", &["-c", script]);
    command.current_dir(workspace.path(""));
    let daemon = workspace.start_with(&noisy_config(), &mut command);
    let pid = std::fs::read_to_string(daemon.workspace.path("reader.pid")).unwrap();
    let reader = Reader(Pid::from_raw(pid.trim().parse().unwrap()).unwrap());
    (daemon, reader)
}

#[test]
fn an_unread_log_drops_and_counts_lines_while_the_daemon_goes_on() {
    let (mut daemon, reader) = start();
    let dropped = || daemon.metric("sightd_log_lines_dropped_total", "");
    reader.pause();
    wait_until("the log to overflow", || {
        assert!(daemon.reload(&noisy_config()));
        dropped() > 0.0
    });
    daemon.wait_for_frames("gate", 3);

    reader.resume();
    wait_until("the report of the loss", || {
        daemon
            .log()
            .contains(&format!("in time lines={}", dropped()))
    });
    daemon.stop();
    assert!(daemon.log().contains("stopping"));
}

#[test]
fn sigterm_stops_a_daemon_whose_log_is_not_read() {
    let (mut daemon, reader) = start();
    reader.pause();
    // Twice what a pipe holds.
    for _ in 0..10 {
        assert!(daemon.reload(&noisy_config()));
    }
    kill_process(daemon.pid(), Signal::TERM).unwrap();
    wait_until("the daemon to exit", || !daemon.is_running());
    reader.resume();
    assert_eq!(daemon.wait_for_exit().code(), Some(0));
}

#[test]
fn glib_writes_through_the_log() {
    let mut command = sightd();
    command.env("SIGHTD_LOG_FORMAT", "json");
    // GStreamer prints through GLib that it cannot open this file.
    command.env("GST_DEBUG_FILE", "/dev/null/imaginary");
    let workspace = Workspace::new("cpu").with_ball();
    let mut daemon = workspace.start_with(&stream("gate", "ball.mkv"), &mut command);
    daemon.wait_for_frames("gate", 1);
    daemon.stop();
    let log = daemon.log();
    let warning = log.lines().find(|line| line.contains("imaginary"));
    let warning: Value = serde_json::from_str(warning.expect(&log)).expect(&log);
    assert_eq!(warning["target"], "glib");
}
