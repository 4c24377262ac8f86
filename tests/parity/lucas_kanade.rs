//! FAST, Lucas-Kanade, camera motion and sparse flow, queued one after another.

use fastrand::Rng;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::{Rect, Similarity, Size, Vec2};
use sightd::internals::ops::flow_field::{self, FlowField, FlowVector};
use sightd::internals::ops::lucas_kanade::{self, PointPair, to_pixels};
use sightd::internals::ops::{Backend, List, camera_motion, fast, sparse_flow};

use crate::harness::{ODD_SIZES, assert_same, draw, on_both, texture};

const SIZE: Size = Size::new(333, 201);
const CAPACITY: usize = 150;
const SHIFT: u32 = 3;

struct Scene {
    size: Size,
    frames: [Vec<u8>; 2],
}

#[derive(Debug, PartialEq)]
struct Outputs {
    pairs: Vec<PointPair>,
    camera_motion: Similarity,
    field: Vec<FlowVector>,
}

fn run_operators<B: Backend>(queue: &mut B, scenes: &[Scene]) -> Vec<Outputs> {
    let params = fast::Params {
        threshold: 8,
        suppress: true,
    };
    let mut inputs: Vec<_> = scenes
        .iter()
        .map(|Scene { size, frames }| {
            let pyramids = frames
                .each_ref()
                .map(|pixels| queue.pyramid_from_grey(*size, pixels).unwrap());
            let scratch = fast::Scratch::new(queue, *size, params, CAPACITY).unwrap();
            (
                pyramids,
                scratch,
                List::with_capacity(queue, CAPACITY).unwrap(),
            )
        })
        .collect();
    let mut outputs: Vec<_> = scenes
        .iter()
        .map(|scene| {
            let pairs = List::with_capacity(queue, CAPACITY).unwrap();
            let motion = queue.zeroed(1).unwrap();
            (
                pairs,
                scene.size,
                motion,
                FlowField::zeroed(queue, scene.size, SHIFT).unwrap(),
            )
        })
        .collect();

    let jobs = inputs
        .iter_mut()
        .map(|([previous, _], scratch, corners)| fast::Job {
            image: &previous.levels()[0],
            params,
            scratch,
            corners,
        });
    queue.fast(jobs).unwrap();
    let jobs = inputs.iter().zip(&mut outputs);
    let jobs = jobs.map(
        |(([previous, next], _, corners), (pairs, ..))| lucas_kanade::Job {
            previous,
            next,
            corners,
            pairs,
        },
    );
    queue.lucas_kanade(jobs).unwrap();
    let jobs = outputs
        .iter_mut()
        .map(|(pairs, size, motion, _)| camera_motion::Job {
            pairs,
            size: *size,
            motion,
        });
    queue.camera_motion(jobs).unwrap();
    let jobs = outputs
        .iter_mut()
        .map(|(pairs, _, camera_motion, field)| sparse_flow::Job {
            pairs,
            camera_motion,
            field,
        });
    queue.sparse_flow(jobs).unwrap();

    let results = outputs.iter().map(|(pairs, _, motion, field)| Outputs {
        pairs: pairs.download(queue).unwrap(),
        camera_motion: queue.download(motion).unwrap()[0],
        field: field.vectors.download(queue).unwrap(),
    });
    results.collect()
}

fn on_cpu(scene: Scene) -> Outputs {
    run_operators(&mut Cpu::default(), &[scene]).remove(0)
}

const SHAKE: Similarity = Similarity {
    cos: 1.004,
    sin: -0.012,
    shift: Vec2::new(-9.3, 7.6),
};
const OBJECT: Rect = Rect::new(120.0, 10.0, 110.0, 180.0);
const OBJECT_SHIFT: Vec2 = Vec2::new(4.25, -1.5);

/// Two frames in which the background moves by `camera_motion`, and `object`, if given, by
/// [`OBJECT_SHIFT`]. The second frame is brighter, and both are noisy.
fn scene(
    size: Size,
    background: impl Fn(f32, f32) -> u8,
    camera_motion: Similarity,
    object: Option<Rect>,
) -> Scene {
    let (surface, mut rng) = (texture(2), Rng::with_seed(3));
    let frames = [
        (camera_motion, Vec2::ZERO, 0),
        (Similarity::IDENTITY, OBJECT_SHIFT, 9),
    ]
    .map(|(camera_motion, object_shift, light)| {
        let clean = draw(size, |x, y| {
            let centre = Vec2::new(x + 0.5, y + 0.5);
            let (on_object, on_background) = (centre - object_shift, camera_motion.apply(centre));
            match object {
                Some(object) if object.iou(Rect::around(on_object, 0.1, 0.1)) > 0.0 => {
                    surface(on_object.x, on_object.y)
                }
                _ => background(on_background.x, on_background.y),
            }
        });
        clean
            .iter()
            .map(|pixel| pixel.saturating_add(light + rng.u8(..4)))
            .collect()
    });
    Scene { size, frames }
}

fn shake_error(point: Vec2, shift: Vec2) -> f32 {
    (SHAKE.apply(point) - point - shift).length()
}

#[test]
fn corners_are_tracked_to_a_fraction_of_a_pixel() {
    let pairs = on_cpu(scene(SIZE, texture(1), SHAKE, None)).pairs;
    let tracked = pairs.iter().filter(|pair| pair.is_tracked());
    let mut errors: Vec<_> = tracked
        .map(|pair| shake_error(to_pixels(pair.from), to_pixels(pair.shift)))
        .collect();
    errors.sort_by(f32::total_cmp);
    assert!(
        errors.len() > CAPACITY * 3 / 4,
        "{} were tracked",
        errors.len()
    );
    assert!(errors[errors.len() * 9 / 10] < 0.1, "{errors:?}");
}

#[test]
fn a_scene_cut_loses_the_corners() {
    let frames = [1, 2].map(|seed| draw(SIZE, texture(seed)));
    let Outputs {
        pairs,
        camera_motion,
        ..
    } = on_cpu(Scene { size: SIZE, frames });
    let tracked = pairs.iter().filter(|pair| pair.is_tracked()).count();
    assert!(
        tracked < pairs.len() / 3,
        "{tracked} of {} were tracked",
        pairs.len()
    );
    assert_eq!(camera_motion, Similarity::IDENTITY);
}

#[test]
fn camera_motion_ignores_a_large_moving_object() {
    let camera_motion = on_cpu(scene(SIZE, texture(1), SHAKE, Some(OBJECT))).camera_motion;
    for point in [Vec2::ZERO, Vec2::new(333.0, 201.0)] {
        assert!(
            shake_error(point, camera_motion.apply(point) - point) < 0.1,
            "{camera_motion:?}"
        );
    }
}

#[test]
fn noise_and_light_do_not_move_a_still_camera() {
    let still = scene(SIZE, texture(1), Similarity::IDENTITY, Some(OBJECT));
    assert_eq!(on_cpu(still).camera_motion, Similarity::IDENTITY);
}

#[test]
fn an_object_before_a_blank_wall_moves_in_the_field_and_is_not_the_camera() {
    let Outputs {
        camera_motion,
        field,
        ..
    } = on_cpu(scene(SIZE, |_, _| 90, Similarity::IDENTITY, Some(OBJECT)));
    assert_eq!(camera_motion, Similarity::IDENTITY);
    let at = |x: u32, y: u32| {
        flow_field::to_pixels(
            field[((y >> SHIFT) * SIZE.width.div_ceil(1 << SHIFT) + (x >> SHIFT)) as usize],
        )
    };
    assert!((at(175, 100) - OBJECT_SHIFT).length() < 0.15);
    assert_eq!(at(60, 100), Vec2::ZERO);
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_tracks_fast_corners_with_no_wait_between_and_equals_the_cpu() {
    let mut scenes =
        Vec::from(ODD_SIZES.map(|size| scene(size, texture(size.width.into()), SHAKE, None)));
    scenes.extend([
        scene(SIZE, texture(1), SHAKE, Some(OBJECT)),
        scene(SIZE, texture(1), Similarity::IDENTITY, Some(OBJECT)),
        scene(SIZE, |_, _| 90, SHAKE, Some(OBJECT)),
    ]);
    let (cpu, cuda) = on_both!(run_operators, &scenes);
    for (cpu, cuda) in cpu.iter().zip(&cuda) {
        assert_same(&cpu.pairs, &cuda.pairs, "pairs");
        assert_eq!(cpu.camera_motion, cuda.camera_motion);
        assert_same(&cpu.field, &cuda.field, "the field");
    }
}
