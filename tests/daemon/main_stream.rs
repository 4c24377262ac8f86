//! `evidence_url`: snapshots and clips from a camera's main stream.

use std::path::PathBuf;

use gstreamer_rtsp::RTSPAuthMethod;
use gstreamer_rtsp_server::prelude::*;
use image::RgbImage;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;

use crate::evidence::{BRIEF, evidence, zone};
use crate::masks::{MASK, PLAIN, assert_scene, shown, write_scene};
use crate::passwords::{self, PASSWORD};
use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::camera::{Camera, H264, ball};
use crate::support::messages::select;
use crate::support::tools::ffprobe;
use crate::support::{fails, wait_for, wait_until};

const BOTH: &str = "clip = true\nsnapshot = true";

fn wait_for_state(daemon: &Daemon, name: &str, state: &str) -> Value {
    wait_for(state, || {
        Some(daemon.status(name)["evidence"].clone()).filter(|status| status["state"] == state)
    })
}

/// Adds a new zone to `config`, which the object enters at once. Returns that event, and the paths
/// of its snapshot and its clip.
fn raise_event(daemon: &Daemon, config: &str, name: &str) -> (Value, [PathBuf; 2]) {
    assert!(daemon.reload(&(config.to_owned() + &zone(BOTH).replace("all", name))));
    let event = wait_for("an event", || {
        let messages = daemon.messages();
        let entries = select(&messages, "gate", "zone_entered");
        entries
            .into_iter()
            .find(|event| event["zone"] == name)
            .cloned()
    });
    let id = event["id"].as_str().unwrap();
    let paths =
        ["jpg", "mp4"].map(|end| daemon.workspace.path(&format!("state/evidence/{id}.{end}")));
    wait_until("the evidence", || paths.iter().all(|path| path.exists()));
    (event, paths)
}

/// The middle of the white square of `write_scene`, in the pixels of the analysed stream.
fn walker_x(picture: &RgbImage) -> f32 {
    let row = picture.height() * 72 / 96;
    let white = (0..picture.width())
        .filter(|&x| picture.get_pixel(x, row).0.iter().all(|&level| level > 200));
    let white: Vec<_> = white.collect();
    (white[0] + white[white.len() - 1]) as f32 / 2.0 * 128.0 / picture.width() as f32
}

#[test]
fn evidence_comes_from_the_main_stream_at_the_events_time() {
    let workspace = Workspace::new("cpu");
    write_scene(&workspace.path("sub.mp4"), "null");
    write_scene(&workspace.path("main.mp4"), "scale=256:192");
    let sub = format!("{SINK}{BRIEF}{PLAIN}{}", stream("gate", "sub.mp4"));
    let daemon = workspace.start(&sub);
    daemon.wait_for_frames("gate", 20);
    let config = format!("{sub}evidence_url = 'main.mp4'\n");
    assert!(daemon.reload(&config));
    let status = wait_for_state(&daemon, "gate", "up");
    assert!(
        status["width"] == 256 && status["in_use"] == true,
        "{status}"
    );

    let (event, [snapshot, clip]) = raise_event(&daemon, &config, "first");
    let (snapshot, clip) = (shown(&snapshot), shown(&clip));
    assert_eq!((snapshot[0].width(), clip[0].width()), (256, 256));
    // Under load frames are dropped, so the event's time is known by where it says the object is.
    let messages = daemon.messages();
    let frames = select(&messages, "gate", "frame");
    let frame = frames
        .iter()
        .find(|frame| frame["frame"] == event["frame"])
        .unwrap();
    let is_at_event = |picture: &RgbImage| {
        frame["objects"].as_array().unwrap().iter().any(|object| {
            let [x, width] = [0, 2].map(|index| object["box"][index].as_f64().unwrap() as f32);
            (walker_x(picture) - (x + width / 2.0)).abs() < 10.0
        })
    };
    assert!(
        is_at_event(&snapshot[0]),
        "{} {frame}",
        walker_x(&snapshot[0])
    );
    assert!(clip.len() >= 15 && clip.iter().any(is_at_event));
    assert_eq!(select(&messages, "gate", "stream_up").len(), 1);
    assert_eq!(daemon.status("gate")["width"], 128);
}

#[test]
fn masks_cover_the_main_stream_unless_its_proportions_differ() {
    let workspace = Workspace::new("cpu");
    write_scene(&workspace.path("sub.mp4"), "null");
    write_scene(&workspace.path("alike.mp4"), "scale=128:192,setsar=2");
    write_scene(&workspace.path("wide.mp4"), "scale=256:192,pad=344:192");
    let masked = |name| {
        format!(
            "{}evidence_url = '{name}.mp4'\n{MASK}",
            stream(name, "sub.mp4")
        )
    };
    let config = format!("{SINK}{BRIEF}{PLAIN}{}{}", masked("alike"), masked("wide"));
    let daemon = workspace.start(&config);
    wait_for_state(&daemon, "alike", "up");
    wait_for_state(&daemon, "wide", "up");
    assert!(daemon.reload(&(config + &zone(BOTH))));
    for (name, size, in_use) in [("alike", (256, 192), true), ("wide", (128, 96), false)] {
        for extension in ["jpg", "mp4"] {
            let file = evidence(&daemon, name, "zone_entered", extension);
            assert_scene(&shown(&file), size, true);
        }
        wait_until("the state", || {
            daemon.status(name)["evidence"]["in_use"] == in_use
        });
        assert_eq!(
            daemon.series("sightd_evidence_stream_up", name),
            [f64::from(in_use)]
        );
    }
    daemon.wait_for_log(&["wide", "proportions differ"]);
}

#[test]
fn a_main_stream_that_is_down_is_reported_and_replaced_and_comes_back() {
    let (sub, main) = (Camera::start(128, 96), Camera::start(192, 144));
    let (port, url) = (main.port(), main.url().replace("//", "//viewer:zq7secret@"));
    let config = format!(
        "{SINK}{BRIEF}{}evidence_url = '{url}'\n",
        stream("gate", &sub.url())
    );
    let daemon = Workspace::new("cpu").start(&config);
    let widths = |zone| {
        raise_event(&daemon, &config, zone)
            .1
            .map(|path| ffprobe(&path, "stream=width"))
    };
    wait_for_state(&daemon, "gate", "up");
    assert_eq!(widths("first"), ["192\n"; 2]);

    drop(main);
    assert!(wait_for_state(&daemon, "gate", "down")["cause"].is_string());
    assert_eq!(daemon.series("sightd_evidence_stream_up", "gate"), [0.0]);
    assert!(daemon.metric("sightd_evidence_stream_failures_total", "gate") > 0.0);
    assert_eq!(widths("second"), ["128\n"; 2]);

    let _main = Camera::launch_with(&format!("{} ! {H264}", ball(192, 144)), |server, _| {
        server.set_service(&port.to_string());
    });
    wait_for_state(&daemon, "gate", "up");
    assert_eq!(select(&daemon.messages(), "gate", "stream_down").len(), 0);
    for text in [
        daemon.log(),
        daemon.get("/api/v1/streams"),
        daemon.get("/metrics"),
    ] {
        assert!(!text.contains("zq7secret"));
    }
}

#[test]
fn the_main_stream_has_the_streams_login_but_not_that_of_its_other_url() {
    let (sub, main) = (
        Camera::start(128, 96),
        passwords::camera(RTSPAuthMethod::Digest),
    );
    let workspace = Workspace::new("cpu");
    workspace.write("gate.password", PASSWORD);
    let main_url = format!("evidence_url = '{}'\n", main.url());
    let login = "username = 'viewer'\npassword_file = 'gate.password'\n";
    let escaped = utf8_percent_encode(PASSWORD, NON_ALPHANUMERIC);
    let with_login = sub.url().replace("//", &format!("//viewer:{escaped}@"));
    let (gate, yard) = (stream("gate", &sub.url()), stream("yard", &with_login));
    let config = format!("{SINK}{BRIEF}{PLAIN}{yard}{main_url}{gate}{main_url}{login}{MASK}");
    let daemon = workspace.start(&config);
    assert_eq!(
        wait_for_state(&daemon, "yard", "down")["cause"],
        "unauthorized"
    );

    let width = wait_for_state(&daemon, "gate", "up")["width"]
        .as_u64()
        .unwrap() as u32;
    assert_eq!(width, 64);
    for path in raise_event(&daemon, &config, "first").1 {
        for picture in shown(&path) {
            assert_eq!(picture.width(), width);
            let masked = picture.get_pixel(width * 7 / 8, picture.height() / 8).0;
            assert!(masked.iter().all(|&level| level < 16), "{masked:?}");
        }
    }
}

#[test]
fn a_mistake_in_evidence_url_names_its_line_and_shows_no_password() {
    let workspace = Workspace::new("cpu").with_ball();
    let camera = stream("gate", "rtsp://127.0.0.1:1/sub");
    for (table, url, problem) in [
        (&camera[..], "ball.mkv", "both be cameras"),
        (
            &camera,
            "rtsp//viewer:zq7secret@127.0.0.1/main",
            "evidence_url",
        ),
        (
            "[defaults]\n#\n",
            "rtsp://viewer:zq7secret@127.0.0.1/main",
            "each stream needs its own",
        ),
    ] {
        workspace.configure(&format!("{table}evidence_url = '{url}'"));
        let error = fails(&mut workspace.command("check"));
        assert!(
            error.contains("sightd.toml:8") && error.contains(problem),
            "{error}"
        );
        assert!(!error.contains("zq7secret"), "{error}");
    }
}
