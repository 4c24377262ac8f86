//! Snapshots and views of a white ball on a grey ground.

use std::collections::HashMap;

use image::GrayImage;
use serde_json::Value;

use crate::rig::{Daemon, Workspace, stream};
use crate::support::{wait_for, wait_until};

fn grey(file: &[u8]) -> GrayImage {
    image::load_from_memory(file).unwrap().into_luma8()
}

/// The centroid of the bright pixels, in the pixels of a camera that is 128 wide.
fn centroid(picture: &GrayImage, brighter_than: u8) -> Option<[f64; 2]> {
    let bright = picture
        .enumerate_pixels()
        .filter(|(_, _, pixel)| pixel.0[0] > brighter_than);
    let points: Vec<_> = bright.map(|(x, y, _)| [x, y].map(f64::from)).collect();
    let mean =
        |axis: usize| points.iter().map(|at| at[axis] + 0.5).sum::<f64>() / points.len() as f64;
    (!points.is_empty()).then(|| [0, 1].map(|axis| mean(axis) * 128.0 / f64::from(picture.width())))
}

fn view(daemon: &Daemon, query: &str) -> HashMap<String, Vec<u8>> {
    // One character for each byte, so that text functions can split it.
    let form = daemon.bytes(&format!("/api/v1/streams/ball/view?{query}"));
    let form: String = form.into_iter().map(char::from).collect();
    let part = |part: &str| {
        let (head, content) = part.strip_suffix("\r\n")?.split_once("\r\n\r\n")?;
        let content = content.chars().map(|byte| byte as u8).collect();
        Some((head.split('"').nth(1)?.to_owned(), content))
    };
    form.split(form.lines().next().unwrap())
        .filter_map(part)
        .collect()
}

fn start(backend: &'static str) -> Daemon {
    let streams = [stream("ball", "ball.mkv"), stream("gone", "gone.mkv")].concat();
    let daemon = Workspace::new(backend).with_ball().start(&streams);
    daemon.wait_for_an_object("ball");
    daemon
}

fn assert_pictures_show_the_ball(daemon: &Daemon) {
    for (query, size) in [
        ("", (128, 96)),
        ("width=50&t=1", (50, 38)),
        ("width=999", (128, 96)),
    ] {
        let snapshot = grey(&daemon.bytes(&format!("/api/v1/streams/ball/snapshot.jpg?{query}")));
        assert_eq!(snapshot.dimensions(), size);
        let mut levels = snapshot.into_raw();
        levels.sort_unstable();
        assert!(levels[levels.len() / 2].abs_diff(0x40) <= 4 && levels[levels.len() - 1] > 240);
    }
    assert_eq!(view(daemon, "").len(), 2);

    wait_for("the box, the mask and the flow to lie on the ball", || {
        let parts = view(daemon, "width=64&flow=true&mask=true&corners=true");
        let frame: Value = serde_json::from_slice(&parts["frame"]).unwrap();
        let corners: Vec<[u32; 2]> = serde_json::from_slice(&parts["corners"]).unwrap();
        assert!(corners.iter().all(|&[x, y]| x < 128 && y < 96));
        let [x, y, width, height]: [f64; 4] =
            serde_json::from_value(frame["objects"][0]["box"].clone()).ok()?;
        let [ball_x, ball_y] = centroid(&grey(&parts["picture"]), 200).unwrap();
        let is_near = |[x, y]: [f64; 2]| (x - ball_x).hypot(y - ball_y) < 10.0;
        let is_found = is_near([x + width / 2.0, y + height / 2.0])
            && is_near(centroid(&grey(&parts["mask"]), 128)?)
            && is_near(centroid(&grey(&parts["flow"]), 40)?);
        is_found.then_some(())
    });

    let status = |path| daemon.open(&format!("/api/v1/streams/{path}"), "").0;
    let wrong = [
        "nowhere/snapshot.jpg",
        "gone/snapshot.jpg",
        "ball/view?width=0",
    ];
    assert_eq!(wrong.map(status), [404, 503, 400]);
}

#[test]
fn on_the_cpu() {
    assert_pictures_show_the_ball(&start("cpu"));
}

#[test]
#[ignore = "needs a CUDA device"]
fn on_cuda_they_hold_memory_only_while_they_are_wanted() {
    let daemon = start("cuda");
    let held = || daemon.metric("sightd_device_memory_bytes", "");
    let unwatched = held();
    assert_pictures_show_the_ball(&daemon);
    assert!(held() > unwatched);
    wait_until("the memory to be freed", || held() == unwatched);
}
