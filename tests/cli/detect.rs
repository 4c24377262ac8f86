//! `op detect`: finding a model, and refusing one.

mod built_in;
mod layouts;

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::onnx::{Family, Model};
use crate::support::{fails, read_head, sightd, succeeds, test_data};

/// A folder with a picture of one red and one blue cell.
struct Fixture(TempDir);

impl Fixture {
    fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        let picture = image::RgbImage::from_fn(128, 128, |x, y| match (x / 8, y / 8) {
            (1, 2) => [255, 0, 0].into(),
            (5, 3) => [0, 0, 200].into(),
            _ => [0; 3].into(),
        });
        picture.save(fixture.path("picture.png")).unwrap();
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    fn save(&self, family: Family) -> PathBuf {
        Model::detector(family, None, false).save(family, self.0.path())
    }

    fn detect(&self, model: impl AsRef<Path>) -> Command {
        let mut command = sightd();
        command.args(["op", "detect", "--backend", "cpu", "--model"]);
        command.arg(model.as_ref()).arg(self.path("picture.png"));
        command
    }

    fn detect_from_hub(&self, name: &str, endpoint: &str) -> Command {
        let mut command = self.detect(format!("hf://{name}"));
        command
            .env("HF_HOME", self.path("hub"))
            .env("HF_ENDPOINT", endpoint)
            .env("NO_PROXY", "127.0.0.1");
        command.env_remove("HF_HUB_CACHE").env_remove("HF_TOKEN");
        command
    }
}

fn found(command: &mut Command, field: &str) -> Value {
    let found: Vec<Value> = serde_json::from_str(&succeeds(command)).unwrap();
    found.into_iter().map(|each| each[field].clone()).collect()
}

#[track_caller]
fn assert_refused(command: &mut Command, cause: &str) {
    let error = fails(command);
    assert!(error.contains(cause), "{error}");
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_folder_is_a_model_and_labels_and_threshold_filter_it() {
    let fixture = Fixture::new();
    fixture.save(Family::Yolox);
    let detect = || fixture.detect(fixture.0.path());
    assert_eq!(
        found(&mut detect(), "box"),
        json!([[8.0, 16.0, 8.0, 8.0], [40.0, 24.0, 8.0, 8.0]])
    );
    assert_eq!(
        found(detect().args(["--threshold", "0.8"]), "label"),
        json!(["red"])
    );
    assert_eq!(
        found(detect().args(["--label", "blue"]), "label"),
        json!(["blue"])
    );
}

#[test]
fn a_file_that_is_no_detector_is_refused_without_onnx_runtime() {
    let fixture = Fixture::new();
    let model = |family| Model::detector(family, None, false);
    let whole = model(Family::Yolox).bytes();
    for (bytes, cause) in [
        (Vec::new(), "not an ONNX model"),
        (b"<!DOCTYPE html>".to_vec(), "not an ONNX model"),
        (
            b"version https://git-lfs.github.com/spec/v1".to_vec(),
            "git lfs pull",
        ),
        (whole[..whole.len() / 2].to_vec(), "cut short"),
        (Model::classifier().bytes(), "not a detector"),
        (
            model(Family::Yolo8).with_note("task", "pose").bytes(),
            "its task is \"pose\"",
        ),
        (model(Family::Detr).bytes(), "config.json"),
        (whole, "run sightd-install-libraries"),
    ] {
        let mut command = fixture.detect(fixture.write("file.onnx", bytes));
        assert_refused(
            command.env("ORT_DYLIB_PATH", fixture.path("missing.so")),
            cause,
        );
    }
    assert_refused(
        &mut fixture.detect(fixture.path("missing.onnx")),
        "missing.onnx",
    );
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn wrong_labels_and_providers_are_refused() {
    let fixture = Fixture::new();
    let model = fixture.save(Family::Yolox);
    assert_refused(
        fixture.detect(&model).args(["--label", "Bleu"]),
        "did you mean \"blue\"",
    );
    assert_refused(
        fixture.detect(&model).args(["--provider", "cuda"]),
        "needs the CUDA back end",
    );
    let labels = fixture.write("labels.txt", "red\ngreen\nblue");
    assert_refused(
        &mut fixture.detect(&model),
        "has 2 classes, but the label file beside it names 3",
    );
    std::fs::remove_file(labels).unwrap();
    assert_refused(&mut fixture.detect(&model), "have no names");
}

/// Serves the files in `folder` as the Hub serves the model `owner/name`, and returns its address.
fn hub(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let files = [
        "config.json",
        "preprocessor_config.json",
        "onnx/model.onnx",
        "onnx/model_q4.onnx",
    ];
    let listing =
        json!({"sha": "c0ffee", "siblings": files.map(|file| json!({"rfilename": file}))});
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let request = read_head(BufReader::new(&client));
            let path = request[0].split(' ').nth(1).unwrap();
            let name = path.rsplit('/').next().unwrap();
            let body = match path {
                _ if !path.contains("/owner/name/") => None,
                _ if path.starts_with("/api/") => Some(listing.to_string().into_bytes()),
                _ => std::fs::read(folder.join(name)).ok(),
            };
            let (status, body) =
                body.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
            let head = format!(
                "HTTP/1.1 {status}\r\nconnection: close\r\netag: \"{name}\"\r\nx-repo-commit: c0ffee\r\n\
                 content-range: bytes 0-0/{0}\r\ncontent-length: {0}\r\n\r\n",
                body.len()
            );
            let _ = client.write_all(&[head.as_bytes(), &body].concat());
        }
    });
    address
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_model_from_the_hub_is_downloaded_once() {
    let fixture = Fixture::new();
    fixture.save(Family::RtDetr);
    let address = hub(fixture.0.path().into());
    assert_refused(
        &mut fixture.detect_from_hub("owner/other", &address),
        "download failed",
    );
    let labels = || {
        found(
            &mut fixture.detect_from_hub("owner/name", &address),
            "label",
        )
    };
    assert_eq!(labels()[0], "red");
    std::fs::remove_file(fixture.path("model.onnx")).unwrap();
    assert_eq!(labels()[0], "red");
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA and ONNX Runtime"]
fn yolox_nano_finds_the_people_in_the_first_frame_of_pets() {
    let fixture = Fixture::new();
    let mut detect = fixture.detect(test_data("models/yolox_nano.onnx"));
    assert_finds_the_people_of_pets(&fixture, &mut detect);
}

/// Makes the first frame of PETS the fixture's picture, and runs `detect` on it.
fn assert_finds_the_people_of_pets(fixture: &Fixture, detect: &mut Command) {
    let video = test_data("pets/vtest.avi");
    succeeds(
        sightd()
            .args(["op", "frame", "--backend", "cpu", "--out"])
            .arg(fixture.path("picture.png"))
            .arg(video),
    );
    let boxes: Vec<[f32; 4]> =
        serde_json::from_value(found(detect.args(["--label", "person"]), "box")).unwrap();
    let truth = std::fs::read_to_string(test_data("pets/gt.txt")).unwrap();
    let people: Vec<_> = truth
        .lines()
        .filter(|line| line.starts_with("1,"))
        .collect();
    assert!(!people.is_empty());
    for person in people {
        let fields: Vec<f32> = person
            .split(',')
            .map(|field| field.parse().unwrap())
            .collect();
        let is_near = |found: &[f32; 4]| {
            found
                .iter()
                .zip(&fields[2..])
                .all(|(a, b)| (a - b).abs() < 15.0)
        };
        assert!(boxes.iter().any(is_near), "{person} is not among {boxes:?}");
    }
}
