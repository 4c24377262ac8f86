//! What the CUDA path does in steady state, by the counts of the simulated driver.

use std::collections::HashMap;
use std::path::Path;

use crate::rig::{SINK, Workspace, stream};
use crate::support::messages::select;
use crate::support::{clip, sightd, succeeds};

const SIZE: (u32, u32) = (128, 96);

fn read_counts(path: &Path) -> HashMap<String, f64> {
    let text = std::fs::read_to_string(path).expect("on a real GPU, pass --skip simulated");
    let pairs = text.lines().filter_map(|line| line.split_once(' '));
    pairs
        .map(|(name, count)| (name.to_owned(), count.parse().unwrap()))
        .collect()
}

#[test]
#[ignore = "needs a simulated CUDA device"]
fn simulated_cuda_frames_allocate_nothing_wait_once_and_download_no_picture() {
    const MORE: u32 = 20;
    let [short, long] = [20, 20 + MORE].map(|frames| {
        let workspace = Workspace::new("cuda");
        clip::write_ball(&workspace.path("ball.mkv"), SIZE, 10, frames);
        let mut analyze = sightd();
        analyze
            .args(["analyze", "--backend", "cuda"])
            .arg(workspace.path("ball.mkv"));
        assert!(
            succeeds(analyze.env("CUDASIM_COUNTS", workspace.path("counts")))
                .contains("track_started")
        );
        read_counts(&workspace.path("counts"))
    });
    let a_frame = |name: &str| {
        (long.get(name).unwrap_or(&0.0) - short.get(name).unwrap_or(&0.0)) / f64::from(MORE)
    };
    let luma = f64::from(SIZE.0 * SIZE.1);

    assert_eq!(a_frame("device_allocations"), 0.0);
    // How many frames the decoder gets ahead, and so the pool's depth, may differ by a few.
    assert!(a_frame("pinned_allocations").abs() <= 0.15);
    assert_eq!(long.get("upload_pageable_bytes"), None);
    assert!(a_frame("upload_pinned_bytes") >= 1.5 * luma);
    assert_eq!(a_frame("waits"), 1.0);
    assert!(a_frame("download_bytes") < 14_000.0);
}

#[test]
#[ignore = "needs a simulated CUDA device"]
fn simulated_cuda_streams_share_their_launches() {
    let [one, four] = [1, 4].map(|streams| {
        let workspace = Workspace::new("cuda");
        // Faster than the simulator, so that every stream always has a frame queued.
        clip::write_ball(&workspace.path("ball.mkv"), SIZE, 60, 600);
        let counts = workspace.path("counts");
        let names: Vec<_> = (0..streams).map(|index| format!("camera{index}")).collect();
        let config: String = names.iter().map(|name| stream(name, "ball.mkv")).collect();
        let mut daemon = workspace.start_with(
            &format!("{SINK}{config}"),
            sightd().env("CUDASIM_COUNTS", &counts),
        );
        daemon.wait_for_frames(&names[0], 25);
        daemon.stop();
        let messages = daemon.messages();
        let frames: usize = names
            .iter()
            .map(|name| select(&messages, name, "frame").len())
            .sum();
        read_counts(&counts)["launches"] / frames as f64
    });
    assert!(four < one / 2.0, "{four} launches a frame, and {one} alone");
}
