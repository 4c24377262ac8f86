//! The search store after a crash, damage, a new mask and a full disk.

use std::fs;

use rustix::fs::{FallocateFlags, fallocate, statvfs};

use super::*;
use crate::delivery::crash;
use crate::support::sightd_under;

const ALL: &str = "text=red&limit=200";

#[test]
#[ignore = "needs ONNX Runtime"]
fn tracks_survive_a_crash_and_their_numbers_repeat_but_not_their_links() {
    let (workspace, streams, search) = site();
    let config = streams + &search;
    let daemon = workspace.start(&config);
    wait_for_tracks(&daemon, "red", 1);
    let before = find(&daemon, ALL);

    let daemon = crash(daemon).start(&config);
    wait_until_ready(&daemon);
    assert!(uuids(&find(&daemon, ALL)).is_superset(&uuids(&before)));
    decode(&daemon.bytes(text(&before[0], "thumbnail")));
    let twins = wait_for("a number that repeats", || {
        let mut twins = find(&daemon, "text=red&stream=red&limit=200");
        twins.retain(|one| one["track"] == before[0]["track"]);
        (twins.len() == 2).then_some(twins)
    });
    for twin in twins {
        let page = get(&daemon, text(&twin, "events"));
        assert_eq!(uuids(page["events"].as_array().unwrap()), uuids(&[twin]));
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_damaged_or_unusable_store_stops_neither_the_daemon_nor_its_events() {
    let (workspace, streams, search) = site();
    let config = streams + &search;
    workspace.write("state/search", "a file in the folder's place");
    let mut daemon = workspace.start(&config);
    daemon.wait_for_log(&["cannot use the search store"]);
    assert_refused(&daemon, "text=red", 503, "cannot use the search store");
    assert_eq!(daemon.metric("sightd_search_up", ""), 0.0);
    daemon.wait_for_more("sightd_search_embeddings_dropped_total", "store_failed", 1);
    daemon.get("/healthz");
    let events = get(&daemon, "/api/v1/events?types=track_started")["events"].clone();
    daemon.stop();

    let workspace = daemon.take_workspace();
    fs::remove_file(workspace.path("state/search")).unwrap();
    workspace.write("state/search/tracks.db", &"garbage".repeat(9000));
    let daemon = workspace.start(&config);
    wait_for_tracks(&daemon, "red", 1);
    assert_eq!(daemon.metric("sightd_search_rebuilds_total", ""), 1.0);
    assert_eq!(daemon.metric("sightd_store_rebuilds_total", ""), 0.0);
    daemon.get(&format!("/api/v1/events/{}", text(&events[0], "id")));
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_new_mask_removes_the_tracks_that_it_would_have_hidden() {
    let (workspace, streams, search) = site();
    let daemon = workspace.start(&(streams.clone() + &search));
    wait_for_tracks(&daemon, "red", 1);
    wait_for_tracks(&daemon, "blue", 1);
    let [red, blue] = ["red", "blue"].map(|name| find(&daemon, &format!("text=red&stream={name}")));

    let masks = "[streams.red.masks.path]\npoints = [[0, 0.4], [1, 0.4], [1, 1], [0, 1]]\n\
                 [streams.blue.masks.sky]\npoints = [[0, 0], [1, 0], [1, 0.1], [0, 0.1]]\n";
    assert!(daemon.reload(&format!("{streams}{masks}{search}")));
    assert_eq!(daemon.open(text(&red[0], "thumbnail"), "").0, 404);
    daemon.bytes(text(&blue[0], "thumbnail"));
    wait_for_tracks(&daemon, "blue", blue.len() + 1);
    assert!(find(&daemon, "text=red&stream=red").is_empty());
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_mask_on_a_stream_with_an_error_hides_its_tracks() {
    let (workspace, streams, search) = site();
    let mut daemon = workspace.start(&(streams + &search));
    wait_for_tracks(&daemon, "red", 1);
    wait_for_tracks(&daemon, "blue", 1);
    let red = find(&daemon, "text=red&stream=red");
    daemon.stop();

    let broken = ["red", "blue"].map(|name| stream(name, "gopher://camera.example"));
    let mask = "[streams.red.masks.path]\npoints = [[0, 0.4], [1, 0.4], [1, 1], [0, 1]]\n";
    let config = broken.concat() + mask + &search;
    let daemon = daemon.take_workspace().start(&config);
    wait_for_tracks(&daemon, "blue", 1);
    assert!(find(&daemon, "text=red&stream=red").is_empty());
    assert_eq!(daemon.open(text(&red[0], "thumbnail"), "").0, 404);
}

#[test]
#[ignore = "needs ONNX Runtime and root"]
fn search_gives_up_its_space_before_the_disk_is_full() {
    let (workspace, streams, search) = site();
    let state = workspace.path("state");
    fs::create_dir(&state).unwrap();
    let script = "mount -t tmpfs -o size=200m tmpfs \"$STATE\" && exec \"$0\" \"$@\"";
    let mut command = sightd_under(
        "unshare",
        &["--map-root-user", "--mount", "sh", "-c", script],
    );
    let daemon = workspace.start_with(&(streams + &search), command.env("STATE", &state));
    wait_for_tracks(&daemon, "red", 1);

    // The disk is mounted only in the daemon's namespace. Search leaves a tenth of it free.
    let filler = format!(
        "/proc/{}/root{}/filler",
        daemon.pid().as_raw_nonzero(),
        state.display()
    );
    let file = fs::File::create(&filler).unwrap();
    let disk = statvfs(&filler).unwrap();
    let bytes = disk.f_bavail * disk.f_frsize - 12_000_000;
    fallocate(&file, FallocateFlags::empty(), 0, bytes).unwrap();
    wait_until("the eviction", || find(&daemon, ALL).is_empty());
    daemon.wait_for_log(&["the disk is nearly full"]);
    daemon.wait_for_more("sightd_events_stored_total", "", 2);
    assert_eq!(daemon.metric("sightd_events_unstored_total", ""), 0.0);

    file.set_len(0).unwrap();
    wait_for_tracks(&daemon, "red", 1);
}
