//! The motion detector on scenes that invite false alarms, and on small objects.

use std::path::Path;

use serde_json::Value;
use sightd::internals::geometry::{Rect, Vec2};

use crate::support::tools::ffmpeg;
use crate::support::{messages, sightd, succeeds, test_data};

/// The messages of a stream with default settings, and with `rules`.
fn analyze(video: &Path, rules: &str) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let config = folder.path().join("sightd.toml");
    let stream = format!("[streams.scene]\nurl = '{}'\n{rules}", video.display());
    std::fs::write(&config, stream).unwrap();
    let mut command = sightd();
    command.args(["analyze", "--backend", "cpu", "--config"]);
    messages::parse(&succeeds(command.arg(config).arg(video)))
}

/// The messages for the first `frames` frames of PETS, at half size and then through `filters`.
fn analyze_pets(frames: u32, filters: &str) -> Vec<Value> {
    let folder = tempfile::tempdir().unwrap();
    let (source, video) = (test_data("pets/vtest.avi"), folder.path().join("pets.mkv"));
    let filters = format!("scale=384:288,format=yuv420p,{filters},trim=end_frame={frames}");
    let input = ["-i", source.to_str().unwrap(), "-vf", &filters];
    let encoder = "-c:v libx264 -preset ultrafast -crf 18 -threads 1";
    ffmpeg(&video, input.into_iter().chain(encoder.split(' ')));
    let messages = analyze(&video, "");
    assert_eq!(messages::count_frames(&messages, "scene"), frames as usize);
    messages
}

fn select<'a>(messages: &'a [Value], kind: &str) -> Vec<&'a Value> {
    messages::select(messages, "scene", kind)
}

/// The id and the box of each object in a frame.
fn objects(frame: &Value) -> Vec<(u64, Rect)> {
    let object = |object: &Value| {
        let [x, y, width, height] = serde_json::from_value(object["box"].clone()).unwrap();
        let track = object["track"].as_u64().unwrap();
        (track, Rect::new(x, y, width, height))
    };
    frame["objects"]
        .as_array()
        .unwrap()
        .iter()
        .map(object)
        .collect()
}

/// Recall and precision at an IoU of 0.3, from frame `first` on, for PETS at half size with its top
/// left corner at `origin`.
fn accuracy_on_pets(messages: &[Value], first: usize, origin: Vec2) -> [f32; 2] {
    let text = std::fs::read_to_string(test_data("pets/gt.txt")).unwrap();
    let rows = crate::pets::rows(&text);
    let matched = |wanted: &[Rect], others: &[Rect]| {
        let is_matched = |rect: &&Rect| others.iter().any(|other| other.iou(**rect) >= 0.3);
        wanted.iter().filter(is_matched).count()
    };
    let (mut recalled, mut true_count, mut right, mut found_count) = (0, 0, 0, 0);
    for (index, frame) in select(messages, "frame").iter().enumerate().skip(first) {
        let truth: Vec<_> = rows
            .iter()
            .filter(|row| row.frame as usize == index + 1)
            .map(|row| row.rect.scaled(Vec2::new(0.5, 0.5)).shifted(origin))
            .collect();
        let found: Vec<_> = objects(frame).iter().map(|(_, rect)| *rect).collect();
        recalled += matched(&truth, &found);
        true_count += truth.len();
        right += matched(&found, &truth);
        found_count += found.len();
    }
    [
        recalled as f32 / true_count as f32,
        right as f32 / found_count as f32,
    ]
}

/// Filters that change the light from 4 s to 9 s.
const CHANGES_OF_LIGHT: [(&str, &str); 3] = [
    (
        "infrared",
        "geq=lum='clip((lum(X,Y)+2*(256-cb(X/2,Y/2)-cr(X/2,Y/2)))*(1.2-hypot(X/W-0.5,Y/H-0.5)),16,235)':cb=128:cr=128",
    ),
    (
        "a floodlight",
        "geq=lum='min(235,lum(X,Y)*(0.5+clip((130-hypot(X-230,1.5*(Y-140)))/20,0,1)))':cb='cb(X,Y)':cr='cr(X,Y)'",
    ),
    ("exposure", "eq=gamma=1.7:contrast=1.5"),
];

fn for_a_while(filter: &str) -> String {
    format!("{filter}:enable='between(t,4,9)',noise=c0s=5:c0f=t")
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn a_change_of_light_in_a_still_scene_starts_no_track() {
    for (name, filter) in CHANGES_OF_LIGHT {
        let still = "loop=loop=-1:size=1,setpts=N/10/TB";
        let messages = analyze_pets(130, &format!("{still},{}", for_a_while(filter)));
        assert_eq!(select(&messages, "track_started").len(), 0, "{name}");
    }
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn people_are_tracked_through_a_change_of_light() {
    for (name, filter) in CHANGES_OF_LIGHT {
        let messages = analyze_pets(130, &for_a_while(filter));
        let [recall, precision] = accuracy_on_pets(&messages, 40, Vec2::ZERO);
        println!("{name}: recall {recall:.2}, precision {precision:.2}");
        assert!(recall > 0.6 && precision > 0.85, "{name}");
    }
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn people_40_pixels_tall_are_tracked_in_a_4k_frame() {
    let messages = analyze_pets(80, "pad=3840:2160:2000:1000:gray");
    let [recall, precision] = accuracy_on_pets(&messages, 30, Vec2::new(2000.0, 1000.0));
    println!("recall {recall:.2}, precision {precision:.2}");
    assert!(recall > 0.6 && precision > 0.85);
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn a_floodlight_in_an_empty_yard_starts_no_track() {
    let messages = analyze(&test_data("scenes/night-yard.mp4"), "");
    assert!(messages::count_frames(&messages, "scene") > 200);
    assert_eq!(select(&messages, "track_started").len(), 0);
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn the_vehicles_behind_a_tree_are_tracked_and_its_leaves_are_not() {
    let messages = analyze(&test_data("scenes/tree.mp4"), "");
    let frames = select(&messages, "frame");
    // The boxes are model-labelled.
    let track_on = |frame: usize, vehicle: Rect| {
        let mut objects = objects(frames[frame]).into_iter();
        let (track, _) = objects.find(|(_, rect)| rect.iou(vehicle) > 0.5)?;
        Some(track)
    };
    let lorry = track_on(24, Rect::new(515.0, 298.0, 205.0, 122.0));
    let past_the_trunk = track_on(49, Rect::new(160.0, 300.0, 350.0, 140.0));
    let car = track_on(84, Rect::new(550.0, 390.0, 170.0, 88.0));
    assert!(lorry.is_some() && car.is_some() && lorry != car);
    assert_eq!(past_the_trunk, lorry);
    let tracks = select(&messages, "track_started").len();
    println!("{tracks} tracks");
    assert!(tracks <= 4);
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn each_vehicle_on_a_highway_is_counted_once() {
    let line = "[streams.scene.lines.road]\npoints = [[0.0, 0.625], [1.0, 0.625]]";
    let mut messages = analyze(&test_data("scenes/highway.mp4"), line);
    // The data set's ground truth starts at this frame.
    messages.retain(|message| message["frame"].as_u64() >= Some(470));
    // Every track that is alive from then on ends from then on.
    let tracks = select(&messages, "track_ended").len();
    let crossings = select(&messages, "line_crossed").len();
    println!("{tracks} tracks, {crossings} crossings");
    assert!(tracks <= 35);
    assert_eq!(crossings, 22);
}
