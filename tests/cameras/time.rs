//! Frame order, video time and the time of day.

use std::time::{Duration, SystemTime};

use sightd::internals::ingest::{Clock, DecodedFrame};

use crate::clips::Clip;
use crate::reading::{frames, open, settings};
use crate::support::proxy::{Action, Message, change_word, proxy};

const INTERVAL: Duration = Duration::from_millis(40);
const HOUR_IN_TICKS: u32 = 3600 * 90_000;

fn steps(frames: &[DecodedFrame]) -> impl Iterator<Item = Duration> {
    frames.windows(2).map(|pair| {
        pair[1]
            .time
            .checked_sub(pair[0].time)
            .expect("time advances")
    })
}

fn assert_in_order(clip: &Clip, frames: &[DecodedFrame]) {
    let expected: Vec<usize> = (0..25).cycle().take(frames.len()).collect();
    assert_eq!(clip.positions(frames), expected);
    let sane = Duration::from_micros(500)..Duration::from_secs(60);
    assert_eq!(steps(frames).find(|step| !sane.contains(step)), None);
}

#[test]
fn b_frames_come_out_in_order_and_evenly_spaced() {
    let clip = Clip::pattern("-c:v libx264 -bf 3 -b_strategy 0");
    let server = clip.serve();
    let frames = frames(&open(&settings(&server.url(0))), 40);
    assert_in_order(&clip, &frames);
    let uneven: Vec<_> = steps(&frames)
        .filter(|step| step.abs_diff(INTERVAL) > INTERVAL / 1000)
        .collect();
    assert!(uneven.is_empty(), "{uneven:?}");
}

#[test]
fn no_frame_is_lost_to_timestamps_that_jump_repeat_or_wrap() {
    let clip = Clip::plain();
    let server = clip.serve();
    let faults: [fn(usize, u32) -> u32; 5] = [
        |picture, ticks| ticks + if picture == 8 { 5 * HOUR_IN_TICKS } else { 0 },
        |picture, ticks| ticks + if picture >= 8 { HOUR_IN_TICKS } else { 0 },
        |picture, ticks| ticks + if picture < 8 { HOUR_IN_TICKS } else { 0 },
        |picture, ticks| ticks - if picture % 4 == 3 { 3600 } else { 0 },
        |_, ticks| ticks.wrapping_sub(30_000),
    ];
    for fault in faults {
        let url = proxy(server.address().port(), "0", move |message| {
            if let Message::Rtp { picture, bytes } = message {
                change_word(bytes, 4, |ticks| fault(*picture, ticks));
            }
            Action::Pass
        });
        assert_in_order(&clip, &frames(&open(&settings(&url)), 30));
    }
}

/// The last of a second's frames, from a camera whose clock is `behind` seconds slow, and when it
/// was read.
fn with_slow_clock(behind: u32) -> (DecodedFrame, SystemTime) {
    let server = Clip::plain().serve();
    let url = proxy(server.address().port(), "0", move |message| {
        if let Message::Rtcp(report) = message {
            change_word(report, 8, |seconds| seconds.wrapping_sub(behind));
        }
        Action::Pass
    });
    let last = frames(&open(&settings(&url)), 40).pop().unwrap();
    let decoded = SystemTime::now() - last.decoded_at.elapsed();
    (last, decoded)
}

#[test]
fn the_time_of_day_is_the_cameras_when_that_is_sane() {
    let (frame, decoded) = with_slow_clock(3);
    assert_eq!(frame.clock, Clock::Camera);
    let age = decoded
        .duration_since(frame.wall_time)
        .unwrap()
        .as_secs_f64();
    assert!((2.9..8.0).contains(&age), "{age}");
}

#[test]
fn the_time_of_day_is_the_hosts_when_the_cameras_clock_is_not_set() {
    let (frame, decoded) = with_slow_clock(86_400);
    assert_eq!(frame.clock, Clock::Arrival);
    assert!(decoded.duration_since(frame.wall_time).unwrap_or_default() < Duration::from_secs(5));
}
