//! Too much video, a reader that never reads, and a disk that is full.

use std::time::Instant;

use rustix::process::{Resource, Rlimit, prlimit};
use sightd::internals::rtsp_server::ClipServer;

use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::messages::{assert_consistent, count_frames};
use crate::support::{cascade, clip, short_or_long, wait_until};

#[test]
fn a_subscriber_that_never_reads_stops_no_camera() {
    // Each lap of a short clip ends its tracks, and each track is in hundreds of zones, so that
    // little work fills the megabytes of the socket and of the queue.
    let workspace = Workspace::new("cpu");
    clip::write_ball(&workspace.path("short.mkv"), (128, 96), 10, 15);
    let zone = |index| format!("[defaults.zones.{index:0>128}]\n{WHOLE_FRAME}\n");
    let mut config: String = (0..256).map(zone).collect();
    config.extend((0..8).map(|index| stream(&format!("s{index:0>127}"), "short.mkv")));
    config += &stream("gate", "short.mkv");
    let mut daemon = workspace.start(&config);
    let _never_read = daemon.open("/api/v1/messages", "");

    wait_until("its queue to be full", || {
        std::thread::sleep(std::time::Duration::from_millis(500));
        daemon.metric("sightd_sink_messages_dropped_total", "event") > 0.0
    });
    assert!(daemon.metric("sightd_sink_messages_dropped_total", "frame") > 0.0);
    daemon.wait_for_frames("gate", 5);
    daemon.stop();
}

/// Makes the daemon's files stop growing at `bytes`, as they do on a full disk.
pub fn limit_files(daemon: &Daemon, bytes: Option<u64>) {
    let limit = Rlimit {
        current: bytes,
        maximum: None,
    };
    prlimit(Some(daemon.pid()), Resource::Fsize, limit).unwrap();
}

/// Leaves room for a part of one more line, and waits until the sink has used it up.
fn fill_the_disk(daemon: &Daemon) {
    let errors = || daemon.metric("sightd_sink_errors_total", "log");
    let (before, file) = (
        errors(),
        daemon.workspace.path("log.jsonl").metadata().unwrap(),
    );
    limit_files(daemon, Some(file.len() + 1000));
    wait_until("a failed write", || errors() > before);
}

#[test]
fn a_full_disk_stops_no_camera_and_loses_nothing_if_it_is_brief() {
    let config = format!("{SINK}{}", stream("gate", "ball.mkv"));
    let mut daemon = Workspace::new("cpu").with_ball().start(&config);
    daemon.wait_for_frames("gate", 1);
    fill_the_disk(&daemon);
    daemon.wait_for_frames("gate", 10);
    let analysed = daemon.frames("gate") as usize;
    limit_files(&daemon, None);
    daemon.stop();

    let messages = daemon.messages();
    assert_consistent(&messages);
    assert!(count_frames(&messages, "gate") >= analysed);
    assert_eq!(daemon.log().matches("cannot write").count(), 1);
}

#[test]
fn a_disk_that_stays_full_holds_whole_lines_and_does_not_hold_up_the_exit() {
    let config = format!("{SINK}{}", stream("gate", "ball.mkv"));
    let mut daemon = Workspace::new("cpu").with_ball().start(&config);
    daemon.wait_for_frames("gate", 1);
    fill_the_disk(&daemon);
    daemon.stop();
    let written = std::fs::read_to_string(daemon.workspace.path("log.jsonl")).unwrap();
    assert!(written.ends_with("}\n"), "{written}");
    assert!(daemon.log().contains("are lost"));
}

#[test]
fn a_detector_that_is_far_too_slow_loses_runs_and_costs_no_frame() {
    let workspace = Workspace::new("cpu");
    clip::write_drawn(
        &workspace.path("busy.mkv"),
        "testsrc2=size=160x120:rate=4:duration=120",
    );
    workspace.write("slow.xml", &cascade::finding_nothing(400));
    let detector = "[detectors.slow]\nkind = 'cascade'\nmodel = 'slow.xml'\nscale_factor = 1.01\n";
    let gate = stream("gate", "busy.mkv");
    let config = format!("deadline_seconds = 120\n{detector}{gate}detectors = ['slow']");
    let mut daemon = workspace.start(&config);
    let runs = || daemon.metric("sightd_detector_runs_total", "slow");
    let skipped = || daemon.metric("sightd_detector_runs_skipped_total", "busy");
    wait_until("runs to be made, and more to be skipped", || {
        runs() >= 2.0 && skipped() >= 8.0
    });
    let dropped = daemon.metric("sightd_frames_dropped_total", "");
    let (frames, runs, skipped) = (daemon.frames("gate"), runs(), skipped());
    println!("{frames} frames, {dropped} dropped; {runs} runs, {skipped} skipped");
    assert_eq!(dropped, 0.0);
    daemon.stop();
}

/// What the daemon has done, and holds, once it has dropped `more` frames and analysed some.
fn after_dropping(daemon: &Daemon, more: f64) -> (Instant, [f64; 3]) {
    let dropped = || daemon.metric("sightd_frames_dropped_total", "overload");
    let wanted = dropped() + more;
    wait_until("frames to be dropped", || dropped() >= wanted);
    daemon.wait_for_frames("s0", 25);
    let names = [
        "sightd_frame_latency_seconds_sum",
        "sightd_frame_latency_seconds_count",
        "process_resident_memory_bytes",
    ];
    (Instant::now(), names.map(|name| daemon.metric(name, "")))
}

#[test]
fn latency_and_memory_do_not_grow_under_lasting_overload() {
    const CAMERAS: usize = 2;
    const FRAME_BYTES: f64 = 320.0 * 240.0 * 1.5;
    let workspace = Workspace::new("cpu");
    clip::write_ball(&workspace.path("fast.mkv"), (320, 240), 500, 500);
    // Unlike a file, a camera does not slow down for its reader.
    let server = ClipServer::start(&workspace.path("fast.mkv")).unwrap();
    let camera = |index| stream(&format!("s{index}"), &server.url(index));
    let mut daemon = workspace.start(&(0..CAMERAS).map(camera).collect::<String>());

    let (periods, drops) = short_or_long((2, 800.0), (10, 15_000.0));
    let first = after_dropping(&daemon, drops);
    let mut before = first;
    for _ in 0..periods {
        let now = after_dropping(&daemon, drops);
        let [waited, frames, _] = std::array::from_fn(|at| now.1[at] - before.1[at]);
        let (seconds, resident) = ((now.0 - before.0).as_secs_f64(), now.1[2]);
        // By Little's law this is how many frames wait at a time, however slow the machine is.
        let waiting = waited / seconds / CAMERAS as f64;
        println!(
            "{seconds:.1} s: {frames} frames, {:.1} ms late, {waiting:.1} waiting a camera, {:.1} MiB",
            1e3 * waited / frames,
            resident / f64::from(1 << 20)
        );
        assert!(waiting <= 5.0);
        assert!(resident - first.1[2] < short_or_long(0.1, 0.005) * drops * FRAME_BYTES);
        before = now;
    }
    daemon.stop();
}

#[test]
fn detector_runs_are_shed_and_then_frames_by_priority() {
    // Small pictures decode quickly, so that it is the analysis that cannot keep up.
    let workspace = Workspace::new("cpu");
    clip::write_ball(&workspace.path("fast.mkv"), (320, 240), 500, 500);
    let names = ["low-a", "low-b", "low-c", "high"];
    let config: String = names.iter().map(|name| stream(name, "fast.mkv")).collect();
    workspace.write("cascade.xml", &cascade::finding_nothing(1));
    let detectors = "[defaults]\ndetectors = ['motion', 'slow']\n\
                     [detectors.slow]\nkind = 'cascade'\nmodel = 'cascade.xml'\nfps = 50\nmin_size = 100\n";
    let mut daemon = workspace.start(&format!("{detectors}{config}priority = 3"));
    let dropped = |name| format!("reason=\"overload\",stream=\"{name}\"");
    let is_shedding = |name| daemon.metric("sightd_frames_dropped_total", &dropped(name)) > 0.0;
    wait_until("every stream to shed frames", || {
        names.into_iter().all(is_shedding)
    });

    let frames = || daemon.series("sightd_frames_processed_total", "");
    let before = frames();
    daemon.wait_for_frames("low-a", 60);
    let gained: Vec<_> = frames()
        .iter()
        .zip(before)
        .map(|(now, then)| now - then)
        .collect();
    let (high, lows) = gained.split_first().unwrap();
    let mean = lows.iter().sum::<f64>() / 3.0;
    assert!(*high > 1.3 * mean, "{gained:?}");
    assert!(lows.iter().all(|&low| low > 0.6 * mean), "{gained:?}");
    // While the detector still has a stream's last run, a skip counts as `busy` instead.
    wait_until("runs to be skipped for overload", || {
        daemon.metric("sightd_detector_runs_skipped_total", "overload") > 0.0
    });
    assert!(daemon.status("high")["dropped"].as_u64() > Some(0));
    daemon.stop();
}
