//! Files that are whole, cut, rotated, edited or not video at all.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use sightd::internals::backend::cpu::HostWarper;
use sightd::internals::frame::PictureSettings;
use sightd::internals::geometry::Size;
use sightd::internals::ingest::{Connection, DisconnectReason, ReadMode, first_frame};

use crate::clips::{Clip, H264, PATTERN};
use crate::reading::{file_settings, frames, open, plane, read_file, until_end};

/// What is wrong with the file, and how many frames came first.
fn fault_of(path: &Path) -> (usize, String) {
    let (frames, end) = read_file(path);
    let line = end.to_string();
    assert!(
        line.starts_with(path.to_str().unwrap()) && !line.contains('\n'),
        "{line}"
    );
    let DisconnectReason::BadFile { problem, .. } = end else {
        unreachable!()
    };
    (frames.len(), problem)
}

#[test]
fn every_frame_is_read_with_its_time_although_the_audio_is_first_and_longer() {
    let audio = "-f lavfi -i sine=duration=2";
    let clip = Clip::encode(
        "a.mp4",
        &format!("{audio} {PATTERN} -map 0 -map 1 -c:v libx264 -bf 3"),
    );
    let connection = open(&file_settings(&clip));
    let (frames, end) = until_end(&connection);
    assert_eq!(end, DisconnectReason::Finished);
    let times: Vec<_> = frames.iter().map(|frame| frame.time).collect();
    assert_eq!(
        times,
        (0..25)
            .map(|at| Duration::from_millis(40 * at))
            .collect::<Vec<_>>()
    );
    assert!(connection.duration().unwrap() >= Duration::from_secs(1));
}

#[test]
fn a_whole_file_finishes_and_a_cut_one_gives_its_frames_and_then_says_so() {
    for (name, options) in [
        ("a.mp4", "-movflags faststart"),
        (
            "fragments.mp4",
            "-movflags empty_moov -frag_duration 200000",
        ),
        ("a.mkv", ""),
        ("a.avi", ""),
        ("a.ts", ""),
    ] {
        let whole = Clip::encode(name, &format!("{PATTERN} {H264} -qp 5 {options}"));
        let (frames, end) = read_file(&whole);
        assert_eq!(
            (frames.len(), end),
            (25, DisconnectReason::Finished),
            "{name}"
        );
        let bytes = whole.bytes();
        let (count, problem) =
            fault_of(&Clip::with_bytes(name, &bytes[..(bytes.len() * 2 / 3) | 1]));
        assert_eq!(problem, "is cut short", "{name}");
        assert!((10..25).contains(&count), "{name}: {count}");
    }
}

#[test]
fn other_codecs_and_containers_are_read_whole() {
    for (name, codec) in [
        ("a.avi", "mpeg4 -vtag XVID"),
        ("a.avi", "msmpeg4"),
        ("a.mpg", "mpeg2video"),
        ("a.webm", "libvpx -deadline realtime"),
        ("a.webm", "libvpx-vp9 -deadline realtime"),
        ("a.mov", "mjpeg"),
        ("a.h264", "libx264"),
    ] {
        let (frames, end) = read_file(&Clip::encode(name, &format!("{PATTERN} -c:v {codec}")));
        assert_eq!(
            (frames.len(), end),
            (25, DisconnectReason::Finished),
            "{codec}"
        );
    }
}

#[test]
fn what_is_no_video_gets_one_line() {
    let mp4 = Clip::plain().bytes();
    let audio = Clip::encode("a.wav", "-f lavfi -i sine=duration=1").bytes();
    let noise: Vec<u8> = std::iter::repeat_with({
        let mut random = fastrand::Rng::with_seed(1);
        move || random.u8(..)
    })
    .take(20_000)
    .collect();
    let unknown = "is not a video in a known format";
    for (bytes, problem) in [
        (&b""[..], "is empty"),
        (b"x", unknown),
        ("some words\n".repeat(99).as_bytes(), unknown),
        (&noise, unknown),
        (&audio, unknown),
        (&mp4[..mp4.len() / 2], "is cut short"),
    ] {
        assert_eq!(
            fault_of(&Clip::with_bytes("a.mp4", bytes)),
            (0, problem.into())
        );
    }
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(fault_of(folder.path()).1, "is not a file");
    assert_eq!(fault_of(&folder.path().join("a.mp4")).1, "does not exist");
}

#[test]
fn a_phones_video_is_turned_upright() {
    let clip = Clip::plain().turned();
    let mut warper = HostWarper::new(PictureSettings::default());
    let luma = plane(&warper.picture_of(&first_frame(&clip).unwrap()).unwrap(), 0);
    assert!(luma == clip.first_frame_by_ffmpeg("yuv420p")[..120 * 160]);
}

#[test]
fn a_files_name_may_hold_any_bytes() {
    let name = OsStr::from_bytes(b"a ! fakesink \"%20\xff.mp4");
    let clip = Clip::with_bytes(name, &Clip::plain().bytes());
    assert_eq!(first_frame(&clip).unwrap().size(), Size::new(160, 120));
}

#[test]
fn played_live_a_file_keeps_its_rate_and_loops() {
    let clip = Clip::encode("a.mp4", &format!("{PATTERN} -frames:v 5 {H264}"));
    let start = Instant::now();
    let frames = frames(
        &Connection::open(&file_settings(&clip), None, ReadMode::Live),
        12,
    );
    assert!(start.elapsed() >= frames[11].time);
    // Frames may have been dropped, so each one's index is computed from its time.
    let indices: Vec<usize> = frames
        .iter()
        .map(|frame| frame.time.as_millis() as usize / 40)
        .collect();
    let positions: Vec<usize> = indices.iter().map(|index| index % 5).collect();
    assert_eq!(clip.positions(&frames), positions);
    for (pair, frame) in indices.windows(2).zip(&frames[1..]) {
        assert_eq!(frame.restarted, pair[0] / 5 != pair[1] / 5);
    }
}

#[test]
fn an_edit_list_hides_the_frames_before_its_start() {
    let whole = Clip::pattern("-c:v libx264 -bf 3 -g 25");
    let cut = Clip::encode(
        "cut.mp4",
        &format!("-ss 0.4 -i {} -c copy", whole.display()),
    );
    let (frames, end) = read_file(&cut);
    assert_eq!(end, DisconnectReason::Finished);
    assert_eq!(whole.positions(&frames), (10..25).collect::<Vec<_>>());
}
