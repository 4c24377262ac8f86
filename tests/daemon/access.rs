//! The token, TLS, and the port for metrics.

use std::io::Write;
use std::net::TcpStream;
use std::process::Command;

use rustix::process::{Signal, kill_process};
use serde_json::Value;

use crate::rig::{Workspace, port_after};
use crate::support::tools::{NEW_KEY, openssl};
use crate::support::{TIMEOUT, fails, sightd, wait_until};

const TLS: &str = "tls_certificate = 'site.crt'\ntls_key = 'site.key'";

fn write_certificate(workspace: &Workspace, name: &str) {
    let options = format!(
        "{NEW_KEY} -x509 -days 1 -subj /CN={name} \
         -addext subjectAltName=IP:127.0.0.1 -keyout {name}.key -out {name}.crt"
    );
    openssl(&workspace.path(""), &options);
}

fn bearer(token: &str) -> String {
    format!("Host: cameras.example\r\nAuthorization: Bearer {token}\r\n")
}

#[test]
fn the_token_can_come_from_the_environment() {
    let mut workspace = Workspace::new("cpu");
    workspace.server_keys = "token_env = 'API_TOKEN'";
    let daemon = workspace.start_with("", sightd().env("API_TOKEN", "crocus"));
    assert_eq!(daemon.open("/", &bearer("crocus")).0, 200);
    assert_eq!(daemon.open("/api/v1/streams", &bearer("aster")).0, 401);
}

#[test]
fn with_a_token_only_health_and_links_are_open() {
    let mut workspace = Workspace::new("cpu");
    workspace.server_keys = "token_file = 'token'\nmetrics_listen = '127.0.0.1:0'";
    workspace.write("token", "\u{feff}crocus \r\n");
    let mut daemon = workspace.start("");

    let (_, document) = daemon.open("/api/v1/openapi.json", &bearer("crocus"));
    let document: Value = serde_json::from_reader(document).unwrap();
    let routes = document["paths"].as_object().unwrap().keys();
    for path in routes.map(String::as_str).chain(["/", "/elsewhere"]) {
        let path = path.replace(['{', '}'], "");
        let expected = match path.as_str() {
            "/healthz" | "/readyz" | "/links/test.jpg" => 200,
            // A link needs its signature instead.
            "/links/id/file" => 400,
            _ => 401,
        };
        for headers in [
            String::new(),
            bearer("crocu"),
            bearer("crocuss"),
            bearer(""),
        ] {
            let status = daemon.open(&path, &headers).0;
            assert_eq!(status, expected, "{path} {headers}");
        }
        assert_ne!(daemon.open(&path, &bearer("crocus")).0, 401, "{path}");
    }

    daemon.workspace.write("token", "aster\n");
    kill_process(daemon.pid(), Signal::HUP).unwrap();
    wait_until("the new token", || {
        daemon.open("/", &bearer("aster")).0 == 200
    });
    assert_eq!(daemon.open("/", &bearer("crocus")).0, 401);
    assert!(!daemon.log().contains("crocus") && !daemon.log().contains("aster"));

    daemon.port = port_after(&daemon.log(), "metrics are also on").unwrap();
    let status = |path| daemon.open(path, "Host: cameras.example\r\n").0;
    assert_eq!(["/metrics", "/healthz", "/readyz"].map(status), [200; 3]);
    assert_eq!(
        ["/", "/api/v1/streams", "/api/v1/events"].map(status),
        [404; 3]
    );
}

#[test]
fn tls_serves_past_a_silent_client_and_takes_a_renewed_certificate() {
    let mut workspace = Workspace::new("cpu");
    workspace.server_keys = TLS;
    write_certificate(&workspace, "site");
    let mut daemon = workspace.start("");
    let _silent = TcpStream::connect(("127.0.0.1", daemon.port)).unwrap();
    let is_served = |scheme: &str| {
        let origin = format!("{scheme}://127.0.0.1:{}", daemon.port);
        let curl = Command::new("curl")
            .args(["--noproxy", "*", "--cacert", "site.crt", "--header"])
            .args([format!("Origin: {origin}"), format!("{origin}/readyz")])
            .current_dir(daemon.workspace.path(""))
            .output();
        curl.unwrap().stdout == b"ready\n"
    };
    assert!(is_served("https") && !is_served("http"));

    write_certificate(&daemon.workspace, "site");
    assert!(!is_served("https"));
    kill_process(daemon.pid(), Signal::HUP).unwrap();
    wait_until("the new certificate", || is_served("https"));
    daemon.stop();
}

#[test]
fn idle_connections_are_bounded_in_number_and_in_time() {
    const LIMIT: usize = 512;
    sightd::internals::daemon::raise_descriptor_limit();
    let mut daemon = Workspace::new("cpu").start("");
    let folder = format!("/proc/{}/fd", daemon.pid().as_raw_nonzero());
    let descriptors = || std::fs::read_dir(&folder).unwrap().count();
    let before = descriptors();
    let (_, subscriber) = daemon.open("/api/v1/messages", "");

    let beginnings = [
        "",
        "GET /readyz HTTP/1.1\r\nHost: loc",
        "GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n",
    ];
    let connect = |beginning: &str| {
        let mut socket = TcpStream::connect(("127.0.0.1", daemon.port)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        socket.write_all(beginning.as_bytes()).unwrap();
        socket
    };
    let idle: Vec<_> = beginnings
        .into_iter()
        .cycle()
        .take(LIMIT + 100)
        .map(connect)
        .collect();
    let mut most = 0;
    wait_until("the daemon to take connections and to close them", || {
        let held = descriptors().saturating_sub(before);
        most = most.max(held);
        held + LIMIT / 4 < most
    });
    // The daemon opens and closes a few descriptors of its own.
    assert!(most <= LIMIT + 8, "{most}");
    for socket in &idle[..beginnings.len()] {
        std::io::read_to_string(socket).expect("it is closed");
    }
    // The subscriber has been silent for longer than any of them.
    assert_eq!(daemon.metric("sightd_subscribers", ""), 1.0);
    drop((idle, subscriber));
    daemon.stop();
}

#[test]
fn unsafe_or_broken_settings_are_refused() {
    let workspace = Workspace::new("cpu");
    write_certificate(&workspace, "site");
    write_certificate(&workspace, "other");
    workspace.write("empty", "\n");
    workspace.write("words", "two words\n");
    for (keys, expected) in [
        ("listen = '0.0.0.0:0'", "needs a `token_file`"),
        ("token_file = 'empty'", "is empty"),
        ("token_file = 'words'", "one word"),
        ("tls_key = 'site.key'", "needs both"),
        (&TLS.replace("site.key", "other.key"), "does not go with"),
        (&TLS.replace("site.key", "site.crt"), "no private key"),
        (&TLS.replace("site.crt", "words"), "no certificate"),
    ] {
        workspace.write("sightd.toml", &format!("[server]\n{keys}"));
        for command in ["check", "run"] {
            let error = fails(&mut workspace.command(command));
            assert!(error.contains(expected), "{keys}: {error}");
        }
    }
}
