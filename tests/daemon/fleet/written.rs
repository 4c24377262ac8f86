//! What is written through one node's API, on the other nodes and in NATS.

use serde_json::json;

use super::*;
use crate::delivery::crash;
use crate::support::camera::Camera;
use crate::support::sightd;
use crate::writes::{GATE, as_admin, corner, create, delete, edit, race, read, running, writable};

const SECRET: &str = "the-secret-that-the-nodes-of-this-fleet-share";
const SECRET_FILE: &str = "secret_file = 'fleet.secret'";

fn workspace(secret: &str) -> Workspace {
    let workspace = writable();
    workspace.write("fleet.secret", secret);
    workspace
}

#[track_caller]
fn wait_for_status(node: &Daemon, path: &str, status: u16) {
    wait_until(&format!("{status} for {path}"), || {
        read(node, path).status == status
    });
}

fn shared_value(nats: &Broker) -> Option<Vec<u8>> {
    nats.with_jetstream(async |jetstream| {
        let bucket = jetstream.get_key_value("sightd").await.ok()?;
        Some(bucket.get("config").await.ok()??.to_vec())
    })
}

#[test]
fn a_camera_added_on_one_node_is_known_to_all_and_sealed_in_nats() {
    let (mut nats, camera) = (Broker::nats(false), Camera::start(64, 48));
    let fleet = FleetConfig::new(&[&nats], 0);
    let config =
        |node, capacity| fleet.config(node, &format!("{SECRET_FILE}\ncapacity = {capacity}"));
    let a = workspace(SECRET).start(&config("a", 0));
    let keys =
        json!({ "url": camera.url(), "username": "of-the-camera", "password": "Xv3planted" });
    let created = create(&a, GATE, keys);
    let mut alone = workspace(SECRET).start("");
    let own = json!({ "url": "rtsp://own.example", "enabled": false });
    create(&alone, "/api/v1/streams/own", own.clone());
    create(&alone, GATE, own);
    edit(&alone, GATE, |keys| keys["priority"] = json!(2)).expect(200);
    alone.stop();
    let b = alone.take_workspace().start(&config("b", 1));
    b.wait_for_log(&["the fleet's streams.gate replaces"]);
    wait_for_status(&a, "/api/v1/streams/own", 200);
    wait_for_split([&a, &b], [0, 1]);

    let winner = race(&[a.port, b.port, a.port, b.port], &created);
    wait_until("the winner's line", || {
        running(&b, "gate", "lines") == [winner.clone()]
    });
    let night = "/api/v1/alerts/night";
    create(&b, night, json!({ "to": ["log"] }));
    wait_for_status(&a, night, 200);
    let readable = nats.stored() + &String::from_utf8_lossy(&shared_value(&nats).unwrap());
    for text in ["Xv3planted", "of-the-camera", "rtsp:", "/video", SECRET] {
        assert!(!readable.contains(text), "{text}");
    }

    wait_until("the saved lease", || {
        b.workspace.path("state/leases.json").exists()
    });
    nats.stop();
    let b = crash(b).start(&config("b", 1));
    b.wait_for_frames("gate", 1);
    assert_eq!(running(&b, "gate", "lines"), [winner]);
    delete(&a, night).expect(503);

    nats.lose_all_data();
    nats.start();
    wait_for("the records to be in NATS again", || shared_value(&nats));
    let stale = crash(b);
    wait_until("the deletion", || delete(&a, night).status != 503);
    let b = stale.start(&config("b", 1));
    wait_for_status(&b, night, 404);
    assert_eq!(read(&b, GATE).expect(200).etag, read(&a, GATE).etag);
}

#[test]
fn a_node_without_the_secret_says_so_and_takes_no_masked_camera() {
    let nats = Broker::nats(false);
    let fleet = FleetConfig::new(&[&nats], 2);
    let keyless = writable().start(&fleet.config("keyless", ""));
    wait_for_split([&keyless], [2]);
    let refusal = as_admin(&keyless, "PUT", "/api/v1/alerts/night", &json!({}));
    assert!(refusal.expect(503).text.contains("secret_file"));

    let a = workspace(SECRET).start(&fleet.config("a", &format!("{SECRET_FILE}\ncapacity = 0")));
    edit(&a, "/api/v1/streams/c0", |keys| {
        keys["masks"]["window"] = corner()
    })
    .expect(200);
    keyless.wait_for_log(&["WARN", "has no `secret_file`"]);
    wait_until("the masked camera to stop", || {
        watched(&keyless) == ["c1".to_owned()].into()
    });

    let wrong = workspace(&SECRET.to_uppercase()).start(&fleet.config("wrong", SECRET_FILE));
    let cause = "is not the one that sealed them";
    assert!(api(&wrong, "fleet")["warnings"].to_string().contains(cause));
    assert!(fails(&mut wrong.workspace.command("check")).contains(cause));
    let refusal = edit(&wrong, "/api/v1/streams/c1", |keys| {
        keys["priority"] = json!(2)
    });
    assert!(refusal.expect(503).text.contains(cause));

    assert!(a.reload(&fleet.config("a", SECRET_FILE)));
    wait_until("the mask", || running(&a, "c0", "masks") == ["window"]);
}

#[test]
fn a_server_with_a_stored_mask_joins_no_fleet_without_a_secret() {
    let (nats, closed) = (Broker::nats(false), crate::relay::ClosedPort::new());
    let mut alone = writable().start("");
    let keys = json!({ "url": closed.url(), "masks": { "window": corner() } });
    create(&alone, GATE, keys);
    alone.stop();
    let workspace = alone.take_workspace();
    workspace.configure(&FleetConfig::new(&[&nats], 0).config("a", ""));
    for command in ["check", "run"] {
        let error = fails(&mut workspace.command(command));
        assert!(error.contains("the same `secret_file`"), "{error}");
    }
}

#[test]
fn a_model_that_only_a_record_names_does_not_stop_a_nodes_start() {
    let nats = Broker::nats(false);
    let (fleet, workspace) = (FleetConfig::new(&[&nats], 1), workspace(SECRET));
    let keys = json!({ "url": "rtsp://gate.example", "detect": ["car"] });
    let gate = json!({ "version": 1, "id": uuid::Uuid::nil(), "keys": keys });
    let records = json!({ "format": 1, "streams": { "gate": gate }, "alerts": {} });
    std::fs::create_dir_all(workspace.path("state")).unwrap();
    workspace.write("state/records.json", &records.to_string());
    let (mut command, hub) = (sightd(), crate::relay::ClosedPort::new());
    command
        .env("HF_HUB_CACHE", workspace.path("hub"))
        .env("HF_ENDPOINT", hub.url().replace("rtsp:", "http:"))
        .env("NO_PROXY", "127.0.0.1")
        .env_remove("HF_HUB_OFFLINE");
    let a = workspace.start_with(&fleet.config("a", SECRET_FILE), &mut command);
    wait_for_split([&a], [1]);
    a.wait_for_log(&["gate", "down", "cannot use the model", "will retry"]);
    delete(&a, GATE).expect(204);
}
