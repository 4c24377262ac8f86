//! What outages, gaps, reloads and failed detector runs do to tracks, stays and counts.

use std::collections::HashSet;
use std::time::Duration;

use rustix::process::{Signal, kill_process};
use serde_json::Value;
use sightd::internals::rtsp_server::ClipServer;

use crate::relay::{MutePort, Relay};
use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::camera::Camera;
use crate::support::messages::{assert_consistent, select};
use crate::support::onnx::{Family, Model};
use crate::support::proxy::{Action, Message, proxy};
use crate::support::{clip, wait_until};

const BLACK: &str = "color=size=128x128:rate=10:duration=120";
const RED_CELL: &str = "drawbox=64:64:8:8:red:fill";
const SKIPPED: &str = "sightd_detector_runs_skipped_total";

/// A workspace whose network finds red cells and fails on green ones, and the start of its config.
fn workspace_with_network() -> (Workspace, String) {
    let workspace = Workspace::new("cpu");
    Model::failing_on_green().save(Family::Yolo8, &workspace.path(""));
    let config = format!(
        "{SINK}[detectors.cells]\nkind = 'onnx'\nmodel = 'model.onnx'\nfps = 10\n\
         [defaults]\ndetectors = ['cells']\nzones.all.{WHOLE_FRAME}\n"
    );
    (workspace, config)
}

#[track_caller]
fn assert_counts_unknown(daemon: &Daemon, stream: &str) {
    for name in ["sightd_zone_occupancy", "sightd_objects"] {
        assert_eq!(daemon.series(name, stream), [0.0; 0], "{name}");
    }
    let status = daemon.status(stream);
    assert_eq!(status["zones"][0].get("occupancy"), Some(&Value::Null));
    assert_eq!(status.get("objects"), Some(&Value::Null));
}

#[test]
fn counts_are_unknown_before_the_first_frame_and_while_a_camera_is_down() {
    let (camera, mute) = (Camera::start(96, 64), MutePort::new());
    let streams = stream("gate", &camera.url()) + &stream("mute", &mute.url());
    let config = |zone| format!("[defaults.zones.{zone}]\n{WHOLE_FRAME}\n{streams}");
    let daemon = Workspace::new("cpu").start(&config("all"));
    assert_counts_unknown(&daemon, "mute");
    wait_until("someone in the zone", || {
        daemon.status("gate")["zones"][0]["occupancy"].as_u64() > Some(0)
            && daemon.metric("sightd_zone_occupancy", "gate") > 0.0
    });

    drop(camera);
    wait_until("the outage", || daemon.status("gate")["state"] == "down");
    assert_counts_unknown(&daemon, "gate");
    assert!(daemon.reload(&config("renamed")));
    wait_until("the new zone", || {
        daemon.status("gate")["zones"][0]["name"] == "renamed"
    });
    assert_counts_unknown(&daemon, "gate");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_stay_that_is_cut_short_says_why_and_no_track_uuid_comes_twice() {
    let (workspace, config) = workspace_with_network();
    clip::write_drawn(&workspace.path("red.mkv"), &format!("{BLACK},{RED_CELL}"));
    let server = ClipServer::start(&workspace.path("red.mkv")).unwrap();
    let relay = Relay::to(server.address().port());
    let url = relay.url().replace("/video", "/0");
    let gate = stream("gate", &url);

    let mut daemon = workspace.start(&format!("{config}{gate}"));
    daemon.wait_for_messages("gate", "zone_entered", 1);
    relay.cut();
    daemon.wait_for_messages("gate", "zone_entered", 2);
    let config = format!("{config}zones.all.dwell_seconds = 500\n{gate}");
    assert!(daemon.reload(&config));
    daemon.wait_for_messages("gate", "zone_entered", 3);
    let config = format!("{config}packet_timeout_seconds = 20");
    assert!(daemon.reload(&config));
    daemon.wait_for_messages("gate", "zone_entered", 4);
    daemon.stop();
    let mut daemon = daemon.take_workspace().start(&config);
    daemon.wait_for_messages("gate", "zone_entered", 5);
    daemon.stop();

    let messages = daemon.messages();
    let values = |kind, key: &str| -> Vec<_> {
        let events = select(&messages, "gate", kind).into_iter();
        events.filter_map(|event| event[key].as_str()).collect()
    };
    assert_eq!(
        values("zone_left", "reason"),
        [
            "outage",
            "reconfigured",
            "reconfigured",
            "stopped",
            "stopped"
        ]
    );
    assert_eq!(
        values("track_ended", "reason"),
        ["outage", "reconfigured", "stopped", "stopped"]
    );
    let uuids = values("track_started", "track_uuid");
    assert_eq!(uuids, values("track_ended", "track_uuid"));
    assert_eq!(uuids.iter().collect::<HashSet<_>>().len(), 4);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_detection_from_before_a_stall_raises_no_alarm_after_it() {
    let (workspace, config) = workspace_with_network();
    let graph = format!("{BLACK},{RED_CELL}:enable='lt(n,45)'");
    clip::write_drawn(&workspace.path("red.mkv"), &graph);
    let server = ClipServer::start(&workspace.path("red.mkv")).unwrap();
    // With every second picture and each keyframe lost, the connection stays up and nothing is decoded.
    let url = proxy(server.address().port(), "0", |message| match message {
        Message::Rtp { picture, .. }
            if (25..89).contains(picture) && (*picture % 2 == 1 || *picture % 15 == 0) =>
        {
            Action::Drop
        }
        _ => Action::Pass,
    });
    let gate = stream("gate", &url);
    let mut daemon = workspace.start(&format!("{config}{gate}packet_timeout_seconds = 3"));
    wait_until("the end of the stall", || {
        daemon.metric("sightd_packets_lost_total", "gate") >= 34.0
    });
    daemon.wait_for_frames("gate", 10);
    daemon.stop();

    let messages = daemon.messages();
    assert_consistent(&messages);
    let last_up = messages.iter().rposition(|m| m["type"] == "stream_up");
    let (before, after) = messages.split_at(last_up.unwrap());
    assert!(!select(before, "gate", "zone_entered").is_empty());
    assert_eq!(select(after, "gate", "track_started"), [&Value::Null; 0]);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_result_that_waited_too_long_is_discarded_and_counted() {
    let (workspace, config) = workspace_with_network();
    // A result is collected at the next frame, so at this rate one is nearly always pending.
    clip::write_drawn(
        &workspace.path("slow.mkv"),
        "color=size=128x128:rate=2:duration=120",
    );
    let mut daemon = workspace.start(&format!("{config}{}", stream("gate", "slow.mkv")));
    daemon.wait_for_frames("gate", 3);
    let before = daemon.metric(SKIPPED, "stale");
    kill_process(daemon.pid(), Signal::STOP).unwrap();
    std::thread::sleep(Duration::from_millis(3500));
    kill_process(daemon.pid(), Signal::CONT).unwrap();
    daemon.wait_for_frames("gate", 3);
    assert!(daemon.metric(SKIPPED, "stale") > before);
    daemon.stop();
}

#[test]
fn an_event_just_before_a_gap_gets_a_snapshot_of_its_own_frame() {
    let workspace = Workspace::new("cpu");
    // The square is confirmed in frame 6, which is the last before the gap.
    let graph = "color=0x404040:128x96:2:d=60[ground];color=white:20x20:2:d=60[square];\
                 [ground][square]overlay=30+8*t:40:enable='between(n,4,6)',\
                 setpts='PTS+gte(N,7)*2/TB'";
    clip::write_drawn(&workspace.path("gap.mkv"), graph);
    let gate = stream("gate", "gap.mkv");
    let daemon = workspace.start(&format!(
        "{SINK}{gate}zones.all = {{ {WHOLE_FRAME}, snapshot = true }}"
    ));
    daemon.wait_for_messages("gate", "zone_entered", 1);
    let messages = daemon.messages();
    let entered = select(&messages, "gate", "zone_entered")[0];
    assert_eq!(entered["frame"], 6);

    let id = entered["id"].as_str().unwrap();
    let snapshot = daemon.workspace.path(&format!("state/evidence/{id}.jpg"));
    wait_until("the snapshot", || snapshot.exists());
    // The square is gone after the gap.
    let picture = image::open(snapshot).unwrap().into_luma8();
    assert!(picture.get_pixel(64, 50)[0] > 200);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_failed_inference_is_a_skipped_run_and_disconnects_no_camera() {
    let (workspace, config) = workspace_with_network();
    clip::write_drawn(&workspace.path("red.mkv"), &format!("{BLACK},{RED_CELL}"));
    let green = format!("{BLACK},drawbox=16:16:16:16:lime:fill");
    clip::write_drawn(&workspace.path("green.mkv"), &green);
    let streams = stream("red", "red.mkv") + &stream("green", "green.mkv");
    let mut daemon = workspace.start(&format!("{config}{streams}"));
    wait_until("runs to fail", || {
        assert_eq!(daemon.metric("sightd_stream_failures_total", ""), 0.0);
        daemon.metric(SKIPPED, "failed") >= 10.0
    });
    wait_until("one count to be known, and the other unknown", || {
        daemon.series("sightd_zone_occupancy", "") == [1.0]
    });
    assert_eq!(daemon.metric("sightd_stream_up", ""), 2.0);
    daemon.stop();

    let messages = daemon.messages();
    for name in ["red", "green"] {
        assert_eq!(select(&messages, name, "stream_up").len(), 1);
    }
    let log = daemon.log();
    assert_eq!(log.matches("Gather node").count(), 1, "{log}");
}
