//! Many streams in one request.

use super::*;
use crate::delivery::crash;

/// They are not enabled, so nothing connects to their addresses.
fn streams(count: usize) -> Vec<Value> {
    let stream = |n| json!({ "name": format!("c{n}"), "url": format!("rtsp://c{n}.example/sub"), "enabled": false });
    (0..count).map(stream).collect()
}

fn add(daemon: &Daemon, query: &str, streams: &[Value], replace: bool) -> Answer {
    let body = json!({ "streams": streams, "replace": replace });
    as_admin(daemon, "POST", &format!("/api/v1/streams{query}"), &body)
}

fn count(list: &Value) -> usize {
    list.as_array().unwrap().len()
}

#[test]
fn a_thousand_streams_are_added_together_or_not_at_all() {
    let daemon = writable().start("");
    let stored = |daemon| count(&read(daemon, "/api/v1/config").json()["streams"]);
    let right = streams(1000);
    let mut wrong = right.clone();
    wrong[3]["url"] = json!("video.mp4");
    wrong[20]["priority"] = json!(0);
    wrong[500]["url"] = json!("rtsp://viewer@C7.example:554/sub");
    wrong[999]["name"] = json!("c0");
    let refusal = add(&daemon, "", &wrong, false).expect(422).json();
    let errors = refusal["errors"].as_array().unwrap().iter();
    let mut found: Vec<_> = errors
        .map(|one| {
            (
                one["index"].as_u64().unwrap(),
                one["field"].as_str().unwrap(),
            )
        })
        .collect();
    found.sort();
    assert_eq!(
        found,
        [(3, "url"), (20, "priority"), (500, "url"), (999, "name")]
    );
    assert_eq!(
        count(&add(&daemon, "?dry_run=true", &right, false).json()["created"]),
        1000
    );
    assert_eq!(stored(&daemon), 0);

    add(&daemon, "", &right, false).expect(200);
    let daemon = crash(daemon).start("");
    assert_eq!(
        count(&read(&daemon, "/api/v1/config").json()["streams"]),
        1000
    );

    // A repeated or changed list keeps what was drawn since.
    let first = "/api/v1/streams/c0";
    edit(&daemon, first, |keys| keys["masks"]["window"] = corner()).expect(200);
    assert_eq!(
        count(&add(&daemon, "", &right, false).json()["unchanged"]),
        1000
    );
    let changed = [json!({ "name": "c0", "priority": 5 })];
    add(&daemon, "", &changed, false).expect(422);
    assert_eq!(
        add(&daemon, "", &changed, true).json()["replaced"],
        json!(["c0"])
    );
    let keys = read(&daemon, first).json();
    assert_eq!(
        (&keys["priority"], &keys["masks"]["window"]),
        (&json!(5), &corner())
    );
}
