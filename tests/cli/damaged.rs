//! `analyze` says what a damaged file has lost, and calls no whole file damaged.

use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::support::messages::{assert_consistent, count_frames, parse};
use crate::support::tools::{ffmpeg, ffprobe};
use crate::support::{sightd, test_data};

const FRAMES: usize = 50;
const VIDEO: &str = "-f lavfi -i testsrc2=size=96x64:rate=25:duration=2,noise=alls=30:allf=t";
const H264: &str = "-c:v libx264 -preset veryfast -qp 20 -g 10";
const MPEG2: &str = "-c:v mpeg2video -q:v 3";
const VP8: &str = "-c:v libvpx -deadline realtime -g 10 -b:v 600k";

fn encode(folder: &TempDir, name: &str, arguments: &str) -> PathBuf {
    let path = folder.path().join(name);
    ffmpeg(&path, arguments.split_whitespace().chain(["-threads", "1"]));
    path
}

/// Its exit status, its results and its log.
fn analyze(video: &Path, arguments: &[&str]) -> (Option<i32>, String, String) {
    let mut command = sightd();
    command.args(["analyze", "--backend", "cpu"]).arg(video);
    let output = command.args(arguments).output().unwrap();
    let [results, log] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code(), results, log)
}

#[test]
fn a_zeroed_half_a_hole_and_a_cut_are_reported_in_each_container() {
    let folder = TempDir::new().unwrap();
    let mut missed = Vec::new();
    for (extension, options) in [
        ("mp4", format!("{H264} -movflags faststart")),
        ("mp4", format!("{H264} -movflags frag_keyframe+empty_moov")),
        (
            "mp4",
            "-c:v libx265 -preset ultrafast -x265-params keyint=10:qp=20 -movflags faststart"
                .into(),
        ),
        ("mov", "-c:v mjpeg -movflags faststart".into()),
        ("mkv", H264.into()),
        ("mkv", format!("{H264} -live 1")),
        ("webm", VP8.into()),
        ("avi", "-c:v mpeg4 -q:v 3".into()),
        ("ts", H264.into()),
        ("m2ts", H264.into()),
        ("mpg", MPEG2.into()),
        ("flv", H264.into()),
        ("ogv", "-c:v libtheora -q:v 8 -page_duration 200000".into()),
        ("wmv", "-c:v wmv2 -q:v 3".into()),
        ("h264", H264.into()),
    ] {
        let path = encode(
            &folder,
            &format!("a.{extension}"),
            &format!("{VIDEO} {options}"),
        );
        let whole = std::fs::read(&path).unwrap();
        let middle = (whole.len() / 2) | 1;
        let zeroed = |end: usize| {
            let mut bytes = whole.clone();
            bytes[middle..end].fill(0);
            bytes
        };
        let mut variants = vec![
            ("whole", whole.clone()),
            ("half", zeroed(whole.len())),
            ("hole", zeroed(middle + 4096)),
        ];
        // A bare stream states no length.
        if extension != "h264" {
            variants.push(("cut", whole[..middle].to_vec()));
        }
        for (damage, bytes) in variants {
            std::fs::write(&path, bytes).unwrap();
            let (status, results, log) = analyze(&path, &[]);
            let messages = parse(&results);
            assert_consistent(&messages);
            let frames = count_frames(&messages, "a");
            let is_reported =
                status == Some(1) && log.contains(&format!("; analysed {frames} frames"));
            let is_right = match damage {
                "whole" => status == Some(0) && frames == FRAMES,
                "hole" => is_reported && frames > FRAMES / 2,
                _ => is_reported && (FRAMES / 5..FRAMES).contains(&frames),
            };
            if !is_right {
                missed.push(format!(
                    "{damage} {extension} {options}: {status:?}, {frames} frames, {log}"
                ));
            }
        }
    }
    assert!(missed.is_empty(), "{}", missed.join("\n"));
}

#[test]
fn the_error_says_which_seconds_are_missing() {
    let folder = TempDir::new().unwrap();
    let path = encode(
        &folder,
        "a.mp4",
        &format!("{VIDEO} {H264} -bf 0 -sc_threshold 0 -movflags faststart"),
    );
    let offsets: Vec<usize> = ffprobe(&path, "packet=pos")
        .lines()
        .map(|line| line.parse().unwrap())
        .collect();
    let mut bytes = std::fs::read(&path).unwrap();
    bytes[offsets[10]..offsets[20]].fill(0);
    bytes[offsets[40]..].fill(0);
    std::fs::write(&path, bytes).unwrap();
    let (status, _, log) = analyze(&path, &[]);
    let expected = "is damaged in 20 of its frames; analysed 30 frames, up to 1.56 s; \
                    frames are missing from 0.40 s to 0.80 s, from 1.60 s to 2.00 s";
    assert!(status == Some(1) && log.contains(expected), "{log}");
}

#[test]
fn unusual_files_that_are_whole_are_not_called_damaged() {
    let folder = TempDir::new().unwrap();
    encode(&folder, "source.mp4", &format!("{VIDEO} {H264} -bf 3"));
    let silence = "-f lavfi -i anullsrc=r=8000:d=4";
    let black = "-f lavfi -i color=black:size=320x240:duration=0.4";
    let gaps = format!("{VIDEO} -vf select=lt(n\\,9)+gt(n\\,40) -vsync vfr {H264}");
    let mid_gop = "-i source.mp4 -ss 0.2 -c copy -copyinkf";
    let constant_rate = "-b:v 2M -minrate 2M -maxrate 2M -bufsize 200k";
    for (extensions, arguments) in [
        ("mp4 mkv avi ts", gaps.as_str()),
        ("mp4", "-ss 0.5 -i source.mp4 -t 1 -c copy"),
        ("mp4 mkv", "-itsoffset 3 -i source.mp4 -c copy"),
        ("mp4 mkv ts", mid_gop),
        (
            "mov mkv avi",
            &format!("-i source.mp4 {silence} -c:v copy -c:a pcm_s16le"),
        ),
        ("mkv", "-i source.mp4 -c copy -live 1"),
        ("mkv", "-i source.mp4 -c copy -reserve_index_space 8192"),
        ("avi mkv flv", "-i source.mp4 -c copy -seekable 0"),
        ("mp4", "-i source.mp4 -c copy -moov_size 16384"),
        ("mp4", "-i source.mp4 -c copy -movflags dash"),
        ("avi", &format!("{black} -c:v rawvideo -pix_fmt yuv420p")),
        ("mov", &format!("{black} -c:v mjpeg")),
        ("webm", &format!("{black} {VP8}")),
        (
            "mpg vob ts mkv",
            &format!("{black} -c:v mpeg2video {constant_rate}"),
        ),
        (
            "mp4 ts",
            &format!("{black} -c:v libx264 -nal-hrd cbr {constant_rate}"),
        ),
    ] {
        for extension in extensions.split(' ') {
            let path = encode(&folder, &format!("a.{extension}"), arguments);
            let (status, _, log) = analyze(&path, &[]);
            assert_eq!(status, Some(0), "{extension} {arguments}: {log}");
        }
    }
    for extension in ["mp4", "mkv", "avi"] {
        let path = encode(&folder, &format!("a.{extension}"), "-i source.mp4 -c copy");
        let whole = std::fs::read(&path).unwrap();
        for trailer in [&[0; 4096][..], b"a recorder's own data, after the video"] {
            std::fs::write(&path, [&whole, trailer].concat()).unwrap();
            let (status, _, log) = analyze(&path, &[]);
            assert_eq!(status, Some(0), "{extension} with a trailer: {log}");
        }
    }
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn real_recordings_are_not_called_damaged() {
    let folder = TempDir::new().unwrap();
    let config = folder.path().join("c.toml");
    let cheapest = "[streams.a]\nurl = 'x'\nmax_size = [64, 64]\ndetectors = []\nhealth = []";
    std::fs::write(&config, cheapest).unwrap();
    for name in [
        "clips/book.mkv",
        "clips/car-detection.mp4",
        "pets/vtest.avi",
    ] {
        let (status, _, log) = analyze(&test_data(name), &["--config", config.to_str().unwrap()]);
        assert_eq!(status, Some(0), "{name}: {log}");
    }
}
