//! Passwords and certificates.

use std::sync::mpsc;
use std::time::Duration;

use gstreamer as gst;
use gstreamer_rtsp_server::gst_rtsp::RTSPAuthMethod;
use gstreamer_rtsp_server::{RTSPAuth, RTSPToken, gio, prelude::*};
use sightd::internals::ingest::{DisconnectReason, SourceSettings, Transport};
use sightd::internals::secret::Secret;

use crate::reading::{end_of, first, in_own_process, rerun_in_own_process, settings};
use crate::support::camera::{Camera, H264, ball};
use crate::support::proxy::{Action, Message, proxy};
use crate::support::tools::{NEW_KEY, openssl};

const PASSWORD: &str = "canary @/?%#:\"\\'ü";
const ESCAPED: &str = "canary%20%40%2F%3F%25%23%3A%22%5C%27%C3%BC";
const METHODS: [RTSPAuthMethod; 2] = [RTSPAuthMethod::Basic, RTSPAuthMethod::Digest];

fn guarded_camera(auth: &RTSPAuth) -> Camera {
    Camera::launch_with(&format!("{} ! {H264}", ball(96, 64)), |server, factory| {
        let viewer = gst::Structure::builder("viewer")
            .field("media.factory.access", true)
            .field("media.factory.construct", true);
        factory.add_role_from_structure(&viewer.build());
        server.set_auth(Some(auth));
    })
}

fn asking_for(method: RTSPAuthMethod) -> RTSPAuth {
    gst::init().unwrap();
    let auth = RTSPAuth::new();
    let token = RTSPToken::builder()
        .field("media.factory.role", "viewer")
        .build();
    auth.set_supported_methods(method);
    auth.add_basic(&RTSPAuth::make_basic("viewer", PASSWORD), &token);
    auth.add_digest("viewer", PASSWORD, &token);
    auth
}

fn with_password(url: &str, password: &str) -> SourceSettings {
    SourceSettings {
        username: Some("viewer".into()),
        password: Some(Secret::new(password)),
        ..settings(url)
    }
}

fn in_url(url: &str, password: &str) -> SourceSettings {
    settings(&url.replace("://", &format!("://viewer:{password}@")))
}

#[test]
fn any_password_works_from_the_url_or_the_settings() {
    for method in METHODS {
        let camera = guarded_camera(&asking_for(method));
        first(&with_password(&camera.url(), PASSWORD));
        first(&in_url(&camera.url(), ESCAPED));
        first(&in_url(&camera.url(), PASSWORD));
        assert_eq!(
            end_of(&settings(&camera.url())),
            DisconnectReason::NoCredentials
        );
    }
}

#[test]
fn a_wrong_password_is_sent_twice_at_most_and_then_left_for_minutes() {
    for method in METHODS {
        let camera = guarded_camera(&asking_for(method));
        let (refusal, refusals) = mpsc::channel();
        let url = proxy(camera.port(), "video", move |message| {
            if matches!(message, Message::Response(text) if text.starts_with("RTSP/1.0 401")) {
                refusal.send(()).unwrap();
            }
            Action::Pass
        });
        let end = end_of(&with_password(&url, "wrong"));
        assert_eq!(end, DisconnectReason::Unauthorized);
        assert!(end.backoff(0) >= Duration::from_secs(300));
        // The first refusal is the challenge, to a request without credentials.
        assert_eq!(refusals.iter().count(), 3, "{method:?}");
    }
}

#[test]
fn gstreamers_log_shows_no_password_at_any_level() {
    if let Some(url) = in_own_process() {
        tracing_subscriber::fmt().init();
        first(&in_url(&url, ESCAPED));
        let in_path = in_url(&format!("{url}2?password=canary2"), ESCAPED);
        let end = end_of(&in_path);
        return println!("{in_path:?} {end:?} {end}");
    }
    let camera = guarded_camera(&asking_for(RTSPAuthMethod::Basic));
    let mut command = rerun_in_own_process(&camera.url());
    command.env(
        "GST_DEBUG",
        "4,rtsp*:9,GST_PROPERTIES:9,GST_PARAMS:9,GST_BUS:9,GST_MESSAGE:9,default:9",
    );
    let output = command.output().unwrap();
    let log = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");
    assert!(log.contains("DESCRIBE") && log.contains("/***"), "{log}");
    let encoded = RTSPAuth::make_basic("viewer", PASSWORD);
    let leak = log
        .lines()
        .find(|line| line.contains("canary") || line.contains(&encoded[..16]));
    assert_eq!(leak, None);
}

#[test]
fn rtsps_refuses_an_unknown_certificate_until_its_fingerprint_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let create = format!("{NEW_KEY} -x509 -subj /CN=camera -keyout key -out cert");
    openssl(folder.path(), &create);
    let printed = openssl(folder.path(), "x509 -in cert -noout -fingerprint -sha256");
    let fingerprint = printed.trim().split_once('=').unwrap().1.parse().unwrap();

    let auth = asking_for(RTSPAuthMethod::Digest);
    let [cert, key] = ["cert", "key"].map(|name| folder.path().join(name));
    auth.set_tls_certificate(Some(&gio::TlsCertificate::from_files(cert, key).unwrap()));
    let camera = guarded_camera(&auth);
    let mut settings = with_password(&camera.url().replace("rtsp:", "rtsps:"), PASSWORD);
    assert_eq!(end_of(&settings), DisconnectReason::Untrusted(fingerprint));
    settings.tls_fingerprint = "00".repeat(32).parse().ok();
    assert_eq!(end_of(&settings), DisconnectReason::Untrusted(fingerprint));
    settings.tls_fingerprint = Some(fingerprint);
    settings.transport = Transport::Udp;
    first(&settings);
}
