//! A backlog, and the sink that owns it.

use super::{Receiver, filled_store, ids, search};
use crate::rig::{Daemon, Workspace};
use crate::support::wait_until;

/// A daemon whose sink `hook` has a backlog of 30 events for `receiver`.
fn with_backlog(receiver: &Receiver) -> Daemon {
    let workspace = Workspace::new("cpu");
    filled_store(&workspace, &[("gate", 30, 0)]);
    workspace.start(&receiver.sink("hook"))
}

#[test]
fn a_renamed_sink_keeps_its_backlog_over_a_reload_and_a_restart() {
    let (receiver, other) = (Receiver::down(), Receiver::up());
    let mut daemon = with_backlog(&receiver);
    // The old name now means another destination, which gets nothing of the backlog.
    assert!(daemon.reload(&(receiver.sink("second") + &other.sink("hook"))));
    assert_eq!(daemon.metric("sightd_sink_backlog_events", "second"), 30.0);
    daemon.stop();

    receiver.bring_up();
    let daemon = daemon.take_workspace().start(&receiver.sink("third"));
    receiver.wait_for(&ids(&search(&daemon, "")));
    assert_eq!(daemon.metric("sightd_sink_orphaned_events", ""), 0.0);
    assert!(other.hook.posts().is_empty());
}

#[test]
fn a_backlog_without_a_sink_is_named_and_waits_for_its_own() {
    let (receiver, other) = (Receiver::down(), Receiver::up());
    let mut daemon = with_backlog(&receiver);
    let orphaned = |daemon: &Daemon| daemon.metric("sightd_sink_orphaned_events", "hook");
    let is_named = |daemon: &Daemon| {
        orphaned(daemon) == 30.0 && daemon.log().contains("`hook` is not in the config")
    };
    assert!(daemon.reload(&other.sink("other")));
    wait_until("the report", || is_named(&daemon));
    daemon.stop();
    let daemon = daemon.take_workspace().start(&other.sink("other"));
    wait_until("the report after a restart", || is_named(&daemon));

    receiver.bring_up();
    assert!(daemon.reload(&(other.sink("other") + &receiver.sink("back"))));
    receiver.wait_for(&ids(&search(&daemon, "")));
    assert_eq!(orphaned(&daemon), 0.0);
    assert!(other.hook.posts().is_empty());
}

#[test]
fn another_path_on_the_same_server_is_another_destination() {
    let receiver = Receiver::down();
    let daemon = with_backlog(&receiver);
    assert!(daemon.reload(&receiver.sink("other").replace("/'", "/other'")));
    assert_eq!(daemon.series("sightd_sink_backlog_events", "other"), [0.0]);
    wait_until("the report", || {
        daemon.metric("sightd_sink_orphaned_events", "hook") == 30.0
    });
}
