//! Too much video, a reader that never reads, and a disk that is full.

use rustix::process::{Resource, Rlimit, prlimit};

use crate::rig::{Daemon, EVERYWHERE, SINK, Site, stream};
use crate::support::messages::{assert_consistent, count_frames};
use crate::support::{clip, wait_until};

#[test]
fn a_subscriber_that_never_reads_stops_no_camera() {
    // Each lap of a short clip ends its tracks, and each track is in hundreds of zones, so that
    // little work fills the megabytes of the socket and of the queue.
    let site = Site::new("cpu");
    clip::write_ball(&site.path("short.mkv"), (128, 96), 10, 15);
    let zone = |index| format!("[defaults.zones.{index:0>128}]\n{EVERYWHERE}\n");
    let mut config: String = (0..256).map(zone).collect();
    config.extend((0..8).map(|index| stream(&format!("s{index:0>127}"), "short.mkv")));
    config += &stream("gate", "short.mkv");
    let mut daemon = site.start(&config);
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

/// Leaves room for a part of one more line, and waits until the sink has met the end of it.
fn fill_the_disk(daemon: &Daemon) {
    let errors = || daemon.metric("sightd_sink_errors_total", "log");
    let (before, file) = (errors(), daemon.site.path("log.jsonl").metadata().unwrap());
    limit_files(daemon, Some(file.len() + 1000));
    wait_until("a failed write", || errors() > before);
}

#[test]
fn a_full_disk_stops_no_camera_and_loses_nothing_if_it_is_brief() {
    let config = format!("{SINK}{}", stream("gate", "ball.mkv"));
    let mut daemon = Site::new("cpu").with_ball().start(&config);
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
    let mut daemon = Site::new("cpu").with_ball().start(&config);
    daemon.wait_for_frames("gate", 1);
    fill_the_disk(&daemon);
    daemon.stop();
    let written = std::fs::read_to_string(daemon.site.path("log.jsonl")).unwrap();
    assert!(written.ends_with("}\n"), "{written}");
    assert!(daemon.log().contains("are lost"));
}

const FINDS_NOTHING: &str = "<opencv_storage><cascade>
    <stageType>BOOST</stageType><featureType>HAAR</featureType><height>20</height><width>20</width>
    <stages><_><stageThreshold>1</stageThreshold><weakClassifiers>
        <_><internalNodes>0 -1 0 0</internalNodes><leafValues>0 0</leafValues></_>
    </weakClassifiers></_></stages>
    <features><_><rects><_>0 0 20 20 -1</_><_>0 0 10 20 2</_></rects></_></features>
</cascade></opencv_storage>";

#[test]
fn detector_runs_are_shed_and_then_frames_by_priority() {
    // Small pictures decode quickly, so that it is the analysis that cannot keep up.
    let site = Site::new("cpu");
    clip::write_ball(&site.path("fast.mkv"), (320, 240), 500, 500);
    let names = ["low-a", "low-b", "low-c", "high"];
    let config: String = names.iter().map(|name| stream(name, "fast.mkv")).collect();
    site.write("cascade.xml", FINDS_NOTHING);
    let detectors = "[defaults]\ndetectors = ['motion', 'slow']\n\
                     [detectors.slow]\nkind = 'cascade'\nmodel = 'cascade.xml'\nfps = 50\nmin_size = 100\n";
    let mut daemon = site.start(&format!("{detectors}{config}priority = 3"));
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
    let skipped = daemon.metric("sightd_detector_runs_skipped_total", "overload");
    assert!(skipped > 0.0);
    assert!(daemon.status("high")["dropped"].as_u64() > Some(0));
    daemon.stop();
}
