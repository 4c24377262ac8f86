//! Tracks and stays that `kill -9` leaves open.

use jiff::Timestamp;
use serde_json::Value;

use super::{Receiver, ids, search};
use crate::delivery::crash;
use crate::rig::{SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::messages::select;
use crate::support::wait_until;

fn time(event: &Value) -> Timestamp {
    event["time"].as_str().unwrap().parse().unwrap()
}

#[test]
fn the_next_start_ends_each_open_track_and_stay_once() {
    let receiver = Receiver::up();
    let sinks = receiver.sink("hook") + SINK;
    let zone = format!("[streams.gate.zones.all]\n{WHOLE_FRAME}\ndwell_seconds = 1\n");
    let config = format!("{sinks}{}{zone}", stream("gate", "ball.mkv"));
    let mut workspace = Workspace::new("cpu").with_ball();
    let mut kills = Vec::new();
    for round in 1..=2 {
        let daemon = workspace.start(&config);
        wait_until("a stay", || {
            search(&daemon, "types=zone_dwell").len() >= round
        });
        workspace = crash(daemon);
        kills.push(Timestamp::now());
    }
    let daemon = workspace.start(&sinks);
    wait_until("the endings in the file", || {
        let written = daemon.messages();
        let endings = select(&written, "gate", "track_ended");
        endings
            .iter()
            .any(|event| event["reason"] == "crashed" && time(event) > kills[0])
    });
    let daemon = crash(daemon).start(&sinks);
    let events = search(&daemon, "");
    receiver.wait_for(&ids(&events));

    for (opening, ending) in [
        ("zone_entered", "zone_left"),
        ("track_started", "track_ended"),
    ] {
        let endings = select(&events, "gate", ending);
        assert!(endings.iter().filter(|e| e["reason"] == "crashed").count() >= 2);
        assert_eq!(select(&events, "gate", opening).len(), endings.len());
    }
    for ending in events.iter().filter(|event| event["reason"] == "crashed") {
        let of_track = events
            .iter()
            .filter(|e| e["track_uuid"] == ending["track_uuid"]);
        assert!(of_track.clone().all(|event| time(event) <= time(ending)));
        let kind = if ending["type"] == "zone_left" {
            "zone_entered"
        } else {
            "track_started"
        };
        let began = time(
            of_track
                .clone()
                .find(|event| event["type"] == kind)
                .unwrap(),
        );
        let kill = kills.iter().find(|&&kill| kill > began).unwrap();
        assert!(time(ending) <= *kill, "{ending}");
        let seconds = time(ending).duration_since(began).as_secs_f64();
        assert!((ending["seconds"].as_f64().unwrap() - seconds).abs() < 0.002);
    }
}
