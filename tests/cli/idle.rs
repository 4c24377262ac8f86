//! `analyze --idle always` against `--idle never`.

use serde_json::Value;
use tempfile::TempDir;

use crate::support::messages::{assert_consistent, parse, select};
use crate::support::onnx::{Family, Model};
use crate::support::tools::ffmpeg;
use crate::support::visits::{self, CONSTANT_RATE, VARIABLE_RATE};
use crate::support::{sightd, succeeds};

const LINE: &str = "lines.door.points = [[0.5, 0], [0.5, 1]]";
/// The second is over between two keyframes, and the last comes after the last keyframe.
const VISITS: [(f32, f32); 4] = [(13.3, 3.0), (28.2, 1.6), (41.7, 4.0), (58.1, 1.6)];

struct Recording(TempDir);

impl Recording {
    fn new(keys: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let config = format!("[streams.gate]\nurl = 'video.mkv'\n{keys}");
        std::fs::write(folder.path().join("sightd.toml"), config).unwrap();
        Self(folder)
    }

    fn of_visits(options: &str) -> Self {
        let recording = Self::new(LINE);
        visits::write(&recording.0.path().join("video.mkv"), 60, &VISITS, options);
        recording
    }

    /// Draws the FFmpeg `filters` over 30 s of the quiet scene.
    fn of_quiet_scene(keys: &str, filters: &str) -> Self {
        let recording = Self::new(keys);
        visits::write(&recording.0.path().join("quiet.mkv"), 30, &[], "-qp 10");
        let encoder = "-g 20 -bf 0 -sc_threshold 0 -threads 1 -crf 28".split(' ');
        let arguments = ["-i", "quiet.mkv", "-vf", filters]
            .into_iter()
            .chain(encoder);
        ffmpeg(&recording.0.path().join("video.mkv"), arguments);
        recording
    }

    fn analyze(&self, idle: &str) -> Vec<Value> {
        let mut command = sightd();
        command.args("analyze video.mkv --backend cpu --config sightd.toml --idle".split(' '));
        let messages = parse(&succeeds(command.arg(idle).current_dir(self.0.path())));
        assert_consistent(&messages);
        messages
    }
}

fn frames_of(messages: &[Value], kind: &str) -> Vec<u64> {
    let chosen = select(messages, "gate", kind).into_iter();
    chosen
        .map(|message| message["frame"].as_u64().unwrap())
        .collect()
}

#[track_caller]
fn assert_near(actual: &[u64], expected: &[u64], frames: u64) {
    let mut pairs = actual.iter().zip(expected);
    assert!(
        actual.len() == expected.len() && pairs.all(|(a, b)| a.abs_diff(*b) <= frames),
        "{actual:?} against {expected:?}"
    );
}

#[test]
fn a_variable_bit_rate_keeps_every_crossing_with_its_frame_and_time() {
    for b_frames in [0, 2] {
        let recording = Recording::of_visits(&format!("{VARIABLE_RATE} -g 20 -bf {b_frames}"));
        let [awake, idle] = ["never", "always"].map(|idle| recording.analyze(idle));
        assert_eq!(frames_of(&awake, "line_crossed").len(), VISITS.len());
        for kind in ["line_crossed", "track_started", "track_ended"] {
            assert_near(&frames_of(&idle, kind), &frames_of(&awake, kind), 1);
        }
        let (all, analysed) = (
            select(&awake, "gate", "frame"),
            select(&idle, "gate", "frame"),
        );
        assert!(analysed.len() < all.len() * 2 / 3, "{}", analysed.len());
        assert!(frames_of(&idle, "frame").is_sorted_by(|a, b| a < b));
        for frame in analysed {
            let number = frame["frame"].as_u64().unwrap() as usize;
            assert_eq!(frame["time"], all[number]["time"]);
        }
        assert_eq!(recording.analyze("always"), idle);
    }
}

#[test]
fn a_constant_bit_rate_keeps_the_crossings_that_outlast_a_gop() {
    let recording = Recording::of_visits(&format!("{CONSTANT_RATE} -g 20 -bf 0"));
    let [awake, idle] = ["never", "always"].map(|idle| recording.analyze(idle));
    let is_long = |frame: &u64| !(280..300).contains(frame);
    let [expected, found] = [&awake, &idle].map(|messages| {
        let crossings = frames_of(messages, "line_crossed").into_iter();
        crossings.filter(is_long).collect::<Vec<_>>()
    });
    assert_eq!(expected.len(), 3);
    assert_near(&found, &expected, 1);
    assert!(frames_of(&idle, "frame").len() < 400);
}

#[test]
fn a_constant_bit_rate_with_keyframes_over_four_seconds_apart_never_idles() {
    let recording = Recording::new("");
    let options = format!("{CONSTANT_RATE} -g 50");
    visits::write(&recording.0.path().join("video.mkv"), 21, &[], &options);
    assert_eq!(frames_of(&recording.analyze("always"), "frame").len(), 210);
}

#[test]
fn a_camera_that_is_covered_while_idle_is_reported_in_time() {
    let recording = Recording::of_quiet_scene(
        "health = ['covered']",
        "drawbox=color=black:thickness=fill:enable='gte(t,13)'",
    );
    let [awake, idle] = ["never", "always"].map(|idle| recording.analyze(idle));
    assert_eq!(frames_of(&awake, "camera_health").len(), 2);
    // The second is the end of the video.
    let first = |messages| frames_of(messages, "camera_health")[0];
    assert_near(&[first(&idle)], &[first(&awake)], 5);
    assert!(frames_of(&idle, "frame").len() < 200);
}

#[test]
fn idle_keyframes_tell_a_frozen_camera_from_a_quiet_one() {
    let frozen_at = |filters| {
        let recording = Recording::of_quiet_scene("health = ['frozen']", filters);
        frames_of(&recording.analyze("always"), "camera_health")
            .first()
            .copied()
    };
    assert_eq!(frozen_at("null"), None);
    let reported = frozen_at("trim=end=9,tpad=stop_mode=clone:stop_duration=31");
    assert!(reported.is_some_and(|frame| frame > 90), "{reported:?}");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_parked_object_keeps_its_track_and_dwells_while_the_camera_is_idle() {
    let recording = Recording::of_quiet_scene(
        "zones.all = { points = [[0, 0], [1, 0], [1, 1], [0, 1]], dwell_seconds = 12 }\n\
         detectors = ['cells']\n[detectors.cells]\nkind = 'onnx'\nmodel = 'model.onnx'\n",
        "scale=128:128,lutyuv=y=val/3,drawbox=64:64:8:8:red:fill:enable='between(t,5,25)'",
    );
    Model::failing_on_green().save(Family::Yolo8, recording.0.path());
    let [awake, idle] = ["never", "always"].map(|idle| recording.analyze(idle));
    for (kind, frames) in [
        ("track_started", 1),
        ("zone_dwell", 40),
        ("track_ended", 40),
    ] {
        assert_eq!(frames_of(&awake, kind).len(), 1, "{kind}");
        assert_near(&frames_of(&idle, kind), &frames_of(&awake, kind), frames);
    }
    let dwell = frames_of(&idle, "zone_dwell")[0];
    assert!(
        !frames_of(&idle, "frame").contains(&(dwell - 1)),
        "it was awake"
    );
}
