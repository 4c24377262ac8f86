//! The size limits, with a busy camera and a quiet one.

use std::fs::OpenOptions;

use super::{camera, filled_store, ids, search, snapshots, workspace};
use crate::rig::Workspace;
use crate::support::wait_until;

#[test]
fn the_stream_with_the_most_events_loses_its_oldest() {
    let workspace = Workspace::new("cpu");
    let groups = [("quiet", 100, 3), ("busy", 7000, 2), ("busy", 1000, 1)];
    let groups = filled_store(&workspace, &groups);
    let daemon = workspace.start("[storage]\nevents_megabytes = 1\n");
    wait_until("the store to shrink", || {
        (1.0..=1e6).contains(&daemon.metric("sightd_store_bytes", ""))
    });
    assert_eq!(ids(&search(&daemon, "stream=quiet")), groups[0]);
    assert_eq!(ids(&search(&daemon, "stream=busy")), groups[2]);
    let evicted = daemon.metric("sightd_events_evicted_total", "");
    assert!((3000.0..6000.0).contains(&evicted), "{evicted}");
}

#[test]
fn the_stream_with_the_most_evidence_loses_its_oldest() {
    let mut daemon = workspace().start(&camera("quiet"));
    wait_until("a snapshot", || !snapshots(&daemon, "").is_empty());
    assert!(daemon.reload(&camera("busy")));
    wait_until("more", || snapshots(&daemon, "stream=busy").len() >= 2);
    let quiet = snapshots(&daemon, "stream=quiet");
    let busy = snapshots(&daemon, "stream=busy");
    daemon.stop();
    for link in [&busy[0], &busy[busy.len() - 1]] {
        let id = link.split('/').nth(4).unwrap();
        let path = daemon.workspace.path(&format!("state/evidence/{id}.jpg"));
        let file = OpenOptions::new().write(true).open(path).unwrap();
        let modified = file.metadata().unwrap().modified().unwrap();
        file.set_len(600_000).unwrap();
        file.set_modified(modified).unwrap();
    }

    let workspace = daemon.take_workspace();
    let daemon = workspace.start("[storage]\nevidence_megabytes = 1\n");
    wait_until("the evidence to shrink", || {
        (1.0..=1e6).contains(&daemon.metric("sightd_evidence_bytes", ""))
    });
    let left = snapshots(&daemon, "");
    assert!(quiet.iter().all(|link| left.contains(link)));
    assert!(left.contains(&busy[0]));
    assert!(daemon.metric("sightd_evidence_evicted_total", "snapshot") >= 1.0);
}
