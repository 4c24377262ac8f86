//! `op classify` and `op embed`: each layout's preprocessing and labels, text, and refusals.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::image_models::{
    CONTEXT, colour_classifier, colour_embedder, colour_embedder_with, plane_classifier,
};
use crate::support::onnx::{Family, Model};
use crate::support::{clip, fails, sightd, succeeds};

const RED: &str = "--box=0,0,30,32";
const GREEN: &str = "--box=32,0,32,32";
const GREY: &str = "--box=0,32,96,8";

/// A folder with a picture: squares of red, green and blue side by side, above a grey strip.
struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        let picture = image::RgbImage::from_fn(96, 40, |x, y| match y {
            32.. => [90; 3].into(),
            _ => [0, 1, 2]
                .map(|plane| if plane == x / 32 { 255 } else { 0 })
                .into(),
        });
        picture.save(fixture.folder().join("picture.png")).unwrap();
        fixture
    }

    fn folder(&self) -> &Path {
        self.0.path()
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.folder().join(name);
        std::fs::write(&path, bytes).unwrap();
        path
    }

    fn op(&self, operator: &str, model: impl AsRef<Path>, options: &[&str]) -> Command {
        let mut command = sightd();
        command.current_dir(self.folder());
        command.args(["op", operator, "picture.png", "--backend", "cpu", "--model"]);
        command.arg(model.as_ref()).args(options);
        command
    }

    fn json(&self, operator: &str, model: impl AsRef<Path>, options: &[&str]) -> Value {
        serde_json::from_str(&succeeds(&mut self.op(operator, model, options))).unwrap()
    }

    /// The answer for each box.
    fn labels(&self, model: impl AsRef<Path>, options: &[&str]) -> Value {
        let answers = self.json("classify", model, options);
        let answers = answers.as_array().unwrap().iter();
        answers.map(|answer| answer["label"].clone()).collect()
    }

    /// Checks the best class of the three squares as one box, and its probability.
    #[track_caller]
    fn assert_best(&self, model: impl AsRef<Path>, label: &str, logits: [f64; 3]) {
        let best = &self.json("classify", model, &["--box=0,0,96,32"])[0]["classes"][0];
        let shares = logits.map(f64::exp);
        let expected = shares.into_iter().fold(0.0, f64::max) / shares.iter().sum::<f64>();
        let error = best["probability"].as_f64().unwrap() - expected;
        assert!(
            best["label"] == label && error.abs() < 0.002,
            "{best}, not {expected}"
        );
    }

    #[track_caller]
    fn assert_refused(
        &self,
        operator: &str,
        model: impl AsRef<Path>,
        options: &[&str],
        cause: &str,
    ) {
        let error = fails(&mut self.op(operator, model, options));
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn each_box_is_classified_and_an_unsure_answer_is_left_out() {
    let fixture = Fixture::new();
    let model = colour_classifier(fixture.folder());
    let boxes = [RED, GREEN, GREY, "--box=64,-5,50,30"];
    assert_eq!(
        fixture.labels(&model, &boxes),
        json!(["red", "green", null, "blue"])
    );
    assert_eq!(
        fixture.labels(&model, &[RED, "--colour-order=bgr"]),
        json!(["blue"])
    );
    fixture.assert_refused("classify", &model, &["--box=96,0,5,5"], "not a region of");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_ultralytics_model_gets_the_centre_from_0_to_1_and_keeps_its_own_softmax() {
    let fixture = Fixture::new();
    let model = plane_classifier(Some(1), 1.0, true)
        .with_note("task", "classify")
        .with_note("imgsz", "[32, 32]")
        .with_note("names", "{0: 'a', 1: 'b', 2: 'c'}");
    fixture.assert_best(
        fixture.write("best.onnx", model.bytes()),
        "b",
        [0.0, 1.0, 0.0],
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_timm_model_gets_its_own_crop_mean_and_deviation() {
    let fixture = Fixture::new();
    fixture.write("model.onnx", plane_classifier(None, 1.0, false).bytes());
    let write_config = |crop_mode: &str, crop_pct: f64| {
        let preprocessing = json!({
            "input_size": [3, 32, 32], "interpolation": "bicubic", "crop_pct": crop_pct,
            "crop_mode": crop_mode, "mean": [0.0, 0.5, 0.25], "std": [0.5, 1.0, 1.0],
        });
        let config = json!({"label_names": ["a", "b", "c"], "pretrained_cfg": preprocessing});
        fixture.write("config.json", config.to_string());
    };
    write_config("center", 0.5);
    fixture.assert_best(".", "b", [0.0, 0.5, -0.25]);
    write_config("squash", 1.0);
    fixture.assert_best(".", "a", [2.0 / 3.0, 1.0 / 3.0 - 0.5, 1.0 / 3.0 - 0.25]);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_bare_file_takes_its_names_from_a_label_file_as_windows_saves_it() {
    let fixture = Fixture::new();
    let model = fixture.write("own.onnx", plane_classifier(None, 5.0, false).bytes());
    fixture.write("own.labels.txt", "\u{feff}rot\r\ngrün\r\nblau\r\n\r\n");
    assert_eq!(fixture.labels(model, &[RED, GREEN]), json!(["rot", "grün"]));
}

#[test]
fn a_model_that_is_no_classifier_or_has_other_classes_is_refused() {
    let fixture = Fixture::new();
    let refused = |model: &Path, cause| fixture.assert_refused("classify", model, &[], cause);
    for (family, cause) in [
        (
            Family::Yolo8,
            "not an image classifier, as its task is \"detect\"",
        ),
        (
            Family::Yolox,
            "not an image classifier, as it gives \"output\"",
        ),
        (
            Family::Detr,
            "not an image classifier, as it gives \"logits\"",
        ),
    ] {
        let detector = Model::detector(family, None, false);
        refused(&fixture.write("detector.onnx", detector.bytes()), cause);
    }
    refused(Path::new("detr"), "not an image classifier");
    refused(Path::new("siglip2-base"), "give prompts");
    let towers = colour_embedder(fixture.folder());
    refused(&towers.join("vision_model.onnx"), "not an image classifier");

    let bare = fixture.write("own.onnx", plane_classifier(None, 1.0, false).bytes());
    refused(
        &bare,
        "its classes have no names; list them, one a line, in",
    );
    fixture.write("labels.txt", "helmet\nbare\n");
    refused(
        &bare,
        "it has 3 classes, but the label file beside it names 2",
    );

    let folder = colour_classifier(fixture.folder());
    let config = json!({"id2label": {"0": "a", "1": "b", "2": "c", "3": "d"}});
    std::fs::write(folder.join("config.json"), config.to_string()).unwrap();
    refused(&folder, "it has 3 classes, but its config.json names 4");
    std::fs::remove_file(folder.join("preprocessor_config.json")).unwrap();
    refused(&folder, "needs its preprocessor_config.json");
}

#[test]
fn a_model_of_another_kind_is_refused_before_any_download() {
    let fixture = Fixture::new();
    fixture.assert_refused(
        "detect",
        "siglip2-base",
        &[],
        "not a detector but an embedding model",
    );
    fixture.assert_refused(
        "embed",
        "detr",
        &[],
        "not an embedding model but a detector",
    );
    let classifier = colour_classifier(fixture.folder());
    fixture.assert_refused("embed", classifier, &[], "vision_model.onnx");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn prompts_classify_and_an_empty_or_lone_one_is_refused() {
    let fixture = Fixture::new();
    let model = colour_embedder(fixture.folder());
    let (stop, go) = ("--prompt=stop=a RED light", "--prompt=go=a green light");
    assert_eq!(
        fixture.labels(&model, &[stop, go, RED, GREEN, GREY]),
        json!(["stop", "go", null])
    );
    let empty = "cannot use the prompt for \"go\": the text is empty";
    fixture.assert_refused("classify", &model, &[stop, "--prompt=go= "], empty);
    fixture.assert_refused("classify", &model, &[stop], "at least two prompts");
}

fn cosine(first: &Value, second: &Value) -> f64 {
    let values =
        |item: &Value| serde_json::from_value::<Vec<f64>>(item["embedding"].clone()).unwrap();
    values(first)
        .iter()
        .zip(values(second))
        .map(|(a, b)| a * b)
        .sum()
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_text_lies_near_its_image_and_an_overlong_one_is_refused() {
    let fixture = Fixture::new();
    let model = colour_embedder(fixture.folder());
    let words = |count| format!("--text={}Green", "very ".repeat(count - 1));
    let output = fixture.json("embed", &model, &[RED, GREEN, &words(CONTEXT - 1)]);
    let (images, text) = (&output["images"], &output["texts"][0]);
    assert!(
        cosine(&images[0], text) < 0.0 && cosine(&images[1], text) > 0.99,
        "{output}"
    );
    assert!((cosine(text, text) - 1.0).abs() < 1e-5);

    fixture.assert_refused(
        "embed",
        &model,
        &[&words(CONTEXT)],
        "too long: it has 17 tokens",
    );
    fixture.assert_refused("embed", &model, &[&words(1000)], "the limit is 1000");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_models_identity_follows_its_weights_and_preprocessing_but_not_its_place() {
    let fixture = Fixture::new();
    let id = |model: &Path| fixture.json("embed", model, &[])["model"].clone();
    let model = colour_embedder(fixture.folder());
    let first = id(&model);
    assert_ne!(id(&colour_embedder_with(fixture.folder(), 1)), first);

    let moved = fixture.folder().join("moved");
    std::fs::rename(model, &moved).unwrap();
    std::fs::create_dir(moved.join("onnx")).unwrap();
    for tower in ["vision_model.onnx", "text_model.onnx"] {
        std::fs::rename(moved.join(tower), moved.join("onnx").join(tower)).unwrap();
    }
    assert_eq!(id(&moved), first);
    fixture.write(
        "moved/preprocessor_config.json",
        r#"{"do_normalize": false}"#,
    );
    assert_ne!(id(&moved), first);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn bench_ops_gives_crops_per_second() {
    let fixture = Fixture::new();
    let video = fixture.folder().join("clip.mkv");
    clip::write_ball(&video, (96, 64), 10, 4);
    let mut command = sightd();
    command.args("bench ops --json --backend cpu --only classifier --embedding-model".split(' '));
    command.arg(colour_embedder(fixture.folder())).arg(video);
    let report: Value = serde_json::from_str(&succeeds(&mut command)).unwrap();
    assert_eq!(report["operators"].as_array().unwrap().len(), 2);
    assert!(report["models"][0]["crops_per_second"].as_f64().unwrap() > 0.0);
}
