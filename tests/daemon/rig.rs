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

use crate::support::{TIMEOUT, clip, messages, sightd, wait_for, wait_until};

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

    /// `config` goes on from the keys of `[compute]`.
    pub fn configure(&self, config: &str) {
        let more = self.server_keys;
        let server = format!("[server]\nlisten = '127.0.0.1:0'\nstate_dir = 'state'\n{more}");
        let compute = format!("[compute]\nbackend = '{}'", self.backend);
        self.write(
            "sightd.toml",
            &format!("{}\n{compute}\n{config}", server.trim_end()),
        );
    }

    pub fn start(self, config: &str) -> Daemon {
        self.start_with(config, &mut sightd())
    }

    pub fn start_with(self, config: &str, command: &mut Command) -> Daemon {
        self.configure(config);
        command
            .args(["run", "--config"])
            .arg(self.path("sightd.toml"));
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

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a request, and reads as far as the body. Over HTTP/1.0, the body is not chunked.
    pub fn open(&self, path: &str, headers: &str) -> (u16, BufReader<TcpStream>) {
        let mut socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        write!(socket, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
        let mut answer = BufReader::new(socket);
        let lines = answer.by_ref().lines().map(Result::unwrap);
        let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
        (head[0].split(' ').nth(1).unwrap().parse().unwrap(), answer)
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

    pub fn frames(&self, stream: &str) -> f64 {
        self.metric("sightd_frames_processed_total", &format!("\"{stream}\""))
    }

    /// Waits until `stream` has analysed `more` frames from now.
    #[track_caller]
    pub fn wait_for_frames(&self, stream: &str, more: u32) {
        let wanted = self.frames(stream) + f64::from(more);
        wait_until("frames", || self.frames(stream) >= wanted);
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

    /// Its files, for another process to start on.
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

/// Reads server-sent events.
pub fn events(body: impl BufRead) -> impl Iterator<Item = Value> {
    let event = |line: String| Some(serde_json::from_str(line.strip_prefix("data: ")?).unwrap());
    body.lines().map(Result::unwrap).filter_map(event)
}
