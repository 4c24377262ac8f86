//! A daemon under test, in a folder of its own and on a port of its own.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;

use rustix::process::{Pid, Signal};
use serde_json::Value;
use tempfile::TempDir;

use crate::support::{
    TIMEOUT, clip, messages, read_head, sightd, sightd_under, wait_for, wait_until,
};

pub const SINK: &str = "[sinks.log]\nkind = 'jsonl'\npath = 'log.jsonl'\n";
/// The keys of a zone that covers the picture.
pub const WHOLE_FRAME: &str = "points = [[0, 0], [1, 0], [1, 1], [0, 1]]";

pub fn stream(name: &str, url: &str) -> String {
    format!("[streams.{name}]\nurl = '{url}'\n")
}

/// The port of the first loopback address that follows `words`.
pub fn port_after(log: &str, words: &str) -> Option<u16> {
    let (_, rest) = log.split_once(words)?.1.split_once("127.0.0.1:")?;
    rest.split(|c: char| !c.is_ascii_digit())
        .next()?
        .parse()
        .ok()
}

/// The files of a daemon.
pub struct Workspace {
    folder: TempDir,
    backend: &'static str,
    /// More keys of `[server]`.
    pub server_keys: &'static str,
}

impl Workspace {
    pub fn new(backend: &'static str) -> Self {
        let folder = TempDir::new().unwrap();
        Self {
            folder,
            backend,
            server_keys: "",
        }
    }

    /// With `ball.mkv`, which lasts for two minutes before it loops.
    pub fn with_ball(self) -> Self {
        clip::write_ball(&self.path("ball.mkv"), (128, 96), 10, 1200);
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), text).unwrap();
    }

    /// Writes sightd.toml, with `config` appended to the keys of `[compute]`.
    pub fn configure(&self, config: &str) {
        let more = self.server_keys;
        let server = format!("[server]\nlisten = '127.0.0.1:0'\nstate_dir = 'state'\n{more}");
        let compute = format!("[compute]\nbackend = '{}'", self.backend);
        self.write(
            "sightd.toml",
            &format!("{}\n{compute}\n{config}", server.trim_end()),
        );
    }

    /// Appends a subcommand's `words`, and this workspace's config, to `command`.
    pub fn add_arguments(&self, command: &mut Command, words: &str) {
        command.args(words.split(' '));
        command.arg("--config").arg(self.path("sightd.toml"));
    }

    /// A subcommand on this workspace's config, which is killed if it does not end by itself.
    pub fn command(&self, words: &str) -> Command {
        let mut command = sightd_under("timeout", &["--signal=KILL", "60"]);
        self.add_arguments(&mut command, words);
        command
    }

    pub fn start(self, config: &str) -> Daemon {
        self.start_with(config, &mut sightd())
    }

    pub fn start_with(self, config: &str, command: &mut Command) -> Daemon {
        self.configure(config);
        self.add_arguments(command, "run");
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let log = Arc::<Mutex<String>>::default();
        let (stderr, written) = (child.stderr.take().unwrap(), log.clone());
        let reader = std::thread::spawn(move || {
            for line in BufReader::new(stderr).split(b'\n').map_while(Result::ok) {
                *written.lock().unwrap() += &(String::from_utf8_lossy(&line) + "\n");
            }
        });
        let mut daemon = Daemon {
            workspace: self,
            child,
            log,
            reader: Some(reader),
            port: 0,
        };
        daemon.wait_until_ready();
        daemon
    }
}

pub struct Daemon {
    pub workspace: Workspace,
    child: Child,
    log: Arc<Mutex<String>>,
    reader: Option<JoinHandle<()>>,
    pub port: u16,
}

impl Daemon {
    fn wait_until_ready(&mut self) {
        wait_for("the daemon to be ready", || {
            let log = Some(self.log())
                .filter(|log| log.contains("ready streams=") || log.contains("\"ready\""));
            assert!(log.is_some() || self.is_running(), "it exited");
            log
        });
        self.port = port_after(&self.log(), "listening on").unwrap();
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    /// Waits for a line of the log that has all the `parts`.
    #[track_caller]
    pub fn wait_for_log(&self, parts: &[&str]) {
        let has_all = |line: &str| parts.iter().all(|part| line.contains(part));
        wait_until(&parts.join(", "), || self.log().lines().any(has_all));
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a request, and returns the status and the unread body.
    pub fn open(&self, path: &str, headers: &str) -> (u16, BufReader<TcpStream>) {
        let socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        let (head, body) = request(socket, path, headers);
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body)
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> String {
        let (status, body) = self.open(path, "Host: localhost\r\n");
        assert_eq!(status, 200, "{path}");
        std::io::read_to_string(body).unwrap()
    }

    #[track_caller]
    pub fn bytes(&self, path: &str) -> Vec<u8> {
        let ((status, mut body), mut bytes) = (self.open(path, ""), Vec::new());
        assert_eq!(status, 200, "{path}");
        body.read_to_end(&mut bytes).unwrap();
        bytes
    }

    /// The values of the series of `name` whose labels hold `labels`.
    pub fn series(&self, name: &str, labels: &str) -> Vec<f64> {
        let value = |line: &str| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let is_wanted =
                (series.is_empty() || series.starts_with('{')) && series.contains(labels);
            is_wanted.then(|| value.parse().unwrap())
        };
        self.get("/metrics").lines().filter_map(value).collect()
    }

    pub fn metric(&self, name: &str, labels: &str) -> f64 {
        self.series(name, labels).iter().sum()
    }

    /// Waits until a counter has grown by `more`, and returns the value that it had to reach.
    #[track_caller]
    pub fn wait_for_more(&self, name: &str, labels: &str, more: u32) -> usize {
        let wanted = self.metric(name, labels) + f64::from(more);
        wait_until(name, || self.metric(name, labels) >= wanted);
        wanted as usize
    }

    pub fn frames(&self, stream: &str) -> f64 {
        self.metric("sightd_frames_processed_total", &format!("\"{stream}\""))
    }

    /// Waits until `stream` has analysed `more` frames from now.
    #[track_caller]
    pub fn wait_for_frames(&self, stream: &str, more: u32) {
        self.wait_for_more(
            "sightd_frames_processed_total",
            &format!("\"{stream}\""),
            more,
        );
    }

    /// The stream's entry in the API.
    pub fn status(&self, stream: &str) -> Value {
        let all: Vec<Value> = serde_json::from_str(&self.get("/api/v1/streams")).unwrap();
        let status = all.into_iter().find(|status| status["name"] == stream);
        status.unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_an_object(&self, stream: &str) {
        wait_until("an object", || {
            self.status(stream)["objects"].as_u64() > Some(0)
        });
    }

    /// What the sink that writes `file` has written so far.
    pub fn written(&self, file: &str) -> Vec<Value> {
        messages::parse(&std::fs::read_to_string(self.workspace.path(file)).unwrap())
    }

    pub fn messages(&self) -> Vec<Value> {
        self.written("log.jsonl")
    }

    /// Waits until [`SINK`] holds `count` messages of a kind.
    #[track_caller]
    pub fn wait_for_messages(&self, stream: &str, kind: &str, count: usize) {
        wait_until(&format!("{count} {kind} of {stream}"), || {
            messages::select(&self.messages(), stream, kind).len() >= count
        });
    }

    /// Returns whether the daemon took the new config.
    #[must_use]
    pub fn reload(&self, config: &str) -> bool {
        self.workspace.configure(config);
        let reloads = || self.metric("sightd_config_reloads_total", "");
        let before = reloads();
        rustix::process::kill_process(self.pid(), Signal::HUP).unwrap();
        wait_until("the reload", || reloads() > before);
        self.metric("sightd_config_last_reload_successful", "") == 1.0
    }

    #[track_caller]
    pub fn stop(&mut self) {
        rustix::process::kill_process(self.pid(), Signal::TERM).unwrap();
        assert_eq!(self.wait_for_exit().code(), Some(0));
    }

    /// Takes the workspace, for another process to start on.
    pub fn take_workspace(&mut self) -> Workspace {
        std::mem::replace(&mut self.workspace, Workspace::new("cpu"))
    }

    pub fn wait_for_exit(&mut self) -> ExitStatus {
        let status = wait_for("the daemon to exit", || self.child.try_wait().unwrap());
        self.reader.take().unwrap().join().unwrap();
        status
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            let tail = log.lines().skip(log.lines().count().saturating_sub(40));
            eprintln!(
                "the daemon's log ends:\n{}",
                tail.collect::<Vec<_>>().join("\n")
            );
        }
    }
}

/// Sends a GET, and returns the head of the response and the unread body, which HTTP/1.0 does not
/// chunk.
pub fn request(mut socket: TcpStream, path: &str, headers: &str) -> (String, BufReader<TcpStream>) {
    let request = format!("GET {path} HTTP/1.0\r\n{headers}\r\n");
    socket.write_all(request.as_bytes()).unwrap();
    let mut response = BufReader::new(socket);
    let head = read_head(&mut response);
    assert!(!head.is_empty(), "no response to {path}");
    (head.join("\n"), response)
}

/// Reads server-sent events.
pub fn events(body: impl BufRead) -> impl Iterator<Item = Value> {
    let event = |line: String| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap());
    body.lines().map(Result::unwrap).filter_map(event)
}
