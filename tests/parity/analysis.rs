//! The frame stages run together over synthetic clips. This covers `background`, `blobs` and
//! `box_flow`.

use sightd::internals::analysis::settings::{FlowEngine, MotionSettings, StreamSettings};
use sightd::internals::analysis::{
    BatchItem, BoxMeasurement, FrameInput, FrameResult, StreamState, queue_batch,
};
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::geometry::{Rect, Size, Vec2};
use sightd::internals::ops::Backend;
use sightd::internals::ops::box_flow::BoxQuery;

use crate::harness::{cuda, on_both};
use crate::scene::{INTERVAL, SceneState, walker};

pub struct Clip {
    pub settings: StreamSettings,
    pub scene_states: Vec<SceneState>,
}

impl Clip {
    pub fn new(frames: u32, scene_state: impl Fn(f32) -> SceneState) -> Self {
        Self {
            settings: StreamSettings::default(),
            scene_states: (0..frames).map(|frame| scene_state(frame as f32)).collect(),
        }
    }

    /// Queries each object's box from up to five frames ago, and one box outside the image.
    fn input(&self, frame: usize) -> FrameInput {
        let back = frame.min(5);
        let then = &self.scene_states[frame - back];
        let rects = then
            .objects
            .iter()
            .map(|object| object.shifted(then.pan))
            .chain([Rect::new(-90.0, 1e9, 5.0, 5.0)]);
        let queries: Vec<_> = rects
            .filter(|_| back > 0)
            .map(|rect| BoxQuery {
                rect,
                frames: back as u32,
            })
            .collect();
        FrameInput {
            frame: self.scene_states[frame].frame(),
            time: INTERVAL * frame as u32,
            elapsed: (frame > 0).then_some(INTERVAL),
            appearance_count: queries.len(),
            queries,
            wants_copy: false,
        }
    }
}

/// Analyses the clips together, with one frame of each in every batch, and returns each clip's
/// results.
pub fn run_analysis<B: Backend>(queue: &mut B, clips: &[Clip]) -> Vec<Vec<FrameResult>> {
    let mut states: Vec<_> = clips
        .iter()
        .map(|clip| {
            let program = clip
                .settings
                .kernel
                .as_ref()
                .map(|kernel| queue.compile("stage.cu", &kernel.text).unwrap().into());
            StreamState::new(
                clip.settings.clone(),
                vec![MotionSettings::default()],
                program,
            )
        })
        .collect();
    let mut results: Vec<_> = clips.iter().map(|_| Vec::new()).collect();
    for frame in 0..clips[0].scene_states.len() {
        let begin =
            |(clip, state): (&Clip, _)| BatchItem::begin(queue, state, clip.input(frame)).unwrap();
        let mut batch: Vec<_> = clips.iter().zip(&mut states).map(begin).collect();
        queue_batch(queue, &mut batch).unwrap();
        queue.wait().unwrap();
        for ((work, state), results) in batch.into_iter().zip(&mut states).zip(&mut results) {
            results.push(work.finish(queue, state).unwrap());
        }
    }
    results
}

fn shake(frame: f32) -> Vec2 {
    Vec2::new(3.0 * (1.9 * frame).sin(), 2.5 * (2.7 * frame).cos())
}

/// A dim scene whose right half gets three times the light from `frame` 0 on. That edge is too sharp
/// for the model's correction of the illumination.
fn floodlit(frame: f32, objects: &[Rect]) -> SceneState {
    SceneState {
        light: [0.4, if frame < 0.0 { 0.4 } else { 1.2 }],
        ..SceneState::of(objects)
    }
}

fn mixed_clips() -> [Clip; 5] {
    let ghost_and_pair = Clip::new(12, |frame| SceneState {
        size: Size::new(131, 97),
        light: [1.0, if frame < 8.0 { 1.0 } else { 1.2 }],
        ..SceneState::of(&[
            walker(30.0 + 5.0 * frame),
            walker(5.0 * frame),
            Rect::new(5.0 * frame, 60.0, 12.0, 6.0),
        ])
    });
    let shaking = Clip::new(12, |frame| SceneState {
        pan: shake(frame),
        ..SceneState::of(&[walker(4.0 * frame)])
    });
    let mut reduced_and_resized = Clip::new(12, |frame| SceneState {
        size: if frame < 3.0 {
            Size::new(3, 2)
        } else {
            Size::new(161, 99)
        },
        ..SceneState::of(&[walker(6.0 * (frame - 3.0))])
    });
    reduced_and_resized.settings.max_size = Some(Size::new(100, 60));
    let mut sparse = Clip::new(12, |frame| SceneState {
        size: Size::new(99, 99),
        ..SceneState::of(&[walker(3.0 * frame)])
    });
    sparse.settings.flow.engine = FlowEngine::Sparse;
    let floodlit = Clip::new(12, |frame| {
        floodlit(frame - 3.0, &[walker(60.0 + 4.0 * frame)])
    });
    [
        ghost_and_pair,
        shaking,
        reduced_and_resized,
        sparse,
        floodlit,
    ]
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_frame_for_frame() {
    let (cpu, cuda) = on_both!(run_analysis, &mixed_clips());
    for (clip, (cpu, cuda)) in cpu.iter().zip(&cuda).enumerate() {
        assert!(
            cpu.iter().any(|frame| !frame.objects[0].is_empty()),
            "clip {clip} shows nothing"
        );
        for (frame, (cpu, cuda)) in cpu.iter().zip(cuda).enumerate() {
            assert_eq!(cpu, cuda, "clip {clip}, frame {frame}");
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn on_cuda_a_stream_does_not_depend_on_the_rest_of_its_batch() {
    let clips = mixed_clips();
    assert_eq!(
        run_analysis(&mut cuda(), &clips)[2],
        run_analysis(&mut cuda(), &clips[2..3])[0]
    );
}

fn on_cpu(frames: u32, scene_state: impl Fn(f32) -> SceneState) -> Vec<(SceneState, FrameResult)> {
    let clips = [Clip::new(frames, scene_state)];
    let measured = run_analysis(&mut Cpu::default(), &clips).remove(0);
    clips[0]
        .scene_states
        .iter()
        .cloned()
        .zip(measured)
        .collect()
}

#[track_caller]
fn assert_finds_exactly_the_objects(frames: &[(SceneState, FrameResult)]) {
    for (index, (scene_state, measured)) in frames.iter().enumerate() {
        let found = &measured.objects[0];
        let is_found = |object: &Rect| {
            found
                .iter()
                .any(|(rect, _)| rect.iou(object.shifted(scene_state.pan)) > 0.6)
        };
        let is_right =
            found.len() == scene_state.objects.len() && scene_state.objects.iter().all(is_found);
        assert!(
            is_right,
            "frame {index} of these: {found:?} for {:?}",
            scene_state.objects
        );
    }
}

#[test]
fn motion_sees_a_walker_that_moves_a_third_of_a_pixel_a_frame() {
    assert_finds_exactly_the_objects(
        &on_cpu(100, |frame| SceneState::of(&[walker(frame / 3.0)]))[65..],
    );
}

#[test]
fn motion_keeps_a_stopped_object_until_the_hold_time_ends() {
    let frames = on_cpu(240, |frame| {
        SceneState::of(&[walker(4.0 * frame.min(20.0))])
    });
    assert_finds_exactly_the_objects(&frames[8..200]);
    assert_eq!(frames[239].1.objects[0], []);
}

#[test]
fn motion_absorbs_the_ghost_of_an_object_that_has_left() {
    assert_finds_exactly_the_objects(
        &on_cpu(20, |frame| SceneState::of(&[walker(40.0 + 5.0 * frame)]))[8..],
    );
}

#[test]
fn motion_splits_two_walkers_that_touch() {
    let frames = on_cpu(25, |frame| {
        let arm = Rect::new(4.0 * frame - 26.0, 55.0, 6.0, 8.0);
        SceneState::of(&[walker(4.0 * frame), walker(4.0 * frame - 26.0), arm])
    });
    assert!(
        frames[15..]
            .iter()
            .all(|(_, measured)| measured.objects[0].len() == 2)
    );
}

#[test]
fn motion_ignores_steps_flicker_and_fades_of_light() {
    let lights: [fn(f32) -> [f32; 2]; 4] = [
        |frame| [if frame < 12.0 { 1.0 } else { 0.6 }; 2],
        |frame| [1.0, if frame < 12.0 { 1.0 } else { 1.3 }],
        |frame| [1.0 + 0.25 * (frame % 2.0); 2],
        |frame| [1.2 - frame / 60.0; 2],
    ];
    for light in lights {
        assert_finds_exactly_the_objects(&on_cpu(30, |frame| SceneState {
            light: light(frame),
            ..SceneState::of(&[])
        }));
        let walking = on_cpu(25, |frame| SceneState {
            light: light(frame),
            ..SceneState::of(&[walker(2.5 * frame)])
        });
        for (scene_state, measured) in &walking[10..] {
            // The light under the walker is only estimated, which can leave a speck behind it.
            let rects = measured.objects[0].iter().map(|(rect, _)| *rect);
            let large: Vec<_> = rects
                .filter(|rect| rect.area() > walker(0.0).area() / 5.0)
                .collect();
            assert!(
                matches!(large[..], [rect] if rect.iou(scene_state.objects[0]) > 0.6),
                "{large:?} in {:?}",
                scene_state.light
            );
        }
    }
}

#[test]
fn the_edge_of_a_floodlight_is_background_within_two_seconds() {
    for (_, measured) in &on_cpu(30, |frame| floodlit(frame - 5.0, &[]))[25..] {
        // A speck may stay, since it hides nothing.
        let area: f32 = measured.objects[0]
            .iter()
            .map(|(rect, _)| rect.area())
            .sum();
        assert!(area < walker(0.0).area() / 10.0, "{area} pixels");
    }
}

#[test]
fn something_large_leaves_no_trail_when_the_exposure_changes() {
    let frames = on_cpu(50, |frame| SceneState {
        size: Size::new(448, 256),
        light: [1.0 - 0.04 * (frame - 20.0).clamp(0.0, 10.0); 2],
        ..SceneState::of(&[Rect::new(8.0 * frame - 170.0, 40.0, 170.0, 170.0)])
    });
    for (scene_state, measured) in &frames[40..] {
        let left = measured.objects[0]
            .iter()
            .map(|(rect, _)| rect.x)
            .reduce(f32::min);
        assert!(
            left.is_some_and(|left| left > scene_state.objects[0].x - 8.0),
            "{left:?} for {:?}",
            scene_state.objects
        );
    }
}

#[test]
fn camera_shake_and_pans_are_not_detected_as_objects() {
    for pan in [shake, |frame| Vec2::new(-0.7 * frame, 0.3 * frame)] {
        assert_finds_exactly_the_objects(&on_cpu(40, |frame| SceneState {
            pan: pan(frame),
            ..SceneState::of(&[])
        }));
        let walking = on_cpu(35, |frame| SceneState {
            pan: pan(frame),
            ..SceneState::of(&[walker(4.0 * frame)])
        });
        assert_finds_exactly_the_objects(&walking[12..]);
    }
}

#[test]
fn a_box_from_five_frames_ago_is_propagated_to_the_current_frame() {
    let frames = on_cpu(45, |frame| {
        SceneState::of(&[Rect::new(
            10.0 + 3.0 * frame,
            50.0 - 0.5 * frame,
            40.0,
            60.0,
        )])
    });
    for (_, measured) in &frames[5..] {
        let [
            BoxMeasurement {
                displacement: object,
                appearance,
            },
            BoxMeasurement {
                displacement: outside,
                ..
            },
        ] = measured.boxes[..]
        else {
            panic!("{measured:?}")
        };
        assert!(
            (object.total - Vec2::new(15.0, -2.5)).length() < 2.0,
            "{object:?}"
        );
        assert!(
            (object.shift - Vec2::new(3.0, -0.5)).length() < 0.6,
            "{object:?}"
        );
        assert_eq!((object.valid, outside.valid), (1, 0));
        // All samples are in the two darker luma bins, with neutral Cb and high Cr.
        assert!(
            appearance
                .unwrap()
                .0
                .iter()
                .all(|half| half[5] + half[14] == 128),
            "{:?}",
            appearance.unwrap()
        );
    }
}
