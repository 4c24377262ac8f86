//! Clients that read slowly or not at all, hold connections, or send wrong tokens.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::rig::{Daemon, Workspace, request, stream};
use crate::support::{TIMEOUT, wait_until};

const TOKEN: &str = "Authorization: Bearer crocus\r\n";

fn start_with_token() -> Daemon {
    let mut workspace = Workspace::new("cpu");
    workspace.server_keys = "token_file = 'token'";
    workspace.write("token", "crocus");
    workspace.start("")
}

/// A daemon whose `/metrics` has about 7 MB, which is more than the kernel buffers.
fn start_with_large_metrics() -> Daemon {
    let line = |index| format!("lines.l{index:0120}.points = [[0, 0], [1, 1]]\n");
    let lines: String = (0..256).map(line).collect();
    let camera = |index| stream(&format!("s{index:0120}"), "missing.mkv") + &lines;
    Workspace::new("cpu").start(&(0..44).map(camera).collect::<String>())
}

/// Connects from `127.0.0.host`, with a small receive buffer.
fn connect(daemon: &Daemon, host: u8) -> TcpStream {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    socket.set_read_timeout(Some(TIMEOUT)).unwrap();
    let address = |host, port| SocketAddr::from(([127, 0, 0, host], port)).into();
    socket.bind(&address(host, 0)).unwrap();
    socket.connect(&address(1, daemon.port)).unwrap();
    socket.into()
}

fn content_length(head: &str) -> usize {
    let mut lines = head.lines();
    let length = lines.find_map(|line| line.strip_prefix("content-length: "));
    length.unwrap().parse().unwrap()
}

#[test]
fn clients_without_the_token_cannot_hold_the_port() {
    sightd::internals::daemon::raise_descriptor_limit();
    let daemon = start_with_token();
    let (_, _subscriber) = daemon.open("/api/v1/messages", TOKEN);
    let mut holders: Vec<_> = (0..520).map(|_| connect(&daemon, 1)).collect();
    let socket = connect(&daemon, 1);
    let operator = std::thread::spawn(|| request(socket, "/metrics", TOKEN));
    // They keep asking for what needs no token, so that no time-out closes them.
    while !operator.is_finished() {
        for holder in &mut holders {
            let _ = holder.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n");
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    let metrics = std::io::read_to_string(operator.join().unwrap().1).unwrap();
    assert!(metrics.contains("\nsightd_subscribers 1\n"), "{metrics}");
}

#[test]
fn a_stalled_reader_is_disconnected_but_a_slow_or_quiet_one_is_not() {
    let daemon = start_with_large_metrics();
    let (_, _quiet) = daemon.open("/api/v1/messages?streams=none", "");
    let (head, mut slow) = request(connect(&daemon, 1), "/metrics", "");
    let (_, mut stalled) = request(connect(&daemon, 1), "/metrics", "");
    let mut received = 0;
    wait_until("the stalled reader to be disconnected", || {
        received += slow.read(&mut [0; 2048]).unwrap();
        stalled.get_mut().write_all(b"\n").is_err()
    });
    received += slow.read_to_end(&mut Vec::new()).unwrap();
    assert_eq!(received, content_length(&head));
    assert_eq!(daemon.metric("sightd_subscribers", ""), 1.0);
}

#[test]
fn stalled_readers_of_metrics_hold_bounded_memory() {
    const READERS: usize = 16;
    let daemon = start_with_large_metrics();
    let resident = || daemon.metric("process_resident_memory_bytes", "") as usize;
    let stall = |count| -> Vec<_> {
        let reader = |_| request(connect(&daemon, 1), "/metrics", "");
        (0..count).map(reader).collect()
    };
    let first = stall(6);
    let size = content_length(&first[0].0);
    assert!(size > 6 << 20, "{size}");
    let before = resident();
    let _more = stall(READERS);
    let growth = resident().saturating_sub(before);
    assert!(growth < READERS / 2 * size, "{growth} for {size} each");
}

#[test]
fn wrong_tokens_lock_out_only_the_address_that_guesses() {
    let daemon = start_with_token();
    let head = |host, token: &str| {
        let header = format!("Authorization: Bearer {token}\r\n");
        request(connect(&daemon, host), "/api/v1/streams", &header).0
    };
    for guess in 0..10 {
        assert!(head(2, &format!("guess{guess}")).contains(" 401 "));
    }
    for token in ["guess", "crocus"] {
        let head = head(2, token);
        assert!(
            head.contains(" 429 ") && head.contains("retry-after: "),
            "{head}"
        );
    }
    let (health, _) = request(connect(&daemon, 2), "/healthz", "");
    assert!(health.contains(" 200 "));

    // Repeating an old token is not guessing.
    for _ in 0..20 {
        assert!(head(1, "aster").contains(" 401 "));
    }
    assert!(head(1, "crocus").contains(" 200 "));
}
