//! Haar cascades: parsing, scanning, grouping and the early stop for the largest object.

use std::fmt::Write;

use fastrand::Rng;
use proptest::prelude::*;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::frame::Frame;
use sightd::internals::geometry::{Rect, Size};
use sightd::internals::infer::{CascadeModel, Detect, Filter, Input};
use sightd::internals::model::cascade::Cascade;
use sightd::internals::ops::cascade::{CascadeObject, Job, MAX_HITS, Params};
use sightd::internals::ops::{Backend, DeviceFrame, List};

use crate::harness::{
    ODD_SIZES, assert_same, cuda, download_lists, draw, guarded, noise, on_both, texture,
};
use crate::properties::seeded;

const HITS: Params = Params {
    min_neighbors: 0,
    scale_factor: 1.3,
    ..Params::DEFAULT
};

fn document(window: Size, stages: &str, features: &str) -> String {
    let Size { width, height } = window;
    format!(
        "<opencv_storage><cascade><stageType>BOOST</stageType><featureType>HAAR</featureType>
        <height>{height}</height><width>{width}</width>
        <stages>{stages}</stages><features>{features}</features></cascade></opencv_storage>"
    )
}

fn stage(threshold: f32, trees: &str) -> String {
    format!(
        "<_><stageThreshold>{threshold}</stageThreshold><weakClassifiers>{trees}</weakClassifiers></_>\n"
    )
}

fn tree(nodes: &str, leaves: &str) -> String {
    format!("<_><internalNodes> {nodes} </internalNodes><leafValues> {leaves} </leafValues></_>\n")
}

/// Stumps and trees of random features, in stages that each let about half of the windows pass.
fn random_cascade(rng: &mut Rng, window: Size, tilted: bool) -> String {
    const FEATURES: usize = 24;
    let mut features = String::new();
    for index in 0..FEATURES {
        let half = rng.u32(1..=window.width.min(window.height) / 4);
        let tilted = tilted && index % 2 == 0;
        let x = rng.u32(if tilted { 2 * half } else { 0 }..=window.width - 2 * half);
        let y = rng.u32(..=window.height - if tilted { 4 } else { 2 } * half);
        let rect = |across, down, weight| {
            format!(
                "<_> {x} {y} {} {} {weight}. </_>",
                across * half,
                down * half
            )
        };
        let parts = if index % 3 == 0 {
            rect(2, 1, 1) + &rect(1, 1, 2)
        } else {
            rect(1, 2, 2)
        };
        writeln!(
            features,
            "<_><rects>{}{parts}</rects><tilted>{}</tilted></_>",
            rect(2, 2, -1),
            u8::from(tilted)
        )
        .unwrap();
    }
    let stages = [2, 5, 9, 70, 3, 37, 11].map(|count| {
        let trees = (0..count).map(|index| {
            let ([a, b, c], leaf) = ([(); 3].map(|()| rng.usize(..FEATURES)), rng.f32() - 0.5);
            if index % 3 == 1 {
                tree(
                    &format!("2 1 {a} 0 0 -1 {b} 0.002 -2 -3 {c} -0.002"),
                    &format!("{leaf} 0.2 -0.2 {}", -leaf),
                )
            } else {
                tree(&format!("0 -1 {a} 0.001"), &format!("{leaf} {}", -leaf))
            }
        });
        stage(-0.01, &trees.collect::<String>())
    });
    document(window, &stages.concat(), &features)
}

/// Two stages whose one stump always gives 1.
fn constant_cascade(thresholds: [f32; 2]) -> Cascade {
    let stages = thresholds.map(|threshold| stage(threshold, &tree("0 -1 0 0", "1 1")));
    Cascade::parse(&document(
        Size::new(20, 20),
        &stages.concat(),
        "<_><rects><_>0 0 4 4 1</_></rects></_>",
    ))
    .unwrap()
}

/// Finds bright squares that fill the middle of the window.
fn square_cascade() -> Cascade {
    let features = "<_><rects><_>0 0 20 20 -1</_><_>5 5 10 10 4</_></rects></_>";
    Cascade::parse(&document(
        Size::new(20, 20),
        &stage(0.0, &tree("0 -1 0 1.5", "-1 1")),
        features,
    ))
    .unwrap()
}

fn squares(size: Size, squares: &[Rect]) -> (Size, Vec<u8>) {
    let is_lit = |x, y| {
        squares
            .iter()
            .any(|square| square.iou(Rect::new(x, y, 1.0, 1.0)) > 0.0)
    };
    (size, draw(size, |x, y| if is_lit(x, y) { 220 } else { 30 }))
}

/// Returns each image's objects and overflow. Every scratch is used twice, to expose stale state.
fn run_cascade<B: Backend>(
    queue: &mut B,
    cascade: &Cascade,
    params: Params,
    inputs: &[(Size, Vec<u8>)],
) -> Vec<(Vec<CascadeObject>, u32)> {
    let classifier = queue.load_cascade(cascade).unwrap();
    let images: Vec<_> = inputs
        .iter()
        .map(|(size, pixels)| guarded(queue, *size, 3, pixels))
        .collect();
    let mut slots: Vec<_> = images
        .iter()
        .map(|_| (Default::default(), List::with_capacity(queue, 600).unwrap()))
        .collect();
    for turn in (0..images.len().min(2)).rev() {
        let jobs = images.iter().cycle().skip(turn).zip(&mut slots);
        let jobs = jobs.map(|(image, (scratch, objects))| Job {
            image,
            scratch,
            objects,
        });
        queue.cascade(&classifier, &params, jobs).unwrap();
    }
    download_lists(queue, slots.iter().map(|(_, objects)| objects))
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_damaged_file_is_refused_or_runs(
        seed: u64,
        word in proptest::sample::select(&["", "0", "1", "-1", "2", "7", "23", "24", "-9", "300", "0.5", "1e38", "-3e38", "1e99", "nan", "x", "<_>", "</_>"]),
    ) {
        let mut rng = Rng::with_seed(seed);
        let text = random_cascade(&mut rng, Size::new(12, 9), true);
        let mut words: Vec<_> = text.split(' ').collect();
        // The features are a small part at the end of the file, so half the cases damage only them.
        let index = rng.usize(if seed % 2 == 0 { 0 } else { words.len() - 300 }..words.len());
        words[index] = word;
        match Cascade::parse(&words.join(" ")) {
            Ok(cascade) => {
                let size = Size::new(31, 17);
                let (objects, _) = run_cascade(&mut Cpu::default(), &cascade, HITS, &[(size, noise(&mut rng, size.area()))]).remove(0);
                prop_assert!(objects.iter().all(|object| object.rect.intersection(Rect::covering(size)) == object.rect));
            }
            Err(error) => prop_assert!(error.to_string().len() < 200),
        }
        prop_assert!(Cascade::parse(&text[..rng.usize(..text.len())]).is_err());
    }
}

fn scattered_squares(rng: &mut Rng) -> (Size, Vec<u8>) {
    let mut square = || {
        let side = rng.u32(9..45) as f32;
        Rect::new(rng.u32(..170) as f32, rng.u32(..120) as f32, side, side)
    };
    squares(Size::new(201, 150), &[(); 5].map(|()| square()))
}

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn stopping_early_finds_the_biggest_of_all_objects(seed: u64, min_neighbors in 0..6u32) {
        let (cascade, input) = (square_cascade(), [scattered_squares(&mut Rng::with_seed(seed))]);
        let [all, largest] = [false, true].map(|largest| {
            let params = Params { min_neighbors, largest, ..Params::DEFAULT };
            run_cascade(&mut Cpu::default(), &cascade, params, &input).remove(0).0
        });
        let biggest = all.iter().min_by(|a, b| b.rect.area().total_cmp(&a.rect.area()));
        prop_assert_eq!(Vec::from_iter(biggest.copied()), largest);
    }
}

/// One detector sees sizes that grow, shrink and mix.
fn check_detector<B: Backend>(queue: &mut B) {
    let filter = &Filter::single("square".into());
    let mut detector = CascadeModel::load(queue, &square_cascade(), Params::DEFAULT).unwrap();
    for sizes in [[(90, 70), (61, 130)], [(150, 61), (70, 70)]] {
        let rects = sizes.map(|(width, height)| {
            Rect::new(width as f32 - 40.0, height as f32 - 38.0, 20.0, 20.0)
        });
        let inputs = [0, 1].map(|index| {
            let (size, pixels) =
                squares(Size::new(sizes[index].0, sizes[index].1), &[rects[index]]);
            let mut input = DeviceFrame::default();
            queue
                .load(&Frame::from_grey(size, pixels).unwrap(), &mut input)
                .unwrap();
            input
        });
        for (detections, rect) in detector
            .detect(
                queue,
                &inputs.each_ref().map(|image| Input { image, filter }),
            )
            .unwrap()
            .iter()
            .zip(rects)
        {
            assert_eq!(detections.len(), 1);
            assert!(
                detections[0]
                    .rect
                    .iou(Rect::around(rect.centre(), 40.0, 40.0))
                    > 0.7,
                "{detections:?}"
            );
        }
    }
}

#[test]
fn the_detector_takes_mixed_sizes() {
    check_detector(&mut Cpu::default());
}

#[test]
#[ignore = "needs a CUDA device"]
fn the_cuda_detector_takes_mixed_sizes() {
    check_detector(&mut cuda());
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_finishes_on_any_number_of_surviving_windows() {
    let mut rng = Rng::with_seed(1);
    let counts = [
        (1, 1),
        (2, 1),
        (31, 1),
        (32, 1),
        (33, 1),
        (16, 16),
        (32, 9),
        (32, 32),
        (33, 33),
    ];
    let sizes = counts.map(|(across, down)| Size::new(18 + 2 * across, 19 + 2 * down));
    let inputs = sizes.map(|size| (size, noise(&mut rng, size.area())));
    let params = Params {
        max_size: Some(20),
        ..HITS
    };
    for (thresholds, survives) in [([0.0, 0.0], 1), ([2.0, 0.0], 0), ([0.0, 2.0], 0)] {
        let results = run_cascade(&mut cuda(), &constant_cascade(thresholds), params, &inputs);
        let hits = results
            .iter()
            .map(|(hits, overflow)| hits.len() as u32 + overflow);
        assert_eq!(
            Vec::from_iter(hits),
            counts.map(|(across, down)| survives * across * down)
        );
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_past_the_limit_on_hits() {
    let size = Size::new(700, 500);
    let input = [(size, noise(&mut Rng::with_seed(1), size.area()))];
    let (cpu, cuda) = on_both!(run_cascade, &constant_cascade([0.0, 0.0]), HITS, &input);
    assert_eq!(cpu[0].0.len() + cpu[0].1 as usize, MAX_HITS + 1);
    assert_same(&cpu, &cuda, "lists");
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_on_stumps_trees_and_tilted_features() {
    let mut rng = Rng::with_seed(1);
    let sizes = ODD_SIZES.into_iter().chain([Size::new(211, 139)]);
    let inputs: Vec<_> = sizes
        .map(|size| (size, draw(size, texture(size.width.into()))))
        .collect();
    for (width, height, tilted) in [(20, 20, false), (14, 27, true), (64, 64, true)] {
        let cascade =
            Cascade::parse(&random_cascade(&mut rng, Size::new(width, height), tilted)).unwrap();
        for params in [
            HITS,
            Params {
                min_neighbors: 1,
                ..HITS
            },
        ] {
            let (cpu, cuda) = on_both!(run_cascade, &cascade, params, &inputs);
            assert!(cpu.iter().any(|(objects, _)| !objects.is_empty()));
            assert_same(
                &cpu,
                &cuda,
                &format!("a window of {width}x{height}, {params:?}"),
            );
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_in_grouping_and_stopping_early() {
    let mut rng = Rng::with_seed(1);
    let inputs = [(); 4].map(|()| scattered_squares(&mut rng));
    for (min_neighbors, largest) in [(2, false), (3, true), (0, true)] {
        let params = Params {
            min_neighbors,
            largest,
            scale_factor: 1.15,
            ..Params::DEFAULT
        };
        let (cpu, cuda) = on_both!(run_cascade, &square_cascade(), params, &inputs);
        assert!(cpu.iter().any(|(objects, _)| !objects.is_empty()));
        assert_same(&cpu, &cuda, &format!("{params:?}"));
    }
}
