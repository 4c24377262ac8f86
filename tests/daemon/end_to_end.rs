//! Cameras in; objects, events and metrics out.

use std::fs::File;
use std::process::Command;

use crate::relay::Relay;
use crate::rig::{SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::camera::Camera;
use crate::support::messages::{assert_consistent, count_frames, select};
use crate::support::succeeds;

/// Returns the scrape.
pub fn two_cameras_beside_a_missing_file(backend: &'static str) -> String {
    let cameras = [("gate", 160, 120), ("yard", 182, 102)];
    let cameras = cameras.map(|(name, w, h)| (name, w, h, Camera::start(w, h)));
    let mut config = format!(
        "{SINK}{}[defaults.zones.all]\n{WHOLE_FRAME}\n\
         [defaults.lines.middle]\npoints = [[0.5, 0], [0.5, 1]]\n",
        stream("gone", "missing.mp4")
    );
    config.extend(
        cameras
            .iter()
            .map(|(name, .., camera)| stream(name, &camera.url())),
    );
    let mut daemon = Workspace::new(backend).start(&config);
    assert_eq!(daemon.get("/readyz"), "ready\n");
    assert!(daemon.workspace.path("state").is_dir());

    for (name, width, height, _) in &cameras {
        daemon.wait_for_messages(name, "zone_entered", 1);
        let status = daemon.status(name);
        assert_eq!(status["state"], "up");
        assert!(status["width"] == *width && status["height"] == *height);
    }
    daemon.wait_for_messages("gone", "stream_down", 1);
    assert_eq!(daemon.status("gone")["cause"], "bad_file");
    assert_eq!(daemon.series("sightd_stream_up", "gone"), [0.0]);
    assert_eq!(daemon.metric("sightd_stream_up", ""), 2.0);
    assert_eq!(
        daemon.series("sightd_backend_info", &format!("backend=\"{backend}\"")),
        [1.0]
    );
    assert!(daemon.metric("sightd_zone_entries_total", "") >= 2.0);
    assert!(daemon.metric("sightd_frame_latency_seconds_count", "") >= 2.0);
    let scrape = daemon.get("/metrics");
    daemon.stop();

    let messages = daemon.messages();
    assert_consistent(&messages);
    for (name, width, height, _) in &cameras {
        assert!(count_frames(&messages, name) > 0);
        let frames = select(&messages, name, "frame");
        assert!(
            frames
                .iter()
                .all(|f| f["width"] == *width && f["height"] == *height)
        );
        assert!(frames.iter().any(|f| f["objects"][0]["label"] == "motion"));
        let own: Vec<_> = messages.iter().filter(|m| m["stream"] == *name).collect();
        assert_eq!(own[0]["type"], "stream_up");
        assert_eq!(own[own.len() - 1]["cause"], "stopped");
    }
    scrape
}

pub fn assert_prometheus_accepts(scrape: &str) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, scrape).unwrap();
    let scrape = File::open(&file).unwrap();
    succeeds(
        Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(scrape),
    );
}

/// The manual has every metric of `scrape`, and no other.
pub fn assert_documented(scrape: &str) {
    let manual = include_str!("../../docs/reference/metrics.md");
    for line in scrape
        .lines()
        .filter(|line| line.starts_with("# TYPE sightd_"))
    {
        let [_, _, name, kind] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}");
        };
        assert!(manual.contains(&format!("| `{name}` | {kind} |")), "{line}");
    }
    for row in manual.lines().filter(|line| line.starts_with("| `sightd_")) {
        let name = row.split('`').nth(1).unwrap();
        let needs_nvml = name.starts_with("sightd_gpu_");
        let needs_gpu = name == "sightd_stream_device_info" && scrape.contains("backend=\"cpu\"");
        let needs_fleet = name.starts_with("sightd_fleet_") && !scrape.contains("sightd_fleet_");
        // The tests of alerts, of classifiers and of `evidence_url` read these.
        let needs_feature = [
            "sightd_alert",
            "sightd_classifier_",
            "sightd_evidence_stream_",
        ]
        .iter()
        .any(|prefix| name.starts_with(prefix));
        assert!(
            needs_nvml
                || needs_gpu
                || needs_fleet
                || needs_feature
                || scrape.contains(&format!("# TYPE {name} ")),
            "{row}"
        );
    }
}

#[test]
fn on_the_cpu() {
    let scrape = two_cameras_beside_a_missing_file("cpu");
    assert_prometheus_accepts(&scrape);
    assert_documented(&scrape);
}

#[test]
fn a_lost_camera_ends_its_tracks_and_comes_back_with_new_ones() {
    let camera = Camera::start(160, 120);
    let relay = Relay::to(camera.port());
    let config = format!(
        "{SINK}{}zones.all.{WHOLE_FRAME}",
        stream("gate", &relay.url())
    );
    let mut daemon = Workspace::new("cpu").start(&config);
    daemon.wait_for_an_object("gate");
    relay.cut();
    daemon.wait_for_messages("gate", "stream_up", 2);
    daemon.wait_for_an_object("gate");
    assert!(daemon.metric("sightd_stream_failures_total", "gate") >= 1.0);
    daemon.stop();

    let messages = daemon.messages();
    assert_consistent(&messages);
    count_frames(&messages, "gate");
    assert!(select(&messages, "gate", "track_started").len() >= 2);
    assert_eq!(select(&messages, "gate", "stream_down").len(), 2);
}
