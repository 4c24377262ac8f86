//! Privacy masks and rotation in every picture and clip, as FFmpeg shows them, and `enabled`.

use std::path::Path;

use gstreamer::{self as gst, prelude::*};
use image::RgbImage;

use crate::evidence::{BRIEF, evidence, zone};
use crate::rig::{Daemon, SINK, Workspace, stream};
use crate::support::tools::{ffmpeg, ffprobe};
use crate::support::{clip, sightd, wait_until};

/// Where the red square of [`write_scene`] is, when the scene is upright.
pub const MASK: &str = "masks.window.points = [[0.75, 0], [1, 0], [1, 0.334], [0.75, 0.334]]\n";

/// Keeps the colours of marks out of the snapshots. It goes after [`BRIEF`].
pub const PLAIN: &str = "mark_snapshots = false\n";

/// Writes a minute of 128x96 video, and then applies `filters`: a white square that moves along the
/// bottom, a red one in the top right corner, and a blue one in the top left.
pub fn write_scene(path: &Path, filters: &str) {
    let graph = format!(
        "color=gray:s=128x96:r=10:d=60,drawbox=96:0:32:32:red:fill,drawbox=0:0:32:32:blue:fill[scene];\
         color=white:s=24x24:r=10:d=60[walker];[scene][walker]overlay=50+45*sin(t):64,{filters}"
    );
    clip::write_drawn(path, &graph);
}

/// The frames of an image or a video as a player shows them: turned, and with square pixels.
pub fn shown(path: &Path) -> Vec<RgbImage> {
    let folder = tempfile::tempdir().unwrap();
    let options = "-fps_mode passthrough -vf scale=iw*max(sar\\,1):ih/min(sar\\,1)";
    let arguments = ["-xerror", "-i", path.to_str().unwrap()];
    let arguments = arguments.into_iter().chain(options.split(' '));
    ffmpeg(&folder.path().join("%05d.bmp"), arguments);
    let files = (1..).map(|number| image::open(folder.path().join(format!("{number:05}.bmp"))));
    let frames: Vec<_> = files.map_while(|file| Some(file.ok()?.to_rgb8())).collect();
    assert!(!frames.is_empty());
    frames
}

/// Asserts that each picture is the upright scene at `size`, with or without its red square.
#[track_caller]
pub fn assert_scene(pictures: &[RgbImage], size: (u32, u32), is_masked: bool) {
    for picture in pictures {
        assert_eq!(picture.dimensions(), size);
        let [red, _, blue] = picture.get_pixel(size.0 / 8, size.1 / 8).0;
        assert!(blue > 200 && red < 60, "the top left corner is not blue");
        let corner = picture.get_pixel(size.0 * 7 / 8, size.1 / 8).0;
        if is_masked {
            assert!(corner.iter().all(|&level| level < 16), "{corner:?}");
            let redness = |[red, green, _]: [u8; 3]| red.saturating_sub(green);
            let right_half = picture.enumerate_pixels().filter(|(x, ..)| *x > size.0 / 2);
            let most = right_half.map(|(.., pixel)| redness(pixel.0)).max();
            assert!(most < Some(24), "a trace of red is left: {most:?}");
        } else {
            assert!(corner[0] > 200, "{corner:?}");
        }
    }
}

fn live(daemon: &Daemon, name: &str, query: &str) -> RgbImage {
    let jpeg = daemon.bytes(&format!("/api/v1/streams/{name}/snapshot.jpg{query}"));
    image::load_from_memory(&jpeg).unwrap().to_rgb8()
}

#[test]
fn every_picture_and_clip_is_upright_in_proportion_and_masked() {
    check_every_picture("cpu");
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_pictures_are_upright_in_proportion_and_masked() {
    check_every_picture("cuda");
}

fn check_every_picture(backend: &'static str) {
    let workspace = Workspace::new(backend);
    write_scene(
        &workspace.path("side.mp4"),
        "transpose=cclock,scale=48:128,setsar=2",
    );
    let turned = |name| stream(name, "side.mp4") + "rotate = 90\n";
    let rules = zone("clip = true\nsnapshot = true");
    let streams = format!("{}{}{MASK}", turned("open"), turned("masked"));
    let daemon = workspace.start(&format!("{SINK}{streams}{BRIEF}{PLAIN}{rules}"));
    for (name, is_masked) in [("open", false), ("masked", true)] {
        for extension in ["jpg", "mp4"] {
            let file = evidence(&daemon, name, "zone_entered", extension);
            assert_scene(&shown(&file), (128, 96), is_masked);
        }
        assert_scene(&[live(&daemon, name, "")], (128, 96), is_masked);
        assert_scene(&[live(&daemon, name, "?width=100")], (100, 75), is_masked);
        assert_eq!(daemon.status(name)["width"], 128);
    }
    let clip = |name| evidence(&daemon, name, "zone_entered", "mp4");
    assert_eq!(
        ffprobe(&clip("open"), "stream=width").trim(),
        "48,",
        "it is remuxed"
    );
    let times = ffprobe(&clip("masked"), "frame=pts_time");
    let times: Vec<f64> = times
        .lines()
        .filter_map(|l| l.split(',').next()?.parse().ok())
        .collect();
    let is_even = times.is_sorted_by(|a, b| (b - a - 0.1).abs() < 0.01);
    assert!(times.len() > 1 && is_even, "{times:?}");
}

#[test]
fn a_reload_masks_the_clip_under_way_and_removing_a_mask_uncovers_no_earlier_video() {
    let workspace = Workspace::new("cpu");
    write_scene(&workspace.path("scene.mp4"), "null");
    let config = |mask| {
        let lengths = "clip_before_seconds = 60\nclip_after_seconds = 60";
        format!(
            "{SINK}{}{lengths}\n{mask}{}",
            stream("gate", "scene.mp4"),
            zone("clip = true")
        )
    };
    let mut daemon = workspace.start(&config(""));
    for mask in [MASK, ""] {
        daemon.wait_for_an_object("gate");
        assert!(daemon.reload(&config(mask)));
        daemon.wait_for_more("sightd_frames_processed_total", "", 3);
        assert_scene(&[live(&daemon, "gate", "")], (128, 96), !mask.is_empty());
    }
    daemon.wait_for_an_object("gate");
    // Ends the third clip, which starts with video from while the mask was in force.
    assert!(daemon.reload(&config("max_size = [640, 360]\n")));
    wait_until("three clips", || {
        daemon.metric("sightd_evidence_saved_total", "clip") >= 3.0
    });
    assert_eq!(daemon.metric("sightd_evidence_failures_total", ""), 0.0);
    daemon.stop();
    for file in daemon.workspace.path("state/evidence").read_dir().unwrap() {
        assert_scene(&shown(&file.unwrap().path()), (128, 96), true);
    }
}

#[test]
fn without_an_encoder_a_masked_stream_has_no_clip_and_that_is_counted() {
    let workspace = Workspace::new("cpu").with_ball();
    let plugins = workspace.path("plugins");
    std::fs::create_dir(&plugins).unwrap();
    let needed = "filesrc appsink videoconvert parsebin matroskademux h264parse avdec_h264 mp4mux";
    let factories = needed
        .split(' ')
        .map(|name| gst::ElementFactory::find(name).unwrap());
    let typefind = gst::Registry::get().find_plugin("typefindfunctions");
    for plugin in factories.map(|factory| factory.plugin()).chain([typefind]) {
        let file = plugin.unwrap().filename().unwrap();
        std::os::unix::fs::symlink(&file, plugins.join(file.file_name().unwrap())).unwrap();
    }
    let mut command = sightd();
    command.env("GST_PLUGIN_SYSTEM_PATH_1_0", &plugins);
    command.env("GST_REGISTRY_1_0", workspace.path("registry"));
    command
        .env_remove("GST_PLUGIN_PATH")
        .env_remove("GST_PLUGIN_PATH_1_0");
    let config = format!(
        "{}{MASK}{BRIEF}{}",
        stream("gate", "ball.mkv"),
        zone("clip = true")
    );
    let daemon = workspace.start_with(&config, &mut command);
    daemon.wait_for_log(&["cannot save a clip", "privacy masks", "x264enc"]);
    wait_until("the count", || {
        daemon.metric("sightd_evidence_failures_total", "clip") > 0.0
    });
    assert_eq!(daemon.metric("sightd_evidence_saved_total", ""), 0.0);
}

#[test]
fn a_stream_runs_only_while_it_is_enabled() {
    let config = |is_enabled: bool| {
        let gate = stream("gate", "ball.mkv");
        format!(
            "{SINK}{}{gate}enabled = {is_enabled}\n",
            stream("yard", "ball.mkv")
        )
    };
    let daemon = Workspace::new("cpu").with_ball().start(&config(false));
    daemon.wait_for_frames("yard", 2);
    assert!(daemon.status("gate").is_null());
    assert!(daemon.reload(&config(true)));
    daemon.wait_for_frames("gate", 2);
    assert!(daemon.reload(&config(false)));
    daemon.wait_for_messages("gate", "stream_down", 1);
    assert!(daemon.status("gate").is_null());
    assert!(daemon.series("sightd_stream_up", "gate").is_empty());
}
