//! An event's snapshot shows the event's own frame, with its object and its rule marked.

use image::RgbImage;
use serde_json::Value;

use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::clip;
use crate::support::messages::select;

/// A white square of 20 pixels crosses the middle of a grey picture again and again. The bar along
/// the bottom is too faint to be motion, and its length gives the frame's number.
pub fn workspace() -> Workspace {
    let workspace = Workspace::new("cpu");
    let graph = "color=size=192x128:rate=10:duration=4,format=gray,\
                 geq='if(gte(N,5)*between(X-4*N,0,19)*between(Y,50,69),255,\
                 if(gte(Y,112)*lt(X,4*N),80,64))'";
    clip::write_drawn(&workspace.path("square.mkv"), graph);
    workspace
}

pub fn gate(keys: &str) -> String {
    let line = "[streams.gate.lines.door]\npoints = [[0.5, 0.1], [0.5, 0.8]]\n";
    format!("{}{keys}\n{line}", stream("gate", "square.mkv"))
}

pub fn decode(jpeg: &[u8]) -> RgbImage {
    image::load_from_memory(jpeg).unwrap().into_rgb8()
}

/// Checks that `picture` shows the square where `event` has it, and returns whether the square and
/// the line are marked.
#[track_caller]
pub fn marks_of(picture: &RgbImage, event: &Value) -> [bool; 2] {
    let [x, y, width, height] = [0, 1, 2, 3].map(|at| event["box"][at].as_u64().unwrap() as u32);
    assert!(
        picture[(x + width / 2, y + height / 2)]
            .0
            .iter()
            .all(|&value| value > 200)
    );
    let is_red = |x: u32| matches!(picture[(x, y + height / 2)].0, [150..=255, ..110, ..110]);
    let is_yellow = |x: u32| matches!(picture[(x, 96)].0, [170..=255, 150..=255, ..120]);
    [(x - 3..x).any(is_red), (94..98).any(is_yellow)]
}

fn first_crossing(daemon: &Daemon) -> (Value, RgbImage) {
    let query = "/api/v1/messages?types=line_crossed";
    let (_, body) = daemon.open(query, "");
    let event = crate::rig::events(body).next().unwrap();
    // It is fetched at once, as a webhook's receiver would.
    let id = event["id"].as_str().unwrap();
    let jpeg = daemon.bytes(&format!("/api/v1/events/{id}/snapshot.jpg"));
    (event, decode(&jpeg))
}

#[test]
fn a_snapshot_is_of_the_events_own_frame_is_marked_and_can_be_fetched_at_once() {
    let config = |keys| format!("{SINK}{}snapshot = true", gate(keys));
    let daemon = workspace().start(&config(""));
    let (event, picture) = first_crossing(&daemon);
    assert_eq!(marks_of(&picture, &event), [true, true]);

    daemon.wait_for_messages("gate", "line_crossed", 1);
    // Frames that the queue dropped got no number.
    let dropped = daemon.status("gate")["dropped"].as_u64().unwrap();
    let bar = (0..192).filter(|&x| picture[(x, 122)][1] > 72).count() as u64;
    let shown = (bar + 2) / 4;
    let ahead = (shown + 40 - event["frame"].as_u64().unwrap() % 40) % 40;
    assert!(ahead <= dropped, "frame {shown} for {event}");

    assert!(daemon.reload(&config("mark_snapshots = false")));
    let (event, picture) = first_crossing(&daemon);
    assert_eq!(marks_of(&picture, &event), [false, false]);
    assert_eq!(select(&daemon.messages(), "gate", "stream_up").len(), 1);
}
