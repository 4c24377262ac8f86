//! A new threshold, rate, label list or priority loads no model and reconnects no camera.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use gstreamer_rtsp_server::prelude::*;

use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::camera::{Camera, H264};
use crate::support::messages::{assert_consistent, count_frames, select};
use crate::support::onnx::{Family, Model};
use crate::support::{cascade, clip, wait_for, wait_until};

fn model_loads(daemon: &Daemon) -> usize {
    daemon.log().matches("loaded a model").count()
}

/// The id of the first track that has `label`.
#[track_caller]
fn wait_for_track(daemon: &Daemon, label: &str) -> u64 {
    wait_for(label, || {
        let messages = daemon.messages();
        let started = select(&messages, "gate", "track_started");
        started.iter().find(|track| track["label"] == label)?["track"].as_u64()
    })
}

/// Stops the daemon, and checks that the stream was up once and that `track` lasted to its end.
#[track_caller]
fn assert_uninterrupted(daemon: &mut Daemon, track: u64) {
    daemon.wait_for_frames("gate", 5);
    daemon.stop();
    let messages = daemon.messages();
    assert_consistent(&messages);
    count_frames(&messages, "gate");
    assert_eq!(select(&messages, "gate", "stream_up").len(), 1);
    let frames = select(&messages, "gate", "frame");
    let objects = frames.last().unwrap()["objects"].as_array().unwrap();
    assert!(objects.iter().any(|object| object["track"] == track));
}

#[test]
fn a_new_rate_threshold_or_priority_keeps_the_model_the_connection_and_the_tracks() {
    let connections = Arc::new(AtomicUsize::new(0));
    let still = "videotestsrc is-live=true pattern=checkers-8 \
                 ! video/x-raw,format=I420,width=96,height=64,framerate=5/1";
    let camera = Camera::launch_with(&format!("{still} ! {H264}"), |server, _| {
        let connections = connections.clone();
        server.connect_client_connected(move |_, _| {
            connections.fetch_add(1, Ordering::SeqCst);
        });
    });
    let cascade = "kind = 'cascade'\nmodel = 'model.xml'\nmin_size = 48\nlargest = true";
    let config = |fps, threshold, priority| {
        format!(
            "{SINK}[detectors.steady]\n{cascade}\n\
             [detectors.tuned]\n{cascade}\nfps = {fps}\n\
             [detectors.motion]\nkind = 'motion'\nthreshold = {threshold}\n\
             {}detectors = ['steady', 'tuned', 'motion']\npriority = {priority}",
            stream("gate", &camera.url())
        )
    };
    let workspace = Workspace::new("cpu");
    workspace.write("model.xml", &cascade::finding_everything());
    let mut daemon = workspace.start(&config(0.01, 20, 1));
    let track = wait_for_track(&daemon, "object");
    for config in [config(0.01, 30, 1), config(0.01, 30, 2), config(5.0, 30, 2)] {
        assert!(daemon.reload(&config));
        daemon.wait_for_frames("gate", 2);
    }
    // At the old rate, these runs would take longer than the test waits.
    wait_until("runs at the new rate", || {
        daemon.metric("sightd_detector_runs_total", "tuned") >= 5.0
    });

    assert_uninterrupted(&mut daemon, track);
    assert_eq!(connections.load(Ordering::SeqCst), 1);
    assert_eq!(model_loads(&daemon), 1);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_network_takes_a_new_label_list_and_threshold_without_a_load() {
    let workspace = Workspace::new("cpu");
    let cells = "color=black:size=128x128:rate=5:duration=120,\
                 drawbox=8:16:8:8:red:fill,drawbox=96:96:8:8:blue:fill";
    clip::write_drawn(&workspace.path("cells.mkv"), cells);
    let model = Model::detector(Family::Yolox, None, false);
    std::fs::create_dir(workspace.path("model")).unwrap();
    model.save(Family::Yolox, &workspace.path("model"));
    let config = |keys| {
        let gate = stream("gate", "cells.mkv");
        format!(
            "{SINK}[detectors.own]\nkind = 'onnx'\nmodel = 'model'\n{keys}\n{gate}detectors = ['own']"
        )
    };
    let mut daemon = workspace.start(&config("labels = ['red']\nthreshold = 0.5"));
    let track = wait_for_track(&daemon, "red");
    daemon.wait_for_frames("gate", 3);
    assert_eq!(select(&daemon.messages(), "gate", "track_started").len(), 1);

    assert!(!daemon.reload(&config("labels = ['green']")));
    assert!(daemon.reload(&config("labels = ['red', 'blue']\nthreshold = 0.4")));
    wait_for_track(&daemon, "blue");

    assert_uninterrupted(&mut daemon, track);
    assert_eq!(model_loads(&daemon), 1);
}
