//! What the API has stored, while the config files change around it.

use super::*;
use crate::masks::{assert_scene, write_scene};
use crate::relay::ClosedPort;
use crate::rig::{SINK, stream};
use crate::support::{cascade, fails, wait_until};

#[track_caller]
fn assert_live(daemon: &Daemon, name: &str, is_masked: bool) {
    daemon.wait_for_frames(name, 2);
    let jpeg = daemon.bytes(&format!("/api/v1/streams/{name}/snapshot.jpg"));
    let picture = image::load_from_memory(&jpeg).unwrap().to_rgb8();
    assert_scene(&[picture], (128, 96), is_masked);
}

#[test]
fn a_files_camera_takes_rules_and_a_mask_which_follows_it_to_a_new_name() {
    let workspace = writable();
    write_scene(&workspace.path("scene.mkv"), "null");
    let file = |name| stream(name, "scene.mkv") + "lines.door.points = [[0.1, 0], [0.1, 1]]\n";
    let mut daemon = workspace.start(&file("gate"));
    assert_live(&daemon, "gate", false);
    delete(&daemon, GATE).expect(409);

    // An edit of the file that has not been reloaded stays out of a write.
    daemon.workspace.configure("not TOML");
    let text = || std::fs::read_to_string(daemon.workspace.path("sightd.toml")).unwrap();
    let before = text();
    let keys = json!({ "lines": { "exit": line() }, "masks": { "window": corner() } });
    as_admin(&daemon, "PUT", GATE, &keys).expect(428);
    put_if_match(daemon.port, GATE, &read(&daemon, GATE).etag, &keys).expect(200);
    assert_live(&daemon, "gate", true);
    assert_eq!(running(&daemon, "gate", "lines"), ["door", "exit"]);
    assert_eq!(text(), before);

    assert!(daemon.reload(&file("entrance")));
    assert_live(&daemon, "entrance", true);
    daemon.stop();
    let daemon = daemon.take_workspace().start(&file("entrance"));
    assert_live(&daemon, "entrance", true);
    daemon.wait_for_log(&["WARN", "masks stored for `gate`"]);

    std::fs::copy(
        daemon.workspace.path("scene.mkv"),
        daemon.workspace.path("other.mkv"),
    )
    .unwrap();
    assert!(daemon.reload(&(file("entrance") + &stream("gate", "other.mkv"))));
    assert_live(&daemon, "entrance", true);

    assert!(daemon.reload(&file("gate")));
    assert_eq!(running(&daemon, "gate", "lines"), ["door", "exit"]);
    delete(&daemon, GATE).expect(204);
    daemon.wait_for_log(&["WARN", "removed a privacy mask"]);
    wait_until("the file's line alone", || {
        running(&daemon, "gate", "lines") == ["door"]
    });
}

#[test]
fn a_record_that_names_what_the_files_have_dropped_stops_a_reload_but_not_the_start() {
    let (closed, yard) = (ClosedPort::new(), stream("yard", "ball.mkv"));
    let whole = format!("{SINK}[detectors.slow]\nkind = 'motion'\n{yard}");
    let mut daemon = writable().with_ball().start(&whole);
    create(
        &daemon,
        GATE,
        json!({ "url": closed.url(), "detectors": ["slow"] }),
    );
    create(&daemon, "/api/v1/alerts/night", json!({ "to": ["log"] }));
    assert!(!daemon.reload(&yard));
    daemon.wait_for_log(&["the API: streams.gate.detectors", "`slow`"]);
    edit(&daemon, GATE, |keys| keys["priority"] = json!(2)).expect(200);
    assert_eq!(
        daemon.metric("sightd_config_last_reload_successful", ""),
        0.0
    );
    daemon.stop();

    let daemon = daemon.take_workspace().start(&yard);
    daemon.wait_for_frames("yard", 1);
    daemon.wait_for_log(&["the API: alerts.night.to", "unknown sink `log`"]);
    wait_until("the cause", || daemon.status("gate")["cause"] == "config");
    let names = read(&daemon, "/api/v1/config").json();
    assert!(
        names["streams"][0]["problem"].is_string() && names["alerts"][0]["problem"].is_string()
    );
    let report = fails(&mut daemon.workspace.command("check"));
    assert!(
        report.contains("streams.gate") && report.contains("alerts.night"),
        "{report}"
    );

    // What is broken already blocks neither a reload nor another write.
    assert!(daemon.reload(&yard));
    edit(&daemon, "/api/v1/streams/yard", |keys| {
        keys["priority"] = json!(2)
    })
    .expect(200);
    edit(&daemon, GATE, |_| {}).expect(422);
    let alert = json!({ "streams": ["yard"], "zones": ["none"] });
    as_admin(&daemon, "PUT", "/api/v1/alerts/day", &alert).expect(422);
    edit(&daemon, GATE, |keys| keys["detectors"] = Value::Null).expect(200);
    wait_until("a connection", || {
        daemon.status("gate")["cause"] == "unreachable"
    });
}

#[test]
fn a_write_chooses_a_detector_and_leaves_its_model_as_it_was_loaded() {
    let workspace = writable().with_ball();
    workspace.write("model.xml", &cascade::finding_everything());
    let own =
        "[detectors.own]\nkind = 'cascade'\nmodel = 'model.xml'\nmin_size = 60\nlabel = 'thing'\n";
    let daemon = workspace.start(&format!("{SINK}{own}{}", stream("gate", "ball.mkv")));
    std::fs::remove_file(daemon.workspace.path("model.xml")).unwrap();
    edit(&daemon, GATE, |keys| keys["detectors"] = json!(["own"])).expect(200);
    wait_until("the cascade's object", || {
        daemon.messages().iter().any(|one| one["label"] == "thing")
    });
}
