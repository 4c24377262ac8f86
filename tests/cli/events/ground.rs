//! Positions, speeds and traffic events on a generated road in perspective.

use serde_json::Value;
use tempfile::TempDir;

use crate::support::messages::{assert_consistent, parse, select};
use crate::support::{clip, fails, sightd, succeeds};

const FPS: f64 = 15.0;
/// The places from 4 m left to 4 m right, and from 12 m to 48 m ahead, as [`road`] shows them.
const GROUND: &str = "ground.points = [[0.25, 0.8], [0.75, 0.8], [0.5625, 0.2], [0.4375, 0.2]]\n\
                      ground.metres = [[-4, 12], [4, 12], [4, 48], [-4, 48]]\n";
const ZONE: &str = "[streams.road.zones.lane]\npoints = [[0, 0], [1, 0], [1, 1], [0, 1]]\n";

/// A pinhole camera 9.6 m above the ground, with a focal length of 288 pixels and the horizon at
/// its top edge. After a second, a textured vehicle of 2.4 m by 2.4 m is `ahead` metres away, in
/// terms of the time `T`.
fn road(seconds: u32, ahead: &str) -> String {
    format!(
        "color=size=384x288:rate={FPS}:duration={seconds},format=gray,\
         geq='st(0,({ahead})/288);st(1,(X+0.5-192)*ld(0)-1);st(2,9.6-(Y+0.5)*ld(0));\
         if(gte(T,1)*between(ld(1),-1.2,1.2)*between(ld(2),0,2.4),\
         200+40*sin(5*ld(1))*sin(5*ld(2)),60)'"
    )
}

fn analyze(graph: &str, keys: &str) -> Vec<Value> {
    let folder = TempDir::new().unwrap();
    clip::write_drawn(&folder.path().join("road.mkv"), graph);
    let config = format!("[streams.road]\nurl = 'road.mkv'\n{GROUND}{ZONE}{keys}");
    std::fs::write(folder.path().join("sightd.toml"), config).unwrap();
    let mut command = sightd();
    command.args("analyze road.mkv --backend cpu --config sightd.toml".split(' '));
    let messages = parse(&succeeds(command.current_dir(folder.path())));
    assert_consistent(&messages);
    messages
}

fn counts(messages: &[Value]) -> [usize; 3] {
    let kinds = ["zone_speeding", "zone_wrong_way", "zone_stopped"];
    kinds.map(|kind| select(messages, "road", kind).len())
}

#[test]
fn speeds_are_within_five_percent_from_near_to_far_in_both_directions() {
    let keys = "speed_limit_kmh = 30\ndirection = [[0.5, 0.9], [0.5, 0.2]]\nstopped_seconds = 1";
    for (start, velocity, seconds, events) in
        [(4.0, 7.0, 6, [0, 0, 0]), (65.0, -10.0, 5, [1, 1, 0])]
    {
        let messages = analyze(&road(seconds, &format!("{start}+{velocity}*T")), keys);
        let mut distances = Vec::new();
        for frame in select(&messages, "road", "frame") {
            let object = &frame["objects"][0];
            let Some(speed) = object["speed_kmh"].as_f64() else {
                continue;
            };
            let ahead = start + velocity * frame["frame"].as_f64().unwrap() / FPS;
            let [x, y] = [0, 1].map(|axis| object["position"][axis].as_f64().unwrap());
            assert!(
                (speed / (3.6 * f64::abs(velocity)) - 1.0).abs() < 0.05,
                "{frame}"
            );
            assert!(
                (x - 1.0).abs() < 0.5 && (y / ahead - 1.0).abs() < 0.05,
                "{frame}"
            );
            distances.push(ahead);
        }
        let (near, far) = (|&ahead: &f64| ahead < 20.0, |&ahead: &f64| ahead > 33.0);
        assert!(
            distances.iter().any(near) && distances.iter().any(far),
            "{distances:?}"
        );
        assert_eq!(counts(&messages), events);
    }
}

#[test]
fn a_vehicle_that_halts_has_stopped_and_one_that_drives_on_has_only_dwelt() {
    for (ahead, stops) in [("max(16,28-4*T)", 1), ("34-3.5*T", 0)] {
        let messages = analyze(&road(6, ahead), "stopped_seconds = 1.5\ndwell_seconds = 2");
        assert_eq!(select(&messages, "road", "zone_dwell").len(), 1);
        assert_eq!(counts(&messages), [0, 0, stops], "{ahead}");
        for event in select(&messages, "road", "zone_entered") {
            let frames = select(&messages, "road", "frame");
            let object = &frames[event["frame"].as_u64().unwrap() as usize]["objects"][0];
            for field in ["box", "velocity", "position"] {
                assert!(event[field].is_array() && event[field] == object[field]);
            }
            assert_eq!(event["occupancy"], 1);
        }
    }
}

#[test]
fn a_bad_ground_is_refused_with_its_line() {
    let folder = TempDir::new().unwrap();
    let crossed = GROUND.replace("[4, 48], [-4, 48]", "[-4, 48], [4, 48]");
    for (keys, expected) in [
        (
            crossed,
            ":3: streams.road.ground.points: these points fit no plane",
        ),
        (
            GROUND.replace(", [-4, 48]", ""),
            ":4: streams.road.ground.metres: there are 4 points",
        ),
        (
            format!("{ZONE}speed_limit_kmh = 30"),
            ":3: streams.road.zones.lane: `speed_limit_kmh` needs",
        ),
        (
            format!("{ZONE}direction = [[0, 0], [1, 0], [1, 1]]"),
            ":5: streams.road.zones.lane.direction",
        ),
    ] {
        let path = folder.path().join("sightd.toml");
        std::fs::write(
            &path,
            format!("[streams.road]\nurl = 'rtsp://camera.example'\n{keys}"),
        )
        .unwrap();
        let error = fails(sightd().args(["check", "--config"]).arg(path));
        assert!(error.contains(expected), "{error}");
    }
}
