//! `detect`, a stream's thresholds, and models that are downloaded while other streams run.

use std::collections::BTreeSet;
use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{self, Sender};

use serde_json::json;

use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::onnx::{Family, Model};
use crate::support::{clip, fails, messages, read_head, sightd, wait_until};

/// With a model, and a video of a red cell that scores 0.9 and a blue one that scores 0.7.
fn workspace() -> Workspace {
    let workspace = Workspace::new("cpu");
    let video = "color=black:size=128x128:rate=10:duration=120,\
                 drawbox=16:16:8:8:0xff0000:fill,drawbox=80:80:8:8:0x0000c8:fill";
    clip::write_drawn(&workspace.path("cells.mkv"), video);
    Model::detector(Family::Yolo8, None, false).save(Family::Yolo8, &workspace.path(""));
    workspace
}

fn camera(name: &str, keys: &str) -> String {
    format!("{}{keys}\n", stream(name, "cells.mkv"))
}

fn tracked_labels(daemon: &Daemon, stream: &str) -> BTreeSet<String> {
    let all = daemon.messages();
    let started = messages::select(&all, stream, "track_started");
    started
        .iter()
        .map(|track| track["label"].as_str().unwrap().into())
        .collect()
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn streams_share_one_model_with_labels_and_thresholds_of_their_own() {
    let cameras = [
        ("both", "detect = ['red', 'blue']", &["blue", "red"][..]),
        ("blue", "detect = ['blue']", &["blue"]),
        (
            "strict",
            "detect = ['red', 'blue']\nthreshold = 0.99\nthresholds.blue = 0.4",
            &["blue"],
        ),
        (
            "renamed",
            "detectors = ['net']\nthresholds.sky = 0.4",
            &["sky"],
        ),
    ];
    let mut config = format!(
        "[defaults]\nmodel = 'model.onnx'\n{SINK}\
         [detectors.net]\nkind = 'onnx'\nmodel = 'model.onnx'\nrename.blue = 'sky'\nthreshold = 0.99\n"
    );
    config.extend(cameras.map(|(name, keys, _)| camera(name, keys)));
    config += &camera("misspelt", "detect = ['bleu']");
    config += &camera(
        "misspelt-threshold",
        "detect = ['red']\nthresholds.bleu = 0.5",
    );
    let mut daemon = workspace().start(&config);

    for (name, _, labels) in cameras {
        daemon.wait_for_messages(name, "track_started", labels.len());
    }
    daemon.wait_for_more("sightd_detector_runs_total", "\"detect\"", 20);
    for (name, _, labels) in cameras {
        assert_eq!(
            Vec::from_iter(tracked_labels(&daemon, name)),
            labels,
            "{name}"
        );
    }
    for name in ["misspelt", "misspelt-threshold"] {
        let status = daemon.status(name).to_string();
        assert!(status.contains("did you mean"), "{status}");
    }
    assert_eq!(daemon.log().matches("loaded a model").count(), 1);
    daemon.stop();
}

/// A Hub with one model. It answers each request for its list of files only once it has been told
/// whether to refuse it.
fn hub(model: Vec<u8>) -> (String, Sender<bool>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = format!("http://{}", listener.local_addr().unwrap());
    let (refuses, verdicts) = mpsc::channel();
    let listing = json!({"sha": "c0ffee", "siblings": [{"rfilename": "model.onnx"}]}).to_string();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let is_listing = read_head(BufReader::new(&client))
                .concat()
                .contains("/api/");
            let (status, body) = match is_listing {
                false => ("200 OK", &model[..]),
                true if verdicts.recv().unwrap_or(true) => ("503 Service Unavailable", &[][..]),
                true => ("200 OK", listing.as_bytes()),
            };
            let head = format!(
                "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
                body.len()
            );
            let _ = client.write_all(&[head.as_bytes(), body].concat());
        }
    });
    (address, refuses)
}

fn use_hub(command: &mut std::process::Command, workspace: &Workspace, address: &str) {
    command
        .env("HF_HUB_CACHE", workspace.path("hub"))
        .env("HF_ENDPOINT", address);
    command
        .env("HF_HUB_ETAG_TIMEOUT", "600")
        .env("NO_PROXY", "127.0.0.1");
    command.env_remove("HF_HUB_OFFLINE").env_remove("HF_TOKEN");
}

const FROM_HUB: &str = "detect = ['red']\nmodel = 'hf://owner/name'";

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_download_holds_up_only_the_streams_that_need_it_and_is_retried() {
    let (workspace, mut command) = (workspace(), sightd());
    let (address, refuses) = hub(std::fs::read(workspace.path("model.onnx")).unwrap());
    use_hub(&mut command, &workspace, &address);
    let config = format!("{SINK}{}{}", camera("gate", FROM_HUB), camera("yard", ""));
    let mut daemon = workspace.start_with(&config, &mut command);
    let wait_for_cause =
        |cause| wait_until(cause, || daemon.status("gate").to_string().contains(cause));

    daemon.wait_for_frames("yard", 2);
    wait_for_cause("is being downloaded");
    refuses.send(true).unwrap();
    wait_for_cause("503 Service Unavailable");
    assert!(daemon.reload(&(config + &camera("shed", ""))));
    refuses.send(false).unwrap();
    daemon.wait_for_messages("gate", "track_started", 1);
    daemon.wait_for_frames("shed", 2);
    assert!(messages::select(&daemon.messages(), "yard", "stream_down").is_empty());
    daemon.stop();
}

#[test]
fn a_failed_download_that_every_stream_needs_ends_the_start() {
    let workspace = Workspace::new("cpu");
    let (address, refuses) = hub(Vec::new());
    refuses.send(true).unwrap();
    workspace.configure(&camera("gate", FROM_HUB));
    let mut command = workspace.command("run");
    use_hub(&mut command, &workspace, &address);
    let log = fails(&mut command);
    assert!(log.contains("503 Service Unavailable"), "{log}");
}

#[test]
fn cameras_run_without_the_model_of_search_and_a_search_says_why_it_is_missing() {
    let (workspace, mut command) = (workspace(), sightd());
    let (address, _) = hub(b"not the model".to_vec());
    use_hub(&mut command, &workspace, &address);
    let config = camera("yard", "") + "[search]\nenabled = true";
    let daemon = workspace.start_with(&config, &mut command);
    daemon.wait_for_frames("yard", 2);
    wait_until("the state of the download", || {
        let (status, body) = daemon.open("/api/v1/search?text=a+van", "");
        let body = std::io::read_to_string(body).unwrap();
        assert_eq!(status, 503, "{body}");
        body.contains("will retry")
    });
}
