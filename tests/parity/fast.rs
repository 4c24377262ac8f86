//! FAST corners, checked against a direct implementation of the definition.

use std::cmp::Reverse;

use fastrand::Rng;
use proptest::prelude::*;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::Size;
use sightd::internals::ops::fast::{CELL, Corner, Job, Params, Scratch};
use sightd::internals::ops::{Backend, List};

use crate::harness::{
    ODD_SIZES, assert_same, download_lists, draw, guarded, noise, on_both, texture,
};
use crate::properties::{nearest, seeded};

#[derive(Clone)]
struct Case {
    size: Size,
    pixels: Vec<u8>,
    params: Params,
    capacity: usize,
}

/// Returns each case's corners and overflow.
fn run_fast<B: Backend>(queue: &mut B, cases: &[Case]) -> Vec<(Vec<Corner>, u32)> {
    let mut buffers: Vec<_> = cases
        .iter()
        .map(|case| {
            let image = guarded(queue, case.size, 1, &case.pixels);
            let scratch = Scratch::new(queue, case.size, case.params, case.capacity).unwrap();
            (
                image,
                case.params,
                scratch,
                List::with_capacity(queue, case.capacity).unwrap(),
            )
        })
        .collect();
    let jobs = buffers
        .iter_mut()
        .map(|(image, params, scratch, corners)| Job {
            image,
            params: *params,
            scratch,
            corners,
        });
    queue.fast(jobs).unwrap();
    download_lists(queue, buffers.iter().map(|(.., corners)| corners))
}

fn score(case: &Case, index: usize) -> Option<u32> {
    const ACROSS: [i32; 16] = [0, 1, 2, 3, 3, 3, 2, 1, 0, -1, -2, -3, -3, -3, -2, -1];
    let x = index as u32 % case.size.width;
    let y = index as u32 / case.size.width;
    let difference = |i: usize| {
        let other = nearest(case.size, index, ACROSS[i % 16], ACROSS[(i + 12) % 16]);
        i32::from(case.pixels[other]) - i32::from(case.pixels[index])
    };
    let arcs = (0..16).flat_map(|start| {
        [1, -1].map(|sign| (start..start + 9).map(|i| sign * difference(i)).min())
    });
    let contrast = arcs.max()??;
    let inside = x.min(y) >= 3 && x + 3 < case.size.width && y + 3 < case.size.height;
    (inside && contrast > i32::from(case.params.threshold)).then(|| contrast as u32 - 1)
}

fn by_definition(case: &Case) -> (Vec<Corner>, u32) {
    let scores: Vec<_> = (0..case.size.area())
        .map(|index| score(case, index))
        .collect();
    let corner = |index: usize| {
        let score = scores[index]?;
        let mut others = (0..9)
            .filter(|&i| i != 4)
            .map(|i| scores[nearest(case.size, index, i % 3 - 1, i / 3 - 1)]);
        let x = (index as u32 % case.size.width) as u16;
        let y = (index as u32 / case.size.width) as u16;
        (!case.params.suppress || others.all(|other| score > other.unwrap_or(0)))
            .then_some(Corner { x, y, score })
    };
    let cell = |corner: &Corner| [corner.y, corner.x].map(|at| u32::from(at) / CELL);
    let order = |corner: &Corner| (cell(corner), Reverse(corner.score), corner.y, corner.x);
    let mut all: Vec<_> = (0..case.size.area()).filter_map(corner).collect();
    all.sort_by_key(order);
    let mut ranked: Vec<_> = all
        .chunk_by(|a, b| cell(a) == cell(b))
        .flat_map(|cell| cell.iter().enumerate())
        .collect();
    ranked.sort_by_key(|(rank, corner)| (*rank, Reverse(corner.score)));
    let mut kept: Vec<_> = ranked
        .iter()
        .take(case.capacity)
        .map(|(_, corner)| **corner)
        .collect();
    kept.sort_by_key(order);
    (kept, all.len().saturating_sub(case.capacity) as u32)
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn the_strongest_corners_of_each_cell_stay_and_the_rest_are_counted(
        seed: u64, suppress: bool, width in 1..110u32, height in 1..80u32,
        threshold in prop_oneof![0..3u8, 0..120u8], levels in prop_oneof![Just(0xc1u8), Just(3), Just(255)],
        capacity in prop_oneof![0..12usize, 0..600usize, Just(9000)],
    ) {
        let size = Size::new(width, height);
        let pixels = noise::<u8>(&mut Rng::with_seed(seed), size.area()).iter().map(|pixel| pixel & levels).collect();
        let case = Case { size, pixels, params: Params { threshold, suppress }, capacity };
        prop_assert_eq!(&by_definition(&case), &run_fast(&mut Cpu::default(), &[case])[0]);
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_below_and_above_capacity() {
    let mut rng = Rng::with_seed(1);
    let mut cases = Vec::new();
    for size in ODD_SIZES {
        for (threshold, suppress, capacity) in [
            (0, false, 9000),
            (0, true, 5),
            (20, false, 300),
            (40, true, 0),
            (9, true, 77),
            (200, true, 77),
        ] {
            let params = Params {
                threshold,
                suppress,
            };
            let images = [
                noise(&mut rng, size.area()),
                draw(size, texture(rng.u64(..))),
            ];
            cases.extend(images.map(|pixels| Case {
                size,
                pixels,
                params,
                capacity,
            }));
        }
    }
    // More cells than the `select` kernel has threads.
    let size = Size::new(8192, 70);
    cases.push(Case {
        size,
        pixels: draw(size, texture(2)),
        params: Params {
            threshold: 25,
            suppress: true,
        },
        capacity: 400,
    });
    let (cpu, cuda) = on_both!(run_fast, &cases);
    assert!(
        cpu.iter()
            .filter(|(corners, overflow)| !corners.is_empty() && *overflow > 0)
            .count()
            > 10
    );
    assert_same(&cpu, &cuda, "lists");
}
