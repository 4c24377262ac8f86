//! Cameras, rules and alerts that are written through the API.

mod changing_files;
mod editing;
mod leaks;
mod many;
mod rights;

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use crate::rig::{Daemon, Workspace};
use crate::support::{TIMEOUT, read_head};

pub const ADMIN: &str = "token-of-the-admin";
pub const GATE: &str = "/api/v1/streams/gate";

/// A workspace whose daemon may be written to, and read without a token.
pub fn writable() -> Workspace {
    let mut workspace = Workspace::new("cpu");
    workspace.server_keys = "admin_token_file = 'admin.token'";
    workspace.write("admin.token", ADMIN);
    workspace
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub etag: String,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).expect(&self.text)
    }

    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }
}

/// Sends a request such as `PUT /path`. A `body` that is null is left out.
pub fn send(port: u16, request: &str, headers: &str, body: &Value) -> Answer {
    let body = if body.is_null() {
        String::new()
    } else {
        body.to_string()
    };
    let mut socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let length = body.len();
    let request = format!("{request} HTTP/1.0\r\n{headers}Content-Length: {length}\r\n\r\n{body}");
    socket.write_all(request.as_bytes()).unwrap();
    let (mut response, mut bytes) = (BufReader::new(socket), Vec::new());
    let head = read_head(&mut response);
    response.read_to_end(&mut bytes).unwrap();
    let etag = head.iter().find_map(|line| line.strip_prefix("etag: "));
    Answer {
        status: head[0].split(' ').nth(1).unwrap().parse().unwrap(),
        etag: etag.unwrap_or_default().to_owned(),
        text: String::from_utf8_lossy(&bytes).into_owned(),
    }
}

pub fn bearer(token: &str) -> String {
    format!("Authorization: Bearer {token}\r\n")
}

pub fn as_admin(daemon: &Daemon, method: &str, path: &str, body: &Value) -> Answer {
    send(
        daemon.port,
        &format!("{method} {path}"),
        &bearer(ADMIN),
        body,
    )
}

pub fn read(daemon: &Daemon, path: &str) -> Answer {
    as_admin(daemon, "GET", path, &Value::Null)
}

pub fn delete(daemon: &Daemon, path: &str) -> Answer {
    as_admin(daemon, "DELETE", path, &Value::Null)
}

#[track_caller]
pub fn create(daemon: &Daemon, path: &str, keys: Value) -> Answer {
    as_admin(daemon, "PUT", path, &keys).expect(201)
}

pub fn put_if_match(port: u16, path: &str, etag: &str, keys: &Value) -> Answer {
    let headers = format!("{}If-Match: {etag}\r\n", bearer(ADMIN));
    send(port, &format!("PUT {path}"), &headers, keys)
}

/// Reads the table, changes it and writes it back, as an editor does.
#[track_caller]
pub fn edit(daemon: &Daemon, path: &str, change: impl FnOnce(&mut Value)) -> Answer {
    let before = read(daemon, path).expect(200);
    let mut keys = before.json();
    change(&mut keys);
    put_if_match(daemon.port, path, &before.etag, &keys)
}

/// Lets each editor add a line of its own from the same reading, at once. Returns the winner's name.
pub fn race(ports: &[u16], before: &Answer) -> String {
    let write = |editor: usize| {
        let (mut keys, name) = (before.json(), format!("editor {editor}"));
        keys["lines"] = json!({ &name: line() });
        (
            put_if_match(ports[editor], GATE, &before.etag, &keys).status,
            name,
        )
    };
    let mut results: Vec<_> = std::thread::scope(|scope| {
        let editors = (0..ports.len()).map(|editor| scope.spawn(move || write(editor)));
        let editors: Vec<_> = editors.collect();
        editors.into_iter().map(|one| one.join().unwrap()).collect()
    });
    results.sort();
    let (status, winner) = results.remove(0);
    assert!(
        status == 200 && results.iter().all(|(status, _)| *status == 412),
        "{status} {results:?}"
    );
    winner
}

pub fn line() -> Value {
    json!({ "points": [[0.5, 0.0], [0.5, 1.0]] })
}

pub fn whole_frame() -> Value {
    json!({ "points": [[0.0, 0.0], [1.0, 0.0], [1.0, 1.0], [0.0, 1.0]] })
}

/// Covers the red square of `masks::write_scene`.
pub fn corner() -> Value {
    json!({ "points": [[0.75, 0.0], [1.0, 0.0], [1.0, 0.334], [0.75, 0.334]] })
}

/// The names of the running stream's `lines`, `zones` or `masks`.
pub fn running(daemon: &Daemon, stream: &str, table: &str) -> Vec<String> {
    let status = daemon.status(stream);
    let entries = status[table].as_array().into_iter().flatten();
    entries
        .map(|one| one["name"].as_str().unwrap().to_owned())
        .collect()
}
