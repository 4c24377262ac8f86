//! Classifiers in the daemon: their answers in messages, alerts and the API, and reloads.

mod engine;

use serde_json::Value;

use crate::evidence::marks::decode;
use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::image_models::colour_embedder;
use crate::support::messages::{assert_consistent, select};
use crate::support::squares::{self, attributes_of, colour_of};
use crate::support::{clip, wait_for, wait_until};

/// A workspace with the squares, and the tables of their classifiers.
fn site(backend: &'static str, fps: u32) -> (Workspace, String) {
    let workspace = Workspace::new(backend);
    squares::write(&workspace.path("squares.mkv"), fps, 120);
    let classifiers = squares::classifiers(&workspace.path(""));
    (workspace, classifiers)
}

fn gate(keys: &str) -> String {
    format!("{SINK}{}{keys}\n", stream("gate", "squares.mkv"))
}

fn list(daemon: &Daemon, name: &str, query: &str) -> Vec<Value> {
    let response: Value =
        serde_json::from_str(&daemon.get(&format!("/api/v1/{name}?{query}"))).unwrap();
    response[name].as_array().unwrap().clone()
}

/// The latest attributes of the track of `event`, according to the messages.
fn latest_attributes(messages: &[Value], event: &Value) -> Value {
    let mut updates = select(messages, "gate", "track_updated").into_iter();
    let latest = updates.rfind(|update| update["track_uuid"] == event["track_uuid"]);
    latest.map_or(Value::Null, |update| update["attributes"].clone())
}

/// Waits until a red and a blue square have been classified rightly.
fn wait_for_both_colours(daemon: &Daemon) {
    wait_until("a red and a blue square", || {
        let messages = daemon.messages();
        let updates = select(&messages, "gate", "track_updated");
        ["red", "blue"].iter().all(|colour| {
            let is_right = |update: &&Value| update["attributes"] == attributes_of(colour);
            updates
                .iter()
                .any(|update| colour_of(update) == *colour && is_right(update))
        })
    });
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn alerts_events_and_counts_go_by_an_answer_that_comes_after_the_entry() {
    let (workspace, classifiers) = site("cpu", 5);
    let mut daemon = workspace.start(&format!(
        "{classifiers}{}[alerts.red]\nattributes.colour = 'red'\ncooldown_seconds = 0\n\
         attribute_wait_seconds = 60",
        gate(&format!(
            "classifiers = ['colour', 'team']\nzones.all.{WHOLE_FRAME}"
        ))
    ));
    wait_for_both_colours(&daemon);
    daemon.wait_for_messages("gate", "alert", 1);
    wait_until("the white square's end", || {
        daemon.metric("sightd_alert_events_unanswered_total", "red") > 0.0
    });
    assert!(daemon.metric("sightd_classifier_votes_total", "unsure") > 0.0);
    // Without the camera, the store and the messages stand still.
    assert!(daemon.reload(SINK));
    daemon.wait_for_messages("gate", "stream_down", 1);
    let messages = daemon.messages();
    assert_consistent(&messages);

    let entries = select(&messages, "gate", "zone_entered");
    assert!(entries.iter().all(|entry| entry["attributes"].is_null()));
    let entries_with = |colours: &[&str]| -> Vec<Value> {
        let has_colour = |entry: &&&Value| {
            let attributes = latest_attributes(&messages, entry);
            colours.iter().any(|colour| attributes["colour"] == *colour)
        };
        let mut ids: Vec<_> = entries
            .iter()
            .filter(has_colour)
            .map(|entry| entry["id"].clone())
            .collect();
        ids.sort_by_key(Value::to_string);
        ids
    };
    for alert in select(&messages, "gate", "alert") {
        assert_eq!(
            (colour_of(alert), &alert["attributes"]["colour"]),
            ("red", &"red".into())
        );
        assert_eq!(alert["event"]["type"], "zone_entered");
        assert!(alert["crop"].is_string(), "{alert}");
    }
    for (filter, colours) in [
        ("colour:red", &["red"][..]),
        ("colour:red,colour:blue", &["red", "blue"]),
        ("colour:green", &[]),
        ("colour:red,team:away", &[]),
    ] {
        let expected = entries_with(colours);
        let found = list(
            &daemon,
            "events",
            &format!("types=zone_entered&attributes={filter}"),
        );
        assert!(
            found
                .iter()
                .all(|event| event["attributes"]["colour"].is_string())
        );
        let mut ids: Vec<_> = found.iter().map(|event| event["id"].clone()).collect();
        ids.sort_by_key(Value::to_string);
        assert_eq!(ids, expected, "{filter}");
        let rows = list(&daemon, "counts", &format!("attributes={filter}"));
        for direction in ["in", "out"] {
            let sum: u64 = rows
                .iter()
                .map(|row| row[direction].as_u64().unwrap())
                .sum();
            assert_eq!(sum as usize, expected.len(), "{filter}");
        }
    }
    for route in ["events", "counts"] {
        let (status, body) = daemon.open(&format!("/api/v1/{route}?attributes=red"), "");
        assert_eq!(status, 400);
        assert!(
            std::io::read_to_string(body)
                .unwrap()
                .contains("CLASSIFIER:CLASS")
        );
    }
    daemon.stop();
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn reloads_add_and_change_classifiers_without_a_new_connection_or_a_second_load() {
    let (workspace, classifiers) = site("cpu", 5);
    let mut daemon = workspace.start(&gate(""));
    daemon.wait_for_an_object("gate");
    assert_eq!(daemon.metric("sightd_views_cut_total", ""), 0.0);

    let both = gate("classifiers = ['colour', 'team']");
    assert!(daemon.reload(&format!("{classifiers}{both}")));
    wait_for_both_colours(&daemon);
    let loads = || daemon.log().matches("loaded a model").count();
    assert_eq!(loads(), 2);
    let choices: Value = serde_json::from_str(&daemon.get("/api/v1/choices")).unwrap();
    assert_eq!(
        choices["classifiers"][1]["classes"],
        serde_json::json!(["away", "home"])
    );

    // Search and the new prompts use the embedding model that is loaded.
    let model = daemon.workspace.path("colour-embedder-0");
    let renamed = classifiers.replace("home =", "hosts =");
    assert!(daemon.reload(&format!(
        "[search]\nenabled = true\nmodel = {model:?}\n{renamed}{both}"
    )));
    wait_until("the new class", || {
        let messages = daemon.messages();
        messages
            .iter()
            .any(|message| message["attributes"]["team"] == "hosts")
    });
    assert_eq!(loads(), 2);

    let mistaken =
        format!("{classifiers}{both}zones.all = {{ {WHOLE_FRAME}, attributes.team = 'hosts' }}");
    assert!(!daemon.reload(&mistaken));
    daemon.wait_for_log(&["unknown class `hosts`"]);
    assert!(daemon.reload(&gate("")));
    wait_until("the models to be dropped", || {
        daemon
            .series("sightd_classifier_votes_total", "")
            .is_empty()
    });
    daemon.stop();
    let messages = daemon.messages();
    assert_consistent(&messages);
    assert_eq!(select(&messages, "gate", "stream_up").len(), 1);
    let ends = select(&messages, "gate", "track_ended");
    assert!(ends.iter().all(|end| end["reason"] != "reconfigured"));
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn search_and_all_prompts_share_one_run_of_each_view() {
    let (workspace, _) = site("cpu", 5);
    let model = colour_embedder(&workspace.path(""));
    let mut config = format!("[search]\nenabled = true\nmodel = {model:?}\n");
    for name in ["first", "second"] {
        config += &format!("[classifiers.{name}]\nprompts = {{ a = 'red', b = 'blue' }}\n");
    }
    let daemon = workspace.start(&(config + &gate("classifiers = ['first', 'second']")));
    daemon.wait_for_messages("gate", "track_ended", 3);
    let runs = wait_for("a moment with no view on its way", || {
        let runs = daemon.metric("sightd_view_runs_total", "");
        let votes =
            ["first", "second"].map(|name| daemon.metric("sightd_classifier_votes_total", name));
        (runs > 0.0 && votes == [runs; 2]).then_some(runs)
    });
    assert!(runs <= 3.0 * daemon.metric("sightd_tracks_started_total", ""));
    assert_eq!(daemon.log().matches("loaded a model").count(), 1);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn the_thumbnail_is_the_best_view_even_if_a_stop_ends_its_track() {
    let workspace = Workspace::new("cpu");
    // Every 15 s, a square grows from about 20 pixels to 100 as it crosses the picture.
    let scene = "color=gray:s=400x160:r=5:d=120[scene];\
                 color=red:s=64x64:r=5:d=120,scale=w=16+6*mod(t\\,15):h=ow:eval=frame[square];\
                 [scene][square]overlay=mod(t\\,15)*28-40:20";
    clip::write_drawn(&workspace.path("squares.mkv"), scene);
    let model = colour_embedder(&workspace.path(""));
    let search = format!("[search]\nenabled = true\nmodel = {model:?}\n");
    let mut daemon = workspace.start(&(search.clone() + &gate("")));
    let mut shed_while_small = None;
    // A loaded machine sheds views, and the test then waits for the next square.
    let path = wait_for("a square that has grown with no view shed", || {
        let messages = daemon.messages();
        let object = &select(&messages, "gate", "frame").pop()?["objects"][0];
        let (track, height) = (object["track_uuid"].as_str()?, object["box"][3].as_u64()?);
        let path = format!("/api/v1/tracks/{track}/thumbnail.jpg");
        let shed = (path.clone(), daemon.metric("sightd_views_shed_total", ""));
        if height < 45 && daemon.open(&path, "").0 == 200 {
            shed_while_small = Some(shed.clone());
        }
        ((70..85).contains(&height) && shed_while_small == Some(shed)).then_some(path)
    });
    assert!(decode(&daemon.bytes(&path)).height() < 50);
    daemon.stop();

    let daemon = daemon.take_workspace().start(&search);
    let thumbnail = decode(&daemon.bytes(&path));
    let (width, height) = thumbnail.dimensions();
    assert!(height >= 55, "{height}");
    let [red, green, _] = thumbnail.get_pixel(width / 2, height / 2).0;
    assert!(red > 200 && green < 60);
}

#[test]
#[ignore = "needs a CUDA device and ONNX Runtime"]
fn cuda_classifies_the_tracks_of_two_cameras() {
    let (workspace, classifiers) = site("cuda", 3);
    let listed = "classifiers = ['colour', 'team']\n";
    let mut daemon = workspace.start(&format!(
        "deadline_seconds = 120\n{}{}{}{listed}",
        squares::on_cpu_provider(&classifiers),
        gate(listed),
        stream("yard", "squares.mkv"),
    ));
    wait_for_both_colours(&daemon);
    daemon.wait_for_messages("yard", "track_updated", 1);
    daemon.stop();
    assert_consistent(&daemon.messages());
    assert_eq!(daemon.log().matches("ERROR").count(), 0);
}
