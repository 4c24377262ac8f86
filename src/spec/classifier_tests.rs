//! `[classifiers.NAME]`, and the keys that name one.

use super::tests::{folder, load};
use super::*;

const HELMET: &str =
    "[classifiers.helmet]\nprompts = { worn = 'a hard hat', bare = 'a bare head' }\n";
const GATE: &str = "[streams.gate]\nurl = 'rtsp://camera.example'\n";

fn config(text: &str) -> Result<Config, String> {
    load(&folder(&[("main.toml", text), ("model.onnx", "")]))
}

#[test]
fn prompts_use_the_model_of_search_so_that_one_run_serves_both() {
    let alone = config(HELMET).unwrap();
    assert_eq!(
        alone.classifiers["helmet"].model.to_string(),
        "siglip2-base"
    );
    for keys in ["", "provider = 'cpu'", "model = 'hf://owner/name'"] {
        let both = config(&format!("[search]\nenabled = true\n{keys}\n{HELMET}")).unwrap();
        assert_eq!(
            both.search.model.as_ref(),
            Some(&both.classifiers["helmet"].model)
        );
    }
}

#[test]
fn classifiers_and_filters_are_inherited_from_the_defaults() {
    let config = config(&format!(
        "{HELMET}[defaults]\nclassifiers = ['helmet']\n\
         lines.door = {{ points = [[0, 0], [1, 1]], attributes.helmet = 'bare' }}\n{GATE}\
         [streams.yard]\nurl = 'rtsp://yard.example'\nclassifiers = []\nlines.door.attributes = {{}}"
    ));
    let streams = config.unwrap().streams;
    let filter = |name: &str| streams[name].rules.lines["door"].attributes.to_string();
    assert_eq!(streams["gate"].classifiers, ["helmet"]);
    assert_eq!([filter("gate"), filter("yard")], ["helmet:bare", ""]);
}

#[test]
fn a_mistake_in_a_classifier_names_its_key_and_its_fix() {
    let two = "prompts = { a = 'one', b = 'two' }";
    let many: String = (0..=limits::PROMPTS)
        .map(|i| format!("prompts.p{i} = '{i}'\n"))
        .collect();
    for (keys, expected) in [
        (
            "labels = ['car']",
            "classifiers.a: `prompts` or `model` is missing",
        ),
        (
            "prompts = { a = 'one', b = ' ' }",
            "classifiers.a.prompts.b: ",
        ),
        ("prompts = { a = 'one' }", "add one for everything else"),
        (
            "prompts = { a = 'one', b = 'one' }",
            "`a` has the same prompt",
        ),
        ("prompts = { a = 'one', 'b,c' = 'two' }", "has no comma"),
        (&many, "the limit is 256"),
        (&format!("model = 'model.onnx'\n{two}"), "and not both"),
        (
            &format!("classes = ['x']\n{two}"),
            "classes: it applies only with `model`",
        ),
        (&format!("threshold = 70\n{two}"), "to 0.999"),
        (&format!("labels = []\n{two}"), "the list is empty"),
        ("model = 'modle.onnx'", "did you mean `model.onnx`?"),
    ] {
        let error = config(&format!("[classifiers.a]\n{keys}")).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_stream_cannot_name_a_classifier_that_it_does_not_run() {
    let door = "lines.door.points = [[0, 0], [1, 1]]\nlines.door.attributes";
    for (keys, expected) in [
        (
            "classifiers = ['helmt']".into(),
            "classifiers: unknown classifier `helmt`; did you mean `helmet`?",
        ),
        ("classifiers = ['helmet', 'helmet']".into(), "listed twice"),
        (
            format!("{door}.helmet = 'bare'"),
            ":6: streams.gate.lines.door.attributes: add `helmet` to",
        ),
        (format!("{door}.hat = 'bare'"), "unknown classifier `hat`"),
        (format!("{door}.helmet = []"), "the list is empty"),
        (
            format!("{door}.helmet = true"),
            "expected a class in quotes",
        ),
    ] {
        let error = config(&format!("{HELMET}{GATE}{keys}")).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}
