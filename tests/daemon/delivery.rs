//! Events reach brokers and webhooks across outages, reloads and crashes.

mod alerts;
mod broker_access;
mod concurrency;
mod file_modes;
mod refusals;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use hmac::{Hmac, KeyInit, Mac};
use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::brokers::{Broker, PASSWORD, USER, WebhookServer, json};
use crate::overload::limit_files;
use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::{clip, fails, sightd, sightd_after, wait_until};

fn sink(name: &str, kind: &str, url: &str) -> String {
    format!("[sinks.{name}]\nkind = '{kind}'\nurl = '{url}'\n")
}

/// The config of a sink for `broker`, named after its kind.
fn broker_sink(kind: &str, broker: &Broker) -> String {
    sink(
        kind,
        kind,
        &format!("{kind}://{USER}:{PASSWORD}@{}", broker.address),
    )
}

fn hook_sink(hook: &WebhookServer) -> String {
    sink(
        "hook",
        "webhook",
        &format!("http://{}/in/{PASSWORD}", hook.address),
    )
}

/// A stream whose track enters and leaves each of `zones` in every lap of a short clip.
fn busy_workspace(zones: usize) -> (Workspace, String) {
    let workspace = Workspace::new("cpu");
    clip::write_ball(&workspace.path("short.mkv"), (128, 96), 10, 10);
    (workspace, busy_stream("gate", zones))
}

/// Like [`busy_workspace`], with several streams.
fn busy_cameras(cameras: usize, zones: usize) -> (Workspace, String) {
    let streams = (0..cameras).map(|index| busy_stream(&format!("camera-{index}"), zones));
    (busy_workspace(0).0, streams.collect())
}

fn busy_stream(name: &str, zones: usize) -> String {
    let zone = |index| format!("[streams.{name}.zones.{index}]\n{WHOLE_FRAME}\n");
    stream(name, "short.mkv") + &String::from_iter((0..zones).map(zone))
}

/// The stored events, in the order of their numbers.
fn stored(workspace: &Workspace) -> Vec<Value> {
    let store = rusqlite::Connection::open(workspace.path("state/events.db")).unwrap();
    let mut select = store
        .prepare("SELECT json FROM events ORDER BY number")
        .unwrap();
    let rows = select.query_map([], |row| row.get::<_, String>(0)).unwrap();
    rows.map(|row| json(row.unwrap().as_bytes())).collect()
}

fn without_repeats(events: impl IntoIterator<Item = Value>) -> impl Iterator<Item = Value> {
    let mut seen = HashSet::new();
    events
        .into_iter()
        .filter(move |event| seen.insert(event["id"].to_string()))
}

#[track_caller]
fn assert_same_order_per_camera(
    received: impl IntoIterator<Item = Value>,
    mut expected: Vec<Value>,
) {
    let mut received = Vec::from_iter(received);
    // The sort is stable.
    for events in [&mut received, &mut expected] {
        events.sort_by_cached_key(|event| event["stream"].to_string());
    }
    assert!(!expected.is_empty());
    assert_eq!(received.len(), expected.len());
    for (received, expected) in received.iter().zip(&expected) {
        assert_eq!(received, expected);
    }
}

#[track_caller]
fn wait_for_up(daemon: &Daemon, up: &[f64], labels: &str) {
    wait_until("sinks to be up or down", || {
        let mut found = daemon.series("sightd_sink_up", labels);
        found.sort_by(f64::total_cmp);
        found.starts_with(up)
    });
}

/// Ends the streams, and stops once the `sinks` have everything.
fn finish(daemon: &mut Daemon, sinks: &str) {
    assert!(daemon.reload(sinks));
    wait_until("the backlog", || {
        daemon.metric("sightd_sink_backlog_events", "") == 0.0
    });
    daemon.stop();
    assert!(!daemon.log().contains(PASSWORD));
}

/// Kills the daemon with SIGKILL, and returns its files.
pub fn crash(mut daemon: Daemon) -> Workspace {
    kill_process(daemon.pid(), Signal::KILL).unwrap();
    daemon.wait_for_exit();
    daemon.take_workspace()
}

#[test]
fn none_of_ten_thousand_events_is_lost_to_three_outages_and_three_kills() {
    let mut brokers = [Broker::mosquitto(false), Broker::nats(false)];
    let _ = brokers[0].subscribe("reader", "sightd/gate/#").confirmed();
    let is_away = Arc::new(AtomicBool::new(false));
    let seen_away = is_away.clone();
    let hook = WebhookServer::start(move |_| if seen_away.load(Relaxed) { 503 } else { 200 });
    let sinks =
        broker_sink("mqtt", &brokers[0]) + &broker_sink("nats", &brokers[1]) + &hook_sink(&hook);
    let (workspace, gate) = busy_workspace(256);
    let config = format!("{sinks}{gate}");
    let mut daemon = workspace.start(&config);
    let mut counted = 0;
    for round in 0..3 {
        daemon.wait_for_more("sightd_events_stored_total", "", 1100);
        is_away.store(true, Relaxed);
        brokers.iter_mut().for_each(Broker::stop);
        let mut count = daemon.wait_for_more("sightd_events_stored_total", "", 1100);
        wait_for_up(&daemon, &[0.0; 3], "");
        // The second kill comes during an outage, and the others while the sinks catch up.
        if round == 1 {
            counted += count;
            daemon = crash(daemon).start(&config);
        }
        is_away.store(false, Relaxed);
        brokers.iter_mut().for_each(Broker::start);
        count = daemon.wait_for_more("sightd_events_stored_total", "", 1150);
        wait_for_up(&daemon, &[1.0; 3], "");
        if round != 1 {
            counted += count;
            daemon = crash(daemon).start(&config);
        }
    }
    finish(&mut daemon, &sinks);

    let stored = stored(&daemon.workspace);
    assert!(stored.len() >= counted.max(10_000), "{}", stored.len());
    let mut reader = brokers[0].subscribe("reader", "sightd/gate/#");
    let over_mqtt = without_repeats(reader.messages().map(|message| json(&message.payload)));
    assert!(over_mqtt.take(stored.len()).eq(stored.clone()));
    assert!(without_repeats(hook.accepted()).eq(stored.clone()));
    let (subjects, over_nats): (Vec<_>, Vec<_>) = brokers[1].jetstream().into_iter().unzip();
    assert!(
        over_nats == stored,
        "each once: {} of {}",
        over_nats.len(),
        stored.len()
    );
    assert_eq!(subjects[0], "sightd.gate.stream_up");
    println!(
        "{} events; the webhook had {}",
        stored.len(),
        hook.accepted().len()
    );
}

#[test]
fn mqtt_reports_whether_sightd_is_online_and_carries_frames_only_when_asked() {
    let broker = Broker::mosquitto(false);
    let mut all = broker.subscribe("all", "home/cams/#").confirmed();
    let (workspace, gate) = busy_workspace(0);
    let config = format!(
        "{gate}{}prefix = 'home/cams'\n",
        broker_sink("mqtt", &broker)
    );
    let daemon = workspace.start(&config);
    let mut until = |last: &str| {
        let text =
            |m: rumqttc::Publish| format!("{} {}", m.topic, String::from_utf8_lossy(&m.payload));
        let before = all
            .messages()
            .map(text)
            .take_while(|line| !line.starts_with(last));
        before.collect::<Vec<_>>().concat()
    };
    assert_eq!(until("home/cams/status online"), "");
    assert!(!until("home/cams/gate/track_ended {").contains("/frame"));
    assert!(daemon.reload(&format!("{config}types = ['frame']\nmax_fps = 5")));
    until("home/cams/gate/frame {");

    let workspace = crash(daemon);
    until("home/cams/status offline");
    let mut daemon = workspace.start(&config);
    until("home/cams/status online");
    daemon.wait_for_frames("gate", 1);
    daemon.stop();
    assert!(until("home/cams/status offline").contains("\"cause\":\"stopped\""));
    let status = broker
        .subscribe("late", "home/cams/status")
        .messages()
        .next()
        .unwrap();
    assert!(status.retain && status.payload == "offline");
}

#[test]
fn brokers_are_reached_over_tls_but_not_with_an_unknown_authority_or_a_wrong_password() {
    let (mosquitto, nats) = (Broker::mosquitto(true), Broker::nats(true));
    let mqtts = format!(
        "mqtts://{}:{}",
        mosquitto.address.ip(),
        mosquitto.address.port() + 1
    );
    let (workspace, mut config) = busy_workspace(0);
    for (kind, url, broker) in [
        ("mqtt", mqtts, &mosquitto),
        ("nats", format!("tls://{}", nats.address), &nats),
    ] {
        let trust = format!("ca_file = '{}'\n", broker.ca_file());
        for (name, keys) in [
            ("good", format!("{trust}password_file = 'password'")),
            ("untrusted", format!("password = '{PASSWORD}'")),
            ("wrong", format!("{trust}password = 'not-{PASSWORD}'")),
        ] {
            config += &sink(&format!("{name}-{kind}"), kind, &url);
            config += &format!("username = '{USER}'\n{keys}\n");
        }
    }
    config += &(hook_sink(&WebhookServer::start(|_| 500)) + &format!("password = '{PASSWORD}'"));
    workspace.write("password", &format!("{PASSWORD}\r\n"));
    let mut daemon = workspace.start_with(&config, sightd().env("SIGHTD_LOG", "trace"));
    for kind in ["mqtt", "nats"] {
        daemon.wait_for_more("sightd_sink_messages_total", &format!("good-{kind}"), 1);
        for (name, cause) in [("untrusted", "certificate"), ("wrong", "uthoriz")] {
            let name = format!("{name}-{kind}");
            daemon.wait_for_log(&[&name, cause, "cannot deliver"]);
            assert_eq!(daemon.series("sightd_sink_up", &name), [0.0]);
        }
    }
    daemon.wait_for_more("sightd_sink_errors_total", "hook", 1);
    daemon.stop();
    assert!(!daemon.log().contains(PASSWORD));
}

#[test]
fn a_webhook_is_signed_and_retried_after_an_error_or_a_single_refusal() {
    let hook = WebhookServer::start(|count| *[200, 500, 401, 200, 422].get(count).unwrap_or(&200));
    let (workspace, gate) = busy_workspace(2);
    let sinks = hook_sink(&hook) + "secret = 'iris'\npassword = 'token'\n";
    let mut daemon = workspace.start(&format!("{gate}{sinks}"));
    wait_until("posts", || hook.posts().len() > 6);
    assert_eq!(daemon.metric("sightd_sink_events_refused_total", ""), 0.0);
    assert_eq!(daemon.metric("sightd_sink_errors_total", ""), 3.0);
    finish(&mut daemon, &sinks);

    assert_eq!(hook.accepted(), stored(&daemon.workspace));
    for post in hook.posts() {
        let mut mac = Hmac::<sha2::Sha256>::new_from_slice(b"iris").unwrap();
        mac.update(
            &[
                post.headers["sightd-timestamp"].as_bytes(),
                b".",
                &post.body,
            ]
            .concat(),
        );
        let digits = mac
            .finalize()
            .into_bytes()
            .into_iter()
            .map(|byte| format!("{byte:02x}"));
        assert_eq!(
            post.headers["sightd-signature"],
            format!("sha256={}", String::from_iter(digits))
        );
        assert_eq!(json(&post.body)["id"], post.headers["sightd-id"]);
        assert_eq!(post.headers["authorization"], "Bearer token");
        assert_eq!(post.target, format!("/in/{PASSWORD}"));
    }
}

#[test]
fn a_reload_that_fixes_a_url_delivers_what_has_waited() {
    let (wrong, right) = (WebhookServer::start(|_| 404), WebhookServer::start(|_| 200));
    let (workspace, gate) = busy_workspace(0);
    let types = "types = ['stream_up', 'stream_down']\n";
    let mut daemon = workspace.start(&format!("{gate}{}{types}", hook_sink(&wrong)));
    daemon.wait_for_more("sightd_sink_errors_total", "hook", 1);
    assert!(daemon.metric("sightd_sink_backlog_events", "hook") > 0.0);
    finish(&mut daemon, &(hook_sink(&right) + types));
    let types: Vec<_> = right.accepted().iter().map(|e| e["type"].clone()).collect();
    assert_eq!(types, ["stream_up", "stream_down"]);
}

#[test]
fn on_a_full_disk_events_are_delivered_unstored_even_after_a_restart() {
    let hook = WebhookServer::start(|_| 200);
    let (workspace, gate) = busy_workspace(2);
    let config = format!("{gate}{}", hook_sink(&hook));
    let mut daemon = workspace.start(&format!("{config}{SINK}"));
    daemon.wait_for_more("sightd_events_stored_total", "", 1);
    limit_files(&daemon, Some(0));
    let unstored = daemon.wait_for_more("sightd_events_unstored_total", "", 5);
    daemon.wait_for_more("sightd_sink_messages_total", "hook", 1);
    limit_files(&daemon, None);
    daemon.wait_for_more("sightd_events_stored_total", "", 1);
    daemon.stop();
    let mut all = daemon.messages();
    all.retain(|message| message["type"] != "frame");
    assert_eq!(hook.accepted(), all);
    assert!(stored(&daemon.workspace).len() + unstored <= all.len());

    let mut full = sightd_after("ulimit -S -f 0");
    let daemon = daemon.take_workspace().start_with(&config, &mut full);
    daemon.wait_for_more("sightd_sink_messages_total", "hook", 3);
    assert_eq!(daemon.metric("sightd_events_stored_total", ""), 0.0);
    limit_files(&daemon, None);
    daemon.wait_for_more("sightd_events_stored_total", "", 1);
}

#[test]
fn a_second_daemon_is_refused_the_store_that_it_would_share_by_default() {
    let daemon = Workspace::new("cpu").start("");
    let other = Workspace::new("cpu");
    other.write("bare.toml", "server.listen = '127.0.0.1:0'");
    std::os::unix::fs::symlink(daemon.workspace.path("state"), other.path("sightd")).unwrap();
    for (name, folder) in [
        ("STATE_DIRECTORY", daemon.workspace.path("state")),
        ("XDG_STATE_HOME", other.path("")),
    ] {
        let mut second = sightd();
        second.env_remove("STATE_DIRECTORY").env(name, folder);
        let refusal = fails(
            second
                .args(["run", "--config"])
                .arg(other.path("bare.toml")),
        );
        assert!(refusal.contains("another sightd is using"), "{refusal}");
    }
}
