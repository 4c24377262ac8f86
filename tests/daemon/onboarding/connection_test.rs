//! `POST /api/v1/connection-test`.

use gstreamer::glib;
use gstreamer_rtsp_server::gst_rtsp::RTSPAuthMethod;
use image::RgbImage;
use serde_json::{Value, json};

use crate::passwords::{PASSWORD, camera};
use crate::relay::{ClosedPort, MutePort};
use crate::rig::{Daemon, stream};
use crate::support::camera::{Camera, H264};
use crate::writes::{GATE, as_admin, create, send, writable};

const ROUTE: &str = "/api/v1/connection-test";

fn test(daemon: &Daemon, query: &str, keys: Value) -> (u16, Value) {
    let answer = as_admin(daemon, "POST", &format!("{ROUTE}{query}"), &keys);
    (answer.status, serde_json::from_str(&answer.text).unwrap_or_default())
}

fn picture(answer: &Value) -> RgbImage {
    let jpeg = glib::base64_decode(answer["picture"].as_str().unwrap());
    image::load_from_memory(&jpeg).unwrap().to_rgb8()
}

#[test]
fn a_test_gives_the_format_and_a_picture_or_else_the_cause() {
    let (camera, closed) = (camera(RTSPAuthMethod::Digest), ClosedPort::new());
    let daemon = writable().start("");
    let keys =
        json!({"url": camera.url(), "username": "viewer", "password": PASSWORD, "rotate": 90});
    let (status, answer) = test(&daemon, "", keys.clone());
    assert_eq!((status, &answer["ok"]), (200, &json!(true)), "{answer}");
    let format = ["codec", "width", "height"].map(|field| &answer[field]);
    assert_eq!(json!(format), json!(["H.264", 48, 64]));
    assert!(
        (answer["fps"].as_f64().unwrap() - 15.0).abs() < 2.0,
        "{}",
        answer["fps"]
    );
    assert_eq!(picture(&answer).dimensions(), (48, 64));
    assert_eq!(daemon.get("/api/v1/streams"), "[]");

    let wrong = json!({"url": camera.url(), "username": "viewer", "password": "canary"});
    for (keys, cause, advice) in [
        (wrong, "unauthorized", "Correct them"),
        (
            json!({"url": closed.url()}),
            "unreachable",
            "Check the port",
        ),
    ] {
        let (_, answer) = test(&daemon, "", keys);
        assert_eq!(
            (&answer["ok"], &answer["cause"]),
            (&json!(false), &json!(cause))
        );
        assert!(answer["advice"].as_str().unwrap().starts_with(advice));
        assert!(!answer.to_string().contains("canary"));
    }
    assert!(!daemon.log().contains("canary"));

    let file = daemon.workspace.path("admin.token");
    assert_eq!(test(&daemon, "", json!({"url": file})).0, 422);
    assert_eq!(
        test(
            &daemon,
            "",
            json!({"url": camera.url(), "password_file": file})
        )
        .0,
        422
    );
    send(daemon.port, &format!("POST {ROUTE}"), "", &keys).expect(401);
}

#[test]
fn a_stored_password_goes_only_to_its_own_address() {
    let [own, other] = [(); 2].map(|()| camera(RTSPAuthMethod::Basic));
    let daemon = writable().start(&format!(
        "[defaults]\nusername = 'viewer'\npassword = '{PASSWORD}'"
    ));
    let keys =
        json!({"url": own.url(), "username": "viewer", "password": PASSWORD, "enabled": false});
    create(&daemon, GATE, keys);

    let works = |query, url| {
        let (status, answer) = test(&daemon, query, json!({"url": url, "username": "viewer"}));
        assert!(
            status == 200 && (answer["ok"] == true || answer["cause"] == "unauthorized"),
            "{answer}"
        );
        answer["ok"] == true
    };
    assert!(works("?stream=gate", own.url()));
    assert!(!works("?stream=gate", other.url()));
    assert!(!works("", other.url()));
}

#[test]
fn a_preview_never_shows_what_a_mask_hides() {
    let white = "videotestsrc is-live=true pattern=white ! video/x-raw,format=I420,width=64,height=48,framerate=15/1";
    let camera = Camera::launch(&format!("{white} ! {H264}"));
    let left_half = "masks.window.points = [[0, 0], [0.5, 0], [0.5, 1], [0, 1]]";
    let daemon = writable().start(&format!(
        "{}enabled = false\n{left_half}",
        stream("gate", &camera.url())
    ));

    let sides = |query, keys| {
        let picture = picture(&test(&daemon, query, keys).1);
        [16, 48].map(|x| picture.get_pixel(x, 24).0[0] > 128)
    };
    assert_eq!(sides("?stream=gate", json!({})), [false, true]);
    assert_eq!(
        sides("", json!({"url": camera.url(), "rotate": 180})),
        [true, false]
    );

    let (_, answer) = test(&daemon, "", json!({"url": camera.url() + "?main"}));
    assert_eq!((&answer["ok"], answer.get("picture")), (&json!(true), None));
    assert!(answer["no_picture"].as_str().unwrap().contains("`gate`"));

    let mistake = format!("{}rotate = 45\n{left_half}", stream("gate", &camera.url()));
    let (_, answer) = test(&writable().start(&mistake), "", json!({"url": camera.url()}));
    assert_eq!((&answer["ok"], answer.get("picture")), (&json!(true), None));
}

#[test]
fn tests_of_a_silent_camera_end_and_are_limited_in_number() {
    let (mute, daemon) = (MutePort::new(), writable().start(""));
    let run = || test(&daemon, "", json!({"url": mute.url()}));
    let answers = std::thread::scope(|scope| {
        let tests = [(); 5].map(|()| scope.spawn(run));
        tests.map(|test| test.join().unwrap())
    });
    let refused = answers.iter().filter(|(status, _)| *status == 429).count();
    let failed = answers
        .iter()
        .filter(|(_, answer)| answer["ok"] == false)
        .count();
    assert_eq!((refused, failed), (1, 4));
}
