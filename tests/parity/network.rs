//! The whole path of a neural detector, from a frame to labelled boxes.

use std::path::PathBuf;
use std::sync::Arc;

use sightd::internals::backend::cpu::Cpu;
use sightd::internals::backend::onnx::{Provider, SessionFactory};
use sightd::internals::frame::Frame;
use sightd::internals::geometry::{Rect, Size, Vec2};
use sightd::internals::infer::{
    Detect, Filter, Input, ModelFiles, ModelId, NetworkSettings, Purpose, Request, Response,
    run_requests,
};
use sightd::internals::model::network::{ModelSource, Network};
use sightd::internals::object::Detection;
use sightd::internals::ops::{self, Backend, DeviceFrame};

use crate::data::test_data;
use crate::harness::{cuda, draw};
use crate::onnx::{Family, Model, PROBE, SIDE};

fn settings(file: PathBuf, provider: Option<Provider>) -> NetworkSettings {
    NetworkSettings {
        provider,
        ..NetworkSettings::new(ModelSource::Path(file))
    }
}

fn load_with<B: Backend>(
    queue: &mut B,
    settings: &NetworkSettings,
) -> anyhow::Result<Box<dyn Detect<B>>> {
    let files = ModelFiles::open(&settings.model_settings())?;
    files.load(queue, None, Purpose::Streams)
}

fn load<B: Backend>(
    queue: &mut B,
    family: Family,
    model: Model,
    provider: Provider,
) -> anyhow::Result<Box<dyn Detect<B>>> {
    let folder = tempfile::tempdir()?;
    let settings = settings(model.save(family, folder.path()), Some(provider));
    load_with(queue, &settings)
}

fn filter<B: Backend>(model: &dyn Detect<B>, labels: &[&str], threshold: Option<f32>) -> Filter {
    let settings = NetworkSettings {
        labels: labels.iter().map(|&label| label.into()).collect(),
        threshold,
        ..settings(PathBuf::new(), None)
    };
    settings.filter(model.info()).unwrap()
}

/// A grey image, wide or tall, with one red and one blue cell in places that `seed` picks.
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

/// Runs batches of changing sizes and images, so that a stale input or output would show.
fn finds_the_cells<B: Backend>(
    queue: &mut B,
    detector: &mut dyn Detect<B>,
    family: Family,
    batches: &[usize],
) -> Vec<Vec<Detection>> {
    let (mut seeds, mut all) = (0.., Vec::new());
    let filter = &filter(detector, &[], None);
    for &batch in batches {
        let scenes = seeds
            .by_ref()
            .take(batch.min(detector.max_batch()))
            .map(|seed| scene(family, seed));
        let (images, cells): (Vec<_>, Vec<_>) = scenes
            .map(|(frame, cells)| {
                let mut image = DeviceFrame::default();
                queue.load(&frame, &mut image).unwrap();
                (image, cells)
            })
            .unzip();
        let inputs: Vec<_> = images.iter().map(|image| Input { image, filter }).collect();
        let found = detector.detect(queue, &inputs).unwrap();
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
    batches: &[usize],
) -> Vec<Detection> {
    let mut all = Vec::new();
    for family in Family::ALL {
        for (batch, half) in [
            (None, false),
            (None, true),
            (Some(1), false),
            (Some(2), false),
        ] {
            let mut detector = load(
                queue,
                family,
                Model::detector(family, batch, half),
                provider,
            )
            .unwrap();
            all.extend(finds_the_cells(queue, &mut *detector, family, batches).concat());
        }
    }
    all
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn every_family_is_recognised_and_decoded() {
    every_family(&mut Cpu::default(), Provider::Cpu, &[2, 1, 1]);
}

#[test]
#[ignore = "needs a CUDA device and ONNX Runtime"]
fn the_cpu_provider_on_cuda_gives_the_boxes_of_the_cpu_back_end() {
    let on_cpu = every_family(&mut Cpu::default(), Provider::Cpu, &[2, 1]);
    let on_cuda = every_family(&mut cuda(), Provider::Cpu, &[2, 1]);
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
    let loaded = load_with(&mut cuda(), &settings);
    let error = format!("{:#}", loaded.err().unwrap());
    assert!(error.contains("provider = \"cpu\""), "{error}");
}

fn request<B: Backend>(
    queue: &mut B,
    frame: &Frame,
    regions: &[Rect],
    filter: &Filter,
) -> Request<B> {
    let mut loaded = DeviceFrame::default();
    queue.load(frame, &mut loaded).unwrap();
    Request {
        model: ModelId(0),
        frame: Arc::new(loaded),
        regions: regions.to_vec(),
        filter: Arc::new(filter.clone()),
    }
}

fn whole_frame<B: Backend>(queue: &mut B, frame: &Frame, filter: &Filter) -> Request<B> {
    request(queue, frame, &[Rect::covering(frame.size())], filter)
}

fn respond<B: Backend>(
    queue: &mut B,
    model: &mut dyn Detect<B>,
    requests: &[Request<B>],
) -> Vec<ops::Result<Response>> {
    let max_batch = model.max_batch();
    run_requests(requests, max_batch, |inputs| model.detect(queue, inputs))
}

/// The part `region` of a grey image with red and blue squares of 32 pixels.
fn squares(region: Rect) -> Frame {
    let size = Size::new(region.width as u32, region.height as u32);
    let pixels = draw(size, |x, y| {
        match [x + region.x, y + region.y].map(|at| at as u32 / 32) {
            [1 | 6, 1] | [4, 4] => [255, 0, 0],
            [3, 2] | [7, 4] => [0, 0, 255],
            _ => [90; 3],
        }
    });
    Frame::from_rgb(size, pixels.into_flattened()).unwrap()
}

/// Five regions of two frames share batches of three.
fn check_regions<B: Backend>(queue: &mut B, provider: Provider) {
    let whole = Rect::new(0.0, 0.0, 300.0, 200.0);
    let regions = [
        Rect::new(21.0, 13.0, 128.0, 128.0),
        Rect::new(171.0, 7.0, 129.0, 193.0),
        whole,
        Rect::new(90.0, 61.0, 80.0, 50.0),
        Rect::new(100.0, 100.0, 200.0, 100.0),
    ];
    for family in [Family::Yolox, Family::Yolo8, Family::RtDetr] {
        let model = Model::detector(family, Some(3), false);
        let model = &mut *load(queue, family, model, provider).unwrap();
        let filter = filter(model, &[], None);
        let requests = [&regions[..2], &regions[2..]]
            .map(|regions| request(queue, &squares(whole), regions, &filter));
        let responses = respond(queue, model, &requests).into_iter();
        let results: Vec<_> = responses.flat_map(Result::unwrap).collect();
        assert_eq!(results.len(), regions.len());
        for (result, region) in results.into_iter().zip(regions) {
            let cropped = whole_frame(queue, &squares(region), &filter);
            let mut response = respond(queue, model, &[cropped]).remove(0).unwrap();
            let mut expected = response.remove(0).detections;
            for detection in &mut expected {
                detection.rect = detection.rect.shifted(Vec2::new(region.x, region.y));
            }
            assert!(!expected.is_empty(), "{family:?} {region:?}");
            assert_eq!((result.region, result.detections), (region, expected));
        }
    }
}

/// Each slot of a batch changes its filter from one call to the next.
fn check_filters<B: Backend>(queue: &mut B, provider: Provider) {
    let family = Family::Yolox;
    let model = Model::detector(family, Some(4), false);
    let model = &mut *load(queue, family, model, provider).unwrap();
    // A faint blue cell scores about 0.14, and weak detections are kept to a quarter of the threshold.
    let size = Size::new(SIDE as u32, SIDE as u32);
    let pixels = draw(size, |x, y| match [x, y].map(|at| at as u32 / 8) {
        [1, 1] => [255, 0, 0],
        [5, 5] => [0, 0, 40],
        _ => [90; 3],
    });
    let frame = Frame::from_rgb(size, pixels.into_flattened()).unwrap();
    let mut cases = [
        (filter(model, &[], Some(0.4)), vec!["red", "blue"]),
        (filter(model, &[], Some(0.8)), vec!["red"]),
        (filter(model, &["blue"], Some(0.4)), vec!["blue"]),
        (filter(model, &["red"], Some(0.4)), vec!["red"]),
    ];
    for _ in 0..3 {
        let requests = cases
            .each_ref()
            .map(|(filter, _)| whole_frame(queue, &frame, filter));
        for (response, (_, expected)) in respond(queue, model, &requests).into_iter().zip(&cases) {
            let detections = response.unwrap().remove(0).detections;
            let labels: Vec<_> = detections.iter().map(|one| &*one.label).collect();
            assert_eq!(&labels, expected);
        }
        cases.rotate_left(1);
    }
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn each_request_gets_its_own_regions_and_filter() {
    check_regions(&mut Cpu::default(), Provider::Cpu);
    check_filters(&mut Cpu::default(), Provider::Cpu);
}

#[test]
#[ignore = "needs a CUDA device and ONNX Runtime"]
fn on_cuda_each_request_gets_its_own_regions_and_filter() {
    check_regions(&mut cuda(), Provider::Cpu);
    check_filters(&mut cuda(), Provider::Cpu);
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_image_that_fails_a_fixed_batch_fails_no_other_run() {
    let queue = &mut Cpu::default();
    let model = Model::failing_on_green_with_batch(Some(2));
    let model = &mut *load(queue, Family::Yolo8, model, Provider::Cpu).unwrap();
    let filter = filter(model, &[], None);
    let size = Size::new(SIDE as u32, SIDE as u32);
    let [grey, green] = [[90; 3], [0, 255, 0]].map(|colour| {
        let frame = Frame::from_rgb(size, colour.repeat(size.area())).unwrap();
        whole_frame(queue, &frame, &filter)
    });
    let requests = [grey, green];
    let responses = respond(queue, model, &requests);
    assert!(responses.iter().map(Result::is_ok).eq([true, false]));
    assert!(respond(queue, model, &requests[..1])[0].is_ok());
}

/// Whether a file that was exported for one image would run in batches on a GPU.
fn gets_batches(file: PathBuf) -> bool {
    let network = Network::open(&ModelSource::Path(file), Default::default()).unwrap();
    let input_size = network.input_size(Size::new(1, 1));
    let mut factory = SessionFactory::new(&Cpu::default(), network.graph, None, None).unwrap();
    assert_eq!(factory.fixed_batch(), Some(1));
    factory.allow_batches(input_size);
    factory.fixed_batch().is_none()
}

#[test]
#[ignore = "needs ONNX Runtime"]
fn an_export_for_one_image_gets_batches_unless_they_change_its_results() {
    let gets_batches = |model: Model, family| {
        let folder = tempfile::tempdir().unwrap();
        gets_batches(model.save(family, folder.path()))
    };
    for family in [Family::Yolox, Family::Yolo8, Family::RtDetr] {
        for half in [false, true] {
            let model = Model::detector(family, Some(1), half);
            assert!(gets_batches(model, family), "{family:?}");
        }
    }
    assert!(!gets_batches(Model::mixing_its_batch(), Family::Yolo8));
    assert!(!gets_batches(Model::squeezing_its_batch(), Family::Yolo8));
    let has_one_result = Model::fixed(&[vec![vec![PROBE; 6]; 8]]);
    assert!(!gets_batches(has_one_result, Family::Yolox));
}

#[test]
#[ignore = "needs ONNX Runtime and SIGHTD_TEST_DATA"]
fn the_published_yolox_gets_batches() {
    assert!(gets_batches(test_data("models/yolox_nano.onnx")));
}

const CHANGING_BATCHES: [usize; 9] = [1, 16, 3, 2, 7, 1, 12, 4, 16];

#[test]
#[ignore = "needs the CUDA provider"]
fn the_cuda_provider_finds_the_cells_on_real_hardware() {
    every_family(&mut cuda(), Provider::Cuda, &CHANGING_BATCHES);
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
    )
    .unwrap();
    assert_eq!(detector.max_batch(), 16);
    finds_the_cells(&mut queue, &mut *detector, family, &CHANGING_BATCHES);
    let before = queue.device().memory_used().unwrap();
    finds_the_cells(
        &mut queue,
        &mut *detector,
        family,
        &CHANGING_BATCHES.repeat(20),
    );
    assert!(queue.device().memory_used().unwrap() <= before);
}

#[test]
#[ignore = "needs the CUDA provider"]
fn a_heavy_node_off_the_cuda_provider_is_refused_on_real_hardware() {
    let model = Model::detector(Family::RtDetr, Some(1), true).with_grid_sample();
    let error = load(&mut cuda(), Family::RtDetr, model, Provider::Cuda)
        .err()
        .unwrap();
    assert!(
        format!("{error:#}").contains("GridSample node"),
        "{error:#}"
    );
}
