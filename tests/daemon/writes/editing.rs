//! A camera's life, two editors, and what is refused.

use std::os::unix::fs::PermissionsExt;

use super::*;
use crate::delivery::crash;
use crate::relay::ClosedPort;
use crate::rig::{SINK, stream};
use crate::support::camera::Camera;
use crate::support::messages::select;
use crate::support::{fails, succeeds, wait_until};

const NIGHT: &str = "/api/v1/alerts/night";

#[test]
fn a_camera_with_its_rules_and_alert_outlives_a_reload_a_crash_and_a_restart() {
    let camera = Camera::start(128, 96);
    let daemon = writable().start(SINK);
    create(&daemon, GATE, json!({ "url": camera.url() }));
    daemon.wait_for_frames("gate", 1);
    edit(&daemon, GATE, |keys| keys["zones"]["all"] = whole_frame()).expect(200);
    assert!(daemon.reload(SINK));
    daemon.wait_for_messages("gate", "zone_entered", 1);
    assert_eq!(select(&daemon.messages(), "gate", "stream_up").len(), 1);
    daemon.wait_for_log(&["the API changed streams.gate", "zones.all", "127.0.0.1"]);
    let alert = json!({ "zones": ["all"], "cooldown_seconds": 0, "to": ["log"] });
    create(&daemon, NIGHT, alert);
    let etag = read(&daemon, GATE).etag;

    let mut daemon = crash(daemon).start(SINK);
    daemon.wait_for_messages("gate", "alert", 1);
    assert_eq!(read(&daemon, GATE).etag, etag);
    let records = daemon.workspace.path("state/records.json");
    assert_eq!(
        records.metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );
    let report = succeeds(&mut daemon.workspace.command("check"));
    assert!(report.contains("streams: 1, alerts: 1"), "{report}");
    let export = succeeds(&mut daemon.workspace.command("export --with-passwords"));

    let refusal = delete(&daemon, GATE).expect(422).json();
    assert_eq!(refusal["errors"][0]["name"], "night");
    delete(&daemon, NIGHT).expect(204);
    delete(&daemon, GATE).expect(204);
    delete(&daemon, GATE).expect(404);
    assert!(daemon.status("gate").is_null());
    daemon.stop();
    let daemon = daemon.take_workspace().start(SINK);
    read(&daemon, GATE).expect(404);

    assert!(daemon.reload(&format!("{SINK}{export}")));
    daemon.wait_for_frames("gate", 1);
    assert_eq!(running(&daemon, "gate", "zones"), ["all"]);
    assert_eq!(read(&daemon, NIGHT).json()["info"]["defined_by"], "file");
    edit(&daemon, NIGHT, |_| {}).expect(409);
}

#[test]
fn two_editors_cannot_overwrite_each_other() {
    let (daemon, closed) = (writable().start(""), ClosedPort::new());
    let keys = json!({ "url": closed.url() });
    let created = create(&daemon, GATE, keys.clone());
    as_admin(&daemon, "PUT", GATE, &keys).expect(428);
    let only_new = format!("{}If-None-Match: *\r\n", bearer(ADMIN));
    send(daemon.port, &format!("PUT {GATE}"), &only_new, &keys).expect(412);

    let winner = race(&[daemon.port; 6], &created);
    wait_until("the winner's line", || {
        running(&daemon, "gate", "lines") == [winner.clone()]
    });
    let stale = format!("{}If-Match: {}\r\n", bearer(ADMIN), created.etag);
    send(daemon.port, &format!("DELETE {GATE}"), &stale, &Value::Null).expect(412);
    delete(&daemon, GATE).expect(204);
    put_if_match(daemon.port, GATE, &created.etag, &keys).expect(412);
    assert_ne!(create(&daemon, GATE, keys).etag, created.etag);
}

#[test]
fn a_refusal_names_the_field_and_changes_nothing() {
    let (daemon, closed) = (writable().with_ball().start(SINK), ClosedPort::new());
    let video = daemon.workspace.path("ball.mkv");
    let mut unicorns = line();
    unicorns["labels"] = json!(["unicorn"]);
    for (key, value, field) in [
        ("url", json!(video), "url"),
        ("url", json!("ball.mkv"), "url"),
        ("password_file", json!("admin.token"), "password_file"),
        ("rotate", json!(45), "rotate"),
        ("lines", json!({ "door": unicorns }), "lines.door.labels"),
    ] {
        let mut keys = json!({ "url": closed.url() });
        keys[key] = value;
        assert_eq!(
            as_admin(&daemon, "PUT", GATE, &keys).expect(422).json()["field"],
            field
        );
    }
    let keys = json!({ "url": closed.url() });
    as_admin(&daemon, "PUT", "/api/v1/streams/..%2Fgate", &keys).expect(422);
    as_admin(&daemon, "PUT", GATE, &json!([1])).expect(400);
    as_admin(&daemon, "PUT", &format!("{GATE}?dry_run=true"), &keys).expect(201);
    for (scope, status) in [("fleet", 201), ("local", 400)] {
        let path = format!("{GATE}?dry_run=true&scope={scope}");
        as_admin(&daemon, "PUT", &path, &keys).expect(status);
    }
    let refusal = as_admin(&daemon, "PUT", NIGHT, &json!({ "to": ["chat"] }));
    assert_eq!(refusal.expect(422).json()["field"], "to");
    let nothing = json!({ "streams": [], "alerts": [], "warnings": [] });
    assert_eq!(read(&daemon, "/api/v1/config").json(), nothing);

    let choices = read(&daemon, "/api/v1/choices").json();
    assert!(
        choices["labels"]
            .as_array()
            .unwrap()
            .contains(&json!("person"))
    );
    assert_eq!(
        (&choices["sinks"], &choices["detectors"][0]["name"]),
        (&json!(["log"]), &json!("motion"))
    );
}

#[test]
fn a_write_that_cannot_be_stored_is_not_applied_and_a_damaged_file_stops_the_start() {
    let config = stream("gate", "ball.mkv");
    let mut daemon = writable().with_ball().start(&config);
    let add_mask = || edit(&daemon, GATE, |keys| keys["masks"]["window"] = corner());
    let obstacle = daemon.workspace.path("state/records.json.new");
    std::fs::create_dir(&obstacle).unwrap();
    add_mask().expect(503);
    assert_eq!(read(&daemon, GATE).json()["masks"], Value::Null);
    std::fs::remove_dir(obstacle).unwrap();
    add_mask().expect(200);

    let records = daemon.workspace.path("state/records.json");
    let whole = std::fs::read(&records).unwrap();
    std::fs::remove_file(&records).unwrap();
    wait_until("the file to come back", || records.exists());
    daemon.stop();
    std::fs::write(&records, &whole[..whole.len() / 2]).unwrap();
    for command in ["check", "run"] {
        let error = fails(&mut daemon.workspace.command(command));
        assert!(
            error.contains("records.json") && error.contains("damaged"),
            "{error}"
        );
    }
}
