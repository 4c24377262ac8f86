//! A password works from wherever it is given, and shows nowhere.

use gstreamer::glib;
use gstreamer_rtsp_server::gst_rtsp::RTSPAuthMethod;
use gstreamer_rtsp_server::prelude::*;
use gstreamer_rtsp_server::{RTSPAuth, RTSPToken};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use crate::relay::ClosedPort;
use crate::rig::{SINK, Workspace, events, stream};
use crate::support::camera::{Camera, H264, ball};
use crate::support::{sightd, wait_until};

/// The part that no escaping changes, and that is searched for.
const PLANTED: &str = "Zq7canary";
pub const PASSWORD: &str = "Zq7canary@/?%#: \\ü";

pub fn camera(method: RTSPAuthMethod) -> Camera {
    Camera::launch_with(&format!("{} ! {H264}", ball(64, 48)), |server, factory| {
        let token = RTSPToken::builder()
            .field("media.factory.role", "viewer")
            .build();
        let auth = RTSPAuth::new();
        auth.set_supported_methods(method);
        auth.add_basic(&RTSPAuth::make_basic("viewer", PASSWORD), &token);
        auth.add_digest("viewer", PASSWORD, &token);
        server.set_auth(Some(&auth));
        let role = gstreamer::Structure::builder("viewer")
            .field("media.factory.access", true)
            .field("media.factory.construct", true);
        factory.add_role_from_structure(&role.build());
    })
}

#[test]
fn a_planted_password_works_and_shows_nowhere() {
    let (basic, digest) = (
        camera(RTSPAuthMethod::Basic),
        camera(RTSPAuthMethod::Digest),
    );
    let closed = ClosedPort::new();
    let escaped = utf8_percent_encode(PASSWORD, NON_ALPHANUMERIC);
    let login = |url: String| url.replace("://", &format!("://viewer:{escaped}@"));
    let config = [
        format!("{SINK}[defaults]\nusername = 'viewer'\n"),
        stream("in-url", &login(basic.url())),
        stream("in-key", &digest.url()) + &format!("password = '{PASSWORD}'\n"),
        stream("in-file", &basic.url()) + "password_file = 'saved-on-windows'\n",
        stream("in-credential", &digest.url()) + "password_file = 'camera'\n",
        stream("in-variable", &digest.url()) + "password_env = 'CAMERA_PASSWORD'\n",
        stream("unauthorized", &basic.url()) + &format!("password = 'no-{PLANTED}'\n"),
        stream(
            "rejected",
            &format!("{}-2?password={PLANTED}", login(digest.url())),
        ),
        stream("unreachable", &login(closed.url())),
    ]
    .concat();
    let workspace = Workspace::new("cpu");
    workspace.write("saved-on-windows", &format!("\u{feff}{PASSWORD}\r\n"));
    workspace.write("credentials/camera", PASSWORD);
    let mut command = sightd();
    command
        .args(["--log", "trace"])
        .env("GST_DEBUG", "3,rtsp*:9,GST_PROPERTIES:9");
    command.env("CREDENTIALS_DIRECTORY", workspace.path("credentials"));
    command.env("CAMERA_PASSWORD", PASSWORD);
    let mut daemon = workspace.start_with("", &mut command);
    let (_, subscriber) = daemon.open("/api/v1/messages", "");
    assert!(daemon.reload(&config));

    for name in [
        "in-url",
        "in-key",
        "in-file",
        "in-credential",
        "in-variable",
    ] {
        wait_until(name, || daemon.status(name)["state"] == "up");
    }
    for cause in ["unauthorized", "rejected", "unreachable"] {
        wait_until(cause, || daemon.status(cause)["cause"] == cause);
    }
    for mistake in [
        format!("password = \"{PASSWORD}\""),
        format!("password = {PLANTED}"),
        format!("password_env = '{PLANTED}'"),
        format!("password_env = '{PASSWORD}'"),
        format!("password = '{PLANTED}'\npassword_env = 'CAMERA_PASSWORD'"),
    ] {
        assert!(!daemon.reload(&format!("{config}{mistake}")));
    }
    let mut shown = vec![daemon.get("/metrics"), daemon.get("/api/v1/streams")];
    daemon.stop();
    assert!(
        daemon.log().contains("rtspsrc"),
        "GStreamer's own log is in it"
    );
    shown.push(daemon.log());
    let messages = events(subscriber).chain(daemon.messages());
    shown.extend(messages.map(|message| message.to_string()));

    let in_basic = glib::base64_encode(format!("viewer:{PLANTED}").as_bytes());
    for line in shown.iter().flat_map(|text| text.lines()) {
        assert!(
            !line.contains(PLANTED) && !line.contains(&in_basic[..20]),
            "{line}"
        );
    }
}

#[test]
fn a_corrected_password_is_tried_at_once_and_a_wrong_one_is_not_repeated() {
    let camera = camera(RTSPAuthMethod::Digest);
    let with = |password| {
        let gate = stream("gate", &camera.url());
        format!("{gate}username = 'viewer'\npassword = '{password}'")
    };
    let daemon = Workspace::new("cpu").start(&with("wrong"));
    let failures = || daemon.metric("sightd_stream_failures_total", "unauthorized");
    wait_until("the refusal", || failures() > 0.0);
    assert!(daemon.reload(&with("wrong")));
    // Time enough for any other cause to be tried twice more.
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert!(daemon.reload(&with(PASSWORD)));
    daemon.wait_for_frames("gate", 1);
    assert_eq!(failures(), 1.0);
}
