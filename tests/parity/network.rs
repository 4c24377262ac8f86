//! The whole path of a neural detector, from a frame to labelled boxes.

#[path = "../support/onnx.rs"]
#[allow(dead_code)]
mod onnx;

use std::path::PathBuf;

use sightd::analysis::Detect;
use sightd::analysis::network::{NetworkDetector, NetworkSettings, Purpose};
use sightd::backend::cpu::Cpu;
use sightd::backend::onnx::Provider;
use sightd::frame::Frame;
use sightd::geometry::{Rect, Size};
use sightd::model::network::ModelSource;
use sightd::object::Detection;
use sightd::ops::{Backend, DeviceFrame};

use crate::harness::{cuda, draw};
use onnx::{Family, Model, SIDE};

fn settings(file: PathBuf, provider: Option<Provider>) -> NetworkSettings {
    NetworkSettings {
        model: ModelSource::Path(file),
        labels: Vec::new(),
        threshold: None,
        provider,
    }
}

fn load<B: Backend>(
    queue: &mut B,
    family: Family,
    model: Model,
    provider: Provider,
    is_exclusive: bool,
) -> anyhow::Result<NetworkDetector<B>> {
    let folder = tempfile::tempdir()?;
    let settings = settings(model.save(family, folder.path()), Some(provider));
    NetworkDetector::load(
        queue,
        settings.open()?,
        &settings,
        None,
        Purpose::Streams { is_exclusive },
    )
}

/// A grey picture, wide or tall, with one red and one blue cell in places that `seed` picks.
fn scene(family: Family, seed: usize) -> (Frame, [Rect; 2]) {
    let (long, short) = (2 * SIDE as u32, SIDE as u32);
    let size = [Size::new(long, short), Size::new(short, long)][seed % 2];
    let cell = match family {
        Family::Yolox | Family::Yolo8 => Size::new(16, 16),
        _ => Size::new(size.width / 16, size.height / 16),
    };
    let [width, height] = [cell.width as f32, cell.height as f32];
    let at = |column: usize, row: usize| {
        Rect::new(column as f32 * width, row as f32 * height, width, height)
    };
    let cells = [at(seed % 7, seed % 3), at(seed % 5, 4 + seed % 4)];
    let pixels = draw(size, |x, y| {
        match cells
            .iter()
            .position(|cell| cell.iou(Rect::new(x, y, 1.0, 1.0)) > 0.0)
        {
            Some(0) => [255, 0, 0],
            Some(_) => [0, 0, 255],
            None => [90; 3],
        }
    });
    (
        Frame::from_rgb(size, pixels.into_flattened()).unwrap(),
        cells,
    )
}

/// Runs batches of changing sizes and pictures, so that a stale input or output would show.
fn finds_the_cells<B: Backend>(
    queue: &mut B,
    detector: &mut NetworkDetector<B>,
    family: Family,
    batches: &[usize],
) -> Vec<Vec<Detection>> {
    let (mut seeds, mut all) = (0.., Vec::new());
    for &batch in batches {
        let scenes = seeds
            .by_ref()
            .take(batch.min(detector.max_batch()))
            .map(|seed| scene(family, seed));
        let (pictures, cells): (Vec<_>, Vec<_>) = scenes
            .map(|(frame, cells)| {
                let mut picture = DeviceFrame::default();
                queue.load(&frame, &mut picture).unwrap();
                (picture, cells)
            })
            .unzip();
        let found = detector
            .detect(queue, &pictures.iter().collect::<Vec<_>>())
            .unwrap();
        assert_eq!(found.len(), cells.len());
        for (mut found, cells) in found.into_iter().zip(cells) {
            found.sort_by(|a, b| b.label.cmp(&a.label));
            assert_eq!(found.len(), 2, "{family:?}: {found:?}");
            for ((detection, cell), label) in found.iter().zip(cells).zip(["red", "blue"]) {
                let is_right = &*detection.label == label && detection.rect.iou(cell) > 0.98;
                assert!(
                    is_right && detection.score > 0.7,
                    "{family:?}: {detection:?} for {cell:?}"
                );
            }
            all.push(found);
        }
    }
    all
}

fn every_family<B: Backend>(
    queue: &mut B,
    provider: Provider,
    is_exclusive: bool,
    batches: &[usize],
) -> Vec<Detection> {
    let mut all = Vec::new();
    for family in Family::ALL {
        for (batch, half) in [(None, false), (None, true), (Some(2), false)] {
            let mut detector = load(
                queue,
                family,
                Model::detector(family, batch, half),
                provider,
                is_exclusive,
            )
            .unwrap();
            all.extend(finds_the_cells(queue, &mut detector, family, batches).concat());
        }
    }
    all
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn every_family_is_recognised_and_decoded() {
    every_family(&mut Cpu::default(), Provider::Cpu, false, &[2, 1, 1]);
}

#[test]
#[ignore = "needs a CUDA device and ONNX Runtime"]
fn the_cpu_provider_on_cuda_gives_the_boxes_of_the_cpu_back_end() {
    let on_cpu = every_family(&mut Cpu::default(), Provider::Cpu, false, &[2, 1]);
    let on_cuda = every_family(&mut cuda(), Provider::Cpu, false, &[2, 1]);
    for (cpu, cuda) in on_cpu.iter().zip(&on_cuda) {
        assert!(
            (cpu.score - cuda.score).abs() < 2e-3 && cpu.rect == cuda.rect,
            "{cpu:?} and {cuda:?}"
        );
    }
}

#[test]
#[ignore = "needs a CUDA device that ONNX Runtime cannot use"]
fn a_simulated_cuda_device_is_an_error_and_no_move_to_the_cpu() {
    let folder = tempfile::tempdir().unwrap();
    let settings = settings(
        Model::detector(Family::Yolox, None, false).save(Family::Yolox, folder.path()),
        None,
    );
    let loaded = NetworkDetector::load(
        &mut cuda(),
        settings.open().unwrap(),
        &settings,
        None,
        Purpose::Streams {
            is_exclusive: false,
        },
    );
    let error = format!("{:#}", loaded.err().unwrap());
    assert!(error.contains("provider = \"cpu\""), "{error}");
}

const CHANGING_BATCHES: [usize; 9] = [1, 16, 3, 2, 7, 1, 12, 4, 16];

#[test]
#[ignore = "needs the CUDA provider"]
fn the_cuda_provider_finds_the_cells_on_real_hardware() {
    every_family(&mut cuda(), Provider::Cuda, false, &CHANGING_BATCHES);
}

#[test]
#[ignore = "needs the CUDA provider, and --test-threads 1"]
fn recorded_cuda_graphs_see_each_new_picture_on_real_hardware() {
    every_family(&mut cuda(), Provider::Cuda, true, &CHANGING_BATCHES);
}

#[test]
#[ignore = "needs the CUDA provider, and --test-threads 1"]
fn the_cuda_provider_takes_no_more_memory_once_loaded_on_real_hardware() {
    let (mut queue, family) = (cuda(), Family::Yolox);
    let mut detector = load(
        &mut queue,
        family,
        Model::detector(family, None, false),
        Provider::Cuda,
        false,
    )
    .unwrap();
    assert_eq!(detector.max_batch(), 16);
    finds_the_cells(&mut queue, &mut detector, family, &CHANGING_BATCHES);
    let before = queue.device().memory_used().unwrap();
    finds_the_cells(
        &mut queue,
        &mut detector,
        family,
        &CHANGING_BATCHES.repeat(20),
    );
    assert!(queue.device().memory_used().unwrap() <= before);
}

#[test]
#[ignore = "needs the CUDA provider"]
fn a_heavy_node_off_the_cuda_provider_is_refused_on_real_hardware() {
    let model = Model::detector(Family::RtDetr, Some(1), true).with_grid_sample();
    let error = load(&mut cuda(), Family::RtDetr, model, Provider::Cuda, false)
        .err()
        .unwrap();
    assert!(
        format!("{error:#}").contains("GridSample node"),
        "{error:#}"
    );
}
