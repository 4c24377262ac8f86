//! Each camera has one event in flight, and none waits for another camera.

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::Value;

use super::{
    assert_same_order_per_camera, busy_cameras, crash, finish, hook_sink, stored, without_repeats,
};
use crate::brokers::{Broker, PASSWORD, Reply, USER, WebhookServer, json};
use crate::support::{sightd, wait_until};

/// The requests that a webhook is working on, by a key of which there may be one at a time.
#[derive(Default)]
struct InFlight {
    keys: Mutex<HashSet<String>>,
    most: AtomicUsize,
    overlaps: AtomicUsize,
}

impl InFlight {
    fn during(&self, key: &str, work: impl FnOnce()) {
        let mut keys = self.keys.lock().unwrap();
        self.overlaps
            .fetch_add(usize::from(!keys.insert(key.to_owned())), SeqCst);
        self.most.fetch_max(keys.len(), SeqCst);
        drop(keys);
        work();
        self.keys.lock().unwrap().remove(key);
    }
}

#[test]
fn cameras_deliver_at_once_and_each_in_order_through_failures_and_a_kill() {
    const CAMERAS: usize = 8;
    let (in_flight, count) = (Arc::new(InFlight::default()), AtomicUsize::new(0));
    let seen = in_flight.clone();
    let hook = WebhookServer::replying(move |post| {
        seen.during(&json(&post.body)["stream"].to_string(), || {
            wait_until("a request of every camera", || {
                seen.most.load(SeqCst) == CAMERAS
            });
            std::thread::sleep(Duration::from_millis(2));
        });
        Reply::from(if count.fetch_add(1, SeqCst) % 23 == 22 {
            503
        } else {
            200
        })
    });
    let (workspace, streams) = busy_cameras(CAMERAS, 8);
    let config = format!("{streams}{}", hook_sink(&hook));
    let daemon = workspace.start(&config);
    wait_until("deliveries", || hook.posts().len() >= 150);
    let workspace = crash(daemon);
    wait_until("the last requests", || {
        in_flight.keys.lock().unwrap().is_empty()
    });
    let mut daemon = workspace.start(&config);
    daemon.wait_for_more("sightd_sink_messages_total", "hook", 150);
    finish(&mut daemon, &hook_sink(&hook));

    assert_eq!(in_flight.most.load(SeqCst), CAMERAS);
    assert_eq!(in_flight.overlaps.load(SeqCst), 0);
    assert_same_order_per_camera(without_repeats(hook.accepted()), stored(&daemon.workspace));
}

#[test]
fn a_camera_that_is_stuck_with_a_long_backlog_delays_no_other_and_loses_nothing() {
    let is_stuck = Arc::new(AtomicBool::new(true));
    let seen_stuck = is_stuck.clone();
    let hook = WebhookServer::replying(move |post| {
        let fails = seen_stuck.load(SeqCst) && json(&post.body)["stream"] == "gate";
        Reply::from(if fails { 500 } else { 200 })
    });
    let (workspace, gate) = super::busy_workspace(256);
    let config = format!(
        "{gate}{}{}",
        crate::rig::stream("yard", "short.mkv"),
        hook_sink(&hook)
    );
    let daemon = workspace.start(&config);
    // More than a sink reads ahead for one camera.
    daemon.wait_for_more("sightd_events_stored_total", "", 1600);
    let latest = stored(&daemon.workspace)
        .into_iter()
        .rfind(|event| event["stream"] == "yard");
    let latest = latest.unwrap();
    wait_until("the other camera", || hook.accepted().contains(&latest));
    daemon.wait_for_log(&["the backlog is growing"]);

    let workspace = crash(daemon);
    is_stuck.store(false, SeqCst);
    let mut daemon = workspace.start(&hook_sink(&hook));
    finish(&mut daemon, &hook_sink(&hook));
    assert_same_order_per_camera(without_repeats(hook.accepted()), stored(&daemon.workspace));
}

#[test]
fn total_order_sends_one_event_at_a_time_in_the_order_of_the_store() {
    let in_flight = Arc::new(InFlight::default());
    let seen = in_flight.clone();
    let hook = WebhookServer::replying(move |_| {
        seen.during("all", || std::thread::sleep(Duration::from_millis(2)));
        Reply::from(200)
    });
    let (workspace, streams) = busy_cameras(4, 4);
    let sink = hook_sink(&hook) + "order = 'total'\n";
    let mut daemon = workspace.start(&format!("{streams}{sink}"));
    daemon.wait_for_more("sightd_sink_messages_total", "hook", 60);
    finish(&mut daemon, &sink);
    assert_eq!(in_flight.overlaps.load(SeqCst), 0);
    assert_eq!(hook.accepted(), stored(&daemon.workspace));
}

#[test]
fn the_benchmark_fails_at_a_rate_that_the_round_trip_forbids() {
    let nats = Broker::nats(false);
    let output = sightd()
        .args("bench delivery --json --cameras 2 --rate 50 --seconds 1 --round-trip 100".split(' '))
        .args([
            "--nats",
            &format!("nats://{USER}:{PASSWORD}@{}", nats.address),
        ])
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1), "{log}");
    assert!(log.contains("does not keep up"), "{log}");
    let report: Value = json(&output.stdout);
    for (index, kind) in ["webhook", "nats"].into_iter().enumerate() {
        let trial = &report["sinks"][index];
        assert_eq!(trial["kind"], kind);
        assert!(
            trial["delivered_per_second"].as_f64().unwrap() <= 20.0,
            "{trial}"
        );
        assert!(trial["lost"] == 0 && trial["out_of_order"] == 0, "{trial}");
    }
}
