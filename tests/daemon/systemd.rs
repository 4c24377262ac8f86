//! The systemd notification protocol, with the test as the service manager.

use std::os::unix::net::UnixDatagram;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::rig::{Workspace, stream};
use crate::support::tools::mkfifo;
use crate::support::{TIMEOUT, fails, messages, sightd, sightd_after};

struct Manager(UnixDatagram);

impl Manager {
    /// It asks `command` to feed the watchdog ten times a second.
    fn new(workspace: &Workspace) -> (Self, Command) {
        let socket = UnixDatagram::bind(workspace.path("notify")).unwrap();
        socket.set_read_timeout(Some(TIMEOUT)).unwrap();
        // systemd names the process that it watches, which a shell knows before it becomes it.
        let mut command = sightd_after("export WATCHDOG_PID=$$");
        command.env("NOTIFY_SOCKET", workspace.path("notify"));
        command.env("WATCHDOG_USEC", "400000");
        (Self(socket), command)
    }

    fn next(&self) -> String {
        let mut datagram = [0; 4096];
        let len = self.0.recv(&mut datagram).unwrap();
        String::from_utf8(datagram[..len].into()).unwrap()
    }

    /// The next change of state.
    fn state(&self) -> String {
        let is_state = |text: &String| !text.starts_with("WATCHDOG") && !text.starts_with("EXTEND");
        std::iter::repeat_with(|| self.next())
            .find(is_state)
            .unwrap()
    }
}

#[test]
fn it_reports_each_state_and_feeds_the_watchdog() {
    let workspace = Workspace::new("cpu");
    let (manager, mut command) = Manager::new(&workspace);
    let mut daemon = workspace.start_with("", &mut command);
    assert!(manager.state().starts_with("READY=1\nSTATUS=ready"));
    for _ in 0..3 {
        assert_eq!(manager.next(), "WATCHDOG=1\n");
    }

    // A socket that nobody reads fills up, and would hold the daemon.
    let states = std::thread::spawn(move || [(); 5].map(|()| manager.state()));
    assert!(daemon.reload(""));
    assert!(!daemon.reload("?"));
    daemon.stop();
    let expected = [
        "RELOADING=1\nMONOTONIC_USEC=",
        "READY=1\nSTATUS=reloaded",
        "RELOADING=1\nMONOTONIC_USEC=",
        "READY=1\nSTATUS=the reload was refused",
        "STOPPING=1\n",
    ];
    for (state, expected) in states.join().unwrap().iter().zip(expected) {
        assert!(state.starts_with(expected), "{state}");
    }
}

#[test]
fn a_slow_start_asks_for_more_time() {
    let workspace = Workspace::new("cpu");
    let (manager, mut command) = Manager::new(&workspace);
    // A config that takes as long to read as the test likes.
    let config = workspace.path("pipe.toml");
    mkfifo(&config);
    command.args(["run", "--config"]).arg(&config);
    let mut daemon = command.stderr(Stdio::null()).spawn().unwrap();
    let first = manager.next();
    workspace.configure("");
    std::fs::write(
        config,
        std::fs::read(workspace.path("sightd.toml")).unwrap(),
    )
    .unwrap();
    let then = manager.state();
    daemon.kill().unwrap();
    daemon.wait().unwrap();
    assert_eq!(first, "EXTEND_TIMEOUT_USEC=30000000\n");
    assert!(then.starts_with("READY=1"), "{then}");
}

#[test]
fn a_gpu_that_is_asked_for_and_missing_fails_the_start() {
    let workspace = Workspace::new("cuda");
    workspace.configure("");
    let (manager, mut command) = Manager::new(&workspace);
    workspace.add_arguments(&mut command, "run");
    let error = fails(command.env("CUDA_VISIBLE_DEVICES", ""));
    assert!(error.contains("cannot use CUDA"), "{error}");
    manager.0.set_nonblocking(true).unwrap();
    assert!(manager.0.recv(&mut [0; 64]).is_err(), "it never said READY");
}

#[test]
fn it_raises_its_descriptor_limit() {
    let daemon = Workspace::new("cpu")
        .start_with("", &mut sightd_after("ulimit -S -n 64; ulimit -H -n 999"));
    assert_eq!(daemon.metric("process_max_fds", ""), 999.0);
}

#[test]
fn its_log_can_be_json() {
    let config = stream("gone", "missing.mp4");
    let mut daemon =
        Workspace::new("cpu").start_with(&config, sightd().args(["--log-format", "json"]));
    daemon.wait_for_log(&["missing.mp4"]);
    daemon.stop();
    let lines = messages::parse(&daemon.log());
    let is_down = |line: &&Value| line["cause"] == "bad_file";
    let down = lines.iter().find(is_down).unwrap();
    assert!(down["level"] == "WARN" && down["span"]["stream"] == "gone");
}
