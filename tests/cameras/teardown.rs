//! Closing a camera. rtspsrc frees its streams on a thread of its own and without a lock, and
//! crashes if it is stopped meanwhile.

use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use sightd::internals::ingest::{ReadMode, stuck_teardowns, wait_for_teardowns};
use sightd::internals::rtsp_server::ClipServer;

use crate::clips::Clip;
use crate::pinned::{self, open_pinned};
use crate::quirks::assert_cause;
use crate::reading::{
    end_of, first, in_own_process, open, rerun_in_own_process, settings, with_short_timeouts,
};
use crate::support::proxy::{Action, Message, proxy};
use crate::support::tools::compile_library;
use crate::support::{TIMEOUT, short_or_long, succeeds, wait_until};

const SETUP: &str = "Transport:";
/// OPTIONS, DESCRIBE, SETUP and PLAY come before it, and [`ClipServer`] offers no PAUSE.
const TEARDOWN: &str = "CSeq: 5\r";

/// A camera that calls `answer` before it answers `request`. The channel reports that
/// request, and closes with the connection.
fn slow_camera(
    port: u16,
    request: &'static str,
    answer: impl Fn() -> Action + Send + 'static,
) -> (String, Receiver<()>) {
    let (asked, requests) = mpsc::channel();
    let url = proxy(port, "0", move |message| match message {
        Message::Response(text) if text.contains(request) => {
            let _ = asked.send(());
            answer()
        }
        _ => Action::Pass,
    });
    (url, requests)
}

fn port(server: &ClipServer) -> u16 {
    server.address().port()
}

/// Whether this is the process to test in. Otherwise it runs that process, in which the race is
/// made longer, and freed memory is overwritten at once so that using it crashes.
fn is_in_race_process() -> bool {
    if in_own_process().is_some() {
        return true;
    }
    let folder = tempfile::tempdir().unwrap();
    let library = folder.path().join("preempt.so");
    compile_library(&library, include_str!("preempt.c"), &[]);
    let mut command = rerun_in_own_process("");
    command.env("LD_PRELOAD", library);
    command.env("G_SLICE", "always-malloc");
    command.env(
        "GLIBC_TUNABLES",
        "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0",
    );
    print!("{}", succeeds(&mut command));
    false
}

/// Runs `cycle` over and over on many threads, and waits for every pipeline to stop.
fn repeat_in_parallel(cycle: impl Fn() + Sync) {
    let (threads, rounds) = short_or_long((8, 3), (16, 250));
    sightd::internals::daemon::raise_descriptor_limit();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| (0..rounds).for_each(|_| cycle()));
        }
    });
    wait_until("every pipeline to stop", wait_for_teardowns);
    println!("{} cycles", threads * rounds);
}

#[test]
fn answers_to_teardown_that_take_about_100_ms_crash_nothing() {
    if !is_in_race_process() {
        return;
    }
    let server = Clip::plain().serve();
    repeat_in_parallel(|| {
        let (url, requests) = slow_camera(port(&server), TEARDOWN, || {
            thread::sleep(Duration::from_micros(fastrand::u64(85_000..105_000)));
            Action::Pass
        });
        first(&settings(&url));
        assert_eq!(requests.iter().count(), 1, "the camera gets its TEARDOWN");
    });
}

#[test]
fn a_refused_setup_crashes_nothing() {
    if !is_in_race_process() {
        return;
    }
    let server = Clip::plain().serve();
    repeat_in_parallel(|| {
        let url = proxy(port(&server), "0", |message| {
            if let Message::Response(text) = message
                && text.contains(SETUP)
            {
                *text = text.replace("200 OK", "453 Not Enough Bandwidth");
            }
            Action::Pass
        });
        let refusal = "\"453 Not Enough Bandwidth\"";
        assert_cause(&end_of(&settings(&url)), "rejected", refusal);
    });
}

#[test]
fn leaving_in_the_middle_of_a_setup_crashes_nothing() {
    if !is_in_race_process() {
        return;
    }
    let server = Clip::plain().serve();
    for answer in [|| Action::Pass, || Action::Drop] {
        repeat_in_parallel(|| {
            let (url, requests) = slow_camera(port(&server), SETUP, move || {
                thread::sleep(Duration::from_millis(fastrand::u64(..50)));
                answer()
            });
            let connection = open(&with_short_timeouts(&url));
            // On a very busy machine, the timeout may come first.
            let _ = requests.recv();
            drop(connection);
        });
    }
}

#[test]
fn a_setup_that_is_never_answered_is_given_up_and_closed() {
    let server = Clip::plain().serve();
    let (url, requests) = slow_camera(port(&server), SETUP, || Action::Drop);
    assert_eq!(end_of(&with_short_timeouts(&url)).reason(), "silent");
    assert_eq!(requests.iter().count(), 1);
}

#[test]
fn the_answer_to_teardown_is_awaited_for_long_but_not_for_ever() {
    let server = Clip::plain().serve();
    let (url, requests) = slow_camera(port(&server), TEARDOWN, || Action::Drop);
    first(&settings(&url));
    requests.recv_timeout(TIMEOUT).unwrap();
    let wait = |time| requests.recv_timeout(time).unwrap_err();
    assert_eq!(
        wait(Duration::from_millis(500)),
        mpsc::RecvTimeoutError::Timeout
    );
    assert_eq!(wait(TIMEOUT), mpsc::RecvTimeoutError::Disconnected);
}

#[test]
fn a_pipeline_that_cannot_stop_is_counted_and_holds_up_no_other() {
    if !is_in_race_process() {
        return;
    }
    let server = Clip::plain().serve();
    let (barrier, (entered, has_entered)) = (Arc::new(Mutex::new(())), mpsc::channel());
    let (waiting, held) = (barrier.clone(), barrier.lock().unwrap());
    let blocking = pinned::target(move || {
        let _ = entered.send(());
        drop(waiting.lock());
        Ok(())
    });
    let connection = open_pinned(settings(&server.url(0)), blocking, ReadMode::Live);
    has_entered.recv_timeout(TIMEOUT).unwrap();
    drop(connection);

    first(&settings(&server.url(0)));
    assert!(!wait_for_teardowns());
    wait_until("it to be counted", || stuck_teardowns() == 1);
    drop(held);
    wait_until("it to stop", wait_for_teardowns);
    assert_eq!(stuck_teardowns(), 0);
}
