//! Stored events and their evidence, through the API.

use std::collections::BTreeSet;
use std::io::Read;

use serde_json::Value;

use crate::brokers::json;
use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::{wait_for, wait_until};

fn page(daemon: &Daemon, query: &str) -> (Vec<Value>, Option<String>) {
    let page: Value =
        serde_json::from_str(&daemon.get(&format!("/api/v1/events?{query}"))).unwrap();
    let next = page["next"].as_str().map(str::to_owned);
    (page["events"].as_array().unwrap().clone(), next)
}

#[test]
fn events_are_searched_and_paged() {
    let streams = [stream("a", "ball.mkv"), stream("b", "ball.mkv")].concat();
    let daemon = Workspace::new("cpu").with_ball().start(&streams);
    daemon.wait_for_an_object("a");
    daemon.wait_for_an_object("b");
    assert!(daemon.reload(""));
    let count = |query: &str| page(&daemon, query).0.len();
    wait_until("the last events", || count("types=stream_down") == 2);

    let (all, mut paged, mut query) = (page(&daemon, "").0, Vec::new(), Some("limit=3".to_owned()));
    while let Some((events, next)) = query.map(|query| page(&daemon, &query)) {
        paged.extend(events);
        query = next.map(|next| format!("limit=3&before={next}"));
    }
    assert!(all.len() >= 8);
    assert_eq!(paged, all);
    assert_eq!(count("stream=a&types=stream_up,stream_down"), 2);
    assert_eq!(count("label=motion"), all.len() - 4);
    assert_eq!(count("label=MoTion&stream=&since="), all.len() - 4);
    assert_eq!(count("label=%27%20OR%201"), 0);
    let time = all[2]["time"].as_str().unwrap();
    let (later, earlier) = (
        count(&format!("since={time}")),
        count(&format!("until={time}")),
    );
    assert!(later >= 1 && earlier >= 1 && later + earlier == all.len());
    let [first, last] = [all.last().unwrap(), &all[0]].map(|event| {
        let time: jiff::Timestamp = event["time"].as_str().unwrap().parse().unwrap();
        let zone = jiff::tz::TimeZone::get("Pacific/Kiritimati").unwrap();
        zone.to_datetime(time).date()
    });
    let in_zone = |range: String| count(&format!("{range}&timezone=Pacific/Kiritimati"));
    let next_day = last.tomorrow().unwrap();
    assert_eq!(
        in_zone(format!("since={first}&until={next_day}")),
        all.len()
    );
    assert_eq!(in_zone(format!("until={first}")), 0);
    assert_eq!(in_zone(format!("since={next_day}")), 0);

    for event in &all {
        let path = format!("/api/v1/events/{}", event["id"].as_str().unwrap());
        assert_eq!(&json(&daemon.bytes(&path)), event);
        let is_down = event["type"] == "stream_down";
        assert_eq!(event["planned"].as_bool(), is_down.then_some(true));
    }
    // Both streams have a track with the number 1.
    let first_tracks = all.iter().filter(|event| event["track"] == 1);
    let uuids: BTreeSet<_> = first_tracks.map(|e| e["track_uuid"].as_str()).collect();
    assert_eq!(uuids.len(), 2);
    for uuid in uuids.into_iter().flatten() {
        let mut expected = all.clone();
        expected.retain(|event| event["track_uuid"] == uuid);
        assert_eq!(page(&daemon, &format!("track={uuid}")).0, expected);
        assert_eq!(count(&format!("track_uuid={uuid}&types=track_ended")), 1);
        let (newest, next) = page(&daemon, &format!("track={uuid}&limit=1"));
        let (rest, _) = page(&daemon, &format!("track={uuid}&before={}", next.unwrap()));
        assert_eq!([newest, rest].concat(), expected);
    }
    for query in [
        "track=1",
        "timezone=Mars",
        "limit=0",
        "limit=1001",
        "types=crossed",
        "since=noon",
        "before=x",
        "camera=a",
    ] {
        assert_eq!(daemon.open(&format!("/api/v1/events?{query}"), "").0, 400);
    }
    let id = all[0]["id"].as_str().unwrap();
    assert_eq!(
        daemon.open(&format!("/api/v1/events/{id}/clip.mp4"), "").0,
        404
    );
}

#[test]
fn evidence_is_linked_and_served_in_parts() {
    let zone = format!(
        "clip_after_seconds = 1\n[streams.a.zones.all]\n{WHOLE_FRAME}\nsnapshot = true\nclip = true"
    );
    let daemon = Workspace::new("cpu")
        .with_ball()
        .start(&(stream("a", "ball.mkv") + &zone));
    let [snapshot, clip] = wait_for("a snapshot and a clip", || {
        let event = page(&daemon, "types=zone_entered").0.pop()?;
        Some([event["snapshot"].as_str()?, event["clip"].as_str()?].map(str::to_owned))
    });
    let picture = image::load_from_memory(&daemon.bytes(&snapshot)).unwrap();
    assert_eq!((picture.width(), picture.height()), (128, 96));

    let whole = daemon.bytes(&clip);
    let part = |range: &str| {
        let (status, mut body) = daemon.open(&clip, &format!("Range: bytes={range}\r\n"));
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes).unwrap();
        (status, bytes)
    };
    assert_eq!(part("4-7"), (206, b"ftyp".to_vec()));
    assert_eq!(part("100-"), (206, whole[100..].to_vec()));
    assert_eq!(part(&format!("{}-", whole.len())).0, 416);
}

#[test]
fn alerts_are_found_by_name_and_an_outage_is_not_planned() {
    let alert = |name| format!("[alerts.{name}]\ntypes = ['stream_down']\nto = ['log']\n");
    let (one, two) = (alert("one"), alert("two"));
    let lost = stream("lost", "missing.mkv");
    let daemon = Workspace::new("cpu").start(&format!("{SINK}{lost}{one}{two}"));
    wait_until("two alerts", || page(&daemon, "types=alert").0.len() == 2);
    let (found, _) = page(&daemon, "alert=two");
    assert!(matches!(&found[..], [alert] if alert["alert"] == "two"));
    assert_eq!(page(&daemon, "types=stream_down").0[0]["planned"], false);
}

#[test]
fn a_clip_is_pending_until_it_is_saved() {
    let zone =
        format!("clip_after_seconds = 60\n[streams.a.zones.all]\n{WHOLE_FRAME}\nclip = true");
    let config = stream("a", "ball.mkv") + &zone;
    let daemon = Workspace::new("cpu").with_ball().start(&config);
    let first = |kind: &str| page(&daemon, &format!("types={kind}")).0.pop();
    let entry = wait_for("an entry", || first("zone_entered"));
    assert!(entry["clip_pending"] == true && entry["clip"].is_null());
    assert!(first("track_started").unwrap()["clip_pending"].is_null());
    // A stream that stops saves its open clips.
    assert!(daemon.reload(""));
    let entry = wait_for("the clip", || {
        first("zone_entered").filter(|entry| entry["clip_pending"].is_null())
    });
    assert!(entry["clip"].is_string());
}
