//! State folders of earlier formats, as an earlier sightd wrote them from a generated video.

use std::os::unix::process::ExitStatusExt;

use rusqlite::Connection;
use serde_json::Value;

use super::counts::{counts, sum};
use super::{Receiver, add_faults, camera, format_1_store, ids, search};
use crate::overload::limit_files;
use crate::rig::Workspace;
use crate::support::{clip, sightd_after, wait_until};

const KEEP_FOR_A_CENTURY: &str = "[storage]\nevents_days = 36500\nevidence_days = 36500\n";
const EVENT_WITH_EVIDENCE: &str = "01a2cff0-f787-71b7-b45e-71ab6eb04cc3";
const SNAPSHOT: &[u8] =
    include_bytes!("format-1/evidence/01a2cff0-f787-71b7-b45e-71ab6eb04cc3.jpg");
const CLIP: &[u8] = include_bytes!("format-1/evidence/01a2cff0-f787-71b7-b45e-71ab6eb04cc3.mp4");

/// A state folder of format 1, and its events in order.
fn workspace() -> (Workspace, Vec<Value>) {
    let workspace = Workspace::new("cpu");
    let store = format_1_store(&workspace);
    std::fs::create_dir(workspace.path("state/evidence")).unwrap();
    for (extension, bytes) in [("jpg", SNAPSHOT), ("mp4", CLIP)] {
        let name = format!("state/evidence/{EVENT_WITH_EVIDENCE}.{extension}");
        std::fs::write(workspace.path(&name), bytes).unwrap();
    }
    let mut select = store
        .prepare("SELECT json FROM events ORDER BY number")
        .unwrap();
    let rows = select.query_map([], |row| row.get::<_, String>(0)).unwrap();
    let events = rows.map(|json| serde_json::from_str(&json.unwrap()).unwrap());
    (workspace, events.collect())
}

#[test]
fn a_store_of_format_1_opens_whole_delivers_once_and_serves_its_evidence() {
    let (mut workspace, events) = workspace();
    let receiver = Receiver::up();
    let config = format!("{KEEP_FOR_A_CENTURY}{}", receiver.sink("hook"));
    for _ in 0..2 {
        let mut daemon = workspace.start(&config);
        receiver.wait_for(&ids(&events));
        let found = search(&daemon, "");
        assert_eq!(ids(&found), ids(&events));
        let event = found.iter().find(|e| e["id"] == EVENT_WITH_EVIDENCE);
        let file = |link: &str| daemon.bytes(event.unwrap()[link].as_str().unwrap());
        assert!(file("snapshot") == SNAPSHOT && file("clip") == CLIP);
        daemon.stop();
        workspace = daemon.take_workspace();
    }
    // The last track never ended, and has no `track_uuid` by which to end it.
    assert_eq!(receiver.hook.accepted(), events);
}

#[test]
fn a_store_of_format_1_delivers_on_a_full_disk_and_is_migrated_later() {
    let (workspace, events) = workspace();
    let receiver = Receiver::up();
    let config = format!("{KEEP_FOR_A_CENTURY}{}", receiver.sink("hook"));
    let mut daemon = workspace.start_with(&config, &mut sightd_after("ulimit -S -f 0"));
    receiver.wait_for(&ids(&events));
    assert!(!daemon.log().contains("migrated"));

    limit_files(&daemon, None);
    daemon.wait_for_log(&["migrated"]);
    daemon.stop();
    let mut daemon = daemon.take_workspace().start(&config);
    assert_eq!(ids(&search(&daemon, "")), ids(&events));
    daemon.stop();
    assert_eq!(receiver.hook.accepted(), events);
}

#[test]
fn a_kill_at_any_write_of_a_migration_loses_nothing() {
    for format in [1, 2] {
        let (workspace, events) = workspace();
        let path = workspace.path("state/events.db");
        let store = || Connection::open(&path).unwrap();
        if format == 2 {
            store().execute_batch(include_str!("format-2.sql")).unwrap();
        }
        workspace.configure(KEEP_FOR_A_CENTURY);
        let mut writes = 0;
        loop {
            let mut command = workspace.command("run");
            add_faults(&workspace, &mut command);
            command.env("WRITES_BEFORE_KILL", writes.to_string());
            assert_eq!(command.output().unwrap().status.signal(), Some(9));
            let state = "SELECT user_version, integrity_check, (SELECT count(*) FROM events)
                         FROM pragma_user_version, pragma_integrity_check";
            let state = store().query_row(state, [], |row| row.try_into());
            let (found, integrity, count): (i64, String, i64) = state.unwrap();
            assert_eq!((&*integrity, count as usize), ("ok", events.len()));
            if found != format {
                assert!(found == 3 && writes > 8, "{found} after {writes} writes");
                break;
            }
            writes += 2;
        }
        let receiver = Receiver::up();
        let daemon = workspace.start(&format!("{KEEP_FOR_A_CENTURY}{}", receiver.sink("hook")));
        receiver.wait_for(&ids(&events));
        assert_eq!(receiver.hook.accepted(), events);
        let rows = counts(&daemon, "since=2027-01-01&until=2027-01-02");
        assert_eq!((sum(&rows, "in"), sum(&rows, "out")), (3, 1));
    }
}

#[test]
fn a_search_by_rule_and_direction_finds_old_and_new_events() {
    let (workspace, _) = workspace();
    clip::write_ball(&workspace.path("short.mkv"), (128, 96), 10, 15);
    let daemon = workspace.start(&format!("{KEEP_FOR_A_CENTURY}{}", camera("gate")));
    wait_until("a new stay", || {
        search(&daemon, "types=zone_left").len() > 1
    });
    assert!(daemon.reload(KEEP_FOR_A_CENTURY));
    let all = search(&daemon, "");
    for (query, field, value, is_found) in [
        ("rule=all", "zone", "all", true),
        ("rule=door", "line", "door", true),
        ("rule=door&direction=in", "direction", "in", true),
        ("direction=out", "direction", "out", false),
        ("rule=lawn", "zone", "lawn", false),
    ] {
        let expected: Vec<_> = all.iter().filter(|e| e[field] == value).cloned().collect();
        assert_eq!(expected.is_empty(), !is_found);
        assert_eq!(ids(&search(&daemon, query)), ids(&expected), "{query}");
    }
    assert_eq!(daemon.open("/api/v1/events?direction=up", "").0, 400);
}
