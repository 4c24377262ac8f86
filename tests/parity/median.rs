//! The masked median, checked against sorting each window.

use fastrand::Rng;
use proptest::prelude::*;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::Size;
use sightd::internals::ops::Backend;
use sightd::internals::ops::median::{Job, Replace, Sample, Window};

use crate::harness::{ODD_SIZES, assert_same, download_guarded, guarded, noise, on_both};
use crate::properties::{nearest, seeded};

struct Case<T> {
    size: Size,
    pixels: Vec<T>,
    valid: Option<Vec<u8>>,
}

/// Random bits, which as floats include NaN. A pixel is valid with probability `density`.
fn case<T: Sample>(rng: &mut Rng, size: Size, density: Option<f32>) -> Case<T> {
    let mut pixels: Vec<T> = noise(rng, size.area());
    // The minimum and maximum keys replace holes, and must also work as real values.
    for byte in [0, 255, 0, 255] {
        bytemuck::bytes_of_mut(&mut pixels[rng.usize(..size.area())]).fill(byte);
    }
    let mut flag = |density| u8::from(rng.f32() < density) * rng.u8(1..);
    let valid = density.map(|density| (0..size.area()).map(|_| flag(density)).collect());
    Case {
        size,
        pixels,
        valid,
    }
}

/// The bytes of each result, so that NaN equals itself.
fn run_median<B: Backend, T: Sample>(
    queue: &mut B,
    side: u32,
    replace: Replace,
    cases: &[Case<T>],
) -> Vec<u8> {
    let mut buffers: Vec<_> = cases
        .iter()
        .map(
            |Case {
                 size,
                 pixels,
                 valid,
             }| {
                let valid = valid.as_ref().map(|valid| guarded(queue, *size, 2, valid));
                (
                    guarded(queue, *size, 1, pixels),
                    valid,
                    guarded(queue, *size, 3, &[]),
                )
            },
        )
        .collect();
    let jobs = buffers.iter_mut().map(|(source, valid, target)| Job {
        source,
        valid: valid.as_ref(),
        target,
    });
    queue
        .median(Window::new(side).unwrap(), replace, jobs)
        .unwrap();
    let results: Vec<T> = buffers
        .iter()
        .flat_map(|(.., target)| download_guarded(queue, target))
        .collect();
    bytemuck::cast_slice(&results).to_vec()
}

fn by_sorting<T: Sample + PartialOrd>(case: &Case<T>, side: u32, replace: Replace) -> Vec<u8> {
    let is_valid = |&index: &usize| {
        let pixel = case.pixels[index];
        pixel.partial_cmp(&pixel).is_some()
            && case.valid.as_ref().is_none_or(|valid| valid[index] != 0)
    };
    let (side, radius) = (side as i32, side as i32 / 2);
    let results: Vec<T> = (0..case.size.area())
        .map(|index| {
            let window = (0..side * side)
                .map(|tap| nearest(case.size, index, tap % side - radius, tap / side - radius));
            let mut values: Vec<T> = window
                .filter(is_valid)
                .map(|index| case.pixels[index])
                .collect();
            values.sort_by(|a, b| a.partial_cmp(b).unwrap());
            let median = values
                .get(values.len() / 2)
                .filter(|_| replace == Replace::All || !is_valid(&index));
            *median.unwrap_or(&case.pixels[index])
        })
        .collect();
    bytemuck::cast_slice(&results).to_vec()
}

fn check_cpu<T: Sample + PartialOrd>(case: Case<T>, side: u32, replace: Replace) {
    let expected = by_sorting(&case, side, replace);
    assert_same(
        &expected,
        &run_median(&mut Cpu::default(), side, replace, &[case]),
        "bytes",
    );
}

proptest! {
    #![proptest_config(seeded(48))]

    #[test]
    fn the_result_is_the_upper_middle_of_the_valid_values(
        seed: u64, holes_only: bool, radius in 1..=7u32, width in 1..40u32, height in 1..70u32,
        density in proptest::option::of(prop_oneof![0.0..0.05f32, 0.0..1.0f32]),
    ) {
        let (rng, size) = (&mut Rng::with_seed(seed), Size::new(width, height));
        let replace = if holes_only { Replace::Holes } else { Replace::All };
        match seed % 3 {
            0 => check_cpu(case::<u8>(rng, size, density), 2 * radius + 1, replace),
            1 => check_cpu(case::<u16>(rng, size, density), 2 * radius + 1, replace),
            _ => check_cpu(case::<f32>(rng, size, density), 2 * radius + 1, replace),
        }
    }
}

#[test]
fn small_windows_without_a_mask_agree_with_sorting() {
    // The image has several bands and several spans of a row.
    let (rng, size) = (&mut Rng::with_seed(1), Size::new(131, 67));
    for side in [3, 5] {
        check_cpu(case::<u8>(rng, size, None), side, Replace::All);
        let pixels: Vec<f32> = (0..size.area()).map(|_| rng.f32() - 0.5).collect();
        for last in [f32::INFINITY, f32::NAN] {
            let (mut pixels, valid) = (pixels.clone(), None);
            pixels[size.area() - 1] = last;
            check_cpu(
                Case {
                    size,
                    pixels,
                    valid,
                },
                side,
                Replace::All,
            );
        }
    }
}

#[test]
fn even_and_oversize_windows_are_refused() {
    for side in [0, 1, 2, 4, 16, 17] {
        let error = Window::new(side).unwrap_err().to_string();
        assert!(error.contains("odd and from 3 to 15"), "{error}");
    }
}

fn check_cuda<T: Sample>(side: u32) {
    let mut rng = Rng::with_seed(side.into());
    let densities = [None, Some(0.02), Some(0.6)];
    let sizes = ODD_SIZES[..4]
        .iter()
        .flat_map(|&size| densities.map(|density| (size, density)));
    let cases: Vec<Case<T>> = sizes
        .map(|(size, density)| case(&mut rng, size, density))
        .collect();
    for replace in [Replace::All, Replace::Holes] {
        let (cpu, cuda) = on_both!(run_median, side, replace, &cases);
        assert_same(&cpu, &cuda, &format!("{side}x{side}, {replace:?}"));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_on_every_type() {
    check_cuda::<u8>(3);
    check_cuda::<u16>(5);
    check_cuda::<f32>(3);
    check_cuda::<f32>(5);
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_does_not_overflow_its_stack_at_7x7_or_above() {
    check_cuda::<f32>(7);
    check_cuda::<u16>(9);
    check_cuda::<u8>(15);
}
