//! A reload by SIGHUP.

use serde_json::Value;

use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::messages::{assert_consistent, count_frames, select};
use crate::support::onnx::{Family, Model};
use crate::support::{cascade, clip, wait_until};

fn causes(messages: &[Value], stream: &str) -> Vec<Value> {
    let downs = select(messages, stream, "stream_down");
    downs.iter().map(|down| down["cause"].clone()).collect()
}

fn is_scraped(daemon: &Daemon, label: &str) -> bool {
    daemon.get("/metrics").contains(&format!("=\"{label}\""))
}

#[test]
fn streams_come_change_and_go_beside_one_that_is_untouched() {
    let kept = format!("{SINK}{}", stream("kept", "ball.mkv"));
    let changed = |timeout| {
        let stream = stream("changed", "ball.mkv");
        let detector = "[detectors.own]\nkind = 'motion'\n";
        format!("{kept}{detector}{stream}detectors = ['own']\npacket_timeout_seconds = {timeout}\n")
    };
    let mut daemon = Workspace::new("cpu").with_ball().start(&changed(20));
    let guest = daemon.workspace.path("conf.d/guest.toml");
    for visit in 1..=2 {
        daemon
            .workspace
            .write("conf.d/guest.toml", &stream("guest", "../ball.mkv"));
        assert!(daemon.reload(&changed(20)));
        daemon.wait_for_messages("guest", "stream_up", visit);
        daemon.wait_for_an_object("guest");
        assert!(is_scraped(&daemon, "guest"));

        std::fs::remove_file(&guest).unwrap();
        assert!(daemon.reload(&changed(20)));
        wait_until("its series to go", || !is_scraped(&daemon, "guest"));
        assert!(daemon.status("guest").is_null());
    }
    assert!(daemon.reload(&changed(30)));
    daemon.wait_for_messages("changed", "stream_up", 2);
    daemon.stop();

    let messages = daemon.messages();
    assert_consistent(&messages);
    assert_eq!(causes(&messages, "kept"), ["stopped"]);
    assert_eq!(causes(&messages, "guest"), ["stopped", "stopped"]);
    assert_eq!(causes(&messages, "changed"), ["reconfigured", "stopped"]);
    count_frames(&messages, "kept");
    count_frames(&messages, "changed");
}

#[test]
fn a_change_of_rules_keeps_the_connection_the_tracks_and_the_other_rules() {
    let with_zone = |zone| {
        let stream = stream("gate", "ball.mkv");
        format!("{SINK}{stream}zones.kept.{WHOLE_FRAME}\nzones.{zone}.{WHOLE_FRAME}")
    };
    let mut daemon = Workspace::new("cpu").with_ball().start(&with_zone("old"));
    daemon.wait_for_messages("gate", "zone_entered", 2);
    assert!(daemon.reload(&with_zone("new")));
    wait_until("the new zone", || {
        daemon.metric("sightd_zone_entries_total", "new") > 0.0
    });
    assert!(!is_scraped(&daemon, "old"));
    daemon.stop();

    let messages = daemon.messages();
    assert_consistent(&messages);
    assert_eq!(causes(&messages, "gate"), ["stopped"]);
    let entries = select(&messages, "gate", "zone_entered");
    let track = &entries.iter().find(|entry| entry["zone"] == "new").unwrap()["track"];
    let mut zones: Vec<_> = entries
        .iter()
        .filter(|entry| entry["track"] == *track)
        .map(|entry| entry["zone"].as_str().unwrap())
        .collect();
    zones.sort_unstable();
    assert_eq!(zones, ["kept", "new", "old"]);
}

#[test]
fn a_cascade_replaced_under_its_name_is_loaded_and_costs_other_streams_nothing() {
    let workspace = Workspace::new("cpu");
    clip::write_ball(&workspace.path("slow.mkv"), (128, 96), 4, 480);
    workspace.write("model.xml", &cascade::finding_nothing(1));
    let config = format!(
        "{SINK}[detectors.own]\nkind = 'cascade'\nmodel = 'model.xml'\nmin_size = 60\n{}{}detectors = ['own']",
        stream("kept", "slow.mkv"),
        stream("gate", "slow.mkv")
    );
    let mut daemon = workspace.start(&config);
    daemon.wait_for_an_object("kept");
    assert!(daemon.reload(&config));
    daemon.wait_for_frames("gate", 2);
    assert_eq!(daemon.metric("sightd_tracks_started_total", "gate"), 0.0);

    daemon
        .workspace
        .write("model.xml", &cascade::finding_everything());
    assert!(daemon.reload(&config));
    daemon.wait_for_an_object("gate");
    assert_eq!(daemon.metric("sightd_frames_dropped_total", "kept"), 0.0);
    daemon.stop();
    let messages = daemon.messages();
    assert_eq!(causes(&messages, "gate"), ["reconfigured", "stopped"]);
    assert_eq!(causes(&messages, "kept"), ["stopped"]);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn a_network_or_its_labels_overwritten_inside_a_folder_are_loaded() {
    let workspace = Workspace::new("cpu");
    let red_cell = "color=black:size=128x128:rate=5:duration=120,drawbox=8:16:8:8:red:fill";
    clip::write_drawn(&workspace.path("red.mkv"), red_cell);
    let model = || Model::detector(Family::Yolox, None, false);
    std::fs::create_dir(workspace.path("model")).unwrap();
    let file = model().save(Family::Yolox, &workspace.path("model"));
    let gate = stream("gate", "red.mkv");
    let detector = "[detectors.own]\nkind = 'onnx'\nmodel = 'model'\n";
    let config = format!("{SINK}{detector}{gate}detectors = ['own']");
    let mut daemon = workspace.start(&config);
    daemon.wait_for_messages("gate", "track_started", 1);

    daemon
        .workspace
        .write("model/labels.txt", "crimson\nblue\n");
    assert!(daemon.reload(&config));
    daemon.wait_for_messages("gate", "track_started", 2);
    std::fs::write(file, model().bytes()).unwrap();
    assert!(daemon.reload(&config));
    daemon.wait_for_messages("gate", "track_started", 3);
    daemon.stop();

    let messages = daemon.messages();
    let tracks = select(&messages, "gate", "track_started");
    let labels: Vec<_> = tracks.iter().map(|track| &track["label"]).collect();
    assert_eq!(labels, ["red", "crimson", "crimson"]);
}

#[test]
fn sinks_come_change_and_go() {
    let base = format!("{SINK}{}", stream("gate", "ball.mkv"));
    let with = |keys: &str| format!("{base}[sinks.other]\nkind = 'jsonl'\n{keys}");
    let mut daemon = Workspace::new("cpu").with_ball().start(&with("path = 'a'"));
    for config in [
        with("path = 'b'"),
        with("path = 'b'\ntypes = ['stream_down']"),
    ] {
        daemon.wait_for_frames("gate", 2);
        assert!(daemon.reload(&config));
    }
    daemon.wait_for_frames("gate", 3);
    assert!(daemon.reload(&base));
    assert!(!is_scraped(&daemon, "other"));
    daemon.stop();

    let [a, b, all] = ["a", "b", "log.jsonl"].map(|file| daemon.written(file));
    assert!(!a.is_empty() && !b.is_empty() && a.len() + b.len() + 3 <= all.len());
    let mut both = [a, b].concat();
    both.dedup();
    assert_eq!(both, all[..both.len()], "none fell between the two files");
}

#[test]
fn a_bad_config_changes_nothing() {
    let good = format!("{SINK}{}", stream("gate", "ball.mkv"));
    let mut daemon = Workspace::new("cpu").with_ball().start(&good);
    let added = format!("{SINK}{}", stream("added", "ball.mkv"));
    for (mistake, reason) in [
        (
            "priorty = 2",
            "sightd.toml:11: streams.added: unknown key `priorty`",
        ),
        (
            "[detectors.d]\nkind = 'cascade'\nmodel = 'ball.mkv'",
            "sightd.toml:11: detectors.d: ",
        ),
        (
            "lines.a = {points = [[0, 0], [1, 1]], labels = ['cat']}",
            "unknown label `cat`",
        ),
        (
            "[sinks.folder]\nkind = 'jsonl'\npath = 'state'",
            "sink `folder` cannot write",
        ),
    ] {
        assert!(!daemon.reload(&format!("{added}{mistake}")));
        wait_until(reason, || daemon.log().contains(reason));
        assert!(daemon.status("added").is_null());
        daemon.wait_for_frames("gate", 1);
    }
    assert!(!daemon.reload(&format!("deadline_seconds = 7\n{good}")));
    assert!(daemon.reload(&good));
    daemon.stop();
    assert!(daemon.log().contains("only with a restart"));
    assert_eq!(causes(&daemon.messages(), "gate"), ["stopped"]);
}
