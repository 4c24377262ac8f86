//! What connections cost, and that they give it back. Each test counts in a process of its own.

use std::net::TcpListener;

use sightd::internals::ingest::{
    Connection, PipelineCost, ReadMode, SourceSettings, Transport, stuck_teardowns,
    wait_for_teardowns,
};

use crate::clips::{Clip, H264};
use crate::reading::{
    end_of, file_settings, first, in_own_process, open, rerun_in_own_process, settings,
};
use crate::support::camera::Camera;
use crate::support::{succeeds, wait_until};

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

fn threads() -> usize {
    // GLib keeps the threads of stopped pipelines for a few seconds, in case they are wanted.
    gstreamer::glib::ThreadPool::set_max_unused_threads(Some(0));
    std::fs::read_dir("/proc/self/task").unwrap().count()
}

#[test]
fn good_failed_and_abandoned_connections_leave_nothing_behind() {
    let Some(url) = in_own_process() else {
        let server = Clip::plain().serve();
        succeeds(&mut rerun_in_own_process(&server.url(0)));
        return;
    };
    let clip = Clip::plain();
    let frozen = TcpListener::bind("127.0.0.1:0").unwrap();
    let url_of = |listener: &TcpListener| format!("rtsp://{}/", listener.local_addr().unwrap());
    let cycle = || {
        let unanswered = open(&settings(&url_of(&frozen)));
        // Its decoder is waiting for room when it is dropped.
        let unread = open(&file_settings(&clip));
        drop(open(&settings(&url)));
        first(&settings(&url));
        let closed = url_of(&TcpListener::bind("127.0.0.1:0").unwrap());
        assert_eq!(end_of(&settings(&closed)).reason(), "unreachable");
        drop((unanswered, unread));
        wait_for_teardowns();
    };
    cycle();
    let before = (descriptors(), threads());
    (0..25).for_each(|_| cycle());
    wait_until("descriptors and threads to be given back", || {
        descriptors() <= before.0 && threads() <= before.1
    });
    assert_eq!(stuck_teardowns(), 0);
}

#[allow(unsafe_code)]
fn heap_bytes() -> usize {
    // SAFETY: it takes no pointer, and locks each arena.
    unsafe { libc::mallinfo2() }.uordblks
}

/// Measures the heap, since a leak of a few kilobytes takes hours to show in resident memory.
#[test]
fn a_connection_gives_back_its_heap() {
    const CONNECTIONS: usize = 15;
    let Some(url) = in_own_process() else {
        let server = Clip::plain().serve();
        let mut command = rerun_in_own_process(&server.url(0));
        command.env("G_SLICE", "always-malloc");
        command.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0");
        print!("{}", succeeds(&mut command));
        return;
    };
    let held_after_more = |_| {
        for _ in 0..CONNECTIONS {
            first(&settings(&url));
        }
        wait_until("the pipelines to stop", wait_for_teardowns);
        heap_bytes()
    };
    // Tables and pools grow now and then, but a leak grows every time.
    let held: [_; 6] = std::array::from_fn(held_after_more);
    let growth = held.windows(2).map(|pair| pair[1].saturating_sub(pair[0]));
    let each = growth.min().unwrap() / CONNECTIONS;
    println!("{each} bytes a connection, from {held:?}");
    assert!(each < 500);
}

/// The descriptors and threads that each of many connections holds. Checks that admission allows
/// for them, and for the two descriptors that a new pipeline holds for a moment.
fn measure_cost(settings: &SourceSettings) -> (usize, usize) {
    const CONNECTIONS: usize = 10;
    let connect = || {
        let connection = Connection::open(settings, None, ReadMode::Live);
        connection.next_blocking().unwrap();
        connection
    };
    let _one = connect();
    let before = (descriptors(), threads());
    let _more: [_; CONNECTIONS] = std::array::from_fn(|_| connect());
    let each = (
        (descriptors() - before.0) / CONNECTIONS,
        (threads() - before.1) / CONNECTIONS,
    );
    println!("descriptors and threads for each connection: {each:?}");
    let allowed = PipelineCost::of(settings);
    assert!(each.0 as u64 + 2 <= allowed.descriptors && each.1 as u64 <= allowed.threads);
    each
}

#[test]
fn a_camera_costs_few_descriptors_and_threads() {
    let Some(url) = in_own_process() else {
        let server = Clip::plain().serve();
        print!("{}", succeeds(&mut rerun_in_own_process(&server.url(0))));
        return;
    };
    let each = measure_cost(&settings(&url));
    assert!(each.0 <= 10 && each.1 <= 4);
}

#[test]
fn admission_allows_for_what_a_udp_camera_costs() {
    let Some(url) = in_own_process() else {
        let camera = Camera::start(64, 48);
        print!("{}", succeeds(&mut rerun_in_own_process(&camera.url())));
        return;
    };
    let transport = Transport::Udp;
    measure_cost(&SourceSettings {
        transport,
        ..settings(&url)
    });
}

#[test]
fn admission_allows_for_what_a_file_costs() {
    if in_own_process().is_none() {
        print!("{}", succeeds(&mut rerun_in_own_process("")));
        return;
    }
    let video = "-f lavfi -i testsrc2=size=64x48:rate=1:duration=60";
    measure_cost(&file_settings(&Clip::encode(
        "a.mp4",
        &format!("{video} {H264}"),
    )));
}
