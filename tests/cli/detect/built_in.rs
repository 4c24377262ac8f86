//! The built-in model `detr`, with its published weights.

use std::process::Command;

use serde_json::Value;

use super::{Fixture, assert_finds_the_people_of_pets};
use crate::support::{messages, sightd, succeeds, test_data};

#[test]
#[ignore = "needs SIGHTD_TEST_DATA, ONNX Runtime and the Hugging Face Hub"]
fn detr_is_downloaded_and_finds_people_in_both_precisions() {
    succeeds(sightd().args(["models", "fetch", "detr"]));
    let listing: Value =
        serde_json::from_str(&succeeds(sightd().args(["models", "--json"]))).unwrap();
    let mut models = listing["models"].as_array().unwrap().iter();
    assert_eq!(
        models.find(|model| model["name"] == "detr").unwrap()["cached"],
        true
    );

    for precision in ["original", "fp16"] {
        let fixture = Fixture::new();
        let mut command = fixture.detect("detr");
        command
            .args(["--precision", precision])
            .env("HF_HUB_OFFLINE", "1");
        assert_finds_the_people_of_pets(&fixture, &mut command);
    }
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA, ONNX Runtime and the Hugging Face Hub"]
fn analyze_tracks_people_with_detr() {
    let fixture = Fixture::new();
    let (whole, clip) = (test_data("pets/vtest.avi"), fixture.path("start.mkv"));
    succeeds(
        Command::new("ffmpeg")
            .arg("-i")
            .arg(whole)
            .args(["-frames:v", "9"])
            .arg(&clip),
    );
    // A loaded machine can take longer than the default deadline for one run of DETR.
    let config = "compute.deadline_seconds = 120\nstreams.start.url = 'start.mkv'";
    let mut command = sightd();
    command
        .arg("analyze")
        .arg(clip)
        .arg("--config")
        .arg(fixture.write("sightd.toml", config));
    command.args("--backend cpu --detect person --model detr".split(' '));
    let messages = messages::parse(&succeeds(&mut command));
    let started = messages::select(&messages, "start", "track_started");
    assert!(started.len() >= 3, "{started:?}");
    assert!(
        started.iter().all(|track| track["label"] == "person"),
        "{started:?}"
    );
}
