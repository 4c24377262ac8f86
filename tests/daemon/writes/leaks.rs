//! A stored password works, shows nowhere, and goes to no other address.

use gstreamer_rtsp_server::gst_rtsp::RTSPAuthMethod;

use super::*;
use crate::passwords::{PASSWORD, camera};
use crate::support::{sightd, succeeds, wait_until};

const PLANTED: &str = "Zq7canary";

/// Waits until the camera at `url` has refused the stream, which it would not with the password.
#[track_caller]
fn wait_for_refusal(daemon: &Daemon, stream: &str, url: &str) {
    wait_until("the refusal", || {
        let status = daemon.status(stream);
        let source = status["source"].as_str().unwrap_or("none");
        url.starts_with(source) && status["cause"] == "unauthorized"
    });
}

#[test]
fn a_password_is_kept_for_its_address_alone_and_never_shown() {
    let [own, other] = [RTSPAuthMethod::Digest; 2].map(camera);
    let defaults = format!("[defaults]\nusername = 'viewer'\npassword = '{PASSWORD}'\n");
    let mut daemon = writable().start_with(&defaults, sightd().args(["--log", "trace"]));
    let mut seen = Vec::new();

    seen.push(create(
        &daemon,
        GATE,
        json!({ "url": own.url(), "username": "viewer" }),
    ));
    wait_for_refusal(&daemon, "gate", &own.url());
    seen.push(edit(&daemon, GATE, |keys| keys["password"] = json!(PASSWORD)).expect(200));
    daemon.wait_for_frames("gate", 1);
    seen.push(edit(&daemon, GATE, |keys| keys["transport"] = json!("udp")).expect(200));
    daemon.wait_for_frames("gate", 15);

    let in_url = format!(
        "{}?key={PLANTED}",
        own.url().replace("://", &format!("://a:{PLANTED}@"))
    );
    let keys = json!({ "url": in_url, "evidence_url": in_url });
    seen.push(create(&daemon, "/api/v1/streams/yard", keys));
    for wrong in [
        json!({ "url": in_url.replace("rtsp", "rtps") }),
        json!({ "url": in_url, "priority": PLANTED }),
        json!({ "url": in_url, "detectors": [in_url] }),
        json!({ "url": in_url, "password": [PLANTED] }),
    ] {
        seen.push(as_admin(&daemon, "PUT", "/api/v1/streams/dock", &wrong).expect(422));
    }
    seen.push(
        as_admin(
            &daemon,
            "POST",
            "/api/v1/streams",
            &json!({ "streams": in_url }),
        )
        .expect(400),
    );
    for path in [
        "streams",
        "streams/gate",
        "streams/yard",
        "config",
        "config.toml",
        "events",
    ] {
        seen.push(read(&daemon, &format!("/api/v1/{path}")).expect(200));
    }
    let export = succeeds(&mut daemon.workspace.command("export"));
    assert!(export.contains("[streams.yard]"), "{export}");

    seen.push(
        edit(&daemon, GATE, |keys| {
            keys["evidence_url"] = json!(other.url())
        })
        .expect(422),
    );
    let moved = edit(&daemon, GATE, |keys| keys["url"] = json!(other.url())).expect(200);
    assert_eq!(moved.json()["info"]["has_password"], false);
    wait_for_refusal(&daemon, "gate", &other.url());

    let metrics = daemon.get("/metrics");
    daemon.stop();
    for text in [format!("{seen:?}"), export, metrics, daemon.log()] {
        let leak = text
            .lines()
            .find(|line| line.contains(PLANTED) || line.contains(ADMIN));
        assert_eq!(leak, None);
    }
}
