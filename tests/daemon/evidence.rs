//! Snapshots and clips, as FFmpeg reads them.

pub mod marks;

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::delivery::crash;
use crate::rig::{Daemon, SINK, WHOLE_FRAME, Workspace, stream};
use crate::support::camera::{Camera, ball};
use crate::support::messages::select;
use crate::support::tools::{ffmpeg, ffprobe};
use crate::support::{succeeds, wait_until};

pub const BRIEF: &str = "[defaults]\nclip_before_seconds = 1\nclip_after_seconds = 1\n";

pub fn zone(keys: &str) -> String {
    format!("[defaults.zones.all]\n{WHOLE_FRAME}\ndwell_seconds = 1000\n{keys}\n")
}

/// Waits for the file of the stream's first event of that kind.
pub fn evidence(daemon: &Daemon, stream: &str, kind: &str, extension: &str) -> PathBuf {
    daemon.wait_for_messages(stream, kind, 1);
    let id = select(&daemon.messages(), stream, kind)[0]["id"].clone();
    let path = daemon.workspace.path(&format!(
        "state/evidence/{}.{extension}",
        id.as_str().unwrap()
    ));
    wait_until("the evidence", || {
        assert_eq!(daemon.metric("sightd_evidence_failures_total", "clip"), 0.0);
        path.exists()
    });
    path
}

/// The checksum of each picture, in presentation order. Any damage fails the test.
fn pictures(path: &Path) -> Vec<String> {
    let mut command = Command::new("ffmpeg");
    command.args(["-v", "error", "-xerror", "-i"]).arg(path);
    let sums = succeeds(command.args(["-fps_mode", "passthrough", "-f", "framemd5", "-"]));
    let lines = sums.lines().filter(|line| !line.starts_with('#'));
    lines
        .map(|line| line.rsplit(' ').next().unwrap().into())
        .collect()
}

/// A workspace with the first minute of its ball in another format.
fn workspace_with(name: &str, options: &str) -> Workspace {
    let workspace = Workspace::new("cpu").with_ball();
    let arguments = format!("-t 60 -i ball.mkv {options}");
    ffmpeg(&workspace.path(name), arguments.split(' '));
    workspace
}

#[test]
fn a_format_that_gives_no_clips_is_counted_and_harms_nothing() {
    let workspace = workspace_with("ball.webm", "-t 5 -c:v libvpx-vp9 -deadline realtime");
    let mut daemon = workspace.start(&format!(
        "{}{BRIEF}{}",
        stream("gate", "ball.webm"),
        zone("clip = true")
    ));
    wait_until("a failure", || {
        daemon.metric("sightd_evidence_failures_total", "clip") > 0.0
    });
    daemon.stop();
    assert!(daemon.log().contains("not of video/x-vp9"));
}

#[test]
fn a_clip_holds_the_files_own_pictures_from_before_to_after_its_event() {
    // In an open GOP, only the first keyframe has parameter sets.
    let open_gop = "-c:v libx264 -preset veryfast -x264-params open-gop=1:keyint=15:scenecut=0";
    let workspace = workspace_with("open.mp4", open_gop);
    let gate = format!("{SINK}{}{BRIEF}", stream("gate", "open.mp4"));
    // At first the only zone is too small to enter, so that video builds up before any event.
    let corner = "[defaults.zones.corner]\npoints = [[0, 0], [0.001, 0], [0, 0.001]]\nclip = true";
    let mut daemon = workspace.start(&format!("{gate}{corner}"));
    daemon.wait_for_frames("gate", 35);
    assert!(daemon.reload(&format!("{gate}{}", zone("clip = true\nsnapshot = true"))));
    let snapshot = evidence(&daemon, "gate", "zone_entered", "jpg");
    assert_eq!(
        ffprobe(&snapshot, "stream=codec_name,width,height"),
        "mjpeg,128,96\n"
    );
    let clip = pictures(&evidence(&daemon, "gate", "zone_entered", "mp4"));
    daemon.stop();

    let original = pictures(&daemon.workspace.path("open.mp4"));
    // The end may fall between a picture and the B-frames that are shown before it.
    let body = &clip[..clip.len() - 4];
    let first = original
        .windows(body.len())
        .position(|part| part == body)
        .unwrap();
    let messages = daemon.messages();
    let event = select(&messages, "gate", "zone_entered")[0]["frame"]
        .as_u64()
        .unwrap() as usize;
    assert_eq!(first % 15, 0, "it starts at a keyframe");
    assert!(first > 0 && first + clip.len() > event, "{first} {event}");
    assert!(clip.len() >= 15, "{}", clip.len());
    assert_eq!(select(&messages, "gate", "stream_up").len(), 1);
}

#[test]
fn clips_play_from_every_kind_of_camera() {
    let cameras = [
        (
            "h264",
            "x264enc speed-preset=ultrafast bframes=2 b-adapt=false threads=1 key-int-max=15 ! rtph264pay config-interval=-1",
        ),
        (
            "hevc",
            "x265enc speed-preset=ultrafast tune=zerolatency key-int-max=15 log-level=none ! rtph265pay config-interval=-1",
        ),
        ("mjpeg", "jpegenc ! rtpjpegpay"),
    ];
    let cameras = cameras.map(|(codec, encoder)| {
        (
            codec,
            Camera::launch(&format!("{} ! {encoder} name=pay0", ball(128, 96))),
        )
    });
    let mut config = format!("{SINK}{BRIEF}{}", zone("clip = true"));
    config.extend(
        cameras
            .iter()
            .map(|(codec, camera)| stream(codec, &camera.url())),
    );
    let daemon = Workspace::new("cpu").start(&config);
    for (codec, _) in &cameras {
        let clip = evidence(&daemon, codec, "zone_entered", "mp4");
        assert_eq!(ffprobe(&clip, "stream=codec_name"), format!("{codec}\n"));
        let count = pictures(&clip).len();
        let times = ffprobe(&clip, "frame=pts_time");
        let times: Vec<f64> = times
            .lines()
            .filter_map(|l| l.split(',').next()?.parse().ok())
            .collect();
        assert!(
            count > 1 && times.len() == count,
            "{codec}: {count} {times:?}"
        );
        assert!(
            times.is_sorted_by(|a, b| b - a > 0.06),
            "{codec}: {times:?}"
        );
    }
}

#[test]
fn a_stop_saves_the_clip_under_way_and_a_crash_leaves_none_of_it() {
    let config = format!(
        "{SINK}{}clip_after_seconds = 60\n{}",
        stream("gate", "ball.mkv"),
        zone("clip = true")
    );
    let daemon = Workspace::new("cpu").with_ball().start(&config);
    daemon.wait_for_messages("gate", "zone_entered", 1);
    let workspace = crash(daemon);
    assert!(!workspace.path("state/evidence").exists());

    let mut daemon = workspace.start(&config);
    daemon.wait_for_an_object("gate");
    daemon.wait_for_frames("gate", 3);
    daemon.stop();
    let files = daemon.workspace.path("state/evidence").read_dir().unwrap();
    let lengths: Vec<_> = files
        .map(|file| pictures(&file.unwrap().path()).len())
        .collect();
    assert!(lengths.iter().min() > Some(&3), "{lengths:?}");
}
