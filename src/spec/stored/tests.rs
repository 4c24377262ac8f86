use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::source::Source;
use crate::spec::tests::folder;
use crate::spec::{Config, FileConfig, SecretFiles};

const GATE: &str = "[streams.gate]\nurl = 'rtsp://gate.example/sub'\n";
const LINE: &str = "points = [[0.1, 0], [0.1, 1]]";

fn load(text: &str, records: &Arc<Records>) -> Config {
    let folder = folder(&[("main.toml", text)]);
    let files = FileConfig::load(&folder.path().join("main.toml"), SecretFiles::Read);
    files.unwrap().with_records(records.clone())
}

fn config(text: &str) -> Config {
    load(text, &Arc::default())
}

fn keys(value: Value) -> Keys {
    serde_json::from_value(value).unwrap()
}

/// The new config, or the field of the first error. Null deletes.
fn write(config: &Config, section: Section, name: &str, value: Value) -> Result<Config, String> {
    let edit = Edit::One {
        section,
        name: name.into(),
        keys: (!value.is_null()).then(|| keys(value)),
        precondition: Precondition {
            if_match: config.etag(section, name).map(|etag| vec![etag]),
            if_none_match: None,
        },
    };
    match config.edited(&edit) {
        Ok(edited) => Ok(edited.config),
        Err(EditError::Invalid(errors)) => Err(errors[0].field().join(".")),
        Err(other) => panic!("{other:?}"),
    }
}

fn put(config: &Config, value: Value) -> Result<Config, String> {
    write(config, Section::Streams, "gate", value)
}

fn get(config: &Config) -> Value {
    json!(config.view(Section::Streams, "gate").unwrap())
}

fn mask(x: f32) -> Value {
    json!({ "points": [[x, 0.0], [1.0, 0.0], [1.0, 1.0]] })
}

fn masks(config: &Config, stream: &str) -> Vec<String> {
    let masks = config.streams[stream].analysis.picture.masks.iter();
    masks.map(|mask| mask.name.clone()).collect()
}

/// The password that each of the stream's URLs gets.
fn passwords(config: &Config) -> Vec<Option<String>> {
    let sources = config.streams["gate"].sources();
    let secrets = sources.map(|settings| match &settings.source {
        Source::Camera(url) => settings.password.clone().or(url.password.clone()),
        Source::File(_) => None,
    });
    secrets
        .map(|secret| Some(secret?.expose().to_owned()))
        .collect()
}

#[test]
fn a_stored_password_goes_only_to_its_address() {
    let empty = config("[defaults]\nusername = 'all'\npassword = 'of-defaults'");
    let kept = || Some("of-gate".to_owned());
    for stored in [
        json!({ "url": "rtsp://viewer:of-gate@gate.example/sub" }),
        json!({ "url": "rtsp://gate.example/sub", "username": "viewer", "password": "of-gate" }),
    ] {
        let stored = put(&empty, stored).unwrap();
        for (body, expected) in [
            (get(&stored), kept()),
            (json!({}), kept()),
            (json!({ "url": "RTSP://gate.example:554/sub" }), kept()),
            (
                json!({ "password": "another-one" }),
                Some("another-one".into()),
            ),
            (json!({ "password": "" }), None),
            (json!({ "url": "rtsp://other.example/sub" }), None),
            (json!({ "url": "rtsp://gate.example:555/sub" }), None),
            (json!({ "url": "http://gate.example:554/sub" }), None),
            (json!({ "url": "rtsp://gate.example/other" }), None),
            (
                json!({ "url": "rtsp://gate.example@other.example/sub" }),
                None,
            ),
        ] {
            assert_eq!(
                passwords(&put(&stored, body.clone()).unwrap()),
                [expected],
                "{body}"
            );
        }
        let moved = json!({ "url": "rtsp://other.example/***" });
        assert_eq!(put(&stored, moved).unwrap_err(), "url");
        let trusted = json!({ "tls_fingerprint": "ab".repeat(32) });
        assert_eq!(put(&stored, trusted).unwrap_err(), "password");
        match put(
            &stored,
            json!({ "evidence_url": "rtsp://other.example/main" }),
        ) {
            Ok(config) => assert_eq!(passwords(&config), [kept(), None]),
            Err(field) => assert_eq!(field, "password"),
        }
    }
    let both =
        json!({ "url": "rtsp://gate.example/sub", "evidence_url": "rtsp://gate.example/main" });
    assert_eq!(passwords(&put(&empty, both).unwrap()), [None, None]);
}

#[test]
fn a_username_that_is_left_out_stays_with_its_password() {
    let camera = json!({ "url": "rtsp://gate.example", "username": "viewer", "password": "one" });
    let stored = put(&config(""), camera).unwrap();
    for (body, username) in [
        (json!({}), json!("viewer")),
        (json!({ "password": "two" }), json!("viewer")),
        (json!({ "username": "other" }), json!("other")),
        (json!({ "password": "" }), Value::Null),
        (json!({ "url": "rtsp://other.example" }), Value::Null),
    ] {
        assert_eq!(get(&put(&stored, body).unwrap())["username"], username);
    }
}

#[test]
fn a_mistake_names_its_field() {
    let empty = config("");
    for (key, value, field) in [
        ("url", json!("/etc/hostname"), "url"),
        ("url", json!("file:///v/a.mp4"), "url"),
        ("url", json!(null), "url"),
        ("evidence_url", json!("a.mp4"), "evidence_url"),
        ("kernel", json!("a.cu"), "kernel"),
        ("password_file", json!("/etc/hostname"), "password_file"),
        ("password_env", json!("HOME"), "password_env"),
        ("model", json!("./detr"), "model"),
        ("model", json!("hf://owner/net"), "model"),
        ("detect", json!(["persn"]), "detect"),
        ("detectors", json!(["none"]), "detectors"),
        ("prority", json!(1), "prority"),
        ("priority", json!("high"), "priority"),
        ("threshold", json!(1e300), "threshold"),
        ("thresholds", json!({ "car": -1e300 }), "thresholds.car"),
        (
            "lines",
            json!({ "a": { "points": [[0, 0]] } }),
            "lines.a.points",
        ),
        (
            "lines",
            json!({ "a": { "points": [[0, "x"]] } }),
            "lines.a.points",
        ),
    ] {
        let mut body = json!({ "url": "rtsp://gate.example" });
        body[key] = value;
        assert_eq!(put(&empty, body).unwrap_err(), field);
    }
}

#[test]
fn a_files_camera_stores_only_what_differs() {
    let file = format!("{GATE}priority = 2\nlines.door.{LINE}\nlines.old.{LINE}\n");
    let before = config(&file);
    assert!(put(&before, get(&before)).unwrap().records.is_empty());

    let mut body = get(&before);
    body["lines"]["old"] = json!(null);
    body["lines"]["new"] = json!({ "points": [[0.5, 0], [0.5, 1]] });
    let after = put(&before, body).unwrap();
    let after = put(&after, get(&after)).unwrap();
    assert_eq!(
        get(&after)["info"]["overrides"],
        json!(["lines.new", "lines.old"])
    );

    let reloaded = load(&file.replace("= 2", "= 3"), &after.records);
    let gate = &reloaded.streams["gate"];
    assert_eq!(Vec::from_iter(gate.rules.lines.keys()), ["door", "new"]);
    assert_eq!(gate.analysis.priority, 3);
    assert_ne!(get(&reloaded)["info"]["etag"], get(&after)["info"]["etag"]);
    assert_eq!(put(&after, json!(null)).unwrap().streams, before.streams);

    for (key, value) in [
        ("url", json!("rtsp://other.example")),
        ("rotate", json!(90)),
    ] {
        assert_eq!(put(&after, json!({ key: value })).unwrap_err(), key);
    }
}

#[test]
fn no_mask_is_lost_when_the_files_change() {
    let window = "masks.window.points = [[0, 0], [0.2, 0], [0, 0.2]]\n";
    for file in [
        format!("{GATE}{window}"),
        format!("[defaults]\n{window}{GATE}"),
    ] {
        let body = json!({ "masks": { "window": mask(0.5) } });
        assert_eq!(
            put(&config(&file), body.clone()).unwrap_err(),
            "masks.window"
        );
        let records = put(&config(GATE), body).unwrap().records;
        assert_eq!(
            masks(&load(&file, &records), "gate"),
            ["window", "window (API)"]
        );

        let renamed = load(&GATE.replace("streams.gate", "streams.entrance"), &records);
        assert_eq!(masks(&renamed, "entrance"), ["window (of gate)"]);
        assert_eq!(get(&renamed)["info"]["defined_by"], "none");
    }
    let removal = json!({ "masks": { "window": null } });
    assert_eq!(
        put(&config(&format!("{GATE}{window}")), removal).unwrap_err(),
        "masks.window"
    );

    let whole = json!({ "url": "rtsp://api.example", "masks": { "yard": mask(0.5) } });
    let shadowed = load(GATE, &put(&config(""), whole).unwrap().records);
    assert_eq!(
        shadowed.streams["gate"].source.source.to_string(),
        "rtsp://gate.example"
    );
    assert_eq!(
        (masks(&shadowed, "gate").len(), shadowed.warnings.len()),
        (1, 1)
    );
}

#[test]
fn masks_follow_a_camera_whose_name_another_has_taken() {
    let body = json!({ "masks": { "window": mask(0.5) } });
    let records = put(&config(GATE), body).unwrap().records;
    let file = GATE.replace("streams.gate", "streams.entrance")
        + "[streams.gate]\nurl = 'rtsp://yard.example'";
    let renumbered = load(&file, &records);
    assert_eq!(masks(&renumbered, "entrance"), ["window (of gate)"]);
    assert_eq!(masks(&renumbered, "gate"), ["window"]);
    assert_eq!(renumbered.warnings.len(), 1);

    let mut body = get(&renumbered);
    body["priority"] = json!(2);
    let edited = put(&renumbered, body).unwrap();
    assert_eq!(masks(&edited, "entrance"), ["window (of gate)"]);
}

#[test]
fn a_rotation_that_would_move_stored_masks_is_refused() {
    let body = json!({ "masks": { "window": mask(0.5) } });
    let running = put(&config(GATE), body).unwrap();
    for file in [
        format!("{GATE}rotate = 90"),
        format!("[defaults]\nrotate = 90\n{GATE}"),
        GATE.replace("streams.gate", "streams.entrance") + "rotate = 90",
    ] {
        let turned = load(&file, &running.records);
        let error = turned.check_reload_of(&running).unwrap_err();
        assert!(error.problem().contains("`rotate = 0`"), "{error}");
    }
    let turned = load(&format!("{GATE}rotate = 90"), &running.records);
    let mut body = get(&turned);
    body["priority"] = json!(2);
    assert_eq!(put(&turned, body).unwrap_err(), "rotate");
    let redrawn = put(&turned, json!({ "masks": { "window": mask(0.2) } }));
    assert_eq!(masks(&redrawn.unwrap(), "gate"), ["window"]);

    let whole = json!({ "url": "rtsp://gate.example", "masks": { "window": mask(0.5) } });
    let import = Edit::Many {
        streams: vec![("gate".into(), keys(json!({ "rotate": 90 })))],
        replace: true,
    };
    let imported = put(&config(""), whole).unwrap().edited(&import);
    assert!(matches!(imported, Err(EditError::Invalid(errors)) if errors[0].field() == ["rotate"]));
}

#[test]
fn an_alert_is_checked_while_a_stream_has_an_error() {
    let folder = folder(&[("main.toml", &format!("{GATE}[streams.yard]\n"))]);
    let (files, _) =
        FileConfig::load_leniently(&folder.path().join("main.toml"), SecretFiles::Read);
    let config = files.with_records(Arc::default());
    assert_eq!(config.problems.len(), 1);
    let alert = |stream| {
        write(
            &config,
            Section::Alerts,
            "a",
            json!({ "streams": [stream] }),
        )
    };
    assert_eq!(alert("gaet").unwrap_err(), "streams");
    assert!(alert("yard").is_ok());
}

#[test]
fn an_alert_that_names_a_deleted_camera_of_the_api_does_not_stop_the_start() {
    let alert = format!("{GATE}[alerts.night]\nstreams = ['yard']\n");
    let starts = |server: &str| {
        let text = format!("{server}{alert}");
        let folder = folder(&[("main.toml", &text), ("admin", &"a".repeat(32))]);
        Config::load(&folder.path().join("main.toml"), SecretFiles::Read).is_ok()
    };
    assert!(starts(
        "[server]\nstate_dir = 's'\nadmin_token_file = 'admin'\n"
    ));
    assert!(!starts(""));
}

#[test]
fn a_server_that_joins_a_fleet_replaces_none_of_its_records() {
    let camera = |priority| json!({ "url": "rtsp://gate.example", "priority": priority });
    let fleet = config("[fleet]\nurl = 'nats://broker.example'\nnode = 'a'");
    // The second stands for a record that an earlier single server has brought.
    for theirs in [fleet, config("")] {
        let theirs = put(&theirs, camera(1)).unwrap().records;
        let alone = put(&put(&config(""), camera(2)).unwrap(), camera(3)).unwrap();
        let alone = write(&alone, Section::Streams, "yard", camera(1)).unwrap();
        let mut merged = Records::clone(&alone.records);
        merged.merge(&theirs);
        let names = |changed: Vec<(Section, &String)>| {
            json!(Vec::from_iter(changed.iter().map(|one| one.1)))
        };
        assert_eq!(
            names(merged.changed_since(&theirs).collect()),
            json!(["yard"])
        );
        let replaced = alone.records.local_ones_replaced_in(&merged);
        assert_eq!(names(replaced.collect()), json!(["gate"]));
    }
}

#[test]
fn a_write_may_not_break_an_alert() {
    let zone = json!({ "zones": { "fence": mask(0.0) } });
    let with_zone = put(&config(GATE), zone).unwrap();
    let with_alert = write(
        &with_zone,
        Section::Alerts,
        "night",
        json!({ "zones": ["fence"] }),
    );
    assert_eq!(put(&with_alert.unwrap(), json!({})).unwrap_err(), "zones");
}

#[test]
fn the_export_gives_the_same_settings() {
    let stream = json!({
        "url": "rtsp://viewer:canary-one@gate.example/canary-two?key=canary-three",
        "password": "canary-four",
        "detect": ["car"],
        "threshold": 0.3,
        "lines": { "the \"door\".1": { "points": [[0.1, 0], [0.1, 1]] } },
    });
    let schedule = json!({ "schedule": { "from": "22:00", "timezone": "UTC" } });
    let stored = put(&config(""), stream).unwrap();
    let stored = write(&stored, Section::Alerts, "night", schedule).unwrap();
    let text = stored.records.to_toml(Passwords::Include).unwrap();
    assert!(text.contains("threshold = 0.3\n"), "{text}");
    let exported = config(&text);
    assert_eq!(
        (&exported.streams, &exported.alerts),
        (&stored.streams, &stored.alerts)
    );

    let hidden = stored.records.to_toml(Passwords::Hide).unwrap();
    assert_eq!(
        config(&hidden).streams["gate"].rules,
        stored.streams["gate"].rules
    );
    assert!(!format!("{hidden} {} {stored:?}", get(&stored)).contains("canary"));
}

#[test]
fn copies_merge_to_the_latest_of_each_record() {
    let fleet = config("[fleet]\nurl = 'nats://broker.example'\nnode = 'a'");
    let camera = || json!({ "url": "rtsp://gate.example" });
    let created = put(&fleet, camera()).unwrap();
    let deleted = put(&created, json!(null)).unwrap();
    let another = write(&created, Section::Streams, "yard", camera()).unwrap();
    let (mut one, mut other) = (
        Records::clone(&deleted.records),
        Records::clone(&another.records),
    );
    one.merge(&another.records);
    other.merge(&deleted.records);
    assert_eq!(one, other);
    assert!(one.contains("streams", "yard") && !one.contains("streams", "gate"));
}

#[test]
fn the_stored_format_is_fixed() {
    let record = r#""version":1,"id":"00000000-0000-0000-0000-000000000000""#;
    let json = format!(
        r#"{{"format":1,"streams":{{"gate":{{{record},"keys":{{"url":"rtsp://gate.example"}}}}}},"alerts":{{}}}}"#
    );
    let records = Arc::new(Records::from_json(json.as_bytes()).unwrap());
    assert_eq!(records.to_json(), json.as_bytes());
    assert_eq!(load("", &records).streams.len(), 1);
}
