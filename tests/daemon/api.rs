//! The HTTP routes.

use crate::rig::{SINK, Workspace, events, stream};
use crate::support::messages::assert_consistent;
use crate::support::{fails, sightd, wait_until};

#[test]
fn a_subscriber_gets_what_it_chose_up_to_the_last_message() {
    let mut daemon = Workspace::new("cpu").with_ball().start(SINK);
    let (_, all) = daemon.open("/api/v1/messages", "");
    let (_, chosen) = daemon.open(
        "/api/v1/messages?streams=b&types=stream_up,stream_down&max_fps=1",
        "",
    );
    let (_, gone) = daemon.open("/api/v1/messages", "");
    drop(gone);
    let streams = [stream("a", "ball.mkv"), stream("b", "ball.mkv")].concat();
    assert!(daemon.reload(&format!("{SINK}{streams}")));
    daemon.wait_for_messages("a", "track_started", 1);
    daemon.wait_for_messages("b", "stream_up", 1);
    wait_until("two subscribers", || {
        daemon.metric("sightd_subscribers", "") == 2.0
    });
    daemon.stop();

    let (mut all, mut written): (Vec<_>, _) = (events(all).collect(), daemon.messages());
    assert_consistent(&all);
    for messages in [&mut all, &mut written] {
        messages.sort_by_key(|message| message["stream"].to_string());
    }
    assert_eq!(all, written);
    let chosen: Vec<_> = events(chosen)
        .map(|m| format!("{} {}", m["stream"], m["type"]))
        .collect();
    assert_eq!(chosen, [r#""b" "stream_up""#, r#""b" "stream_down""#]);
}

#[test]
fn foreign_pages_and_wrong_requests_are_refused() {
    let daemon = Workspace::new("cpu").start("");
    let status = |path, headers| daemon.open(path, headers).0;
    for path in [
        "/",
        "/metrics",
        "/healthz",
        "/readyz",
        "/api/v1/streams",
        "/api/v1/messages",
        "/api/v1/events",
    ] {
        assert_eq!(status(path, "Host: 127.0.0.1\r\n"), 200);
        assert_eq!(status(path, "Host: page.example\r\n"), 403);
        assert_eq!(
            status(path, "Host: localhost\r\nOrigin: http://page.example\r\n"),
            403
        );
    }
    assert_eq!(status("/api/v1/stream", ""), 404);
    for query in ["types=frames", "max_fps=0", "type=frame"] {
        assert_eq!(daemon.open(&format!("/api/v1/messages?{query}"), "").0, 400);
    }

    let subscribe = || daemon.open("/api/v1/messages", "");
    wait_until("no subscriber", || {
        daemon.metric("sightd_subscribers", "") == 0.0
    });
    let seated: Vec<_> = (0..128).map(|_| subscribe()).collect();
    assert!(seated.iter().all(|(status, _)| *status == 200));
    assert_eq!(subscribe().0, 503);
}

#[test]
fn the_openapi_file_in_the_docs_is_current_and_the_manual_has_its_routes() {
    let served = Workspace::new("cpu").start("").get("/api/v1/openapi.json");
    let served: serde_json::Value = serde_json::from_str(&served).unwrap();
    let current = format!("{served:#}\n");
    if std::env::var_os("SIGHTD_WRITE_DOCS").is_some() {
        return std::fs::write("docs/openapi.json", current).unwrap();
    }
    assert!(
        current == include_str!("../../docs/openapi.json"),
        "run this test with SIGHTD_WRITE_DOCS=1 to write the file anew"
    );
    let manual = include_str!("../../docs/reference/api.md");
    for (path, route) in served["paths"].as_object().unwrap() {
        assert!(manual.contains(&format!("`{path}`")), "{path}");
        let operations = route.as_object().unwrap().values();
        let parameters = operations.flat_map(|one| one["parameters"].as_array().unwrap());
        for parameter in parameters.filter(|one| one["in"] == "query") {
            let name = parameter["name"].as_str().unwrap();
            assert!(manual.contains(&format!("`{name}`")), "{name}");
        }
    }
}

#[test]
fn a_port_that_is_taken_is_named() {
    let first = Workspace::new("cpu").start("");
    let address = format!("127.0.0.1:{}", first.port);
    first.workspace.write(
        "second.toml",
        &format!("server = {{ listen = '{address}', state_dir = 'second' }}"),
    );
    let error = fails(
        sightd()
            .args(["run", "--config"])
            .arg(first.workspace.path("second.toml")),
    );
    assert!(
        error.starts_with(&format!("error: cannot listen on {address}")),
        "{error}"
    );
}
