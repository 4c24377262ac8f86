//! A system clock that jumps.

use super::{
    DAY, Receiver, camera, files_in, filled_store, ids, search, snapshots, start_with_faults,
    wait_for_events, workspace,
};
use crate::rig::{Daemon, Workspace};
use crate::support::wait_until;

fn set_clock(workspace: &Workspace, days_ahead: i64) {
    std::os::unix::fs::symlink((days_ahead * DAY).to_string(), workspace.path("clock.new"))
        .unwrap();
    std::fs::rename(workspace.path("clock.new"), workspace.path("clock")).unwrap();
}

/// Retention runs after each event and each file that is saved.
fn wait_for_retention(daemon: &Daemon) {
    let saved = || daemon.metric("sightd_evidence_saved_total", "");
    let before = saved();
    wait_until("more snapshots", || saved() >= before + 2.0);
}

#[test]
fn no_jump_removes_events_or_evidence_while_running_or_across_a_restart() {
    let receiver = Receiver::down();
    let config = camera("gate") + &receiver.sink("hook");
    let mut daemon = start_with_faults(workspace(), &config);
    let mut events = ids(&[]);
    let mut pictures = Vec::new();
    wait_for_retention(&daemon);
    for (days_ahead, restarts) in [
        (400, false),
        (-400, false),
        (400, true),
        (-400, true),
        (0, true),
    ] {
        events.extend(ids(&search(&daemon, "")));
        pictures.extend(snapshots(&daemon, ""));
        if restarts {
            daemon.stop();
            set_clock(&daemon.workspace, days_ahead);
            daemon = start_with_faults(daemon.take_workspace(), &config);
        } else {
            set_clock(&daemon.workspace, days_ahead);
        }
        wait_for_retention(&daemon);
        assert!(
            ids(&search(&daemon, "")).is_superset(&events),
            "{days_ahead}"
        );
        for picture in &pictures {
            assert!(!daemon.bytes(picture).is_empty());
        }
    }
    receiver.bring_up();
    receiver.wait_for(&events);
}

#[test]
fn what_was_stored_while_the_clock_was_ahead_still_expires() {
    let workspace = workspace();
    set_clock(&workspace, 400);
    let mut daemon = start_with_faults(workspace, &camera("gate"));
    wait_for_events(&daemon, 3);
    wait_until("a snapshot", || !snapshots(&daemon, "").is_empty());
    daemon.stop();

    let nine_seconds = "[storage]\nevents_days = 0.0001\nevidence_days = 0.0001\n";
    let daemon = daemon.take_workspace().start(nine_seconds);
    wait_until("the events to expire", || search(&daemon, "").is_empty());
    wait_until("the evidence to expire", || {
        files_in(&daemon.workspace, "state/evidence").is_empty()
    });
}

#[test]
fn events_from_the_future_do_not_keep_later_ones_from_expiring() {
    let workspace = Workspace::new("cpu");
    let groups = [("gate", 20, -400), ("gate", 20, 40), ("gate", 20, 1)];
    let recent = filled_store(&workspace, &groups).remove(2);
    let daemon = workspace.start("");
    wait_until("the expiry", || ids(&search(&daemon, "")) == recent);
}
