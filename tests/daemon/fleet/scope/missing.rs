//! A node that gives no answer is named.

use std::io::BufRead;

use super::*;

const LISTS: [&str; 3] = [
    "streams?scope=fleet",
    "events?scope=fleet",
    "counts?scope=fleet",
];

fn stream_of(wall: &Value, camera: &str) -> Value {
    let mut streams = list(wall, "streams").iter();
    streams.find(|one| one["name"] == camera).unwrap().clone()
}

#[test]
fn a_frozen_node_a_dead_one_and_a_lost_nats_are_named() {
    let mut nats = Broker::nats(false);
    let mut site = Site::new(&nats, 3);
    site.fleet.nats += "\ncapacity = 1";
    let [a, b, c] = site.fleet.start_all(["a", "b", "c"]);
    let [_, of_b, of_c] = wait_for_split([&a, &b, &c], [1; 3]);
    let (of_b, of_c) = (only(&of_b), only(&of_c));
    let [event_of_b, event_of_c] = ["b", "c"].map(|owner| crossing(&a, owner));
    ask(&a, LISTS[0]);
    let (_, live) = a.open("/api/v1/messages?scope=fleet&types=alert", "");
    let mut live = live.lines().map(Result::unwrap);
    let mut wait_for_notice = |name: &str| {
        let heading = format!("event: {name}");
        while live.any(|line| line == heading) {
            if live.next().unwrap().contains(r#""node":"c""#) {
                return;
            }
        }
        panic!("the stream ended");
    };

    signal(&c, Signal::STOP);
    let snapshot = format!("/api/v1/streams/{of_c}/snapshot.jpg?scope=fleet");
    let (wall, picture) = timed("naming a frozen node", || {
        std::thread::scope(|scope| {
            let picture = scope.spawn(|| refusal(&a, &snapshot));
            (api(&a, LISTS[0]), picture.join().unwrap())
        })
    });
    let named = missing(&wall).join(" ");
    assert!(named == "c:timeout" || named == "c:silent", "{named}");
    assert_eq!(stream_of(&wall, of_b)["state"], "up");
    let unknown = serde_json::json!({"name": of_c, "node": "c", "state": "unknown"});
    assert_eq!(stream_of(&wall, of_c), unknown);
    assert!(
        picture.0 == 503 && picture.1.contains("node c"),
        "{picture:?}"
    );
    wait_for_notice("missing");
    for path in LISTS {
        ask_until(&a, path, &["c:lost"]);
    }
    let (_, late) = a.open("/api/v1/messages?scope=fleet&types=alert", "");
    let notice = events(late).next().unwrap();
    assert_eq!([&notice["node"], &notice["reason"]], ["c", "lost"]);
    a.bytes(event_of_b["clip"].as_str().unwrap());
    let (status, text) = refusal(&a, event_of_c["clip"].as_str().unwrap());
    assert!(status == 503 && text.contains("node c"), "{text}");

    signal(&c, Signal::CONT);
    wait_for_notice("resumed");
    wait_for_split([&a, &b, &c], [1; 3]);
    ask(&a, LISTS[0]);
    a.bytes(event_of_c["clip"].as_str().unwrap());

    nats.stop();
    for path in LISTS {
        ask_until(&a, path, &["b:nats", "c:nats", "null:nats"]);
    }
    let wall = api(&a, LISTS[0]);
    let mut states = Vec::from_iter(list(&wall, "streams").iter().map(|one| &one["state"]));
    states.sort_by_key(|state| state.to_string());
    assert_eq!(states, ["unknown", "unknown", "up"]);
    nats.start();
    ask(&a, LISTS[0]);

    drop(b);
    let reasons = missing(&api(&a, LISTS[1]));
    assert!(
        matches!(&reasons[..], [one] if one.starts_with("b:")),
        "{reasons:?}"
    );
}

#[test]
fn a_node_that_starts_without_nats_says_that_it_knows_no_other() {
    let mut nats = Broker::nats(false);
    let fleet = FleetConfig::new(&[&nats], 1);
    nats.stop();
    let a = fleet.start("a");
    let wall = api(&a, LISTS[0]);
    assert_eq!(missing(&wall), ["null:nats"]);
    assert_eq!(wall["streams"][0]["state"], "unknown");
    let event = format!("/api/v1/events/{}?scope=fleet", uuid::Uuid::nil());
    assert_eq!(refusal(&a, &event).0, 503);
}

#[test]
fn a_thousand_cameras_of_another_node_are_listed_through_a_small_payload_limit() {
    let nats = Broker::nats_with("max_payload: 8KB");
    let mut fleet = FleetConfig::new(&[&nats], 0);
    let viewer = Workspace::new("cpu").start(&fleet.config("a", "capacity = 0"));
    // A camera with a mistake in its config has a status, and costs no thread.
    (fleet.cameras, fleet.url) = (1000, "gopher://camera.example".into());
    let b = fleet.start("b");
    let is_reported = |stream: &Value| stream["node"] == "b" && stream["source"].is_string();
    wait_until("all cameras", || {
        let wall = ask(&viewer, LISTS[0]);
        list(&wall, "streams")
            .iter()
            .filter(|s| is_reported(s))
            .count()
            == 1000
    });
    timed("listing them", || api(&viewer, LISTS[0]));
    drop(b);
}
