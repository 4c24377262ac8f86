//! The stages together, frame after frame: this covers the background, blobs and following.

use sightd::analysis::settings::{FlowEngine, MotionSettings, StreamSettings};
use sightd::analysis::{
    BatchItem, BoxMeasurement, FrameInput, FrameResult, StreamState, queue_batch,
};
use sightd::backend::cpu::Cpu;
use sightd::geometry::{Rect, Size, Vec2};
use sightd::ops::Backend;
use sightd::ops::box_flow::BoxQuery;

use crate::harness::{cuda, on_both};
use crate::scene::{INTERVAL, Shot, walker};

pub struct Clip {
    pub settings: StreamSettings,
    pub shots: Vec<Shot>,
}

impl Clip {
    pub fn new(frames: u32, shot: impl Fn(f32) -> Shot) -> Self {
        Self {
            settings: StreamSettings::default(),
            shots: (0..frames).map(|frame| shot(frame as f32)).collect(),
        }
    }

    /// Each thing is followed from up to five frames back, and so is a box outside the picture.
    fn input(&self, frame: usize) -> FrameInput {
        let back = frame.min(5);
        let then = &self.shots[frame - back];
        let rects = then
            .things
            .iter()
            .map(|thing| thing.shifted(then.pan))
            .chain([Rect::new(-90.0, 1e9, 5.0, 5.0)]);
        let queries: Vec<_> = rects
            .filter(|_| back > 0)
            .map(|rect| BoxQuery {
                rect,
                frames: back as u32,
            })
            .collect();
        FrameInput {
            frame: self.shots[frame].frame(),
            time: INTERVAL * frame as u32,
            elapsed: (frame > 0).then_some(INTERVAL),
            appearance_count: queries.len(),
            queries,
            wants_copy: false,
            snapshot_requests: Vec::new(),
        }
    }
}

/// The results of each clip, whose frames share their batches with those of the others.
pub fn analysed<B: Backend>(queue: &mut B, clips: &[Clip]) -> Vec<Vec<FrameResult>> {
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
    for frame in 0..clips[0].shots.len() {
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

fn mixed_clips() -> [Clip; 4] {
    let ghost_and_pair = Clip::new(12, |frame| Shot {
        size: Size::new(131, 97),
        light: [1.0, if frame < 8.0 { 1.0 } else { 1.2 }],
        ..Shot::of(&[
            walker(30.0 + 5.0 * frame),
            walker(5.0 * frame),
            Rect::new(5.0 * frame, 60.0, 12.0, 6.0),
        ])
    });
    let shaking = Clip::new(12, |frame| Shot {
        pan: shake(frame),
        ..Shot::of(&[walker(4.0 * frame)])
    });
    let mut reduced_and_resized = Clip::new(12, |frame| Shot {
        size: if frame < 3.0 {
            Size::new(3, 2)
        } else {
            Size::new(161, 99)
        },
        ..Shot::of(&[walker(6.0 * (frame - 3.0))])
    });
    reduced_and_resized.settings.max_size = Size::new(100, 60);
    let mut sparse = Clip::new(12, |frame| Shot {
        size: Size::new(99, 99),
        ..Shot::of(&[walker(3.0 * frame)])
    });
    sparse.settings.flow.engine = FlowEngine::Sparse;
    [ghost_and_pair, shaking, reduced_and_resized, sparse]
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_frame_for_frame() {
    let (cpu, cuda) = on_both!(analysed, &mixed_clips());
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
fn on_cuda_a_stream_does_not_depend_on_its_companions() {
    let clips = mixed_clips();
    assert_eq!(
        analysed(&mut cuda(), &clips)[2],
        analysed(&mut cuda(), &clips[2..3])[0]
    );
}

fn on_cpu(frames: u32, shot: impl Fn(f32) -> Shot) -> Vec<(Shot, FrameResult)> {
    let clips = [Clip::new(frames, shot)];
    let measured = analysed(&mut Cpu::default(), &clips).remove(0);
    clips[0].shots.iter().cloned().zip(measured).collect()
}

#[track_caller]
fn assert_sees_exactly_its_things(frames: &[(Shot, FrameResult)]) {
    for (index, (shot, measured)) in frames.iter().enumerate() {
        let found = &measured.objects[0];
        let is_found = |thing: &Rect| {
            found
                .iter()
                .any(|(rect, _)| rect.iou(thing.shifted(shot.pan)) > 0.6)
        };
        let is_right = found.len() == shot.things.len() && shot.things.iter().all(is_found);
        assert!(
            is_right,
            "frame {index} of these: {found:?} for {:?}",
            shot.things
        );
    }
}

#[test]
fn motion_sees_a_walker_that_moves_a_third_of_a_pixel_a_frame() {
    assert_sees_exactly_its_things(&on_cpu(100, |frame| Shot::of(&[walker(frame / 3.0)]))[65..]);
}

#[test]
fn motion_holds_a_paused_walker_and_lets_a_parked_one_go() {
    let frames = on_cpu(240, |frame| Shot::of(&[walker(4.0 * frame.min(20.0))]));
    assert_sees_exactly_its_things(&frames[8..200]);
    assert_eq!(frames[239].1.objects[0], []);
}

#[test]
fn motion_forgets_the_place_that_something_has_left() {
    assert_sees_exactly_its_things(
        &on_cpu(20, |frame| Shot::of(&[walker(40.0 + 5.0 * frame)]))[8..],
    );
}

#[test]
fn motion_parts_two_walkers_that_touch() {
    let frames = on_cpu(25, |frame| {
        let arm = Rect::new(4.0 * frame - 26.0, 55.0, 6.0, 8.0);
        Shot::of(&[walker(4.0 * frame), walker(4.0 * frame - 26.0), arm])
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
        assert_sees_exactly_its_things(&on_cpu(30, |frame| Shot {
            light: light(frame),
            ..Shot::of(&[])
        }));
        let walking = on_cpu(25, |frame| Shot {
            light: light(frame),
            ..Shot::of(&[walker(2.5 * frame)])
        });
        for (shot, measured) in &walking[10..] {
            // The light under the walker is only estimated, which can leave a speck behind it.
            let rects = measured.objects[0].iter().map(|(rect, _)| *rect);
            let large: Vec<_> = rects
                .filter(|rect| rect.area() > walker(0.0).area() / 5.0)
                .collect();
            assert!(
                matches!(large[..], [rect] if rect.iou(shot.things[0]) > 0.6),
                "{large:?} in {:?}",
                shot.light
            );
        }
    }
}

#[test]
fn something_large_leaves_no_trail_when_the_exposure_changes() {
    let frames = on_cpu(50, |frame| Shot {
        size: Size::new(448, 256),
        light: [1.0 - 0.04 * (frame - 20.0).clamp(0.0, 10.0); 2],
        ..Shot::of(&[Rect::new(8.0 * frame - 170.0, 40.0, 170.0, 170.0)])
    });
    for (shot, measured) in &frames[40..] {
        let left = measured.objects[0]
            .iter()
            .map(|(rect, _)| rect.x)
            .reduce(f32::min);
        assert!(
            left.is_some_and(|left| left > shot.things[0].x - 8.0),
            "{left:?} for {:?}",
            shot.things
        );
    }
}

#[test]
fn neither_shake_nor_a_pan_floods_motion() {
    for pan in [shake, |frame| Vec2::new(-0.7 * frame, 0.3 * frame)] {
        assert_sees_exactly_its_things(&on_cpu(40, |frame| Shot {
            pan: pan(frame),
            ..Shot::of(&[])
        }));
        let walking = on_cpu(35, |frame| Shot {
            pan: pan(frame),
            ..Shot::of(&[walker(4.0 * frame)])
        });
        assert_sees_exactly_its_things(&walking[12..]);
    }
}

#[test]
fn a_box_from_five_frames_ago_is_moved_up_to_the_present() {
    let frames = on_cpu(45, |frame| {
        Shot::of(&[Rect::new(
            10.0 + 3.0 * frame,
            50.0 - 0.5 * frame,
            40.0,
            60.0,
        )])
    });
    for (_, measured) in &frames[5..] {
        let [
            BoxMeasurement {
                displacement: thing,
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
            (thing.total - Vec2::new(15.0, -2.5)).length() < 2.0,
            "{thing:?}"
        );
        assert!(
            (thing.shift - Vec2::new(3.0, -0.5)).length() < 0.6,
            "{thing:?}"
        );
        assert_eq!((thing.valid, outside.valid), (1, 0));
        // In the two darker levels, and neutral in blue but red.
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
