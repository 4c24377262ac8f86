//! Only as many cameras run as fit the limits on descriptors and threads.

use std::ops::Range;
use std::process::Command;

use serde_json::Value;

use crate::relay::ClosedPort;
use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::camera::{Camera, H264, ball};
use crate::support::messages::select;
use crate::support::tools::compile_library;
use crate::support::{
    fails, isolated, sightd, sightd_path, sightd_under, succeeds, wait_for, wait_until,
};
use gstreamer_rtsp_server::prelude::*;

fn shared_camera() -> Camera {
    Camera::launch_with(&format!("{} ! {H264}", ball(64, 48)), |_, factory| {
        factory.set_shared(true);
    })
}

fn cameras(camera: &Camera, numbers: Range<usize>) -> String {
    let streams = numbers.map(|number| stream(&format!("c{number}"), &camera.url()));
    format!(
        "{SINK}[defaults]\npacket_timeout_seconds = 60\n{}",
        streams.collect::<String>()
    )
}

/// Waits until every stream is up or has no room, and returns the names of the latter.
#[track_caller]
fn without_room(daemon: &Daemon, words: [&str; 2]) -> Vec<String> {
    wait_for("the streams to settle", || {
        let all: Vec<Value> = serde_json::from_str(&daemon.get("/api/v1/streams")).unwrap();
        let mut names = Vec::new();
        for status in all.iter().filter(|status| status["state"] != "up") {
            if status["cause"] != "limit" {
                return None;
            }
            let detail = status["detail"].as_str().unwrap();
            assert!(words.iter().all(|word| detail.contains(word)), "{detail}");
            names.push(status["name"].as_str().unwrap().to_owned());
        }
        (names.len() < all.len()).then_some(names)
    })
}

#[test]
fn a_reload_past_the_limit_on_open_files_spares_the_running_cameras() {
    let camera = shared_camera();
    let limited = || sightd_under("prlimit", &["--nofile=112"]);
    let daemon = Workspace::new("cpu").start_with(&cameras(&camera, 0..3), &mut limited());
    let first = ["c0", "c1", "c2"];
    for name in first {
        daemon.wait_for_frames(name, 1);
    }
    assert!(daemon.reload(&cameras(&camera, 0..24)));
    let waiting = without_room(&daemon, ["RLIMIT_NOFILE) is 112", "LimitNOFILE="]);
    assert!(waiting.len() >= 10, "{waiting:?}");
    for name in first {
        daemon.wait_for_frames(name, 1);
        assert!(select(&daemon.messages(), name, "stream_down").is_empty());
    }
    let config = daemon.workspace.path("sightd.toml");
    assert!(fails(limited().args(["check", "--config"]).arg(config)).contains("LimitNOFILE="));

    // These are unchanged, and start because the others have gone.
    let kept = waiting[..3].iter().map(|name| stream(name, &camera.url()));
    let defaults = cameras(&camera, 0..0);
    assert!(daemon.reload(&(defaults + &kept.collect::<String>())));
    for name in &waiting[..3] {
        daemon.wait_for_frames(name, 1);
    }
}

#[test]
#[ignore = "needs root, to run as a user that has no other process"]
fn a_start_past_the_users_limit_on_threads_runs_the_cameras_that_fit() {
    let (camera, workspace) = (shared_camera(), Workspace::new("cpu"));
    let user = (2_000_000 + std::process::id()).to_string();
    succeeds(Command::new("chown").arg(&user).arg(workspace.path("")));
    // The user may not be able to reach the build folder.
    std::fs::copy(sightd_path(), workspace.path("sightd")).unwrap();
    let cores = std::thread::available_parallelism().unwrap().get();
    let mut command = isolated(Command::new("prlimit"));
    command.arg(format!("--nproc={}", 56 + 4 * cores));
    command
        .args(["setpriv", "--reuid", &user])
        .arg(workspace.path("sightd"));
    command.env("HOME", workspace.path(""));
    let daemon = workspace.start_with(&cameras(&camera, 0..20 + cores), &mut command);
    assert!(!without_room(&daemon, ["RLIMIT_NPROC", "LimitNPROC="]).is_empty());
}

/// The daemon reads a stand-in for the cgroup file system, in a mount namespace of its own.
#[test]
#[ignore = "needs user namespaces"]
fn cameras_wait_for_room_under_the_cgroups_limit_on_threads() {
    let (camera, workspace) = (shared_camera(), Workspace::new("cpu"));
    let set = |workspace: &Workspace, name: &str, value: &str| {
        for version in ["cgroup", "cgroup/pids"] {
            workspace.write(&format!("{version}/{name}"), value);
        }
    };
    set(&workspace, "pids.max", "1000\n");
    set(&workspace, "pids.current", "1000\n");
    let script = "mount --bind \"$CGROUP\" /sys/fs/cgroup && exec \"$0\" \"$@\"";
    let mut command = sightd_under(
        "unshare",
        &["--map-root-user", "--mount", "sh", "-c", script],
    );
    command.env("CGROUP", workspace.path("cgroup"));
    let daemon = workspace.start_with(&cameras(&camera, 0..1), &mut command);
    wait_until("the refusal", || {
        assert_eq!(daemon.frames("c0"), 0.0);
        daemon.status("c0")["cause"] == "limit"
    });
    let detail = daemon.status("c0")["detail"].to_string();
    assert!(
        detail.contains("pids.max) is 1000") && detail.contains("TasksMax="),
        "{detail}"
    );
    set(&daemon.workspace, "pids.max", "2000\n");
    daemon.wait_for_frames("c0", 1);
}

#[test]
fn a_camera_cannot_pile_up_pipelines_that_are_stuck_in_teardown() {
    let (closed, workspace) = (ClosedPort::new(), Workspace::new("cpu"));
    let source = include_str!("stuck_teardown.c");
    compile_library(&workspace.path("stuck.so"), source, &[]);
    let mut command = sightd();
    command.env("LD_PRELOAD", workspace.path("stuck.so"));
    command.env("STUCK_WHILE", workspace.path("stuck"));
    let daemon = workspace.start_with(&stream("gate", &closed.url()), &mut command);
    let failures = |cause| daemon.metric("sightd_stream_failures_total", cause);
    let stuck = || daemon.metric("sightd_stuck_teardowns", "");
    wait_until("an attempt", || failures("unreachable") > 0.0);

    daemon.workspace.write("stuck", "");
    wait_until("attempts to be refused", || {
        assert!(stuck() <= 2.0);
        failures("host") >= 2.0 && stuck() == 2.0
    });
    assert!(
        daemon.status("gate")["detail"]
            .to_string()
            .contains("stuck in teardown")
    );
    let attempts = failures("unreachable");
    std::fs::remove_file(daemon.workspace.path("stuck")).unwrap();
    wait_until("another attempt", || failures("unreachable") > attempts);
}
