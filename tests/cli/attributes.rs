//! Classifiers in `sightd analyze` and `sightd check`.

use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::messages::{assert_consistent, parse, select};
use crate::support::onnx::{Family, Model};
use crate::support::squares::{self, ENTRANCE, MIDDLE, attributes_of, colour_of};
use crate::support::{fails, sightd, succeeds, test_data, tools};

/// Runs a subcommand in `folder`, with `config` in its c.toml.
fn command(folder: &TempDir, words: &str, config: &str) -> Command {
    let config = format!("server.state_dir = 'state'\ncompute.backend = 'cpu'\n{config}");
    std::fs::write(folder.path().join("c.toml"), config).unwrap();
    let mut command = sightd();
    command.current_dir(folder).args(words.split(' '));
    command.args(["--config", "c.toml"]);
    command
}

/// The output for the squares, on a stream with both classifiers and these further keys.
fn analyze(backend: &str, keys: &str) -> String {
    let folder = &TempDir::new().unwrap();
    squares::write(&folder.path().join("squares.mkv"), 10, 6);
    let classifiers = squares::on_cpu_provider(&squares::classifiers(folder.path()));
    let config = format!(
        "{classifiers}[streams.gate]\nurl = 'squares.mkv'\nclassifiers = ['colour', 'team']\n{keys}"
    );
    let words = format!("analyze squares.mkv --backend {backend}");
    succeeds(&mut command(folder, &words, &config))
}

fn assert_each_square_has_its_attributes(messages: &[Value]) {
    assert_consistent(messages);
    let ends = select(messages, "gate", "track_ended");
    assert_eq!(ends.len(), 3);
    for end in ends {
        let expected = attributes_of(colour_of(end));
        assert_eq!(end["attributes"], expected, "{end}");
        let mut updates = select(messages, "gate", "track_updated");
        updates.retain(|update| update["track"] == end["track"]);
        assert_eq!(updates.len(), usize::from(!expected.is_null()));
        let answered = updates.first().map_or(u64::MAX, |update| frame_of(update));
        for frame in select(messages, "gate", "frame") {
            let mut objects = frame["objects"].as_array().unwrap().iter();
            if let Some(object) = objects.find(|object| object["track"] == end["track"]) {
                assert_eq!(
                    object["attributes"].is_object(),
                    frame_of(frame) >= answered
                );
            }
        }
    }
}

fn frame_of(message: &Value) -> u64 {
    message["frame"].as_u64().unwrap()
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn tracks_get_attributes_that_are_the_same_on_every_run() {
    let output = analyze("cpu", "");
    assert_each_square_has_its_attributes(&parse(&output));
    assert_eq!(analyze("cpu", ""), output);
}

#[test]
#[ignore = "needs a CUDA device and ONNX Runtime"]
fn cuda_gives_the_same_attributes() {
    assert_each_square_has_its_attributes(&parse(&analyze("cuda", "")));
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_rule_with_attributes_counts_the_same_events_whenever_the_answer_comes() {
    let whole = "points = [[0, 0], [1, 0], [1, 1], [0, 1]]";
    let mut keys = String::new();
    for (table, name, points) in [
        ("lines", "entrance", ENTRANCE),
        ("lines", "middle", MIDDLE),
        ("zones", "whole", whole),
    ] {
        keys += &format!(
            "{table}.{name} = {{ {points} }}\n\
             {table}.{name}-red = {{ {points}, attributes.colour = ['red', 'green'] }}\n"
        );
    }
    let messages = parse(&analyze("cpu", &keys));
    assert_consistent(&messages);
    let events_of = |rule: &str| -> Vec<&Value> {
        let is_of_rule = |event: &&Value| event["line"] == rule || event["zone"] == rule;
        messages.iter().filter(is_of_rule).collect()
    };
    for (rule, count, is_late) in [
        ("entrance", 1, true),
        ("middle", 1, false),
        ("whole", 2, true),
    ] {
        let (mut plain, filtered) = (events_of(rule), events_of(&format!("{rule}-red")));
        assert_eq!(plain.len(), 3 * count, "{rule}");
        plain.retain(|event| colour_of(event) == "red");
        assert_eq!(filtered.len(), count, "{rule}");
        assert_eq!(
            frame_of(filtered[0]) > frame_of(plain[0]),
            is_late,
            "{rule}"
        );
        for (filtered, plain) in filtered.iter().zip(plain) {
            for field in ["type", "track", "time", "direction", "seconds"] {
                assert_eq!(filtered[field], plain[field], "{field} of {filtered}");
            }
            assert_eq!(filtered["attributes"]["colour"], "red");
        }
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn check_lists_the_classifiers_and_names_each_mistake() {
    let folder = TempDir::new().unwrap();
    squares::write(&folder.path().join("squares.mkv"), 1, 1);
    let classifiers = squares::classifiers(folder.path());
    let gate = "[streams.gate]\nurl = 'squares.mkv'\n";
    let config = format!("{classifiers}{gate}classifiers = ['colour']");
    let report = succeeds(&mut command(&folder, "check", &config));
    assert!(
        report.contains("classifier: colour; classes: 3"),
        "{report}"
    );
    assert!(report.contains("no stream lists team"), "{report}");

    Model::detector(Family::Yolo8, None, false).save(Family::Yolo8, folder.path());
    let config = format!(
        "{classifiers}[classifiers.detector]\nmodel = 'model.onnx'\n\
         [classifiers.short]\nmodel = 'colour-classifier'\nclasses = ['one', 'two']\n\
         [classifiers.blind]\nmodel = 'colour-classifier'\nlabels = ['moton']\n\
         [classifiers.wordy]\nembedding_model = 'colour-embedder-0'\n\
         prompts = {{ a = 'red', b = '{}' }}\n\
         {gate}classifiers = ['colour', 'blind']\n\
         lines.door = {{ {MIDDLE}, attributes.colour = 'rde' }}\n\
         [alerts.unknown]\nattributes.color = 'red'\n\
         [alerts.unlisted]\nattributes.team = 'home'",
        "blue ".repeat(40)
    );
    let faults = fails(&mut command(&folder, "check", &config));
    for (table, problem) in [
        ("classifiers.detector", "not an image classifier"),
        ("classifiers.short", "`classes` names 2; list one name"),
        ("classifiers.blind", "did you mean `motion`?"),
        ("classifiers.wordy", "the prompt for \"b\""),
        ("streams.gate", "unknown class `rde`; did you mean `red`?"),
        ("alerts.unknown", "did you mean `colour`?"),
        ("alerts.unlisted", "none of its streams has `team`"),
    ] {
        let names_it = |line: &str| line.contains(table) && line.contains(problem);
        assert!(faults.lines().any(names_it), "{table}: {faults}");
    }
    assert!(faults.contains("7 of the checks failed"), "{faults}");
}

/// The detector's own labels are the reference.
#[test]
#[ignore = "needs ONNX Runtime, the Hugging Face Hub and SIGHTD_TEST_DATA"]
fn the_built_in_model_tells_people_from_vehicles_by_prompts() {
    let folder = TempDir::new().unwrap();
    let video = test_data("pets/vtest.avi");
    let options = "-t 1 -an -c:v libx264 -preset ultrafast".split(' ');
    let input = ["-i", video.to_str().unwrap()].into_iter();
    tools::ffmpeg(&folder.path().join("campus.mkv"), input.chain(options));
    let config = format!(
        "[classifiers.kind]\nprompts = {{ walker = 'a photo of a person', vehicle = 'a photo of a car' }}\n\
         [streams.campus]\nurl = 'campus.mkv'\nclassifiers = ['kind']\n\
         detect = ['person', 'car', 'truck']\nmodel = {:?}",
        test_data("models/yolox_nano.onnx")
    );
    let messages = parse(&succeeds(&mut command(
        &folder,
        "analyze campus.mkv",
        &config,
    )));
    let mut answers = Vec::new();
    for end in select(&messages, "campus", "track_ended") {
        if let Some(kind) = end["attributes"]["kind"].as_str() {
            assert_eq!(kind == "walker", end["label"] == "person", "{end}");
            answers.push(kind);
        }
    }
    assert!(
        answers.contains(&"walker") && answers.contains(&"vehicle"),
        "{answers:?}"
    );
}
