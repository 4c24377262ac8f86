//! Idle cameras, as the API and the metrics show them.

use sightd::internals::rtsp_server::ClipServer;

use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::messages::select;
use crate::support::tools::ffprobe;
use crate::support::visits::{self, VARIABLE_RATE};
use crate::support::{wait_for, wait_until};

/// Writes a clip with a keyframe each second, and serves it as a camera.
fn camera(workspace: &Workspace, name: &str, seconds: u32, visits: &[(f32, f32)]) -> ClipServer {
    let (path, options) = (workspace.path(name), format!("{VARIABLE_RATE} -g 10 -bf 0"));
    visits::write(&path, seconds, visits, &options);
    ClipServer::start(&path).unwrap()
}

#[track_caller]
fn wait_until_idle(daemon: &Daemon, name: &str, is_idle: bool) {
    wait_until(&format!("{name} to have idle = {is_idle}"), || {
        let status = daemon.status(name);
        status["state"] == "up" && status["idle"] == is_idle
    });
}

fn check_an_idle_camera(backend: &'static str) {
    let workspace = Workspace::new(backend);
    let server = camera(&workspace, "quiet.mp4", 4, &[]);
    let config = |idle| {
        let keys = format!("idle = '{idle}'\nhealth = []\npacket_timeout_seconds = 4\n");
        format!("{SINK}{}{keys}", stream("yard", &server.url(0)))
    };
    let mut daemon = workspace.start(&config("always"));
    wait_until_idle(&daemon, "yard", true);
    assert_eq!(daemon.metric("sightd_stream_idle", ""), 1.0);
    // For longer than a stall takes.
    daemon.wait_for_more("sightd_frames_idle_total", "", 90);

    let wakes = daemon.metric("sightd_stream_wakes_total", "");
    for width in [64, 64, 96, 128, 160] {
        let jpeg = daemon.bytes(&format!("/api/v1/streams/yard/snapshot.jpg?width={width}"));
        assert!(jpeg.starts_with(&[0xff, 0xd8]));
    }
    assert_eq!(daemon.metric("sightd_stream_wakes_total", ""), wakes);

    wait_until("the viewer to wake it", || {
        daemon.bytes("/api/v1/streams/yard/view?wake=true");
        daemon.metric("sightd_stream_wakes_total", "viewer") == 1.0
    });
    wait_until_idle(&daemon, "yard", true);
    assert!(daemon.reload(&config("never")));
    wait_until_idle(&daemon, "yard", false);
    daemon.wait_for_frames("yard", 10);
    daemon.stop();

    let messages = daemon.messages();
    let count = |kind| select(&messages, "yard", kind).len();
    assert_eq!((count("stream_up"), count("stream_down")), (1, 1));
    let frames = select(&messages, "yard", "frame");
    assert!(frames.is_sorted_by(|a, b| a["frame"].as_u64() < b["frame"].as_u64()));
}

#[test]
fn an_idle_camera_stays_up_gives_snapshots_and_wakes_for_a_viewer_or_a_reload() {
    check_an_idle_camera("cpu");
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_an_idle_camera_stays_up_gives_snapshots_and_wakes() {
    check_an_idle_camera("cuda");
}

#[test]
fn auto_idles_quiet_cameras_only_while_the_decoders_are_short() {
    let workspace = Workspace::new("cpu");
    let quiet = camera(&workspace, "quiet.mp4", 4, &[]);
    let busy = camera(&workspace, "busy.mp4", 4, &[(0.0, 4.0)]);
    let config = |count| {
        let quiet = (0..count).map(|n| stream(&format!("quiet-{n}"), &quiet.url(n)));
        let busy = stream("busy", &busy.url(0));
        format!("max_decoders = 2\n{busy}{}", quiet.collect::<String>())
    };
    let daemon = workspace.start(&config(1));
    daemon.wait_for_frames("quiet-0", 50);
    assert_eq!(daemon.metric("sightd_frames_idle_total", ""), 0.0);

    assert!(daemon.reload(&config(3)));
    wait_until("two cameras to idle", || {
        daemon.metric("sightd_stream_idle", "quiet") >= 2.0
    });
    assert_eq!(daemon.metric("sightd_decoders_short", "software"), 1.0);
    assert!(daemon.metric("sightd_decoders", "") <= 2.0);
    assert_eq!(daemon.metric("sightd_frames_idle_total", "busy"), 0.0);

    assert!(daemon.reload(&config(1)));
    wait_until("the shortage to end", || {
        daemon.metric("sightd_decoders_short", "") == 0.0
    });
    wait_until_idle(&daemon, "quiet-0", false);
}

#[test]
fn a_crossing_wakes_a_camera_or_a_file_and_gets_its_clip() {
    let workspace = Workspace::new("cpu");
    let server = camera(&workspace, "visit.mp4", 30, &[(7.3, 2.5)]);
    let defaults = "[defaults]\nidle = 'always'\nclip_before_seconds = 4\nclip_after_seconds = 1\n\
                    lines.door = { points = [[0.5, 0], [0.5, 1]], clip = true }\n";
    let streams = stream("camera", &server.url(0)) + &stream("file", "visit.mp4");
    let daemon = workspace.start(&format!("{SINK}{defaults}{streams}"));
    for name in ["camera", "file"] {
        daemon.wait_for_messages(name, "line_crossed", 1);
        daemon.wait_for_more("sightd_frames_received_total", name, 1);
        assert!(daemon.metric("sightd_stream_wakes_total", name) >= 1.0);
        let messages = daemon.messages();
        let id = select(&messages, name, "line_crossed")[0]["id"]
            .as_str()
            .unwrap();
        let route = format!("/api/v1/events/{id}/clip.mp4");
        wait_for("the clip", || {
            (daemon.open(&route, "").0 == 200).then_some(())
        });
        let clip = daemon.workspace.path("clip.mp4");
        std::fs::write(&clip, daemon.bytes(&route)).unwrap();
        let seconds: f32 = ffprobe(&clip, "format=duration").trim().parse().unwrap();
        // A file pauses while it catches up, so on a busy machine less of it fits the clip's time.
        let shortest = if name == "file" { 0.1 } else { 4.5 };
        assert!((shortest..7.5).contains(&seconds), "{name}: {seconds}");
    }
}
