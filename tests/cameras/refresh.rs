//! Cameras with intra refresh, and the long GOPs that look like it.

use std::sync::{LazyLock, Mutex};

use crate::mock::rtsp::Script;
use crate::mock::video::{CODECS, Codec, Video};
use crate::quirks::{in_every_way, over};
use crate::reading::{first, frames, open, plane};

const SCENE: &str = "testsrc=size=160x120:rate=25:duration=10";
const JOINED_AT: usize = 14;
/// The process runs four trial decoders at once, and each test needs them all.
static TRIALS: Mutex<()> = Mutex::new(());

/// The mean difference of luma from the nearest of the video's pictures.
fn error(video: &Video, luma: &[u8]) -> usize {
    let error = |own: &Vec<u8>| {
        own.iter()
            .zip(luma)
            .map(|(a, b)| usize::from(a.abs_diff(*b)))
            .step_by(7)
            .sum::<usize>()
    };
    video.lumas.iter().map(error).min().unwrap() * 7 / luma.len()
}

fn assert_gives_whole_pictures(is_kept: fn(Codec, &[u8]) -> bool) {
    static VIDEOS: LazyLock<[Video; 2]> = LazyLock::new(|| {
        CODECS.map(|codec| Video::encode(codec, SCENE, "keyint=10:intra-refresh=1:ref=1"))
    });
    let _turn = TRIALS.lock();
    in_every_way(|codec, transport| {
        let mut video = VIDEOS[codec as usize].clone();
        video.frames.drain(..JOINED_AT);
        for frame in &mut video.frames {
            frame.retain(|unit| is_kept(codec, unit));
        }
        let camera = Script::new(video.clone().into()).start();
        for frame in frames(&open(&over(transport, &camera)), 15) {
            // x265 lets the renewed strips refer to the others, so with FFmpeg too an error of up
            // to 9 is left after two sweeps. It is over 50 at the start.
            let error = error(&video, &plane(&frame.frame, 0));
            assert!(error <= codec.either(0, 9), "{error}");
        }
    });
}

#[test]
fn recovery_points_give_whole_pictures() {
    assert_gives_whole_pictures(|_, _| true);
}

#[test]
fn intra_refresh_without_recovery_points_gives_whole_pictures() {
    assert_gives_whole_pictures(|codec, unit| !codec.is_sei(unit));
}

#[test]
fn intra_refresh_with_parameter_sets_only_in_the_sdp_gives_whole_pictures() {
    assert_gives_whole_pictures(|codec, unit| !codec.is_sei(unit) && !codec.is_parameter_set(unit));
}

#[test]
fn a_long_gop_that_repeats_its_parameter_sets_is_not_joined_in_its_middle() {
    let videos = CODECS.map(|codec| Video::encode(codec, SCENE, "keyint=999"));
    let _turn = TRIALS.lock();
    in_every_way(|codec, transport| {
        let mut video = videos[codec as usize].clone();
        for frame in video.frames.iter_mut().skip(10).step_by(10) {
            frame.splice(0..0, video.parameter_sets.clone());
        }
        video.frames.rotate_left(JOINED_AT);
        let camera = Script::new(video.clone().into()).start();
        assert_eq!(video.position(&first(&over(transport, &camera))), 0);
    });
}
