//! `sightd reload`, and the result of a reload in the API.

use std::os::unix::fs::PermissionsExt;

use rustix::process::Signal;
use serde_json::Value;

use crate::relay::ClosedPort;
use crate::rig::{Daemon, Workspace, stream};
use crate::support::{fails, succeeds, wait_for, wait_until};

fn latest(daemon: &Daemon) -> Value {
    serde_json::from_str(&daemon.get("/api/v1/reload")).unwrap()
}

#[test]
fn the_command_and_the_api_say_whether_the_daemon_took_the_config() {
    let (camera, daemon) = (ClosedPort::new(), Workspace::new("cpu").start(""));
    let (workspace, gate) = (&daemon.workspace, stream("gate", &camera.url()));
    assert_eq!(latest(&daemon), Value::Null);

    workspace.configure(&gate);
    succeeds(&mut workspace.command("reload"));
    assert_eq!(daemon.status("gate")["name"], "gate");
    assert_eq!(latest(&daemon)["accepted"], true);

    for (config, reason) in [
        (format!("{gate}pasword = 'x'"), "did you mean `password`"),
        (format!("{gate}[streams.yard"), "sightd.toml:8"),
        (format!("deadline_seconds = 9\n{gate}"), "restart"),
    ] {
        workspace.configure(&config);
        let error = fails(&mut workspace.command("reload"));
        assert!(
            error.contains("refused") && error.contains(reason),
            "{error}"
        );
        assert_eq!(latest(&daemon)["accepted"], false);
        assert!(error.contains(latest(&daemon)["error"].as_str().unwrap()));
        assert_eq!(daemon.status("gate")["name"], "gate");
    }

    // By SIGHUP.
    assert!(daemon.reload(&gate));
    assert_eq!(latest(&daemon).get("error"), None);
}

#[test]
fn the_command_fails_unless_a_daemon_runs_that_very_config() {
    let is_missing =
        |workspace: &Workspace| fails(&mut workspace.command("reload")).contains("no daemon runs");
    let workspace = Workspace::new("cpu");
    workspace.configure("");
    assert!(is_missing(&workspace));

    let mut daemon = workspace.start("");
    let other = Workspace::new("cpu");
    let state = daemon.workspace.path("state");
    other.write("sightd.toml", &format!("server.state_dir = {state:?}"));
    assert!(is_missing(&other));
    assert_eq!(latest(&daemon), Value::Null);

    rustix::process::kill_process(daemon.pid(), Signal::KILL).unwrap();
    daemon.wait_for_exit();
    assert!(is_missing(&daemon.workspace));
    let daemon = daemon.take_workspace().start("");
    succeeds(&mut daemon.workspace.command("reload"));
}

#[test]
fn the_socket_is_private_needs_no_token_and_returns_if_it_is_deleted() {
    let mut workspace = Workspace::new("cpu");
    workspace.write("token", "of-the-test");
    workspace.server_keys = "token_file = 'token'";
    // Longer than a socket's address can be.
    let folder = workspace.path(&"long".repeat(40));
    std::fs::create_dir(&folder).unwrap();
    std::os::unix::fs::symlink(&folder, workspace.path("state")).unwrap();
    let daemon = workspace.start("");
    let socket = folder.join("control.sock");
    assert_eq!(
        socket.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    std::fs::remove_file(&socket).unwrap();
    wait_until("the socket", || socket.exists());
    let config = format!("[server]\nlisten = '127.0.0.1:0'\nstate_dir = {folder:?}");
    daemon.workspace.write("sightd.toml", &config);
    let error = fails(&mut daemon.workspace.command("reload"));
    assert!(
        error.contains("refused") && error.contains("restart"),
        "{error}"
    );
}

#[test]
fn a_camera_that_is_down_says_where_it_is_what_to_do_and_when_it_is_tried_again() {
    let (camera, main) = (ClosedPort::new(), ClosedPort::new());
    let url = camera.url().replace("://", "://viewer:daffodil@");
    let config = format!("{}evidence_url = '{}'", stream("gate", &url), main.url());
    let daemon = Workspace::new("cpu").start(&config);
    for (pointer, camera) in [("", &camera), ("/evidence", &main)] {
        let status = wait_for("a backoff", || {
            let before = jiff::Timestamp::now();
            let status = daemon.status("gate").pointer(pointer)?.clone();
            let next: jiff::Timestamp = status["next_attempt"].as_str()?.parse().unwrap();
            (next > before).then_some(status)
        });
        assert_eq!(status["source"], camera.url().replace("/video", ""));
        assert_eq!(
            status["problem"],
            "Cannot reach the camera: it refused the connection."
        );
        assert!(
            status["advice"]
                .as_str()
                .unwrap()
                .starts_with("Check the port")
        );
    }
}
