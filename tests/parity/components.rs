//! Connected components, checked against a flood fill.

use fastrand::Rng;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::Size;
use sightd::internals::ops::components::{Bounds, Component, Job, LabelImage, UNSET};
use sightd::internals::ops::{Backend, List};

use crate::harness::{ODD_SIZES, assert_same, draw, guarded, on_both};

const MIN_AREA: u32 = 3;

struct Labelling {
    labels: Vec<u32>,
    pitch: usize,
    components: Vec<Component>,
    overflow: u32,
}

fn run_components<B: Backend>(
    queue: &mut B,
    masks: &[(Size, Vec<u8>)],
    capacity: usize,
) -> Vec<Labelling> {
    let mut buffers: Vec<_> = masks
        .iter()
        .map(|(size, mask)| {
            let list = List::with_capacity(queue, capacity).unwrap();
            (
                guarded(queue, *size, 3, mask),
                LabelImage::new(queue, *size).unwrap(),
                list,
            )
        })
        .collect();
    // Runs twice, to expose state left over from the first call.
    for _ in 0..2 {
        let jobs = buffers.iter_mut().map(|(mask, labels, components)| Job {
            mask,
            min_area: MIN_AREA,
            labels,
            components,
        });
        queue.components(jobs).unwrap();
    }
    buffers
        .iter()
        .map(|(_, labels, list)| {
            let readback = list.read(queue).unwrap();
            queue.wait().unwrap();
            let (components, overflow) = (readback.items(queue).to_vec(), readback.overflow(queue));
            Labelling {
                labels: labels.image().download(queue).unwrap(),
                pitch: labels.image().pitch(),
                components,
                overflow,
            }
        })
        .collect()
}

fn masks() -> Vec<(Size, Vec<u8>)> {
    let mut rng = Rng::with_seed(4);
    let mut masks = Vec::new();
    for size in ODD_SIZES {
        // A density of 0.4 is near the percolation threshold, where components have the most
        // complex shapes.
        for density in [0.0, 0.2, 0.4, 0.6, 1.0] {
            masks.push((
                size,
                (0..size.area())
                    .map(|_| u8::from(rng.f32() < density) * 7)
                    .collect(),
            ));
        }
        let comb = |x: f32, y: f32| x % 2.0 == 0.0 || y == (size.height - 1) as f32;
        masks.push((size, draw(size, |x, y| comb(x, y).into())));
    }
    masks
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_also_over_capacity() {
    let (cpu, cuda) = on_both!(run_components, &masks(), 40);
    assert!(cpu.iter().any(|found| found.overflow > 0));
    for (index, (cpu, cuda)) in cpu.iter().zip(&cuda).enumerate() {
        assert_same(
            &cpu.labels,
            &cuda.labels,
            &format!("the labels of mask {index}"),
        );
        assert_same(
            &cpu.components,
            &cuda.components,
            &format!("the components of mask {index}"),
        );
        assert_eq!(cpu.overflow, cuda.overflow);
    }
}

fn flood_fill(size: Size, mask: &[u8], pitch: usize) -> (Vec<u32>, Vec<Component>) {
    let (width, height) = (size.width as usize, size.height as usize);
    let (mut labels, mut components) = (vec![UNSET; mask.len()], Vec::new());
    for first in 0..mask.len() {
        let label = (first / width * pitch + first % width) as u32;
        let (mut stack, mut members) = (vec![(first % width, first / width)], Vec::new());
        while let Some((x, y)) = stack.pop() {
            if x < width && y < height && mask[y * width + x] != 0 && labels[y * width + x] == UNSET
            {
                labels[y * width + x] = label;
                members.push([x as u16, y as u16]);
                stack.extend((0..9).map(|near| {
                    (
                        (x + near % 3).wrapping_sub(1),
                        (y + near / 3).wrapping_sub(1),
                    )
                }));
            }
        }
        if members.len() >= MIN_AREA as usize {
            let [left, top] = [0, 1].map(|axis| members.iter().map(|at| at[axis]).min().unwrap());
            let [right, bottom] =
                [0, 1].map(|axis| members.iter().map(|at| at[axis] + 1).max().unwrap());
            components.push(Component {
                bounds: Bounds {
                    left,
                    top,
                    right,
                    bottom,
                },
                area: members.len() as u32,
                label,
            });
        }
    }
    (labels, components)
}

#[test]
fn the_reference_equals_a_flood_fill() {
    let masks = masks();
    for ((size, mask), found) in masks
        .iter()
        .zip(run_components(&mut Cpu::default(), &masks, 2000))
    {
        let (labels, components) = flood_fill(*size, mask, found.pitch);
        assert_same(&labels, &found.labels, "labels");
        assert_same(&components, &found.components, "components");
    }
}

#[test]
fn over_capacity_the_small_components_give_way_to_the_large() {
    // Sixteen components of 4 pixels lie above one of 64.
    let size = Size::new(64, 8);
    let is_set = |x: f32, y: f32| (y < 2.0 && x % 4.0 < 2.0) || y == 7.0;
    let mask = draw(size, |x, y| is_set(x, y).into());
    let found = run_components(&mut Cpu::default(), &[(size, mask)], 3).remove(0);
    let listed = found.components.iter();
    let listed: Vec<_> = listed.map(|each| (each.bounds.left, each.area)).collect();
    assert_eq!(listed, [(0, 4), (4, 4), (0, 64)]);
    assert_eq!(found.overflow, 14);
}
