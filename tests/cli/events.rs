//! The times, durations and reasons of events, and what gaps and failed detector runs do to them.

mod ground;

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::messages::{assert_consistent, count_frames, parse, select};
use crate::support::onnx::{Family, Model};
use crate::support::{clip, fails, sightd, succeeds};

const WHOLE_PICTURE: &str = "zones.all.points = [[0, 0], [1, 0], [1, 1], [0, 1]]\n";

/// A folder with a video, and a config whose one stream is `gate`.
struct Recording(TempDir);

impl Recording {
    fn new(graph: &str, config: &str) -> Self {
        let folder = TempDir::new().unwrap();
        clip::write_drawn(&folder.path().join("video.mkv"), graph);
        let config = format!("[streams.gate]\nurl = 'video.mkv'\n{config}");
        std::fs::write(folder.path().join("sightd.toml"), config).unwrap();
        Self(folder)
    }

    /// With a network that finds red cells and fails on green ones. `detector` has its further keys.
    fn with_network(graph: &str, detector: &str, rules: &str) -> Self {
        let config = format!(
            "{WHOLE_PICTURE}{rules}\ndetectors = ['cells']\n\
             [detectors.cells]\nkind = 'onnx'\nmodel = 'model.onnx'\n{detector}\n"
        );
        let recording = Self::new(graph, &config);
        Model::failing_on_green().save(Family::Yolo8, recording.0.path());
        recording
    }

    fn command(&self) -> Command {
        let mut command = sightd();
        command.current_dir(self.0.path());
        command.args("analyze video.mkv --backend cpu --config sightd.toml --out out".split(' '));
        command
    }

    fn output(&self) -> Vec<Value> {
        let messages = parse(&std::fs::read_to_string(self.0.path().join("out")).unwrap());
        assert_consistent(&messages);
        messages
    }

    fn analyze(&self) -> Vec<Value> {
        succeeds(&mut self.command());
        self.output()
    }
}

/// 25 frames a second of 320 by 240, with a textured square of 24 pixels whose left edge is at `x`
/// in the frames for which `when` holds.
fn square(frames: u32, x: &str, when: &str) -> String {
    format!(
        "color=size=320x240:rate=25,trim=end_frame={frames},format=gray,\
         geq='if({when}*between(X-({x}),0,23)*between(Y,100,123),\
         200+40*sin((X-({x}))/2)*sin(Y/3),60)'"
    )
}

/// 10 black frames a second, with a red cell in those for which `when` holds.
fn red_cell(frames: u32, when: &str) -> String {
    format!(
        "color=size=128x128:rate=10,trim=end_frame={frames},\
         drawbox=64:64:8:8:red:fill:enable='{when}'"
    )
}

/// Moves the frames from `frame` on later by `seconds`.
fn with_gap(graph: &str, frame: u32, seconds: u32) -> String {
    format!("{graph},setpts='PTS+gte(N,{frame})*{seconds}/TB'")
}

fn all<'a>(messages: &'a [Value], kind: &str) -> Vec<&'a Value> {
    select(messages, "gate", kind)
}

#[track_caller]
fn only<'a>(messages: &'a [Value], kind: &str) -> &'a Value {
    let found = all(messages, kind);
    assert_eq!(found.len(), 1, "{kind}: {found:?}");
    found[0]
}

/// A message's position in the video, in seconds.
fn time(message: &Value) -> f64 {
    let time: jiff::Timestamp = message["time"].as_str().unwrap().parse().unwrap();
    time.as_millisecond() as f64 / 1000.0
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_detection_from_before_a_gap_is_not_applied_after_it() {
    for (gap, tracks) in [(0, 1), (2, 0), (12, 0)] {
        let graph = with_gap(&red_cell(20, "eq(n,9)"), 10, gap);
        let messages = Recording::with_network(&graph, "fps = 10", "").analyze();
        assert_eq!(all(&messages, "track_started").len(), tracks, "{gap} s");
        assert_eq!(all(&messages, "zone_entered").len(), tracks, "{gap} s");
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_object_that_is_gone_after_a_gap_is_not_reported_there() {
    for gap in [2, 12] {
        let graph = with_gap(&red_cell(50, "lt(n,10)"), 10, gap);
        let messages =
            Recording::with_network(&graph, "fps = 10", "zones.all.dwell_seconds = 2").analyze();
        for frame in &all(&messages, "frame")[10..] {
            assert_eq!(frame["objects"][0], Value::Null, "{frame}");
        }
        assert!(all(&messages, "zone_dwell").is_empty());
        for kind in ["zone_left", "track_ended"] {
            let ended = only(&messages, kind);
            assert_eq!(ended["reason"], "outage");
            assert_eq!(ended["seconds"], 0.9);
        }
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_track_outlasts_a_short_gap_a_long_one_if_parked_and_slow_video() {
    let slow = format!("{},setpts=50*PTS", red_cell(12, "1"));
    let short = with_gap(&red_cell(20, "1"), 10, 2);
    let parked = with_gap(&red_cell(110, "1"), 100, 6);
    for graph in [slow, short, parked] {
        let messages = Recording::with_network(&graph, "fps = 10", "").analyze();
        assert_eq!(only(&messages, "track_ended")["reason"], "stopped");
    }
}

#[test]
fn a_fast_object_is_counted_from_its_first_detection_to_the_far_edge() {
    // It comes into view at 0.44 s, and its centre passes x = 32 at 0.62 s.
    let graph = square(70, "8*(N-13)", "1");
    let rules = "lines.near.points = [[0.1, 0], [0.1, 1]]\n\
                 lines.far.points = [[0.98, 0], [0.98, 1]]\n\
                 zones.strip.points = [[0, 0], [0.1, 0], [0.1, 1], [0, 1]]";
    let messages = Recording::new(&graph, rules).analyze();

    let crossings = all(&messages, "line_crossed");
    let lines: Vec<_> = crossings.iter().map(|event| &event["line"]).collect();
    assert_eq!(lines, ["near", "far"]);
    assert!(crossings.iter().all(|event| event["direction"] == "in"));
    assert_near(time(crossings[0]), 0.66, 0.07);
    assert!(time(crossings[0]) < time(only(&messages, "track_started")));

    let (entered, left) = (
        only(&messages, "zone_entered"),
        only(&messages, "zone_left"),
    );
    assert_near(time(entered), 0.46, 0.05);
    assert_near(
        left["seconds"].as_f64().unwrap(),
        time(left) - time(entered),
        0.002,
    );
    assert_eq!(left["reason"], "left");
    assert_eq!(only(&messages, "track_ended")["reason"], "left");
}

#[test]
fn motion_too_brief_for_a_track_raises_no_event() {
    let graph = square(30, "8*N", "between(N,10,16)");
    let rules = format!("{WHOLE_PICTURE}lines.door.points = [[0.35, 0], [0.35, 1]]");
    let messages = Recording::new(&graph, &rules).analyze();
    assert_eq!(count_frames(&messages, "gate"), messages.len());
}

#[test]
fn durations_end_when_the_object_was_last_seen() {
    let graph = square(150, "60+N", "between(N,10,60)");
    let recording = Recording::new(&graph, WHOLE_PICTURE);
    let messages = recording.analyze();
    for kind in ["zone_left", "track_ended"] {
        let ended = only(&messages, kind);
        assert_near(ended["seconds"].as_f64().unwrap(), 2.0, 0.1);
        assert_eq!(ended["reason"], "lost");
    }

    let uuid = only(&messages, "track_started")["track_uuid"]
        .as_str()
        .unwrap();
    let objects = messages
        .iter()
        .filter_map(|message| message["objects"].as_array());
    let subjects = objects.flatten().chain(&messages);
    for subject in subjects.filter(|subject| subject["track"] == 1) {
        assert_eq!(subject["track_uuid"], uuid);
    }
    assert!(recording.analyze() == messages);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_object_that_is_gone_does_not_dwell_until_the_next_detector_run() {
    for (last_frame, dwells) in [(22, 0), (32, 1)] {
        let graph = red_cell(70, &format!("lte(n,{last_frame})"));
        let messages =
            Recording::with_network(&graph, "fps = 1", "zones.all.dwell_seconds = 2.5").analyze();
        assert_eq!(all(&messages, "zone_dwell").len(), dwells);
        assert_eq!(
            only(&messages, "zone_left")["seconds"],
            f64::from(last_frame / 10)
        );
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn skip_still_does_not_delay_a_dwell() {
    let rules = "zones.all.dwell_seconds = 2";
    let messages =
        Recording::with_network(&red_cell(40, "1"), "skip_still = true", rules).analyze();
    assert_near(time(only(&messages, "zone_dwell")), 2.0, 0.2);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn failed_detector_runs_are_skipped_and_fail_the_command_at_its_end() {
    // The first failures are too few to end the track, and the later ones last for 4 s.
    let green = "drawbox=16:16:16:16:lime:fill:enable='between(n,10,14)+between(n,30,69)'";
    let recording =
        Recording::with_network(&format!("{},{green}", red_cell(80, "1")), "fps = 10", "");
    let log = fails(&mut recording.command());

    let messages = recording.output();
    assert_eq!(count_frames(&messages, "gate"), 80);
    let ended = all(&messages, "track_ended");
    let reasons: Vec<_> = ended.iter().map(|event| &event["reason"]).collect();
    assert_eq!(reasons, ["outage", "stopped"]);
    assert_eq!(ended[0]["seconds"], 2.9);
    assert!(log.contains("error: 45 detector runs failed"), "{log}");
}
