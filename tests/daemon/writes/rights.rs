//! What each token may do.

use super::*;
use crate::evidence::{evidence, zone};
use crate::rig::{SINK, events, stream};
use crate::support::{fails, wait_for};

const TOKENS: &str = "admin_token_file = 'admin.token'\ntoken_file = 'read.token'\nevents_token_file = 'events.token'";
/// All that the token without pictures may call. A new route has to be added here on purpose.
const WITHOUT_PICTURES: [&str; 11] = [
    "/metrics",
    "/api/v1/counts",
    "/api/v1/events",
    "/api/v1/events/{id}",
    "/api/v1/fleet",
    "/api/v1/fleet/cameras",
    "/api/v1/messages",
    "/api/v1/openapi.json",
    "/api/v1/search/status",
    "/api/v1/session",
    "/api/v1/streams",
];

fn session(daemon: &Daemon, headers: &str) -> Value {
    send(daemon.port, "GET /api/v1/session", headers, &Value::Null).json()
}

#[test]
fn writing_is_off_until_there_is_an_admin_token_even_on_loopback() {
    let mut workspace = writable();
    let server_keys = std::mem::take(&mut workspace.server_keys);
    let mut daemon = workspace.start("");
    let (port, keys) = (
        daemon.port,
        json!({ "url": "rtsp://gate.example", "enabled": false }),
    );
    let put = |headers: &str| send(port, &format!("PUT {GATE}"), headers, &keys);
    for headers in [String::new(), bearer(ADMIN)] {
        assert!(put(&headers).expect(403).text.contains("admin_token_file"));
    }
    assert_eq!(session(&daemon, "")["writing_enabled"], false);

    daemon.workspace.server_keys = server_keys;
    assert!(daemon.reload(""));
    let local =
        json!({ "rights": ["events", "pictures"], "signed_in": false, "writing_enabled": true });
    assert_eq!(session(&daemon, ""), local);
    put("").expect(401);
    put(&bearer("a-guess")).expect(401);
    put("Host: localhost\r\nOrigin: http://page.example\r\n").expect(403);
    put(&bearer(ADMIN)).expect(201);
}

#[test]
fn each_route_needs_its_right_and_the_events_token_leads_to_no_picture() {
    let config = format!(
        "{SINK}{}{}lines.middle.points = [[0.5, 0], [0.5, 1]]\n[alerts.any]\ncooldown_seconds = 0\n",
        zone("snapshot = true"),
        stream("gate", "ball.mkv")
    );
    let mut daemon = writable().with_ball().start(&config);
    evidence(&daemon, "gate", "alert", "jpg");
    daemon.stop();
    let mut workspace = daemon.take_workspace();
    workspace.server_keys = TOKENS;
    workspace.write("read.token", "token-that-reads");
    workspace.write("events.token", "token-that-counts");
    let daemon = workspace.start(&config);
    let (reader, counter) = (bearer("token-that-reads"), bearer("token-that-counts"));
    let call = |request: &str, headers: &str| send(daemon.port, request, headers, &Value::Null);
    assert_eq!(session(&daemon, &counter)["rights"], json!(["events"]));

    let document = read(&daemon, "/api/v1/openapi.json").json();
    for (path, operations) in document["paths"].as_object().unwrap() {
        for (method, operation) in operations.as_object().unwrap() {
            let Some(right) = operation["x-right"].as_str() else {
                continue;
            };
            let request = format!("{} {}", method.to_uppercase(), path.replace(['{', '}'], ""));
            call(&request, "").expect(401);
            assert!(method == "get" || right == "write", "{request}");
            if right == "write" {
                call(&request, &reader).expect(403);
            }
            if right == "events" {
                assert!(WITHOUT_PICTURES.contains(&path.as_str()), "{path}");
            } else {
                call(&request, &counter).expect(403);
            }
        }
    }

    let alert = wait_for("an alert with its picture", || {
        let page = call("GET /api/v1/events?types=alert", &reader).json();
        page["events"]
            .as_array()?
            .iter()
            .find(|one| one["snapshot"].is_string())
            .cloned()
    });
    let (id, snapshot) = (
        alert["id"].as_str().unwrap(),
        alert["snapshot"].as_str().unwrap(),
    );
    call(&format!("GET {snapshot}"), &reader).expect(200);
    call(&format!("GET {snapshot}"), &counter).expect(403);
    for path in [
        "events?types=alert",
        "events?types=alert&scope=fleet",
        &format!("events/{id}"),
    ] {
        let text = call(&format!("GET /api/v1/{path}"), &counter)
            .expect(200)
            .text;
        assert!(
            text.contains(id) && !text.contains(".jpg") && !text.contains("/links/"),
            "{text}"
        );
    }

    for scope in ["local", "fleet"] {
        let path = format!("/api/v1/messages?types=alert&scope={scope}");
        let [mut counted, mut seen] =
            [&counter, &reader].map(|token| events(daemon.open(&path, token).1));
        let with_picture = seen.find(|one| one["snapshot"].is_string()).unwrap();
        let same = counted.find(|one| one["id"] == with_picture["id"]).unwrap();
        assert!(!same.to_string().contains(".jpg"), "{same}");
    }

    daemon.workspace.write("read.token", ADMIN);
    assert!(fails(&mut daemon.workspace.command("check")).contains("give each its own"));
}
