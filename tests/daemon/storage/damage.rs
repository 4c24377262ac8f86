//! Zeroed pages in events.db.

use std::fs::OpenOptions;
use std::os::unix::fs::FileExt;

use rusqlite::Connection;

use super::{Receiver, camera, files_in, filled_store, ids, search, wait_for_events, workspace};
use crate::delivery::crash;
use crate::rig::{Daemon, Workspace};
use crate::support::wait_until;

const PAGE: usize = 4096;

/// Zeroes one page, chosen from SQLite's `dbstat`. Returns how many events were on it.
fn zero_page(workspace: &Workspace, choice: &str) -> usize {
    let store = Connection::open(workspace.path("state/events.db")).unwrap();
    let select = format!(
        "SELECT pageno, ncell * (name = 'events' AND pagetype = 'leaf') FROM dbstat WHERE {choice}"
    );
    let (page, events): (u32, u32) = store.query_row(&select, [], |row| row.try_into()).unwrap();
    drop(store);
    let path = workspace.path("state/events.db");
    let file = OpenOptions::new().write(true).open(path).unwrap();
    file.write_all_at(&[0; PAGE], u64::from(page - 1) * PAGE as u64)
        .unwrap();
    events as usize
}

fn identity(workspace: &Workspace) -> String {
    let store = Connection::open(workspace.path("state/events.db")).unwrap();
    let identity = store.query_row("SELECT value FROM identity", [], |row| row.get(0));
    identity.unwrap()
}

#[track_caller]
fn wait_for_rebuild(daemon: &Daemon) {
    wait_until("the rebuild", || {
        daemon.metric("sightd_store_rebuilds_total", "damaged") == 1.0
            && daemon.log().contains("is damaged")
    });
}

#[test]
fn whichever_page_is_zeroed_all_other_events_are_delivered_and_found() {
    for choice in [
        "name = 'events' AND path = '/003/'",
        "name = 'events' AND path = '/000/'",
        "name = 'events' ORDER BY path DESC",
        "name = 'events' AND path = '/'",
        "name = 'events_by_topic'",
        "name = 'topics'",
        "name = 'places'",
        "pageno = 1",
    ] {
        let (workspace, receiver) = (Workspace::new("cpu"), Receiver::up());
        filled_store(&workspace, &[("gate", 150, 0)]);
        let before = identity(&workspace);
        let left = 150 - zero_page(&workspace, choice);
        let damaged = std::fs::read(workspace.path("state/events.db")).unwrap();

        let mut daemon = workspace.start(&receiver.sink("hook"));
        let found = ids(&search(&daemon, ""));
        assert_eq!(found.len(), left, "{choice}");
        receiver.wait_for(&found);
        wait_for_rebuild(&daemon);
        daemon.stop();
        assert!(!daemon.log().contains("cannot deliver"), "{choice}");
        assert_eq!(receiver.hook.accepted().len(), left, "{choice}");
        assert_eq!(identity(&daemon.workspace), before, "{choice}");
        let set_aside = std::fs::read(daemon.workspace.path("state/events.db.damaged-1")).unwrap();
        assert!(set_aside == damaged, "{choice}");
    }
}

#[test]
fn damage_that_the_writer_retention_or_a_sink_meets_first_is_repaired() {
    let receiver = Receiver::up();
    for (choice, config) in [
        ("name = 'events_by_topic'", camera("gate")),
        ("name = 'events' AND path = '/000/'", String::new()),
        ("name = 'events' AND path = '/003/'", receiver.sink("hook")),
    ] {
        let workspace = workspace();
        filled_store(&workspace, &[("gate", 150, 0)]);
        // So that the migration, which reads every event, is over.
        let mut daemon = workspace.start("");
        daemon.stop();
        let left = 150 - zero_page(&daemon.workspace, choice);
        let daemon = daemon.take_workspace().start(&config);
        wait_for_rebuild(&daemon);
        assert!(search(&daemon, "").len() >= left);
        assert_eq!(daemon.metric("sightd_events_unstored_total", ""), 0.0);
        wait_until("the backlog", || {
            daemon.metric("sightd_sink_backlog_events", "") == 0.0
        });
    }
    assert!(receiver.ids().len() > 120);
}

#[test]
fn events_in_the_wal_are_carried_over_and_only_two_damaged_files_are_kept() {
    let receiver = Receiver::down();
    let sink = receiver.sink("hook");
    let mut daemon = workspace().start(&(camera("gate") + &sink));
    wait_for_events(&daemon, 3);
    let stored = ids(&search(&daemon, ""));
    let mut workspace = crash(daemon);
    // The identity is written once, before the WAL exists, so no frame of the WAL hides this.
    let path = workspace.path("state/events.db");
    let file = OpenOptions::new().write(true).open(path).unwrap();
    file.write_all_at(&[0; PAGE], 2 * PAGE as u64).unwrap();
    let wal = std::fs::read(workspace.path("state/events.db-wal")).unwrap();

    receiver.bring_up();
    for round in 0..3 {
        daemon = workspace.start(&sink);
        wait_for_rebuild(&daemon);
        receiver.wait_for(&stored);
        assert!(ids(&search(&daemon, "")).is_superset(&stored));
        daemon.stop();
        workspace = daemon.take_workspace();
        if round == 0 {
            assert!(std::fs::read(workspace.path("state/events.db.damaged-1-wal")).unwrap() == wal);
        }
        zero_page(&workspace, "pageno = 1");
    }
    assert_eq!(receiver.hook.accepted().len(), receiver.ids().len());
    let mut set_aside = files_in(&workspace, "state");
    set_aside.retain(|path| {
        let extension = path.extension().unwrap_or_default().to_string_lossy();
        extension.starts_with("damaged") && !extension.ends_with("-wal")
    });
    assert_eq!(set_aside.len(), 2, "{set_aside:?}");
}
