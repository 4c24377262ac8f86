//! Cameras that borrow their decoders from a small pool, and cameras that are idle.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use sightd::internals::ingest::{
    Connection, DecodedFrame, DecoderLimits, Decoders, Feedback, GopRing, Idle, Role,
};

use crate::clips::{Clip, H264, H265, PATTERN};
use crate::reading::{frames, settings};
use crate::support::{TIMEOUT, wait_until};

fn pool(max_decoders: usize) -> Decoders {
    let limits = DecoderLimits {
        max_decoders: Some(max_decoders),
        software_threads: Some(1),
    };
    Decoders::start(limits, false).unwrap()
}

/// How many are lent, and how many are free.
fn usage(decoders: &Decoders) -> (usize, usize) {
    let kinds = decoders.usage_reader()();
    let lent = kinds.iter().map(|kind| kind.lent).sum();
    (lent, kinds.iter().map(|kind| kind.free).sum())
}

fn open(url: &str, decoders: &Decoders) -> Connection {
    Connection::open_pooled(&settings(url), None, GopRing::default(), decoders)
}

/// Reads until a frame has `role`, and returns all up to it.
fn until(connection: &Connection, role: Role) -> Vec<DecodedFrame> {
    let (started, mut read) = (Instant::now(), frames(connection, 1));
    while read[read.len() - 1].role != role {
        assert!(started.elapsed() < TIMEOUT, "no frame is {role:?}");
        read.extend(frames(connection, 1));
    }
    read
}

/// The clips of one codec have equal caps, so they take turns on the same decoder.
#[test]
fn five_cameras_share_two_decoders_and_each_gets_only_its_own_frames() {
    let reordered = format!("{H264} -bf 2 -b_strategy 0");
    let kinds = [
        ("null", &*reordered),
        ("hflip", &reordered),
        ("negate", &reordered),
        ("vflip", &reordered),
        ("null", H265),
    ];
    let clips = kinds
        .map(|(filter, codec)| Clip::encode("a.mp4", &format!("{PATTERN} -vf {filter} {codec}")));
    let decoders = pool(2);
    std::thread::scope(|scope| {
        for clip in &clips {
            let decoders = &decoders;
            scope.spawn(move || {
                let server = clip.serve();
                let connection = open(&server.url(0), decoders);
                let read = frames(&connection, 100);
                let (lent, free) = usage(decoders);
                assert!(lent + free <= 2);
                assert_eq!(connection.take_losses().damaged, 0);
                // A busy machine may drop frames, so each is placed by its time.
                let positions = clip.positions(&read);
                for (frame, position) in read.iter().zip(&positions) {
                    let steps = (frame.time - read[0].time).as_secs_f64() * 25.0;
                    assert_eq!((positions[0] + steps.round() as usize) % 25, *position);
                }
                assert!(positions.contains(&24), "the end of each GOP is drained");
            });
        }
    });
    wait_until("the decoders to come back", || usage(&decoders).0 == 0);
}

#[test]
fn an_unreachable_camera_holds_no_decoder() {
    let (decoders, frozen) = (pool(1), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let _silent = open(
        &format!("rtsp://{}/", frozen.local_addr().unwrap()),
        &decoders,
    );
    let server = Clip::plain().serve();
    frames(&open(&server.url(0), &decoders), 1);
    wait_until("the decoder to be free", || usage(&decoders) == (0, 1));
}

#[test]
fn an_idle_camera_holds_no_decoder_and_wakes_with_true_times() {
    // The frames differ, but far too little to count as a change.
    let still = "-f lavfi -i smptebars=size=160x120:rate=25:duration=1,noise=c0s=4:c0f=t";
    let clip = Clip::encode("a.mp4", &format!("{still} {H264} -qp 8"));
    let (server, decoders) = (clip.serve(), pool(1));
    let connection = open(&server.url(0), &decoders);
    connection.tell(Feedback::Settings {
        idle: Idle::Always,
        priority: 1,
    });
    until(&connection, Role::IdleKeyframe);
    let keyframes = frames(&connection, 2);
    assert_eq!(clip.positions(&keyframes), [0, 0]);
    assert_eq!(keyframes[1].skipped, 24);
    wait_until("the decoder to be free", || usage(&decoders) == (0, 1));
    let report = connection.poll();
    assert!(report.is_idle && report.has_withheld && report.idle >= 48);

    let keyframe = frames(&connection, 1).remove(0);
    let until_sent = server.frames_sent() + 10;
    wait_until("frames to be held", || server.frames_sent() >= until_sent);
    connection.tell(Feedback::Watched);
    let mut read = vec![keyframe];
    read.extend(until(&connection, Role::Late));
    read.extend(frames(&connection, 3));
    let resumed = &read[read.len() - 5..];
    assert_eq!(clip.positions(resumed), [0, 1, 2, 3, 4]);
    for pair in resumed.windows(2) {
        let step = pair[1].time - pair[0].time;
        assert!(step.abs_diff(Duration::from_millis(40)) < Duration::from_millis(1));
        assert!(pair[1].wall_time > pair[0].wall_time);
    }
    assert_eq!(connection.poll().wakes.get("viewer"), Some(&1));
}

#[test]
fn a_camera_without_a_decoder_stays_connected_past_the_picture_timeout() {
    let server = Clip::plain().serve();
    let mut settings = settings(&server.url(0));
    settings.timeouts.picture = Duration::from_millis(200);
    let (ring, received) = (GopRing::default(), Arc::<AtomicU64>::default());
    ring.count_frames_in(received.clone());
    let connection = Connection::open_undecoded(&settings, ring);
    wait_until("frames to arrive", || {
        assert_eq!(connection.poll().decoded, 0);
        received.load(Ordering::Relaxed) > 50
    });
}
