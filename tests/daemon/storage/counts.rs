//! `/api/v1/counts`, and the values that an MQTT sink retains.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{format_1_store, search};
use crate::brokers::{Broker, PASSWORD, USER, json};
use crate::delivery::crash;
use crate::evidence::marks::{gate, workspace};
use crate::rig::{Daemon, WHOLE_FRAME, stream};
use crate::support::wait_until;

pub(super) fn counts(daemon: &Daemon, query: &str) -> Vec<Value> {
    let page = json(&daemon.bytes(&format!("/api/v1/counts?{query}")));
    page["counts"].as_array().unwrap().clone()
}

pub(super) fn sum(rows: &[Value], field: &str) -> usize {
    rows.iter()
        .map(|row| row[field].as_u64().unwrap() as usize)
        .sum()
}

#[test]
fn counts_equal_the_events_after_a_kill_and_a_rebuild_and_an_outage_has_no_coverage() {
    let zone = format!("zones.'=1+1, \"a\"' = {{ {WHOLE_FRAME} }}");
    let lost = stream("lost", "missing.mkv") + "lines.door.points = [[0, 0], [1, 1]]\n";
    let daemon = workspace().start(&format!("{lost}{}", gate(&zone)));
    wait_until("two crossings", || {
        sum(&counts(&daemon, "rule=door"), "in") >= 2
    });
    let workspace = crash(daemon);
    let path = workspace.path("state/events.db");
    let store = rusqlite::Connection::open(&path).unwrap();
    store
        .execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")
        .unwrap();
    drop(store);
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[..4096].fill(0);
    std::fs::write(&path, bytes).unwrap();

    let daemon = workspace.start("");
    for by in ["minute", "hour", "day"] {
        let rows = counts(
            &daemon,
            &format!("stream=gate&by={by}&timezone=Asia/Kolkata"),
        );
        let events = |types: &str| search(&daemon, &format!("types={types}")).len();
        assert_eq!(sum(&rows, "in"), events("line_crossed,zone_entered"));
        assert_eq!(sum(&rows, "out"), events("zone_left"));
        assert!(rows.iter().any(|row| row["peak_occupancy"] == 1));
        assert!(by != "minute" || rows.iter().any(|row| row["coverage"].as_f64() > Some(0.0)));
    }
    let rows = counts(&daemon, "stream=lost");
    assert!(
        !rows.is_empty()
            && rows
                .iter()
                .all(|row| row["coverage"] == 0.0 && row["in"] == 0)
    );

    let csv = daemon.get("/api/v1/counts?stream=gate&since=&format=csv");
    assert!(csv.starts_with("start,end,stream,rule,kind,label,in,out,coverage,"));
    assert!(
        csv.contains(r#",gate,"'=1+1, ""a""",zone,motion,"#),
        "{csv}"
    );
    for wrong in [
        "by=week",
        "timezone=Mars",
        "since=soon",
        "since=2027-01-02&until=2027-01-01",
    ] {
        assert_eq!(daemon.open(&format!("/api/v1/counts?{wrong}"), "").0, 400);
    }
}

#[test]
fn a_migration_counts_the_events_that_are_there() {
    let workspace = workspace();
    drop(format_1_store(&workspace));
    let daemon = workspace.start("[storage]\nevents_days = 36500");
    let rows = counts(&daemon, "since=2027-01-01&until=2027-01-02&by=day");
    let fields = ["rule", "in", "out", "peak_occupancy", "mean_stay_seconds"];
    let found: Vec<_> = rows
        .iter()
        .map(|row| fields.map(|name| row[name].to_string()).join(" "))
        .collect();
    assert_eq!(found, ["\"all\" 2 1 1 3.6", "\"door\" 1 0 null null"]);
}

/// Checks what Home Assistant documents for MQTT discovery, and for its sensors and binary sensors.
#[track_caller]
fn check_entity(topic: &str, config: &Value) {
    let ["homeassistant", component, id, "config"] = topic.split('/').collect::<Vec<_>>()[..]
    else {
        panic!("{topic}");
    };
    assert!(
        id.chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-".contains(c))
    );
    let mut keys = vec![
        "name",
        "unique_id",
        "state_topic",
        "availability_topic",
        "device",
        "origin",
    ];
    assert!(keys.iter().all(|&key| !config[key].is_null()));
    if component == "binary_sensor" {
        keys.extend(["device_class", "payload_on", "payload_off"]);
        assert_eq!(config["device_class"], "connectivity");
    } else {
        keys.push("state_class");
        let class = config["state_class"].as_str().unwrap();
        assert!(
            component == "sensor" && ["measurement", "total", "total_increasing"].contains(&class)
        );
    }
    assert!(
        config
            .as_object()
            .unwrap()
            .keys()
            .all(|key| keys.contains(&key.as_str()))
    );
    assert!(config["device"]["identifiers"][0].is_string() && config["origin"]["name"].is_string());
    assert!(!config["state_topic"].as_str().unwrap().contains(['+', '#']));
    assert_eq!(config["availability_topic"], "sightd/status");
}

#[test]
fn values_are_retained_described_to_home_assistant_kept_over_a_restart_and_cleared() {
    const ENTERED: &str = "sightd/gate/zones/a%2Fb%20%23/in_today";
    const OCCUPANCY: &str = "sightd/gate/zones/a%2Fb%20%23/occupancy";
    let broker = Broker::mosquitto(false);
    // It is about noon there, so the day does not end during the test.
    let hour = jiff::Timestamp::now().as_second() / 3600 % 24;
    let sink = format!(
        "[sinks.home]\nkind = 'mqtt'\nurl = 'mqtt://{USER}:{PASSWORD}@{}'\nhome_assistant = true\n\
         timezone = 'Etc/GMT{:+}'\n",
        broker.address,
        hour - 12
    );
    let zone = format!("zones.'a/b #' = {{ {WHOLE_FRAME} }}");
    let mut live = broker.subscribe("live", "sightd/gate/#").confirmed();
    let mut daemon = workspace().start(&format!("{sink}{}", gate(&zone)));
    live.messages()
        .find(|message| message.topic == OCCUPANCY && message.payload == "1");
    daemon.stop();

    let down = |zone: &str| format!("{sink}{}", gate(zone).replace("square.mkv", "missing.mkv"));
    let daemon = daemon.take_workspace().start(&down(&zone));
    let entered = search(&daemon, "types=zone_entered").len().to_string();
    let mut retained = BTreeMap::new();
    let mut late = broker.subscribe("late", "#").confirmed();
    for message in late.messages() {
        let payload = String::from_utf8(message.payload.to_vec()).unwrap();
        if !payload.contains("\"v\":1") {
            retained.insert(message.topic, payload);
        }
        let has =
            |topic: &str, payload: &str| retained.get(topic).is_some_and(|found| found == payload);
        if has(ENTERED, &entered) && has(OCCUPANCY, "None") && retained.len() == 13 {
            break;
        }
    }
    assert_eq!(retained["sightd/gate/state"], "down");
    let entities = retained
        .iter()
        .filter(|(topic, _)| topic.starts_with("homeassistant/"));
    assert_eq!(entities.clone().count(), 6);
    for (topic, config) in entities {
        let config = json(config.as_bytes());
        check_entity(topic, &config);
        assert!(retained.contains_key(config["state_topic"].as_str().unwrap()));
    }

    assert!(daemon.reload(&down("")));
    late.messages()
        .find(|message| message.topic == ENTERED && message.payload.is_empty());
}
