//! A camera's events and counts stay whole when it moves.

use super::*;

fn total(counts: &Value, rule: &str, field: &str) -> f64 {
    let rows = list(counts, "counts").iter();
    let rows = rows.filter(|row| row["rule"] == rule);
    rows.map(|row| row[field].as_f64().unwrap()).sum()
}

fn count(node: &Daemon, kind: &str) -> usize {
    select(&node.messages(), "c0", kind).len()
}

#[test]
fn a_camera_that_moves_keeps_its_events_and_counts() {
    let nats = Broker::nats(false);
    let site = Site::new(&nats, 1);
    let a = site.fleet.start("a");
    a.wait_for_messages("c0", "line_crossed", 1);
    let mut b = site.fleet.start("b");
    assert!(a.reload(&site.fleet.config("a", "capacity = 0")));
    b.wait_for_messages("c0", "line_crossed", 2);
    assert!(b.reload(&site.fleet.config("b", "capacity = 0")));
    b.wait_for_messages("c0", "stream_down", 1);
    wait_until("no owner", || {
        ask(&a, "streams?scope=fleet")["streams"][0]["state"] == "unowned"
    });

    let all = ask(&a, "events?scope=fleet&limit=1000");
    let all = list(&all, "events");
    let ids = |events: &[Value]| BTreeSet::from_iter(events.iter().map(|e| e["id"].to_string()));
    let mut sent = [a.messages(), b.messages()].concat();
    sent.retain(|message| message["type"] != "frame");
    assert_eq!((ids(all), all.len()), (ids(&sent), sent.len()));
    assert!(all.is_sorted_by_key(|event| std::cmp::Reverse(event["time"].to_string())));
    for down in all.iter().filter(|event| event["type"] == "stream_down") {
        assert!(down["cause"] == "handed_over" && down["planned"] == true);
    }
    // Each page comes from the other node.
    let (mut paged, mut before) = (Vec::new(), String::new());
    for node in [&a, &b].into_iter().cycle() {
        let page = ask(node, &format!("events?scope=fleet&limit=2&before={before}"));
        paged.extend(list(&page, "events").iter().map(|e| e["id"].clone()));
        let Some(next) = page["next"].as_str() else {
            break;
        };
        before = next.to_owned();
    }
    assert!(paged.iter().eq(all.iter().map(|event| &event["id"])));

    let query = "counts?by=minute&label=Motion";
    let whole = format!("{query}&scope=fleet");
    for node in [&a, &b] {
        let counts = ask(node, &whole);
        for (rule, kind) in [("door", "line_crossed"), ("all", "zone_entered")] {
            let expected = count(&a, kind) + count(&b, kind);
            assert_eq!(total(&counts, rule, "in"), expected as f64);
        }
        let rows = list(&counts, "counts");
        let keys = rows.iter().map(|row| [&row["start"], &row["rule"]]);
        let keys: BTreeSet<_> = keys.map(|key| format!("{key:?}")).collect();
        assert_eq!(keys.len(), rows.len());
        assert!(rows.iter().any(|row| row["peak_occupancy"] == 1));
    }
    assert_eq!(
        total(&api(&a, query), "door", "in"),
        count(&a, "line_crossed") as f64
    );

    let csv = || a.get(&format!("/api/v1/{whole}&format=csv"));
    let lines = csv();
    let (header, rows) = lines.split_once("\r\n").unwrap();
    assert!(header.ends_with(",p90_stay_seconds,missing_nodes"));
    assert_eq!(rows.lines().count(), list(&ask(&a, &whole), "counts").len());

    // A node that was stopped still has a part of the history.
    b.stop();
    ask_until(&a, &whole, &["b:stopped"]);
    ask_until(&a, "events?scope=fleet", &["b:stopped"]);
    assert!(csv().lines().skip(1).all(|row| row.ends_with(",b")));
    let none = a.get("/api/v1/counts?scope=fleet&stream=other&format=csv");
    assert!(
        none.ends_with("missing_nodes\r\n,,,,,,,,,,,,b\r\n"),
        "{none}"
    );
    let later = jiff::Timestamp::now() + Duration::from_secs(1);
    ask(&a, &format!("events?scope=fleet&since={later}"));
}
