//! `scope=fleet`: any node answers for all.

mod access;
mod history;
mod missing;
mod search;

use std::io::Read;

use super::*;
use crate::evidence::marks::{self, decode};
use crate::rig::{WHOLE_FRAME, events};

const SECRET: &str = "0123456789abcdef0123456789abcdef";
const RULES: &str = "clip_before_seconds = 1\nclip_after_seconds = 1\n\
    [defaults.lines.door]\npoints = [[0.5, 0.1], [0.5, 0.8]]\nsnapshot = true\nclip = true\n";

/// Cameras in which a square crosses a line and a zone every 4 s, and nodes that share a secret.
struct Site {
    video: Workspace,
    fleet: FleetConfig,
}

impl Site {
    fn new(nats: &Broker, cameras: usize) -> Self {
        let (video, mut fleet) = (marks::workspace(), FleetConfig::new(&[nats], cameras));
        fleet.url = video.path("square.mkv").display().to_string();
        fleet.sinks = format!("{RULES}[defaults.zones.all]\n{WHOLE_FRAME}\n{SINK}");
        fleet.nats += &secret_key(&video, SECRET);
        Self { video, fleet }
    }

    /// Starts a node with another secret, or with none.
    fn start_with_secret(&self, node: &str, secret: Option<&str>) -> Daemon {
        let other = secret.map_or(String::new(), |secret| secret_key(&self.video, secret));
        let config = self.fleet.config(node, "");
        Workspace::new("cpu").start(&config.replace(&secret_key(&self.video, SECRET), &other))
    }
}

fn secret_key(folder: &Workspace, secret: &str) -> String {
    folder.write(secret, secret);
    format!("\nsecret_file = {:?}", folder.path(secret))
}

fn fetch(node: &Daemon, path: &str, headers: &str) -> (u16, Vec<u8>) {
    let ((status, mut body), mut bytes) = (node.open(path, headers), Vec::new());
    body.read_to_end(&mut bytes).unwrap();
    (status, bytes)
}

/// The status and the text of a response that is no success.
#[track_caller]
fn refusal(node: &Daemon, path: &str) -> (u16, String) {
    let (status, text) = fetch(node, path, "");
    assert!(status >= 400, "{path}");
    (status, String::from_utf8(text).unwrap())
}

/// Each missing node and its reason, as `node:reason`.
fn missing(response: &Value) -> Vec<String> {
    let word = |value: &Value| value.as_str().unwrap_or("null").to_owned();
    let describe = |one: &Value| format!("{}:{}", word(&one["node"]), word(&one["reason"]));
    list(response, "missing").iter().map(describe).collect()
}

fn list<'a>(response: &'a Value, key: &str) -> &'a [Value] {
    response[key].as_array().unwrap()
}

/// Asks until the nodes that are missing from the response are just these.
#[track_caller]
fn ask_until(node: &Daemon, path: &str, expected: &[&str]) -> Value {
    wait_for(&format!("{path} to miss {expected:?}"), || {
        Some(api(node, path)).filter(|response| missing(response) == expected)
    })
}

fn ask(node: &Daemon, path: &str) -> Value {
    ask_until(node, path, &[])
}

/// A crossing that `owner` has stored with its evidence, as `node` shows it.
fn crossing(node: &Daemon, owner: &str) -> Value {
    let is_whole = |event: &&Value| {
        event["node"] == owner && event["clip"].is_string() && event["snapshot"].is_string()
    };
    wait_for("a crossing with a clip", || {
        let page = api(node, "events?scope=fleet&types=line_crossed");
        list(&page, "events").iter().find(is_whole).cloned()
    })
}

fn only(cameras: &BTreeSet<String>) -> &str {
    cameras.first().unwrap()
}

#[test]
fn any_node_shows_the_cameras_pictures_events_and_clips_of_all() {
    let nats = logins::nats_with_permissions(logins::documented_permissions());
    let site = Site::new(&nats, 2);
    let [a, b] = site.fleet.start_all(["a", "b.example"]);
    let [of_a, of_b] = wait_for_split([&a, &b], [1; 2]);
    let (near, far) = (only(&of_a), only(&of_b));

    assert_eq!(api(&a, "streams").as_array().unwrap().len(), 1);
    for node in [&a, &b] {
        let wall = ask(node, "streams?scope=fleet");
        let streams = list(&wall, "streams");
        assert_eq!(streams.len(), 2);
        for (stream, name) in streams.iter().zip(["c0", "c1"]) {
            let owner = if name == near { "a" } else { "b.example" };
            let fields = ["name", "node", "state"].map(|key| &stream[key]);
            assert_eq!(fields, [name, owner, "up"]);
            assert_eq!(stream["lines"][0]["points"][0][1], 0.1);
        }
    }

    let snapshot = format!("/api/v1/streams/{far}/snapshot.jpg?width=96");
    assert_eq!(refusal(&a, &snapshot).0, 404);
    let picture = decode(&a.bytes(&format!("{snapshot}&scope=fleet")));
    assert_eq!(picture.dimensions(), (96, 64));
    let view = a.bytes(&format!("/api/v1/streams/{far}/view?scope=fleet&mask=true"));
    let view = String::from_utf8_lossy(&view);
    assert!(view.contains(r#""node":"b.example""#) && view.contains("image/png"));
    assert_eq!(refusal(&a, "/api/v1/streams/c9/view?scope=fleet").0, 404);

    let (_, live) = a.open("/api/v1/messages?scope=fleet&types=frame&max_fps=2", "");
    let mut seen = BTreeSet::new();
    assert!(events(live).any(|message| {
        assert!(message["type"] == "frame" || message["type"].is_null());
        seen.extend(message["stream"].as_str().map(str::to_owned));
        seen.len() == 2
    }));

    let event = crossing(&a, "b.example");
    let id = event["id"].as_str().unwrap();
    assert_eq!(api(&a, &format!("events/{id}?scope=fleet")), event);
    assert!(event["clip_offset_seconds"].is_number());
    assert_eq!(refusal(&a, &format!("/api/v1/events/{id}")).0, 404);
    let unknown = format!("/api/v1/events/{}?scope=fleet", uuid::Uuid::nil());
    assert_eq!(refusal(&a, &unknown).0, 404);
    let at_home = api(&b, &format!("events/{id}"));
    for key in ["snapshot", "clip"] {
        let [here, there] = [&event, &at_home].map(|event| event[key].as_str().unwrap());
        assert_eq!(a.bytes(here), b.bytes(there));
    }
    let track = event["track_uuid"].as_str().unwrap();
    let of_track = ask(&a, &format!("events?scope=fleet&track={track}"));
    assert!(list(&of_track, "events").contains(&event));

    // NATS takes at most 1 MB in a message.
    let mut large = vec![0; 5_000_000];
    fastrand::Rng::with_seed(1).fill(&mut large);
    let file = b.workspace.path(&format!("state/evidence/{id}.mp4"));
    std::fs::write(file, &large).unwrap();
    let clip = event["clip"].as_str().unwrap();
    assert!(a.bytes(clip) == large);
    let part = |range: &str| fetch(&a, clip, &format!("Range: bytes={range}\r\n"));
    assert!(part("1000-2999999") == (206, large[1000..3_000_000].to_vec()));
    assert_eq!(part("-3"), (206, large[4_999_997..].to_vec()));
    assert_eq!(part("5000000-").0, 416);
    let socket = std::net::TcpStream::connect(("127.0.0.1", a.port)).unwrap();
    let (head, _) = crate::rig::request(socket, clip, "Range: bytes=7-\r\n");
    for header in ["video/mp4", "bytes 7-4999999/5000000", "length: 4999993"] {
        assert!(head.contains(header), "{head}");
    }
}

#[test]
fn without_a_fleet_it_gives_the_local_answer() {
    let daemon = marks::workspace().start(&marks::gate(""));
    wait_until("a crossing", || {
        !list(&api(&daemon, "events?types=line_crossed"), "events").is_empty()
    });
    let wall = ask(&daemon, "streams?scope=fleet");
    assert_eq!(wall["streams"][0]["name"], "gate");
    assert!(wall["streams"][0].get("node").is_none());
    decode(&daemon.bytes("/api/v1/streams/gate/snapshot.jpg?scope=fleet"));
    assert!(daemon.reload(""));
    wait_until("the last event", || {
        api(&daemon, "events?types=stream_down")["events"][0].is_object()
    });
    let events = ask(&daemon, "events?scope=fleet");
    assert_eq!(events["events"], api(&daemon, "events")["events"]);
    assert!(!list(&ask(&daemon, "counts?scope=fleet"), "counts").is_empty());
    assert!(api(&daemon, "counts").get("missing").is_none());
    assert_eq!(refusal(&daemon, "/api/v1/streams?scope=all").0, 400);
}
