//! The motion detector on real footage.

use std::path::Path;

use gstreamer::{self as gst, prelude::*};
use sightd::internals::geometry::{Rect, Vec2};

use crate::support::{sightd, succeeds, test_data};

/// A row of MOTChallenge text.
pub struct Row {
    pub frame: u32,
    track: u32,
    pub rect: Rect,
}

pub fn rows(text: &str) -> Vec<Row> {
    let row = |line: &str| {
        let cells: Vec<f32> = line
            .split(',')
            .map(|cell| cell.trim().parse().unwrap())
            .collect();
        Row {
            frame: cells[0] as u32,
            track: cells[1] as u32,
            rect: Rect::new(cells[2], cells[3], cells[4], cells[5]),
        }
    };
    text.lines().map(row).collect()
}

fn tracks(video: &Path, backend: &str) -> Vec<Row> {
    rows(&succeeds(
        sightd()
            .args(["analyze", "--format", "mot", "--backend", backend])
            .arg(video),
    ))
}

/// The share of `wanted` that has a box of `found` on it.
fn share_matched(wanted: &[Row], found: &[Row], overlap: f32) -> f32 {
    let is_found = |row: &&Row| {
        found
            .iter()
            .any(|other| other.frame == row.frame && other.rect.iou(row.rect) >= overlap)
    };
    wanted.iter().filter(is_found).count() as f32 / wanted.len() as f32
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA and a GPU"]
fn the_cpu_and_cuda_agree_on_all_of_pets_on_real_hardware() {
    let [cpu, cuda] = ["cpu", "cuda"].map(|backend| tracks(&test_data("pets/vtest.avi"), backend));
    let agreement = share_matched(&cpu, &cuda, 0.99).min(share_matched(&cuda, &cpu, 0.99));
    println!("{:.2}% of {} boxes agree", 100.0 * agreement, cpu.len());
    assert!(agreement >= 0.97);
}

const FRAMES: u32 = 200;
const MARGIN: i32 = 16;

/// Where the window that is cut out of a frame lies, counting from 1: a swaying pole and a slow pan.
fn window(frame: u32, shake: f32) -> [i32; 2] {
    let time = frame as f32;
    let offset = [
        5.0 * (1.3 * time).sin() + time / 25.0 - 4.0,
        6.0 * (0.9 * time + 1.0).sin(),
    ];
    offset.map(|offset| MARGIN + (shake * offset).round() as i32)
}

fn write_shaken(path: &Path, shake: f32) {
    gst::init().unwrap();
    let pipeline = gst::parse::launch(&format!(
        "filesrc name=source ! decodebin ! identity eos-after={} ! videoconvert ! video/x-raw,format=Y444 \
         ! videocrop name=crop ! jpegenc quality=92 ! avimux ! filesink name=file",
        FRAMES + 1
    ));
    let pipeline = pipeline.unwrap().downcast::<gst::Pipeline>().unwrap();
    for (name, path) in [
        ("source", test_data("pets/vtest.avi").as_path()),
        ("file", path),
    ] {
        pipeline
            .by_name(name)
            .unwrap()
            .set_property("location", path.to_str().unwrap());
    }
    let crop = pipeline.by_name("crop").unwrap();
    let move_window = move |crop: &gst::Element, frame| {
        let [left, top] = window(frame, shake);
        for (side, pixels) in [
            ("left", left),
            ("right", 2 * MARGIN - left),
            ("top", top),
            ("bottom", 2 * MARGIN - top),
        ] {
            crop.set_property(side, pixels);
        }
    };
    move_window(&crop, 1);
    crop.static_pad("sink")
        .unwrap()
        .add_probe(gst::PadProbeType::BUFFER, move |pad, probe| {
            let time = probe.buffer().and_then(|buffer| buffer.pts()).unwrap();
            move_window(
                &pad.parent_element().unwrap(),
                (time.mseconds() + 50) as u32 / 100 + 1,
            );
            gst::PadProbeReturn::Ok
        });
    crate::support::clip::run_to_end(&pipeline);
}

#[test]
#[ignore = "needs SIGHTD_TEST_DATA"]
fn shake_and_a_pan_neither_flood_motion_nor_break_tracks() {
    let folder = tempfile::tempdir().unwrap();
    let mut truth = rows(&std::fs::read_to_string(test_data("pets/gt.txt")).unwrap());
    truth.retain(|row| row.frame <= FRAMES);
    let [still, shaken] = [0.0, 1.0].map(|shake| {
        let video = folder.path().join("pets.avi");
        write_shaken(&video, shake);
        let mut found = tracks(&video, "cpu");
        for row in &mut found {
            let [left, top] = window(row.frame, shake);
            row.rect = row.rect.shifted(Vec2::new(left as f32, top as f32));
        }
        let ids: std::collections::HashSet<_> = found.iter().map(|row| row.track).collect();
        [
            share_matched(&truth, &found, 0.5),
            share_matched(&found, &truth, 0.5),
            ids.len() as f32,
        ]
    });
    println!("recall, precision and tracks: {still:?} still, {shaken:?} shaken");
    assert!(still[0] > 0.6 && still[1] > 0.6);
    assert!(shaken[0] > still[0] - 0.08 && shaken[1] > still[1] - 0.08);
    assert!(shaken[2] <= 1.5 * still[2]);
}
