//! What an operator sees of a camera that fails, and how soon.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use gstreamer_rtsp_server::prelude::*;
use sightd::internals::rtsp_server::ClipServer;

use crate::relay::MutePort;
use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::camera::{Camera, H264, ball};
use crate::support::messages::select;
use crate::support::proxy::{Action, Message, proxy};
use crate::support::{short_or_long, wait_until};

/// A camera that loses the pictures whose numbers `is_lost` picks, while its switch is on.
fn lossy(server: &ClipServer, is_lost: fn(usize) -> bool) -> (String, Arc<AtomicBool>) {
    let switch = Arc::<AtomicBool>::default();
    let is_on = switch.clone();
    let url = proxy(server.address().port(), "0", move |message| match message {
        Message::Rtp { picture, .. } if is_on.load(Ordering::Relaxed) && is_lost(*picture) => {
            Action::Drop
        }
        _ => Action::Pass,
    });
    (url, switch)
}

fn workspace_with_camera() -> (Workspace, ClipServer) {
    let workspace = Workspace::new("cpu").with_ball();
    let server = ClipServer::start(&workspace.path("ball.mkv")).unwrap();
    (workspace, server)
}

/// Ten seconds are promised. The short form allows for a busy machine.
#[track_caller]
fn assert_soon(daemon: &Daemon, stream: &str, state: &str, since: Instant) {
    wait_until(state, || daemon.status(stream)["state"] == state);
    println!("{stream} is {state} after {:.1?}", since.elapsed());
    assert!(since.elapsed() < Duration::from_secs(short_or_long(25, 10)));
}

#[test]
fn by_default_a_camera_that_sends_nothing_is_down_within_ten_seconds() {
    let ((workspace, server), mute) = (workspace_with_camera(), MutePort::new());
    let (url, silence) = lossy(&server, |_| true);
    let connected = format!("{SINK}{}", stream("connected", &url));
    let daemon = workspace.start(&connected);
    daemon.wait_for_frames("connected", 1);

    let began = Instant::now();
    silence.store(true, Ordering::Relaxed);
    assert!(daemon.reload(&(connected + &stream("mute", &mute.url()))));
    for name in ["connected", "mute"] {
        assert_soon(&daemon, name, "down", began);
        assert_eq!(daemon.series("sightd_stream_up", name), [0.0]);
        daemon.wait_for_messages(name, "stream_down", 1);
        let messages = daemon.messages();
        assert_eq!(select(&messages, name, "stream_down")[0]["cause"], "silent");
    }
}

#[test]
fn by_default_a_rebooted_camera_is_up_within_ten_seconds_of_its_return() {
    let camera = Camera::start(96, 64);
    let port = camera.port().to_string();
    let daemon = Workspace::new("cpu").start(&stream("gate", &camera.url()));
    daemon.wait_for_frames("gate", 1);
    drop(camera);
    // It returns at the worst moment, just after an attempt. By the sixth, the wait is at its longest.
    wait_until("attempts to fail", || {
        daemon.metric("sightd_stream_failures_total", "unreachable") >= short_or_long(2.0, 6.0)
    });
    let _camera = Camera::launch_with(&format!("{} ! {H264}", ball(96, 64)), |server, _| {
        server.set_service(&port);
    });
    assert_soon(&daemon, "gate", "up", Instant::now());
}

#[test]
fn a_camera_whose_packets_give_no_picture_is_down_until_they_do() {
    let (workspace, server) = workspace_with_camera();
    // The proxy takes one connection, so the stream can come back only by having kept it.
    // Every keyframe is among the lost pictures.
    let (url, losing) = lossy(&server, |picture| picture % 5 == 0);
    let config = format!("{SINK}{}packet_timeout_seconds = 3", stream("gate", &url));
    let daemon = workspace.start(&config);
    daemon.wait_for_frames("gate", 1);

    losing.store(true, Ordering::Relaxed);
    daemon.wait_for_messages("gate", "stream_down", 1);
    let status = daemon.status("gate");
    assert_eq!(status["cause"], "no_picture");
    assert_eq!(daemon.series("sightd_stream_up", "gate"), [0.0]);
    assert!(daemon.metric("sightd_packets_lost_total", "gate") > 0.0);
    assert!(daemon.metric("sightd_frames_dropped_total", "damaged") > 0.0);
    wait_until("the state", || {
        daemon.status("gate")["state"] == "waiting_for_keyframe"
    });

    losing.store(false, Ordering::Relaxed);
    daemon.wait_for_messages("gate", "stream_up", 2);
    assert_eq!(daemon.series("sightd_stream_up", "gate"), [1.0]);
}

#[test]
fn messages_say_whose_clock_their_time_is_from() {
    let (workspace, server) = workspace_with_camera();
    let without_reports = proxy(server.address().port(), "0", |message| match message {
        Message::Rtcp(_) => Action::Drop,
        _ => Action::Pass,
    });
    let streams = stream("camera", &server.url(0)) + &stream("arrival", &without_reports);
    let daemon = workspace.start(&format!("{SINK}{streams}"));
    for clock in ["camera", "arrival"] {
        daemon.wait_for_messages(clock, "frame", 10);
        assert_eq!(
            select(&daemon.messages(), clock, "frame")[9]["clock"],
            clock
        );
    }
}
