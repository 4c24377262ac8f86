//! Several daemons around real NATS servers. Each test prints the times that docs/guide/fleet.md states.

mod logins;
mod outages;
mod refusals;
mod scope;
mod sharing;
mod sinks;
mod written;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use async_nats::jetstream;
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::brokers::{Broker, PASSWORD, USER, json};
use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::messages::{assert_consistent, select};
use crate::support::{clip, fails, sightd, succeeds, wait_for, wait_until};

/// The JetStream stream that holds the leases.
const BUCKET: &str = "KV_sightd";

/// Longer than a lease takes to expire.
const PAST_EXPIRY: Duration = Duration::from_secs(10);

/// The settings that all nodes of a fleet share.
struct FleetConfig {
    _clips: TempDir,
    /// The keys of `[fleet]` that say where NATS is.
    nats: String,
    cameras: usize,
    /// The URL of every camera.
    url: String,
    sinks: String,
}

impl FleetConfig {
    fn new(servers: &[&Broker], cameras: usize) -> Self {
        let clips = TempDir::new().unwrap();
        let clip = clips.path().join("ball.mkv");
        clip::write_ball(&clip, (64, 48), 2, 600);
        let urls: Vec<_> = servers
            .iter()
            .map(|one| format!("nats://{}", one.address))
            .collect();
        let nats = format!("url = {urls:?}\nusername = '{USER}'\npassword = '{PASSWORD}'");
        Self {
            _clips: clips,
            nats,
            cameras,
            url: clip.display().to_string(),
            sinks: SINK.into(),
        }
    }

    /// `more` is appended to the keys of `[fleet]`.
    fn config(&self, node: &str, more: &str) -> String {
        let streams: String = (0..self.cameras)
            .map(|n| stream(&format!("c{n}"), &self.url))
            .collect();
        let fleet = format!("[fleet]\n{}\nnode = '{node}'\n{more}", self.nats);
        format!("[defaults]\nhealth = []\n{}{streams}{fleet}", self.sinks)
    }

    fn start(&self, node: &str) -> Daemon {
        Workspace::new("cpu").start(&self.config(node, ""))
    }

    fn start_all<const N: usize>(&self, nodes: [&str; N]) -> [Daemon; N] {
        std::thread::scope(|scope| {
            let starting = nodes.map(|node| scope.spawn(move || self.start(node)));
            starting.map(|thread| thread.join().unwrap())
        })
    }
}

fn api(node: &Daemon, path: &str) -> Value {
    json(node.get(&format!("/api/v1/{path}")).as_bytes())
}

/// The cameras whose frames a node analyses.
fn watched(node: &Daemon) -> BTreeSet<String> {
    let streams = api(node, "streams");
    let up = streams
        .as_array()
        .unwrap()
        .iter()
        .filter(|one| one["state"] == "up");
    up.map(|one| one["name"].as_str().unwrap().into()).collect()
}

/// Waits until the nodes watch this many cameras each, and no two the same.
#[track_caller]
fn wait_for_split<const N: usize>(
    nodes: [&Daemon; N],
    counts: [usize; N],
) -> [BTreeSet<String>; N] {
    wait_for(&format!("a split of {counts:?}"), || {
        std::thread::sleep(Duration::from_millis(150));
        let split = nodes.map(watched);
        let all: BTreeSet<_> = split.iter().flatten().collect();
        let is_apart = all.len() == counts.iter().sum::<usize>();
        (is_apart && split.each_ref().map(BTreeSet::len) == counts).then_some(split)
    })
}

fn wait_for_link(nodes: &[&Daemon], up: f64) {
    wait_until("the link to NATS", || {
        nodes
            .iter()
            .all(|node| node.metric("sightd_fleet_up", "") == up)
    });
}

fn timed<T>(what: &str, work: impl FnOnce() -> T) -> T {
    let (began, done) = (Instant::now(), work());
    println!("{what}: {:.1} s", began.elapsed().as_secs_f32());
    done
}

fn signal(node: &Daemon, signal: Signal) {
    kill_process(node.pid(), signal).unwrap();
}

fn causes(node: &Daemon) -> Vec<Value> {
    let downs = node
        .messages()
        .into_iter()
        .filter(|one| one["type"] == "stream_down");
    downs.map(|one| one["cause"].clone()).collect()
}

/// The leases under which a node has had `camera`, in order.
fn leases(node: &Daemon, camera: &str) -> Vec<u64> {
    let messages = node.messages();
    let ups = select(&messages, camera, "stream_up");
    ups.iter()
        .map(|one| one["lease"].as_u64().unwrap())
        .collect()
}
