//! Several daemons around real NATS servers. Each test prints the times that docs/fleet.md states.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use async_nats::jetstream;
use rustix::process::{Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use crate::brokers::{Broker, PASSWORD, USER, json};
use crate::rig::{Daemon, SINK, Site, stream};
use crate::support::messages::{assert_consistent, select};
use crate::support::{clip, fails, sightd, succeeds, wait_for, wait_until};

/// Longer than a lease takes to expire.
const PAST_EXPIRY: Duration = Duration::from_secs(10);

/// What all the nodes of a fleet have in common.
struct Plan {
    clips: TempDir,
    /// The keys of `[fleet]` that say where NATS is.
    nats: String,
    cameras: usize,
}

impl Plan {
    fn new(servers: &[&Broker], cameras: usize) -> Self {
        let clips = TempDir::new().unwrap();
        clip::write_ball(&clips.path().join("ball.mkv"), (64, 48), 2, 600);
        let urls: Vec<_> = servers
            .iter()
            .map(|one| format!("nats://{}", one.address))
            .collect();
        let nats = format!("url = {urls:?}\nusername = '{USER}'\npassword = '{PASSWORD}'");
        Self {
            clips,
            nats,
            cameras,
        }
    }

    /// `more` goes on from the keys of `[fleet]`.
    fn config(&self, node: &str, more: &str) -> String {
        let clip = self.clips.path().join("ball.mkv").display().to_string();
        let streams: String = (0..self.cameras)
            .map(|n| stream(&format!("c{n}"), &clip))
            .collect();
        let fleet = format!("[fleet]\n{}\nnode = '{node}'\n{more}", self.nats);
        format!("[defaults]\nhealth = []\n{SINK}{streams}{fleet}")
    }

    fn start(&self, node: &str) -> Daemon {
        Site::new("cpu").start(&self.config(node, ""))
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

fn command(site: &Site, words: &str) -> std::process::Command {
    let mut command = sightd();
    command
        .args(words.split(' '))
        .arg("--config")
        .arg(site.path("sightd.toml"));
    command
}

#[test]
fn the_cameras_of_a_node_that_hangs_or_dies_go_to_the_others() {
    let nats = Broker::nats(false);
    let plan = Plan::new(&[&nats], 30);
    let [mut a, b, c] = plan.start_all(["a", "b", "c"]);
    let first = wait_for_split([&a, &b, &c], [10; 3]);
    assert_eq!(nats.bucket().0, 1);

    signal(&c, Signal::STOP);
    let without = timed("after SIGSTOP, all analysed", || {
        wait_for_split([&a, &b], [15; 2])
    });
    assert!(first[0].is_subset(&without[0]) && first[1].is_subset(&without[1]));
    signal(&c, Signal::CONT);
    timed("after SIGCONT, no double owner", || {
        wait_until("c to let go", || {
            c.log().matches("handed over").count() >= 10
        });
    });
    let again = wait_for_split([&a, &b, &c], [10; 3]);
    assert_eq!(again, first);
    let camera = first[2].intersection(&without[0]).next().unwrap();
    c.wait_for_messages(camera, "stream_up", 2);
    let (of_c, of_a) = (leases(&c, camera), leases(&a, camera));
    assert!(of_c[of_c.len() - 2] < *of_a.last().unwrap() && of_a.last() < of_c.last());

    signal(&b, Signal::KILL);
    timed("after kill -9, all analysed", || {
        wait_for_split([&a, &c], [15; 2])
    });
    assert_eq!(a.metric("sightd_fleet_nodes_lost", ""), 1.0);
    let table = succeeds(&mut command(&a.site, "fleet status"));
    let rows: Vec<Vec<_>> = table
        .lines()
        .map(|row| row.split_whitespace().collect())
        .collect();
    assert_eq!(
        [&rows[1][..4], &rows[2][..4]],
        [["a", "up", "15", "15"], ["b", "lost", "0", "0"]]
    );
    assert!(
        rows.contains(&vec![camera, "c", &of_c.last().unwrap().to_string()]),
        "{table}"
    );
    assert!(table.contains("warning: node b is lost"), "{table}");

    a.stop();
    let messages = a.messages();
    assert_consistent(&messages);
    assert!(
        messages
            .iter()
            .all(|one| one["node"] == "a" && one["lease"].is_u64())
    );
}

#[test]
fn a_node_takes_only_its_share_and_hands_it_back_when_it_stops() {
    let nats = Broker::nats(false);
    let plan = Plan::new(&[&nats], 12);
    let [a, b] = plan.start_all(["a", "b"]);
    let before = wait_for_split([&a, &b], [6; 2]);
    let mut c = plan.start("c");
    let with_c = wait_for_split([&a, &b, &c], [4; 3]);
    assert!(with_c[0].is_subset(&before[0]) && with_c[1].is_subset(&before[1]));
    for camera in &with_c[0] {
        assert_eq!(leases(&a, camera).len(), 1);
    }
    wait_until("a to say so", || causes(&a).len() >= 2);
    assert!(causes(&a).iter().all(|cause| cause == "handed_over"));
    assert_eq!(a.series("sightd_stream_up", "").len(), 4);
    wait_until("c's load to be known", || {
        api(&a, "fleet")["nodes"][2]["up"] == 4
    });

    c.stop();
    timed("after a clean stop, all analysed", || {
        wait_for_split([&a, &b], [6; 2])
    });
    assert_eq!(api(&a, "fleet")["nodes"].as_array().unwrap().len(), 2);
    assert!(!a.log().contains("is lost"));

    assert!(
        a.reload(&plan.config("a", "capacity = 30"))
            && b.reload(&plan.config("b", "capacity = 10"))
    );
    wait_for_split([&a, &b], [9, 3]);
    assert!(a.reload(&plan.config("a", "capacity = 1")));
    wait_for_split([&a, &b], [1, 10]);
    for name in [
        "sightd_fleet_cameras_beyond_capacity",
        "sightd_fleet_cameras_unowned",
    ] {
        assert_eq!(b.metric(name, ""), 1.0);
    }
    assert!(!a.reload(&plan.config("renamed", "")));
}

#[test]
fn without_nats_nodes_keep_their_cameras_and_their_events() {
    let mut nats = Broker::nats(false);
    let plan = Plan::new(&[&nats], 6);
    let [a, mut b, c] = plan.start_all(["a", "b", "c"]);
    let [of_a, of_b, _] = wait_for_split([&a, &b, &c], [2; 3]);
    let noted = |site: &Site| std::fs::read(site.path("state/leases.json")).ok();
    wait_until("b to note its cameras", || {
        noted(&b.site).is_some_and(|note| json(&note).as_object().unwrap().keys().eq(&of_b))
    });
    let ended_before = causes(&a).len();

    nats.stop();
    wait_for_link(&[&a, &b], 0.0);
    let outage = Instant::now();
    b.stop();
    let b = b.take_site().start(&plan.config("b", ""));
    drop(c);
    std::thread::sleep(PAST_EXPIRY.saturating_sub(outage.elapsed()));
    assert_eq!(
        wait_for_split([&a, &b], [2; 2]),
        [of_a.clone(), of_b.clone()]
    );
    let stored = api(&b, "events?types=stream_up&limit=2");
    assert!(
        stored["events"]
            .as_array()
            .unwrap()
            .iter()
            .all(|one| one["node"] == "b")
    );
    assert!(api(&a, "fleet")["trouble"].is_string());

    nats.start();
    let after = timed("after NATS is back, one owner each", || {
        wait_for_split([&a, &b], [3; 2])
    });
    assert!(of_a.is_subset(&after[0]) && of_b.is_subset(&after[1]));

    let camera = of_a.first().unwrap();
    let latest = || {
        select(&a.messages(), camera, "frame")
            .pop()
            .unwrap()
            .clone()
    };
    let old = latest();
    nats.stop();
    nats.lose_all_data();
    wait_for_link(&[&a, &b], 0.0);
    nats.start();
    wait_for_link(&[&a, &b], 1.0);
    wait_until("new leases", || {
        a.metric("sightd_fleet_cameras_unowned", "") == 0.0
    });
    assert_eq!(wait_for_split([&a, &b], [3; 2]), after);
    assert_eq!(causes(&a).len(), ended_before);
    wait_until("a frame of the new lease", || {
        latest()["leased"].as_str() > old["leased"].as_str()
    });
}

/// The node `b` knows only the address of the server that is lost, and has to learn of the others.
fn assert_outlives_a_server(is_leader: bool, loss: Signal) {
    let servers = Broker::nats_cluster();
    let plan = Plan::new(&servers.each_ref(), 6);
    let [a, mut c] = plan.start_all(["a", "c"]);
    wait_for_link(&[&a, &c], 1.0);
    let (replicas, leader) = servers[0].bucket();
    assert_eq!(replicas, 3);
    let is_chosen = |one: &&Broker| (Some(one.address.to_string()) == leader) == is_leader;
    let lost = servers.iter().find(is_chosen).unwrap();
    let narrow = Plan::new(&[lost], 6);
    let b = narrow.start("b");
    let before = wait_for_split([&a, &b, &c], [2; 3]);
    wait_until("a to know the owners", || {
        a.metric("sightd_fleet_cameras_unowned", "") == 0.0
            && api(&a, "fleet")["nodes"][1]["cameras"] == 2
    });
    let leases = api(&a, "fleet/cameras");

    let logged = b.log().len();
    lost.signal(loss);
    wait_until("b to notice", || {
        b.log()[logged..].contains("keeps its cameras")
    });
    timed("after losing a server, in touch again", || {
        wait_for_link(&[&a, &b, &c], 1.0)
    });
    std::thread::sleep(PAST_EXPIRY);
    wait_for_link(&[&a], 1.0);
    assert_eq!(api(&a, "fleet/cameras"), leases);
    assert_eq!([&a, &b, &c].map(watched), before);

    c.stop();
    wait_for_split([&a, &b], [3; 2]);
}

#[test]
fn a_leading_nats_server_that_dies_moves_no_camera() {
    assert_outlives_a_server(true, Signal::KILL);
}

/// The hard case: the others' clocks run on, and nothing tells its clients that it is gone.
#[test]
fn a_following_nats_server_that_hangs_moves_no_camera() {
    assert_outlives_a_server(false, Signal::STOP);
}

#[test]
fn a_host_that_dies_with_the_leading_nats_server_loses_its_cameras_to_the_others() {
    let servers = Broker::nats_cluster();
    let plan = Plan::new(&servers.each_ref(), 6);
    let [a, b, c] = plan.start_all(["a", "b", "c"]);
    wait_for_split([&a, &b, &c], [2; 3]);
    let leader = servers[0].bucket().1;
    let is_leader = |one: &&Broker| Some(one.address.to_string()) == leader;
    servers.iter().find(is_leader).unwrap().signal(Signal::KILL);
    drop(c);
    timed(
        "after losing a node and the leading server, all analysed",
        || wait_for_split([&a, &b], [3; 2]),
    );
}

#[test]
fn a_bucket_that_is_purged_behind_the_nodes_back_is_read_anew() {
    let nats = Broker::nats(false);
    let plan = Plan::new(&[&nats], 4);
    let made = |max_age| {
        nats.with_jetstream(async |jetstream| {
            let config = jetstream::stream::Config {
                name: "KV_sightd".into(),
                subjects: vec!["$KV.sightd.>".into()],
                max_messages_per_subject: 1,
                max_age,
                ..Default::default()
            };
            jetstream.create_or_update_stream(config).await.unwrap();
        });
    };
    made(Duration::from_secs(600));
    let site = Site::new("cpu");
    site.configure(&plan.config("a", ""));
    assert!(fails(&mut command(&site, "check")).contains("has a time limit"));

    made(Duration::ZERO);
    let [a, mut b] = plan.start_all(["a", "b"]);
    wait_for_split([&a, &b], [2; 2]);
    nats.with_jetstream(async |jetstream| {
        let bucket = jetstream.get_stream("KV_sightd").await.unwrap();
        bucket.purge().filter("$KV.sightd.camera.>").await.unwrap();
    });
    b.stop();
    wait_for_split([&a], [4]);
}

#[test]
fn lists_that_differ_are_reported_and_no_password_enters_nats() {
    let nats = Broker::nats_with_mutual_tls();
    let mut plan = Plan::new(&[&nats], 2);
    plan.nats = plan.nats.replace("nats://", "tls://");
    let halves = [format!("ca_file = '{}'\n", nats.ca_file()), nats.identity()];
    for half in &halves {
        let site = Site::new("cpu");
        site.configure(&plan.config("a", half));
        let refusal = fails(&mut command(&site, "check"));
        assert!(refusal.contains("no secure connection"), "{refusal}");
    }
    let trust = halves.concat();

    let closed = crate::relay::ClosedPort::new();
    let extra = stream("\"門\"", &format!("{}?key=Xq3canary", closed.url()));
    let extra = format!("{trust}{extra}username = 'viewer'\npassword = 'Xq3canary'");
    let a = Site::new("cpu").start(&plan.config("a", &trust));
    let b = Site::new("cpu").start(&plan.config("b.example", &extra));
    let owners = wait_for("every camera to have an owner", || {
        let owner =
            |one: &Value| Some((one["camera"].to_string(), one["node"].as_str()?.to_owned()));
        let all: BTreeMap<_, _> = api(&a, "fleet/cameras")
            .as_array()?
            .iter()
            .filter_map(owner)
            .collect();
        (all.len() == 3).then_some(all)
    });
    assert_eq!(owners["\"門\""], "b.example");
    for (node, other) in [(&a, "b.example"), (&b, "a")] {
        wait_until("the warning", || {
            node.log()
                .contains(&format!("the camera list of node {other} differs"))
        });
        assert_eq!(node.metric("sightd_fleet_nodes_differing", ""), 1.0);
    }
    let status = json(succeeds(&mut command(&a.site, "fleet status --json")).as_bytes());
    assert_eq!(status["nodes"][1]["differs"], true);

    let stored = nats.stored();
    assert!(stored.contains("b.example"));
    for text in [
        stored,
        a.log(),
        b.log(),
        b.get("/api/v1/fleet"),
        status.to_string(),
    ] {
        assert!(!text.contains("canary"));
    }
}

#[test]
fn a_second_node_of_one_name_is_refused_but_a_successor_is_not() {
    let nats = Broker::nats(false);
    let plan = Plan::new(&[&nats], 2);
    let mut first = plan.start("a");
    wait_for_split([&first], [2]);
    let twin = Site::new("cpu");
    twin.configure(&plan.config("a", ""));
    let refusal = fails(&mut command(&twin, "run"));
    assert!(
        refusal.contains("another sightd is running as the node `a`"),
        "{refusal}"
    );
    assert!(causes(&first).is_empty());

    signal(&first, Signal::STOP);
    let successor = plan.start("a");
    wait_for_split([&successor], [2]);
    signal(&first, Signal::CONT);
    assert_eq!(first.wait_for_exit().code(), Some(1));
    assert!(
        first
            .log()
            .contains("another sightd is running as the node `a`")
    );
    successor.wait_for_messages("c0", "stream_up", 1);
    assert!(leases(&first, "c0")[0] < leases(&successor, "c0")[0]);
    assert!(causes(&successor).is_empty());
}

#[test]
fn a_server_without_jetstream_and_a_wrong_password_are_named() {
    let (plain, sound) = (Broker::nats_without_jetstream(), Broker::nats(false));
    let site = Site::new("cpu");
    for (config, cause) in [
        (
            Plan::new(&[&plain], 0).config("a", ""),
            "the NATS server has no JetStream",
        ),
        (
            Plan::new(&[&sound], 0)
                .config("a", "")
                .replace(PASSWORD, "wrong"),
            "refused the login",
        ),
    ] {
        site.configure(&config);
        for words in ["run", "check", "fleet status"] {
            let refusal = fails(&mut command(&site, words));
            assert!(refusal.contains(cause), "{words}: {refusal}");
        }
    }
}

#[test]
fn the_benchmark_moves_one_share_at_each_step() {
    let (nats, site) = (Broker::nats(false), Site::new("cpu"));
    site.configure(&Plan::new(&[&nats], 0).config("a", ""));
    let report = succeeds(&mut command(
        &site,
        "bench fleet --json --nodes 5 --cameras 400",
    ));
    let steps = json(report.as_bytes())["steps"].clone();
    let moved: Vec<_> = steps
        .as_array()
        .unwrap()
        .iter()
        .map(|step| &step["moved"])
        .collect();
    assert_eq!(moved, [400, 80, 80, 80]);
    assert!(!nats.stored().contains("camera-1"));
}
