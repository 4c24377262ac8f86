//! Dense flow, checked against known motion.

use fastrand::Rng;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::{Size, Vec2};
use sightd::internals::ops::Backend;
use sightd::internals::ops::flow::{Job, Quality, Scratch};
use sightd::internals::ops::flow_field::{FlowField, FlowVector, to_pixels};

use crate::harness::{ODD_SIZES, assert_same, draw, noise, on_both, texture};

struct Case {
    size: Size,
    images: [Vec<u8>; 2],
    quality: Quality,
}

fn run_flow<B: Backend>(queue: &mut B, cases: &[Case]) -> Vec<Vec<FlowVector>> {
    let mut buffers: Vec<_> = cases
        .iter()
        .map(|case| {
            let pyramids = case
                .images
                .each_ref()
                .map(|pixels| queue.pyramid_from_grey(case.size, pixels).unwrap());
            let scratch = Scratch::new(queue, case.size, case.quality).unwrap();
            (
                pyramids,
                scratch,
                FlowField::zeroed(queue, case.size, case.quality.shift()).unwrap(),
            )
        })
        .collect();
    let jobs = buffers
        .iter_mut()
        .map(|([before, after], scratch, field)| Job {
            before,
            after,
            scratch,
            field,
        });
    queue.flow(&mut jobs.collect::<Vec<_>>()).unwrap();
    buffers
        .iter()
        .map(|(.., field)| field.vectors.download(queue).unwrap())
        .collect()
}

/// The left half moves by `left` and the right half by `right`, while the light changes by `light`.
fn two_motions(size: Size, left: Vec2, right: Vec2, light: u8, quality: Quality) -> Case {
    let scene = texture(3);
    let after = draw(size, |x, y| {
        let shift = if x < size.width as f32 / 2.0 {
            left
        } else {
            right
        };
        scene(x - shift.x, y - shift.y).saturating_add(light)
    });
    Case {
        size,
        images: [draw(size, &scene), after],
        quality,
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_in_a_mixed_batch() {
    let mut rng = Rng::with_seed(2);
    let mut cases = Vec::new();
    for size in ODD_SIZES {
        for quality in [Quality::Fast, Quality::Best] {
            cases.push(two_motions(
                size,
                Vec2::new(3.3, -1.2),
                Vec2::new(-6.0, 2.5),
                9,
                quality,
            ));
        }
        let extremes = |rng: &mut Rng| {
            (0..size.area())
                .map(|_| 255 * u8::from(rng.bool()))
                .collect()
        };
        cases.push(Case {
            size,
            images: [extremes(&mut rng), noise(&mut rng, size.area())],
            quality: Quality::Best,
        });
    }
    let (cpu, cuda) = on_both!(run_flow, &cases);
    for (index, (cpu, cuda)) in cpu.iter().zip(&cuda).enumerate() {
        assert_same(cpu, cuda, &format!("case {index}"));
    }
}

#[test]
fn large_and_fractional_motions_are_found_through_a_change_of_light() {
    let size = Size::new(320, 200);
    let left = Vec2::new(-14.3, 5.6);
    let right = Vec2::new(0.4, -0.25);
    for quality in [Quality::Fast, Quality::Best] {
        let field = run_flow(
            &mut Cpu::default(),
            &[two_motions(size, left, right, 20, quality)],
        )
        .remove(0);
        let shift = quality.shift();
        for (x, truth) in [(60, left), (110, left), (210, right), (290, right)] {
            for y in [40, 100, 160] {
                let found = to_pixels(
                    field[((y >> shift) * (size.width >> shift) + (x >> shift)) as usize],
                );
                assert!(
                    (found - truth).length() < 0.3,
                    "{quality:?} at {x},{y}: {found:?}"
                );
            }
        }
    }
}

#[test]
fn identical_images_have_zero_flow() {
    let still = two_motions(Size::new(131, 71), Vec2::ZERO, Vec2::ZERO, 0, Quality::Fast);
    assert!(
        run_flow(&mut Cpu::default(), &[still])[0]
            .iter()
            .all(|&vector| vector == [0, 0])
    );
}
