//! Crops find what is too small for the whole frame, and leave large objects as they are.

use std::path::Path;

use sightd::internals::geometry::{Rect, Vec2};
use tempfile::TempDir;

use crate::support::messages::parse;
use crate::support::onnx::{Family, Model};
use crate::support::tools::ffmpeg;
use crate::support::{clip, sightd, succeeds, test_data};

/// The boxes in each frame of `video`. `keys` are those of its one network.
fn analyze(video: &Path, model: &Path, keys: &str, backend: &str) -> Vec<Vec<Rect>> {
    let config = video.with_extension("toml");
    let text = format!(
        "[streams.gate]\nurl = {video:?}\ndetectors = ['own']\n\
         [detectors.own]\nkind = 'onnx'\nmodel = {model:?}\nprovider = 'cpu'\n{keys}"
    );
    std::fs::write(&config, text).unwrap();
    let mut command = sightd();
    command.args(["analyze", "--backend", backend, "--config"]);
    let messages = parse(&succeeds(command.arg(config).arg(video)));
    let rect = |object: &serde_json::Value| {
        let [x, y, width, height] = serde_json::from_value(object["box"].clone()).unwrap();
        Rect::new(x, y, width, height)
    };
    let frames = messages.iter().filter_map(|one| one["objects"].as_array());
    frames
        .map(|objects| objects.iter().map(rect).collect())
        .collect()
}

const SQUARE: Rect = Rect::new(330.0, 100.0, 16.0, 16.0);

/// Analyses a still, red [`SQUARE`] with a network that needs 8x8 pixels of red in 128x128.
fn analyze_square(keys: &str, backend: &str) -> Vec<Vec<Rect>> {
    let folder = TempDir::new().unwrap();
    let video = folder.path().join("video.mkv");
    let graph = "color=size=448x160:rate=5,trim=end_frame=8,drawbox=330:100:16:16:red:fill";
    clip::write_drawn(&video, graph);
    let model = Model::detector(Family::Yolo8, None, false).save(Family::Yolo8, folder.path());
    analyze(&video, &model, keys, backend)
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn the_sweep_finds_a_small_still_object_unless_regions_are_off() {
    let frames = analyze_square("", "cpu");
    let last = frames.last().unwrap();
    assert!(!last.is_empty());
    assert!(last.iter().all(|&rect| SQUARE.touches(rect)), "{last:?}");
    assert_eq!(frames, analyze_square("regions = 'auto'", "cpu"));
    assert_eq!(analyze_square("regions = 'off'", "cpu").concat(), []);
}

#[test]
#[ignore = "needs a CUDA device and ONNX Runtime"]
fn on_cuda_crops_give_the_tracks_of_the_cpu() {
    let [cpu, cuda] = ["cpu", "cuda"].map(|backend| analyze_square("", backend).concat());
    assert!(!cpu.is_empty());
    assert_eq!(cpu.len(), cuda.len());
    assert!(cpu.iter().zip(cuda).all(|(cpu, cuda)| cpu.iou(cuda) > 0.99));
}

/// The people in the first `frames` of a video of the data set, after an FFmpeg filter.
fn people(source: &str, frames: u32, filter: &str, keys: &str) -> Vec<Vec<Rect>> {
    let folder = TempDir::new().unwrap();
    let (source, video) = (test_data(source), folder.path().join("video.mkv"));
    let options = format!("-frames:v {frames} -vf {filter} -c:v libx264 -preset ultrafast -crf 16");
    let input = ["-i", source.to_str().unwrap()];
    ffmpeg(&video, input.into_iter().chain(options.split(' ')));
    let model = test_data("models/yolox_nano.onnx");
    let keys = format!("labels = ['person']\n{keys}");
    analyze(&video, &model, &keys, "cpu")
}

/// The share of `wanted` that has a box of `found` on it, once moved by `offset`.
fn share_found(wanted: &[Vec<Rect>], found: &[Vec<Rect>], offset: Vec2) -> f32 {
    let count = |(wanted, found): (&Vec<Rect>, &Vec<Rect>)| {
        let is_found = |rect: &&Rect| found.iter().any(|one| one.iou(rect.shifted(offset)) >= 0.5);
        wanted.iter().filter(is_found).count()
    };
    let matched: usize = wanted.iter().zip(found).map(count).sum();
    matched as f32 / wanted.concat().len() as f32
}

fn pets_truth_at_half_size(frames: usize) -> Vec<Vec<Rect>> {
    let mut truth = vec![Vec::new(); frames];
    let text = std::fs::read_to_string(test_data("pets/gt.txt")).unwrap();
    for line in text.lines() {
        let cells = line.split(',').map(|cell| cell.trim().parse().unwrap());
        let cells: Vec<f32> = cells.collect();
        if let Some(boxes) = truth.get_mut(cells[0] as usize - 1) {
            let rect = Rect::new(cells[2], cells[3], cells[4], cells[5]);
            boxes.push(rect.scaled(Vec2::new(0.5, 0.5)));
        }
    }
    truth
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA and ONNX Runtime"]
fn people_40_pixels_tall_are_found_on_a_4k_canvas() {
    let alone = people("pets/vtest.avi", 30, "scale=384:288", "");
    let filter = "scale=384:288,pad=3840:2160:1100:700:gray";
    let on_canvas = people("pets/vtest.avi", 30, filter, "");
    // The first second is left for finding them.
    let truth = &pets_truth_at_half_size(30)[10..];
    let alone = share_found(truth, &alone[10..], Vec2::ZERO);
    let on_canvas = share_found(truth, &on_canvas[10..], Vec2::new(1100.0, 700.0));
    println!("recall: {alone:.3} alone, {on_canvas:.3} on the canvas");
    assert!(alone > 0.5 && on_canvas >= 0.85 * alone);
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA and ONNX Runtime"]
fn people_larger_than_a_crop_are_neither_split_nor_doubled() {
    let close_up = "fps=5,crop=320:320:0:60,scale=1280:1280";
    let [off, auto] = ["regions = 'off'", ""]
        .map(|keys| people("tracks/tud-stadtmitte/video.mp4", 8, close_up, keys));
    assert!(off.concat().iter().any(|rect| rect.height > 730.0));
    assert!(share_found(&off, &auto, Vec2::ZERO) >= 0.95);
    assert!(share_found(&auto, &off, Vec2::ZERO) >= 0.95);
}
