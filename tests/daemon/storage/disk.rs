//! A state folder that is deleted or replaced, and a disk that freezes.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::fs::{CWD, RenameFlags, renameat_with};

use super::{
    Receiver, camera, files_in, filled_store, ids, search, snapshots, start_with_faults,
    wait_for_events, workspace,
};
use crate::delivery::crash;
use crate::rig::{SINK, Workspace, stream};
use crate::support::{fails, wait_until};

fn mode(workspace: &Workspace, folder: &str) -> u32 {
    workspace
        .path(folder)
        .metadata()
        .unwrap()
        .permissions()
        .mode()
        & 0o777
}

fn exchange(one: &Path, other: &Path) {
    renameat_with(CWD, one, CWD, other, RenameFlags::EXCHANGE).unwrap();
}

#[test]
fn a_deleted_state_folder_comes_back_private_locked_and_with_its_events() {
    let receiver = Receiver::down();
    let sink = receiver.sink("hook");
    let config = camera("gate") + &sink;
    let daemon = workspace().start(&config);
    wait_until("a snapshot", || !snapshots(&daemon, "").is_empty());
    assert!(daemon.reload(&sink));
    // The rename is atomic, so the daemon cannot add a file while the folder is emptied.
    fs::rename(
        daemon.workspace.path("state"),
        daemon.workspace.path("gone"),
    )
    .unwrap();
    fs::remove_dir_all(daemon.workspace.path("gone")).unwrap();
    wait_until("the rebuild", || {
        daemon.metric("sightd_store_rebuilds_total", "replaced") == 1.0
            && daemon.log().contains("events.db was deleted or replaced")
            && daemon.log().contains("evidence was deleted or replaced")
    });

    assert!(daemon.reload(&config));
    wait_until("a new snapshot", || !snapshots(&daemon, "").is_empty());
    assert_eq!(mode(&daemon.workspace, "state"), 0o700);
    assert_eq!(mode(&daemon.workspace, "state/evidence"), 0o700);
    let refusal = fails(&mut daemon.workspace.command("run"));
    assert!(refusal.contains("another sightd is using"), "{refusal}");
    assert_eq!(search(&daemon, "types=stream_up").len(), 2);
    let stored = ids(&search(&daemon, ""));

    let workspace = crash(daemon);
    receiver.bring_up();
    let daemon = workspace.start(&sink);
    assert!(ids(&search(&daemon, "")).is_superset(&stored));
    receiver.wait_for(&stored);
}

#[test]
fn a_store_that_takes_the_place_of_the_open_one_is_set_aside() {
    let (workspace, other) = (Workspace::new("cpu"), Workspace::new("cpu"));
    let own = filled_store(&workspace, &[("gate", 50, 0)]).remove(0);
    filled_store(&other, &[("yard", 5, 0)]);
    let foreign = fs::read(other.path("state/events.db")).unwrap();
    let mut daemon = workspace.start("");
    let state = daemon.workspace.path("state");
    exchange(&state, &other.path("state"));
    daemon.stop();

    let daemon = daemon.take_workspace().start("");
    assert_eq!(ids(&search(&daemon, "")), own);
    assert_eq!(mode(&daemon.workspace, "state"), 0o700);
    assert!(fs::read(state.join("events.db.replaced-1")).unwrap() == foreign);
}

#[test]
fn a_state_folder_that_cannot_be_made_again_is_unhealthy_until_it_can() {
    let daemon = workspace().start(&stream("gate", "short.mkv"));
    wait_for_events(&daemon, 1);
    let state = daemon.workspace.path("state");
    daemon.workspace.write("file", "not a folder");
    exchange(&state, &daemon.workspace.path("file"));
    wait_until("503", || daemon.open("/healthz", "").0 == 503);
    wait_until("unstored events", || {
        daemon.metric("sightd_events_unstored_total", "") > 0.0
    });
    fs::remove_file(&state).unwrap();
    wait_until("200", || daemon.open("/healthz", "").0 == 200);
    assert!(files_in(&daemon.workspace, "state").contains(&state.join("events.db")));
}

#[test]
fn a_frozen_disk_is_reported_and_stops_no_delivery() {
    let (up, down) = (Receiver::up(), Receiver::down());
    let config = [&camera("gate"), SINK, &up.sink("up"), &down.sink("down")].concat();
    let mut daemon = start_with_faults(workspace(), &config);
    wait_for_events(&daemon, 3);
    daemon.workspace.write("frozen", "");
    wait_until("503", || daemon.open("/healthz", "").0 == 503);
    assert_eq!(daemon.series("sightd_store_up", ""), [0.0]);

    let progress = || {
        let written = daemon.messages();
        [
            up.ids().len(),
            written.iter().filter(|m| m["type"] != "frame").count(),
            daemon.metric("sightd_sink_backlog_events", "down") as usize,
        ]
    };
    let (stored, before) = (daemon.metric("sightd_events_stored_total", ""), progress());
    wait_until("delivery", || {
        let mut pairs = progress().into_iter().zip(before);
        pairs.all(|(now, before)| now >= before + 5)
    });
    wait_until("the evidence to stall", || {
        daemon.series("sightd_evidence_up", "") == [0.0]
    });
    assert_eq!(daemon.metric("sightd_events_stored_total", ""), stored);
    assert!(daemon.log().contains("the event store has not responded"));

    fs::remove_file(daemon.workspace.path("frozen")).unwrap();
    wait_until("200", || daemon.open("/healthz", "").0 == 200);
    daemon.stop();
    down.bring_up();
    let daemon = daemon.take_workspace().start(&down.sink("down"));
    assert!(ids(&search(&daemon, "")).is_superset(&up.ids()));
    down.wait_for(&up.ids());
}
