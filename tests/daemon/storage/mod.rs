//! Events and evidence outlast damage, wrong clocks, lost disks, renames, busy cameras and crashes.

mod clock;
mod counts;
mod crash;
mod damage;
mod disk;
mod fairness;
mod renames;
mod upgrade;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use jiff::{SignedDuration, Timestamp};
use rusqlite::{Connection, params};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::brokers::WebhookServer;
use crate::rig::{Daemon, WHOLE_FRAME, Workspace, stream};
use crate::support::tools::compile_library;
use crate::support::{clip, sightd, wait_until};

const DAY: i64 = 24 * 3600;

/// A webhook that answers 503 until it is brought up.
struct Receiver {
    hook: WebhookServer,
    is_up: Arc<AtomicBool>,
}

impl Receiver {
    fn down() -> Self {
        let is_up = Arc::new(AtomicBool::new(false));
        let seen = is_up.clone();
        let hook = WebhookServer::start(move |_| if seen.load(Relaxed) { 200 } else { 503 });
        Self { hook, is_up }
    }

    fn up() -> Self {
        let receiver = Self::down();
        receiver.bring_up();
        receiver
    }

    fn bring_up(&self) {
        self.is_up.store(true, Relaxed);
    }

    fn sink(&self, name: &str) -> String {
        let address = self.hook.address;
        format!("[sinks.{name}]\nkind = 'webhook'\nurl = 'http://{address}/'\n")
    }

    fn ids(&self) -> BTreeSet<String> {
        ids(&self.hook.accepted())
    }

    #[track_caller]
    fn wait_for(&self, wanted: &BTreeSet<String>) {
        assert!(!wanted.is_empty());
        wait_until("the delivery", || self.ids().is_superset(wanted));
    }
}

fn ids(events: &[Value]) -> BTreeSet<String> {
    let ids = events.iter().map(|event| event["id"].as_str().unwrap());
    ids.map(str::to_owned).collect()
}

/// Up to 1,000 stored events, the newest first.
#[track_caller]
fn search(daemon: &Daemon, query: &str) -> Vec<Value> {
    let page = daemon.get(&format!("/api/v1/events?limit=1000&{query}"));
    let page: Value = serde_json::from_str(&page).unwrap();
    page["events"].as_array().unwrap().clone()
}

/// The paths of the snapshots that the matching events link to.
fn snapshots(daemon: &Daemon, query: &str) -> Vec<String> {
    let events = search(daemon, query);
    let links = events.iter().filter_map(|event| event["snapshot"].as_str());
    links.map(str::to_owned).collect()
}

fn files_in(workspace: &Workspace, folder: &str) -> Vec<PathBuf> {
    let entries = workspace.path(folder).read_dir().into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// A workspace with the video of [`camera`].
fn workspace() -> Workspace {
    let workspace = Workspace::new("cpu");
    clip::write_ball(&workspace.path("short.mkv"), (128, 96), 10, 15);
    workspace
}

/// A stream that gives a track, a stay and a snapshot in every lap of a short video.
fn camera(name: &str) -> String {
    let zone = format!("[streams.{name}.zones.all]\n{WHOLE_FRAME}\nsnapshot = true\n");
    stream(name, "short.mkv") + &zone
}

#[track_caller]
fn wait_for_events(daemon: &Daemon, more: u32) {
    daemon.wait_for_more("sightd_events_stored_total", "", more);
}

/// Starts the daemon with faults.c preloaded.
pub fn start_with_faults(workspace: Workspace, config: &str) -> Daemon {
    let mut command = sightd();
    add_faults(&workspace, &mut command);
    workspace.start_with(config, &mut command)
}

fn add_faults(workspace: &Workspace, command: &mut Command) {
    if !workspace.path("faults.so").exists() {
        let source = include_str!("faults.c");
        compile_library(&workspace.path("faults.so"), source, &[]);
    }
    command.env("LD_PRELOAD", workspace.path("faults.so"));
    command.env("CLOCK_OFFSET_FILE", workspace.path("clock"));
    command.env("FREEZE_FILE", workspace.path("frozen"));
}

/// Creates the store of format 1 from format-1/events.sql. Its sink `hook` has had no event.
fn format_1_store(workspace: &Workspace) -> Connection {
    std::fs::create_dir_all(workspace.path("state")).unwrap();
    let store = Connection::open(workspace.path("state/events.db")).unwrap();
    store
        .execute_batch(include_str!("format-1/events.sql"))
        .unwrap();
    store
}

/// A store of format 1 with these events only: each item is a stream, a count and an age in days.
/// Returns the ids of each item's events.
fn filled_store(workspace: &Workspace, groups: &[(&str, i64, i64)]) -> Vec<BTreeSet<String>> {
    let store = format_1_store(workspace);
    store.execute_batch("BEGIN; DELETE FROM events").unwrap();
    let mut all = Vec::new();
    for &(stream, count, days_old) in groups {
        let insert = "INSERT INTO topics VALUES (NULL, ?, 'stream_up', NULL)";
        store.execute(insert, [stream]).unwrap();
        let topic = store.last_insert_rowid();
        let first = Timestamp::now() - SignedDuration::from_secs(days_old * DAY + 60);
        let mut events = Vec::new();
        for index in 0..count {
            let (id, time) = (Uuid::now_v7(), first + SignedDuration::from_millis(index));
            let event = json!({
                "v": 1, "type": "stream_up", "id": id, "stream": stream, "frame": index,
                "time": format!("{time:.3}"), "clock": "arrival", "width": 128, "height": 96,
            });
            let row = params![
                topic,
                time.as_millisecond(),
                id.as_bytes(),
                event.to_string()
            ];
            let insert =
                "INSERT INTO events (topic, time, stored, id, json) VALUES (?1, ?2, ?2, ?3, ?4)";
            store.execute(insert, row).unwrap();
            events.push(event);
        }
        all.push(ids(&events));
    }
    store.execute_batch("COMMIT").unwrap();
    all
}
