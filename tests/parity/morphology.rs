//! Morphology, checked against a direct implementation of the definition.

use fastrand::Rng;
use proptest::prelude::*;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::Size;
use sightd::internals::ops::Backend;
use sightd::internals::ops::morphology::{IntegerPixel, Job, Operation, StructuringElement};

use crate::harness::{
    ODD_SIZES, assert_same, cuda, download_guarded, draw, guarded, noise, on_both,
};
use crate::properties::{nearest, seeded};

const OPERATIONS: [Operation; 4] = [
    Operation::Dilate,
    Operation::Erode,
    Operation::Open,
    Operation::Close,
];

fn run_morphology<B: Backend, T: IntegerPixel>(
    queue: &mut B,
    operation: Operation,
    element: &StructuringElement,
    inputs: &[(Size, Vec<T>)],
) -> Vec<T> {
    let images = |(size, pixels): &(Size, Vec<T>)| {
        [1, 2, 3].map(|padding| guarded(queue, *size, padding, pixels))
    };
    let mut buffers: Vec<_> = inputs.iter().map(images).collect();
    let jobs = buffers.iter_mut().map(|[source, scratch, target]| Job {
        source,
        scratch: Some(scratch),
        target,
    });
    queue.morphology(operation, element, jobs).unwrap();
    buffers
        .iter()
        .flat_map(|[.., target]| download_guarded(queue, target))
        .collect()
}

/// Each cell is set with probability `density`, and at least one is set.
fn random_element(rng: &mut Rng, size: Size, density: f32) -> StructuringElement {
    let mut cells: Vec<bool> = (0..size.area()).map(|_| rng.f32() < density).collect();
    cells[rng.usize(..size.area())] = true;
    StructuringElement::from_fn(size, |x, y| cells[(y * size.width + x) as usize])
        .and_then(|element| element.anchored(rng.u32(..size.width), rng.u32(..size.height)))
        .unwrap()
}

fn by_definition(
    operation: Operation,
    element: &StructuringElement,
    size: Size,
    pixels: &[u16],
) -> Vec<u16> {
    let [left, top] = element.anchor().map(|offset| offset as i32);
    let cells = element.rows().iter().zip(0..).flat_map(|(row, y)| {
        (0..63)
            .filter(move |x| row >> x & 1 == 1)
            .map(move |x| (x - left, y - top))
    });
    let cells: Vec<_> = cells.collect();
    let pass = |pixels: &[u16], pick: fn(u16, u16) -> u16| -> Vec<u16> {
        let under = |index| {
            cells
                .iter()
                .map(move |&(dx, dy)| pixels[nearest(size, index, dx, dy)])
        };
        (0..size.area())
            .filter_map(|index| under(index).reduce(pick))
            .collect()
    };
    match operation {
        Operation::Dilate => pass(pixels, u16::max),
        Operation::Erode => pass(pixels, u16::min),
        Operation::Open => pass(&pass(pixels, u16::min), u16::max),
        Operation::Close => pass(&pass(pixels, u16::max), u16::min),
    }
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn any_element_and_anchor_give_the_defined_result(
        seed: u64, operation in 0..4usize, width in 1..70u32, height in 1..50u32,
        across in prop_oneof![1..8u32, 1..=63u32], down in prop_oneof![1..8u32, 1..=63u32],
        density in prop_oneof![Just(1.0), Just(0.98), 0.0..1.0f32],
    ) {
        let (rng, size) = (&mut Rng::with_seed(seed), Size::new(width, height));
        let element = random_element(rng, Size::new(across, down), density);
        let (operation, pixels) = (OPERATIONS[operation], noise(rng, size.area()));
        let expected = by_definition(operation, &element, size, &pixels);
        assert_same(&expected, &run_morphology(&mut Cpu::default(), operation, &element, &[(size, pixels)]), "pixels");
    }
}

#[test]
fn invalid_elements_are_refused() {
    let square = |side| StructuringElement::rectangle(Size::new(side, side));
    for (element, cause) in [
        (square(0), "empty"),
        (
            StructuringElement::from_fn(Size::new(3, 3), |_, _| false),
            "empty",
        ),
        (square(64), "at most 63x63"),
        (square(3).unwrap().anchored(3, 0), "outside"),
    ] {
        assert!(element.unwrap_err().to_string().contains(cause));
    }
}

/// Dilates a ring. If the element's rows of 39 cells were padded to 64 and read without their
/// pitch, the ring would come out too thin.
fn check_ring(queue: &mut impl Backend) {
    let size = Size::new(2048, 2048);
    let ring = draw(size, |x, y| {
        40_000 * u16::from((x - 1024.0).hypot(y - 1024.0).round() == 800.0)
    });
    let mut expected = vec![0; size.area()];
    for index in (0..size.area()).filter(|&index| ring[index] != 0) {
        (-19..=19).for_each(|dy| expected[nearest(size, index, -19, dy)..][..39].fill(40_000));
    }
    let element = StructuringElement::rectangle(Size::new(39, 39)).unwrap();
    assert_same(
        &expected,
        &run_morphology(queue, Operation::Dilate, &element, &[(size, ring)]),
        "the ring",
    );
}

#[test]
fn a_39x39_element_is_not_misread_as_padded_rows() {
    check_ring(&mut Cpu::default());
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_does_not_misread_a_39x39_element_as_padded_rows() {
    check_ring(&mut cuda());
}

fn check_cuda<T: IntegerPixel + std::fmt::Debug>(width: u32, height: u32) {
    let mut rng = Rng::with_seed(width.into());
    let sizes = ODD_SIZES[..4].iter().copied().chain([Size::new(261, 35)]);
    let inputs: Vec<(Size, Vec<T>)> = sizes
        .map(|size| (size, noise(&mut rng, size.area())))
        .collect();
    for density in [1.0, 0.97, 0.02] {
        let element = random_element(&mut rng, Size::new(width, height), density);
        for operation in OPERATIONS {
            let (cpu, cuda) = on_both!(run_morphology, operation, &element, &inputs);
            assert_same(&cpu, &cuda, &format!("{operation:?} by {element:?}"));
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_for_any_element() {
    check_cuda::<u8>(3, 3);
    check_cuda::<u8>(1, 18);
    check_cuda::<u16>(6, 1);
    check_cuda::<u16>(63, 63);
}
