//! `analyze` on video that is turned, has wide pixels, or has privacy masks.

use serde_json::Value;
use tempfile::TempDir;

use crate::support::messages::{parse, select};
use crate::support::tools::{ffmpeg, ffprobe};
use crate::support::{clip, fails, sightd, succeeds};

const LOSSLESS: &str = "-c:v libx264 -preset ultrafast -qp 0 -threads 1 -pix_fmt yuv420p";

struct Folder(TempDir);

impl Folder {
    /// With `ball.mkv`.
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        clip::write_ball(&folder.path().join("ball.mkv"), (160, 120), 10, 30);
        Self(folder)
    }

    fn encode(&self, name: &str, input: &str) {
        let arguments = input.split(' ').chain(LOSSLESS.split(' '));
        ffmpeg(&self.0.path().join(name), arguments);
    }

    fn command(&self, video: &str, keys: &str) -> std::process::Command {
        let config = format!("[streams.cam]\nurl = '{video}'\n{keys}");
        std::fs::write(self.0.path().join("sightd.toml"), config).unwrap();
        let mut command = sightd();
        command.current_dir(self.0.path());
        command.args(["analyze", video, "--backend=cpu", "--config=sightd.toml"]);
        command
    }

    /// The messages of one kind.
    fn analyze(&self, video: &str, keys: &str, kind: &str) -> Vec<Value> {
        let messages = parse(&succeeds(&mut self.command(video, keys)));
        select(&messages, "cam", kind)
            .into_iter()
            .cloned()
            .collect()
    }

    /// The size of the picture, and each frame's boxes.
    fn boxes(&self, video: &str, keys: &str) -> ([Value; 2], Vec<Vec<Value>>) {
        let frames = self.analyze(video, keys, "frame");
        let boxes = frames.iter().map(|frame| {
            let objects = frame["objects"].as_array().unwrap().iter();
            objects.map(|object| object["box"].clone()).collect()
        });
        let size = ["width", "height"].map(|side| frames[0][side].clone());
        (size, boxes.collect())
    }
}

#[test]
fn rotate_gives_the_boxes_of_the_upright_video() {
    let folder = Folder::new();
    let upright = folder.boxes("ball.mkv", "");
    assert!(upright.1.concat().iter().any(|found| !found.is_null()));
    for (filter, degrees) in [
        ("transpose=cclock", 90),
        ("hflip,vflip", 180),
        ("transpose=clock", 270),
    ] {
        folder.encode("turned.mkv", &format!("-i ball.mkv -vf {filter}"));
        let turned = folder.boxes("turned.mkv", &format!("rotate = {degrees}"));
        assert_eq!(turned, upright, "{degrees}");
    }
    let error = fails(&mut folder.command("ball.mkv", "rotate = -90"));
    assert!(
        error.contains("sightd.toml:3") && error.contains("90, 180 or 270"),
        "{error}"
    );
}

#[test]
fn wide_pixels_are_made_square_for_the_detectors_and_the_annotated_video() {
    let folder = Folder::new();
    for name in ["narrow.mp4", "narrow.mkv", "narrow.h264"] {
        folder.encode(name, "-i ball.mkv -vf scale=80:120,setsar=2");
        assert_eq!(folder.boxes(name, "").0, [160, 120], "{name}");
    }
    succeeds(
        folder
            .command("narrow.mp4", "rotate = 90")
            .arg("--annotate=out.mp4"),
    );
    let shape = "stream=width,height,sample_aspect_ratio";
    assert_eq!(
        ffprobe(&folder.0.path().join("out.mp4"), shape),
        "120,160,1:1\n"
    );
}

#[test]
fn masks_neither_raise_nor_hide_a_tamper_alarm() {
    let folder = Folder::new();
    let scene = "-f lavfi -i nullsrc=s=40x30:r=5:d=0.2,geq=lum=random(1)*255:cb=128:cr=128,\
                 scale=320:240,loop=59:1,setpts=N/5/TB";
    folder.encode("healthy.mkv", &format!("{scene},noise=c0s=2:c0f=t"));
    let cover = "drawbox=c=gray:t=fill:enable=gte(t\\,4)";
    folder.encode("covered.mkv", &format!("{scene},noise=c0s=2:c0f=t,{cover}"));
    let alarms = |video, mask| {
        let changes = folder.analyze(video, &format!("masks.a.points = {mask}"), "camera_health");
        let active = changes.iter().filter(|change| change["active"] == true);
        Vec::from_iter(active.map(|change| change["condition"].clone()))
    };
    let most = "[[0, 0], [1, 0], [1, 0.8], [0, 0.8]]";
    for mask in [most, "[[0, 0], [1, 0], [1, 1], [0, 1]]"] {
        assert_eq!(alarms("healthy.mkv", mask), [""; 0], "{mask}");
    }
    for mask in [most, "[[0.1, 0.1], [0.9, 0.3], [0.3, 0.9]]"] {
        assert_eq!(alarms("covered.mkv", mask), ["covered"], "{mask}");
    }
}
