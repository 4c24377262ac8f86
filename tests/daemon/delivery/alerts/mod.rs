//! Alerts: their pictures, their routing, and their cooldowns across reconnects and restarts.

mod mistakes;
mod nats;
mod recipes;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::{SignedDuration, Timestamp};
use rusqlite::Connection;
use serde_json::Value;

use crate::brokers::{Broker, PASSWORD, USER, WebhookServer, json};
use crate::delivery::crash;
use crate::evidence::marks::{decode, gate, marks_of, workspace};
use crate::rig::{Daemon, SINK};
use crate::support::messages::select;
use crate::support::{succeeds, wait_for, wait_until};

const GROUPED: &str = "sightd_alert_events_grouped_total";

fn hook_sink(name: &str, hook: &WebhookServer) -> String {
    format!(
        "[sinks.{name}]\nkind = 'webhook'\nurl = 'http://{}/'\n",
        hook.address
    )
}

fn alert(to: &str) -> String {
    format!(
        "[alerts.door]\nstreams = ['g*']\nlines = ['door']\ncooldown_seconds = 3600\nto = [{to}]\n"
    )
}

fn alerts_of(hook: &WebhookServer) -> Vec<Value> {
    let messages = hook.accepted().into_iter();
    messages
        .filter(|message| message["type"] == "alert")
        .collect()
}

#[track_caller]
fn first_alert(hook: &WebhookServer) -> Value {
    wait_for("an alert", || alerts_of(hook).into_iter().next())
}

fn stored_alerts(daemon: &Daemon) -> Vec<Value> {
    let page = json(&daemon.bytes("/api/v1/events?types=alert"));
    page["events"].as_array().unwrap().clone()
}

#[test]
fn one_alert_with_its_pictures_reaches_only_its_sinks_across_a_reconnect_and_two_restarts() {
    let [chat, other] = [(); 2].map(|()| WebhookServer::start(|_| 200));
    let sinks = format!(
        "{SINK}{}types = ['stream_up']\n{}",
        hook_sink("chat", &chat),
        hook_sink("other", &other)
    );
    let config = |keys| format!("{sinks}{}{}", gate(keys), alert("'chat'"));
    let mut daemon = workspace().start(&format!("{sinks}{}", gate("")));
    daemon.wait_for_frames("gate", 1);
    // Alerts are marked even where the snapshots of rules are not.
    assert!(daemon.reload(&config("mark_snapshots = false")));

    let alert = first_alert(&chat);
    assert_eq!(alert["summary"], "gate: motion crossed door (in)");
    assert_eq!(alert["frame"], alert["event"]["frame"]);
    let picture = |field: &str| decode(&daemon.bytes(alert[field].as_str().unwrap()));
    assert_eq!(marks_of(&picture("snapshot"), &alert), [true, true]);
    let crop = picture("crop");
    assert!(crop.width() < 80 && crop[(crop.width() / 2, crop.height() / 2)][1] > 200);
    daemon.wait_for_messages("gate", "alert", 1);
    assert_eq!(select(&daemon.messages(), "gate", "alert"), [&alert]);
    assert_eq!(select(&daemon.messages(), "gate", "stream_up").len(), 1);

    assert!(daemon.reload(&config("picture_timeout_seconds = 80")));
    daemon.wait_for_messages("gate", "stream_up", 2);
    daemon.wait_for_more(GROUPED, "door", 1);
    assert_eq!(daemon.metric("sightd_alerts_total", "door"), 1.0);
    daemon.stop();
    let daemon = daemon.take_workspace().start(&config(""));
    wait_until("an incident of three events", || {
        stored_alerts(&daemon)[0]["incident"]["events"].as_u64() >= Some(3)
    });
    let workspace = crash(daemon);
    // With its first page zeroed, the store is rebuilt from its records.
    let path = workspace.path("state/events.db");
    let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
    Connection::open(&path)
        .unwrap()
        .execute_batch(checkpoint)
        .unwrap();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[..4096].fill(0);
    std::fs::write(&path, bytes).unwrap();
    let mut daemon = workspace.start(&config(""));
    assert_eq!(daemon.metric("sightd_store_rebuilds_total", "damaged"), 1.0);
    assert!(stored_alerts(&daemon)[0]["incident"]["events"].as_u64() >= Some(3));
    daemon.wait_for_more(GROUPED, "door", 1);
    let stored = stored_alerts(&daemon);
    assert!(stored.len() == 1 && stored[0]["crop"] == alert["crop"]);
    daemon.stop();
    assert_eq!(alerts_of(&chat), [alert]);
    assert!(alerts_of(&other).is_empty());
    assert!(!select(&other.accepted(), "gate", "line_crossed").is_empty());
}

#[test]
fn an_alert_whose_picture_is_stuck_survives_a_kill_and_a_renamed_sink() {
    let is_up = Arc::new(AtomicBool::new(false));
    let seen = is_up.clone();
    let chat = WebhookServer::start(move |_| if seen.load(Relaxed) { 200 } else { 503 });
    let sink = |name| format!("{}types = ['alert']\n", hook_sink(name, &chat));
    let config = format!("{}{}{}", sink("chat"), gate(""), alert("'chat'"));
    let workspace = workspace();
    workspace.write("frozen-evidence", "");
    let daemon = crate::storage::start_with_faults(workspace, &config);
    wait_until("a stored alert", || !stored_alerts(&daemon).is_empty());
    let id = stored_alerts(&daemon)[0]["id"].clone();
    // The deadline passes, and the first attempt goes without the picture.
    let attempt = json(&wait_for("an attempt", || chat.posts().pop()).body);
    assert!(attempt["id"] == id && attempt["snapshot"].is_null());

    let renamed = format!("{}{}", sink("talk"), gate(""));
    let mut daemon = crash(daemon).start(&renamed);
    daemon.stop();
    is_up.store(true, Relaxed);
    let _daemon = daemon.take_workspace().start(&renamed);
    let alert = first_alert(&chat);
    assert!(alert["id"] == id && alert["snapshot"].is_null());
}

#[test]
fn a_schedule_and_a_least_stay_hold_an_alert_back() {
    let hour = |hours| (Timestamp::now() + SignedDuration::from_hours(hours)).in_tz("Asia/Kolkata");
    let [before, after] = [-1, 1].map(|hours| hour(hours).unwrap().strftime("%H:%M").to_string());
    let window = |from, to| {
        format!("schedule = {{ from = '{from}', to = '{to}', timezone = 'Asia/Kolkata' }}")
    };
    let zone = format!("zones.all = {{ {} }}", crate::rig::WHOLE_FRAME);
    let daemon = workspace().start(&format!(
        "{SINK}{}[alerts.now]\nmin_stay_seconds = 1\n{}\n[alerts.later]\n{}\n[alerts.long]\nmin_stay_seconds = 600",
        gate(&zone),
        window(&before, &after),
        window(&after, &before),
    ));
    daemon.wait_for_messages("gate", "zone_left", 1);
    daemon.wait_for_messages("gate", "alert", 1);
    let alerts = stored_alerts(&daemon);
    assert!(alerts.iter().all(|alert| alert["alert"] == "now"));
    assert!(alerts[0]["frame"].as_u64() > alerts[0]["event"]["frame"].as_u64());
    let picture = decode(&daemon.bytes(alerts[0]["snapshot"].as_str().unwrap()));
    assert!(marks_of(&picture, &alerts[0])[0]);
}

#[test]
fn a_link_needs_no_token_opens_one_file_and_expires() {
    let chat = WebhookServer::start(|_| 200);
    let sink =
        hook_sink("chat", &chat) + "public_url = 'https://sightd.example/'\nlink_seconds = 600\n";
    let mut workspace = workspace();
    workspace.write("api.token", "crocus");
    workspace.server_keys = "token_file = 'api.token'";
    let config = format!("{sink}{}{}", gate(""), alert("'chat'"));
    let mut daemon = workspace.start(&config);
    let alert = first_alert(&chat);
    let url = alert["snapshot_url"].as_str().unwrap();
    let link = url.strip_prefix("https://sightd.example").unwrap();
    daemon.stop();

    let daemon = crate::storage::start_with_faults(daemon.take_workspace(), &config);
    assert_eq!(marks_of(&decode(&daemon.bytes(link)), &alert), [true, true]);
    let status = |path: &str| daemon.open(path, "").0;
    assert_eq!(status(alert["snapshot"].as_str().unwrap()), 401);
    for (from, to) in [
        ("snapshot.jpg", "crop.jpg"),
        ("expires=", "expires=1"),
        ("signature=", "signature=0"),
        (
            alert["id"].as_str().unwrap(),
            alert["event"]["id"].as_str().unwrap(),
        ),
    ] {
        assert_eq!(status(&link.replace(from, to)), 403, "{to}");
    }
    std::os::unix::fs::symlink("601", daemon.workspace.path("clock")).unwrap();
    assert_eq!(status(link), 403);
}

#[test]
fn a_test_reaches_a_broker_and_a_file_and_leaves_the_status_alone() {
    let broker = Broker::mosquitto(false);
    let mut subscriber = broker.subscribe("reader", "sightd/#").confirmed();
    let url = format!("mqtt://{USER}:{PASSWORD}@{}", broker.address);
    let workspace = workspace();
    workspace.configure(&format!(
        "{SINK}[sinks.home]\nkind = 'mqtt'\nurl = '{url}'\n{}{}",
        gate(""),
        alert("'home', 'log'")
    ));
    let report = succeeds(&mut workspace.command("alerts test door"));
    assert_eq!(report, "ok      home\nok      log\n");
    let first = subscriber.messages().next().unwrap();
    assert_eq!(first.topic, "sightd/gate/alert");
    assert_eq!(json(&first.payload)["test"], true);
    assert_eq!(
        json(&std::fs::read(workspace.path("log.jsonl")).unwrap()),
        json(&first.payload)
    );
    assert!(!workspace.path("state").exists());
}
