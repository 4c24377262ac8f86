//! `sightd cameras discover`, against mock ONVIF devices.

use std::process::Command;

use jiff::SignedDuration;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::mock::http;
use crate::mock::login::PASSWORD;
use crate::mock::onvif::{Device, Generation, Login};
use crate::support::tools::{NEW_KEY, openssl};
use crate::support::{fails, sightd, succeeds};

const LOOPBACK: &str = "127.0.0.1";

/// Runs the calling test again in a network namespace of its own, so that no probe reaches a real
/// network. Returns true in there, where `lan0` and `lan1` each have this host and two cameras.
fn is_in_own_network() -> bool {
    const MARK: &str = "SIGHTD_TEST_IN_OWN_NETWORK";
    if std::env::var_os(MARK).is_none() {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net"]).env(MARK, "1");
        command.arg(std::env::current_exe().unwrap());
        let output = command
            .args(["--exact", &test, "--include-ignored"])
            .output()
            .unwrap();
        let printed =
            String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
        assert!(printed.contains("ok. 1 passed"), "{printed}");
        return false;
    }
    assert_eq!(
        succeeds(Command::new("ip").arg("address").arg("show").arg("up")),
        ""
    );
    let script = "ip link set lo up
        ip link add lan0 type veth peer name switch0
        ip link add lan1 type veth peer name switch1
        for link in lan0 lan1 switch0 switch1; do ip link set $link up; done
        for host in 1 7 8; do
            ip address add 192.0.2.$host/24 dev lan0
            ip address add 198.51.100.$host/24 dev lan1
        done";
    succeeds(Command::new("sh").args(["-ec", script]));
    true
}

/// Only inside [`is_in_own_network`] may `arguments` lack an address.
fn discover(arguments: &[&str]) -> Command {
    let mut command = sightd();
    command.args(["cameras", "discover"]).args(arguments);
    command
}

struct Account(TempDir);

impl Account {
    fn new(password: &str) -> Self {
        let folder = TempDir::new().unwrap();
        std::fs::write(folder.path().join("password"), format!("{password}\r\n")).unwrap();
        Self(folder)
    }

    fn discover(&self, arguments: &[&str]) -> Command {
        let mut command = discover(arguments);
        command.args(["--username", "viewer", "--password-file"]);
        command.arg(self.0.path().join("password"));
        command
    }
}

fn with_login(login: Login) -> Device {
    Device {
        login,
        ..Device::default()
    }
}

fn url(host: &str, profile: &str) -> String {
    format!("rtsp://{host}:554/live?p={profile}&tcp")
}

#[test]
#[ignore = "needs a network namespace, and iproute2"]
fn a_search_finds_the_cameras_of_each_network_and_logs_in_only_when_told_to() {
    if !is_in_own_network() {
        return;
    }
    let output = discover(&["--seconds", "1"]).output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("No camera answered"));

    let behind_nat = Device {
        inner_host: Some("203.0.113.9"),
        ..with_login(Login::Digest)
    };
    let cameras = [
        Device::default().start("192.0.2.7"),
        with_login(Login::Token).start("192.0.2.8"),
        behind_nat.start("198.51.100.7"),
    ];
    cameras.iter().for_each(|camera| camera.answer_probes());

    let output = discover(&[]).output().unwrap();
    let [printed, advice] =
        [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
    assert!(output.status.success(), "{advice}");
    assert_eq!(
        printed.matches(&url("192.0.2.7", "main0")).count(),
        1,
        "{printed}"
    );
    assert_eq!(
        printed.matches("it asks for a login").count(),
        2,
        "{printed}"
    );
    assert!(printed.contains("Porch  [2Jcam"), "{printed}");
    let locked = format!("NAME {} {}\n", cameras[1].address(), cameras[2].address());
    assert!(advice.ends_with(&locked), "{advice}");

    let account = Account::new(PASSWORD);
    assert!(fails(&mut account.discover(&[])).contains("--trust-network"));
    assert!(cameras.iter().all(|camera| camera.credentials().is_empty()));

    let rows = |more: &[&str]| {
        let csv = succeeds(account.discover(&["--trust-network", "--csv"]).args(more));
        let urls = csv
            .lines()
            .skip(1)
            .map(|row| row.split(',').nth(1).unwrap());
        Vec::from_iter(urls.map(str::to_owned))
    };
    assert_eq!(
        rows(&["--interface", "lan1"]),
        [url("198.51.100.7", "sub0")]
    );
    assert!(cameras[1].credentials().is_empty());
    let hosts = ["192.0.2.7", "192.0.2.8", "198.51.100.7"];
    assert_eq!(rows(&[]), hosts.map(|host| url(host, "sub0")));
}

#[test]
fn each_kind_of_login_and_of_media_service_gives_the_streams() {
    let digest = Login::TokenBehind("Digest realm=\"web\", nonce=\"1\", qop=\"auth\"");
    let basic = Login::TokenBehind("Basic realm=\"web\"");
    let account = Account::new(PASSWORD);
    for (login, generation, hours_ahead, codec) in [
        (Login::None, Generation::Media, 0, "H264"),
        (Login::Token, Generation::First, -400_000, "H264"),
        (Login::Token, Generation::Media2, 9, "H265"),
        (Login::Digest, Generation::Media2, 0, "H265"),
        (digest, Generation::Media, 1, "H264"),
        (basic, Generation::Media, 0, "H264"),
    ] {
        let device = Device {
            login,
            generation,
            clock_offset: SignedDuration::from_hours(hours_ahead),
            ..Device::default()
        };
        let camera = device.start(LOOPBACK);
        let printed = succeeds(&mut account.discover(&[camera.address(), "--json"]));
        let stream = |profile, width, height| json!({"url": url(LOOPBACK, profile), "codec": codec, "width": width, "height": height, "fps": 25.0});
        let channel = json!({"main": stream("main0", 2560, 1440), "sub": stream("sub0", 640, 360)});
        assert_eq!(
            serde_json::from_str::<Value>(&printed).unwrap(),
            json!([{"address": camera.address(), "model": "Example Dome 4", "channels": [channel], "notes": []}])
        );
        assert!(
            !camera
                .credentials()
                .iter()
                .any(|one| one.starts_with("Basic"))
        );
    }
}

#[test]
fn a_wrong_password_is_named_and_tried_at_most_three_times() {
    let account = Account::new("wrong");
    for login in [Login::Token, Login::Digest] {
        let camera = with_login(login).start(LOOPBACK);
        let error = fails(&mut account.discover(&[camera.address(), "--csv"]));
        assert!(
            error.contains("refused the username or password"),
            "{error}"
        );
        assert!((1..=3).contains(&camera.credentials().len()));
    }
}

#[test]
fn a_recorder_behind_nat_gives_a_row_for_each_channel_that_import_accepts() {
    let recorder = Device {
        inner_host: Some("recorder.invalid"),
        more_channels: 1,
        ..with_login(Login::Digest)
    };
    let (recorder, account) = (recorder.start(LOOPBACK), Account::new(PASSWORD));
    let output = account.discover(&[recorder.address()]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(
        printed.contains("it calls itself recorder.invalid"),
        "{printed}"
    );
    assert!(printed.contains("channel 2 sub") && !printed.contains(PASSWORD));

    let csv = succeeds(&mut account.discover(&[recorder.address(), "--csv"]));
    assert!(!csv.contains(PASSWORD));
    let csv = succeeds(&mut account.discover(&[recorder.address(), "--csv", "--with-passwords"]));
    let name = format!(
        "camera-{}-channel-2",
        recorder.address().replace(['.', ':'], "-")
    );
    let [sub, main] = ["sub1", "main1"].map(|profile| url(LOOPBACK, profile));
    assert_eq!(
        csv.lines().last().unwrap(),
        format!("{name},{sub},{main},viewer,{PASSWORD}")
    );

    let folder = account.0.path();
    std::fs::write(folder.join("found.csv"), csv).unwrap();
    std::fs::write(folder.join("sightd.toml"), "server.state_dir = 'state'").unwrap();
    let import = "cameras import found.csv --config sightd.toml --dry-run".split(' ');
    let printed = succeeds(sightd().args(import).current_dir(folder));
    assert!(printed.contains("2 cameras"), "{printed}");
}

#[test]
fn a_certificate_is_accepted_only_by_its_fingerprint() {
    let account = Account::new(PASSWORD);
    let request = format!("{NEW_KEY} -x509 -subj /CN=camera -keyout key -out cert");
    openssl(account.0.path(), &request);
    let device = Device {
        identity: Some(account.0.path().to_owned()),
        ..with_login(Login::Token)
    };
    let camera = device.start(LOOPBACK);
    let error = fails(&mut account.discover(&[&camera.origin, "--csv"]));
    assert!(camera.credentials().is_empty());
    let fingerprint = &error.split_once("--tls-fingerprint ").unwrap().1[..64];
    let printed =
        succeeds(&mut account.discover(&[&camera.origin, "--tls-fingerprint", fingerprint]));
    assert!(printed.contains(&url(LOOPBACK, "main0")), "{printed}");
}

#[test]
fn a_web_server_is_told_from_a_camera_and_its_redirect_is_not_followed() {
    let camera = Device::default().start(LOOPBACK);
    let location = format!("{}/onvif/device_service", camera.origin);
    let web = http::serve(None, move |_, out| {
        write!(
            out,
            "HTTP/1.1 307 Moved\r\nLocation: {location}\r\n\r\n<html>"
        )
    });
    let output = discover(&[&web, camera.address()]).output().unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(1));
    assert!(printed.contains("turn ONVIF on"), "{printed}");
    assert_eq!(printed.matches("main0").count(), 1, "{printed}");
}
