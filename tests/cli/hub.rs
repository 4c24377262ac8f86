//! Downloads from a stand-in for the Hugging Face Hub.

use std::io::{BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::json;
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::support::{fails, read_head, sightd, sightd_under, succeeds, wait_until};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// Every file holds this. A command that gets as far as [`DOWNLOADED`] has read the model.
const CONTENT: &str = "no network at all";
const DOWNLOADED: &str = "not an ONNX model";
const FILES: [&str; 2] = ["best.onnx", "best.onnx_data_1"];

/// A server on loopback that keeps the heads of its requests. It never closes a connection, so an
/// incomplete response is a stall.
struct Server {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    fn start(respond: impl Fn(&str) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            requests: Arc::default(),
        };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            let mut clients = Vec::new();
            for mut client in listener.incoming().flatten() {
                let request = read_head(BufReader::new(&client)).join("\n");
                requests.lock().unwrap().push(request.clone());
                let _ = client.write_all(respond(&request).as_bytes());
                clients.push(client);
            }
        });
        server
    }

    /// Lists [`FILES`], and leaves the requests for them to `respond`.
    fn hub(respond: impl Fn(&str) -> String + Send + 'static) -> Self {
        let files = FILES.map(|file| json!({"rfilename": file}));
        let listing = json!({"sha": COMMIT, "siblings": files}).to_string();
        Self::start(move |request| {
            if request.starts_with("GET /api/") {
                response("200 OK", "", &listing)
            } else {
                respond(request)
            }
        })
    }

    fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn response(status: &str, headers: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n{body}"
    )
}

fn content_hash() -> String {
    let digest = Sha256::digest(CONTENT);
    digest.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn file_headers(etag: &str) -> String {
    let (hash, length) = (content_hash(), CONTENT.len());
    format!(
        "{etag}: \"{hash}\"\r\nx-repo-commit: {COMMIT}\r\ncontent-range: bytes 0-0/{length}\r\n"
    )
}

fn file() -> String {
    response("200 OK", &file_headers("etag"), CONTENT)
}

/// How the Hub answers for a file in large-file storage.
fn redirect(to: &str) -> String {
    let headers = format!("location: {to}\r\n{}", file_headers("x-linked-etag"));
    response("302 Found", &headers, "")
}

struct Home(TempDir);

impl Home {
    fn new() -> Self {
        let home = Self(TempDir::new().unwrap());
        let picture = image::RgbImage::new(8, 8);
        picture.save(home.0.path().join("picture.png")).unwrap();
        home
    }

    fn detect(&self, hub: &Server, name: &str) -> Command {
        let mut command = self.with_hub(sightd(), hub);
        command
            .args("op detect picture.png --backend cpu --model".split(' '))
            .arg(format!("hf://owner/{name}"));
        command
    }

    fn with_hub(&self, mut command: Command, hub: &Server) -> Command {
        for (variable, _) in std::env::vars_os() {
            if variable.as_encoded_bytes().starts_with(b"HF_") {
                command.env_remove(variable);
            }
        }
        command
            .env("HF_HOME", self.0.path())
            .env("HF_ENDPOINT", &hub.url)
            .env("NO_PROXY", "127.0.0.1")
            .current_dir(self.0.path());
        command
    }

    fn cached(&self, file: &str) -> PathBuf {
        let path = format!("hub/models--owner--name/snapshots/{COMMIT}/{file}");
        self.0.path().join(path)
    }
}

#[track_caller]
fn assert_ends_with(command: &mut Command, cause: &str) {
    let log = fails(command);
    assert!(log.contains(cause), "{log}");
}

#[test]
fn the_token_goes_to_the_hub_alone() {
    let storage = Server::start(|request| {
        if request.starts_with("GET /first") {
            redirect("/second")
        } else {
            file()
        }
    });
    let target = format!("{}/first", storage.url);
    let hub = Server::hub(move |_| redirect(&target));
    let home = Home::new();
    let mut command = home.detect(&hub, "name");
    assert_ends_with(command.env("HF_TOKEN", "hf_crocus"), DOWNLOADED);

    let has_token = |request: &String| request.contains("hf_crocus");
    assert!(hub.take_requests().iter().all(has_token));
    let elsewhere = storage.take_requests();
    assert!(
        !elsewhere.is_empty() && !elsewhere.iter().any(has_token),
        "{elsewhere:?}"
    );
}

#[test]
fn a_stalled_download_times_out_and_the_next_attempt_succeeds() {
    let home = Home::new();
    // Before the headers, and within the body.
    for sent in [0, file().len() - 5] {
        let hub = Server::hub(move |request| {
            if request.starts_with("HEAD") {
                file()
            } else {
                file()[..sent].to_owned()
            }
        });
        let mut command = home.detect(&hub, "name");
        command.env("HF_HUB_DOWNLOAD_TIMEOUT", "1");
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        wait_until("the time-out", || child.try_wait().unwrap().is_some());
        let log = String::from_utf8(child.wait_with_output().unwrap().stderr).unwrap();
        assert!(log.contains("the server sent nothing for 1 s"), "{log}");
        assert!(!home.cached("best.onnx").exists());
    }
    let hub = Server::hub(|_| file());
    assert_ends_with(&mut home.detect(&hub, "name"), DOWNLOADED);
    let model = std::fs::read_to_string(home.cached("best.onnx"));
    assert_eq!(model.unwrap(), CONTENT);
}

#[test]
fn a_file_with_another_hash_is_not_cached() {
    let storage = Server::start(|_| response("200 OK", "", "something else"));
    let hub = Server::hub(move |_| redirect(&storage.url));
    let home = Home::new();
    assert_ends_with(&mut home.detect(&hub, "name"), "SHA-256");
    assert!(!home.cached("best.onnx").exists());
}

#[test]
fn a_mirror_that_sends_etags_only_for_head_fills_the_standard_cache() {
    let hub = Server::hub(|request| {
        if request.starts_with("HEAD") {
            file()
        } else {
            response("200 OK", "", CONTENT)
        }
    });
    let home = Home::new();
    assert_ends_with(&mut home.detect(&hub, "name"), DOWNLOADED);
    for name in FILES {
        let blob = PathBuf::from(format!("../../blobs/{}", content_hash()));
        assert_eq!(home.cached(name).read_link().unwrap(), blob);
    }
}

#[test]
fn a_cached_model_needs_no_hub() {
    let hub = Server::hub(|_| file());
    let home = Home::new();
    assert_ends_with(&mut home.detect(&hub, "name"), DOWNLOADED);
    hub.take_requests();
    let at_commit = format!("name@{COMMIT}/best.onnx");
    for name in ["name", "name/best.onnx", &at_commit] {
        assert_ends_with(&mut home.detect(&hub, name), DOWNLOADED);
    }
    let mut uncached = home.detect(&hub, "other");
    assert_ends_with(uncached.env("HF_HUB_OFFLINE", "1"), "HF_HUB_OFFLINE");
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
fn a_failed_download_names_its_cause_and_the_other_built_in_models() {
    let home = Home::new();
    let refusing = Server::start(|_| response("403 Forbidden", "", ""));
    let tampering = Server::start(|_| file());
    let endless =
        Server::start(|_| "HTTP/1.1 200 OK\r\ncontent-length: 1000000000000\r\n\r\nstart".into());
    for (hub, cause) in [
        (&refusing, "403 Forbidden"),
        (&tampering, "SHA-256"),
        (&endless, "larger than"),
    ] {
        let log = fails(
            home.with_hub(sightd(), hub)
                .args(["op", "detect", "picture.png"]),
        );
        let error = log.lines().last().unwrap();
        for part in ["rf-detr-nano", cause, "rf-detr-small and detr"] {
            assert!(error.contains(part), "{error}");
        }
    }
    let listed = succeeds(home.with_hub(sightd(), &refusing).arg("models"));
    let row = listed
        .lines()
        .find(|row| row.starts_with("rf-detr-nano"))
        .unwrap();
    let cells: Vec<_> = row.split_whitespace().collect();
    assert_eq!(cells[1..5], ["Apache-2.0", "108", "MB", "no"]);
}

#[test]
fn a_misspelt_label_or_name_of_a_built_in_model_is_found_without_the_hub() {
    let (home, hub) = (Home::new(), Server::start(|_| file()));
    for (words, fix) in [
        (
            "analyze picture.png --detect car,persn",
            "did you mean \"person\"?",
        ),
        ("op detect picture.png --model dert", "rf-detr-small, detr"),
        ("models fetch dert", "rf-detr-small, detr"),
    ] {
        assert_ends_with(home.with_hub(sightd(), &hub).args(words.split(' ')), fix);
    }
    assert_eq!(hub.take_requests(), [""; 0]);
}

#[test]
#[ignore = "needs root, for a mount namespace"]
fn root_downloads_into_the_cache_of_the_service_as_its_user() {
    const SERVICE_USER: u32 = 4321;
    let (home, hub) = (Home::new(), Server::hub(|_| file()));
    let cache = home.0.path().join("cache/sightd");
    std::fs::create_dir_all(&cache).unwrap();
    std::os::unix::fs::chown(&cache, Some(SERVICE_USER), Some(SERVICE_USER)).unwrap();
    let script = "mount --bind cache /var/cache && exec \"$0\" \"$@\"";
    let mut command = home.with_hub(
        sightd_under("unshare", &["--mount", "sh", "-c", script]),
        &hub,
    );
    let path = succeeds(
        command
            .env_remove("HF_HOME")
            .args(["models", "fetch", "hf://owner/name"]),
    );

    let unit = include_str!("../../deploy/sightd.service");
    let service_home = unit
        .split_whitespace()
        .find_map(|word| word.strip_prefix("HF_HOME="));
    assert!(
        path.starts_with(&format!("{}/hub/models--", service_home.unwrap())),
        "{path}"
    );
    let model = cache.join(path.trim().strip_prefix("/var/cache/sightd/").unwrap());
    for written in model.ancestors().take_while(|path| *path != cache) {
        assert_eq!(
            written.metadata().unwrap().uid(),
            SERVICE_USER,
            "{written:?}"
        );
    }
}
