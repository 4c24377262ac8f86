//! Turning, stretching and masking a frame.

use std::sync::Arc;

use fastrand::Rng;
use sightd::internals::analysis::settings::{MotionSettings, StreamSettings};
use sightd::internals::analysis::{BatchItem, FrameInput, FrameResult, StreamState, queue_batch};
use sightd::internals::backend::cpu::{Cpu, HostWarper};
use sightd::internals::frame::{
    Depth, Display, Format, Frame, Location, Matrix, Orientation, PictureSettings, PrivacyMask,
    Range,
};
use sightd::internals::geometry::{Rect, Size, Vec2};
use sightd::internals::ops::luma_pyramid::{self, Pyramid};
use sightd::internals::ops::warp::{Job, Plan};
use sightd::internals::ops::{Backend, DeviceFrame, Image};

use crate::harness::{ODD_SIZES, assert_same, noise, on_both};
use crate::luma_pyramid::yuv;
use crate::scene::{INTERVAL, SceneState};

fn bytes(frame: &Frame) -> &[u8] {
    match frame.location() {
        Location::Pageable(bytes) | Location::Pinned(bytes) => bytes,
        Location::Device { .. } => panic!("the frame is on a GPU"),
    }
}

/// The offset of the sample of a component that the pixel at `x`, `y` has.
fn offset(format: &Format, component: usize, x: u32, y: u32) -> usize {
    let component = format.components[component];
    component.offset
        + (y >> component.shift_y) as usize * component.pitch
        + (x >> component.shift_x) as usize * component.step
}

fn pixels(size: Size) -> impl Iterator<Item = (u32, u32)> {
    (0..size.height).flat_map(move |y| (0..size.width).map(move |x| (x, y)))
}

fn centre(size: Size, x: u32, y: u32) -> Vec2 {
    Vec2::new(x as f32 + 0.5, y as f32 + 0.5).scaled(size.scale_to(Size::new(1, 1)))
}

fn masked(points: &[Vec2]) -> PictureSettings {
    let mask = PrivacyMask {
        name: "window".into(),
        points: points.to_vec(),
    };
    PictureSettings {
        masks: vec![mask],
        ..PictureSettings::default()
    }
}

fn orientation(rng: &mut Rng) -> Orientation {
    Orientation::new(rng.bool(), rng.bool(), rng.bool())
}

/// A frame of noise in a random format and orientation, with a random triangle for a mask.
fn random_case(rng: &mut Rng) -> (Frame, PictureSettings) {
    let depths = [Depth::Byte, Depth::Byte, Depth::Word { bits: 10 }];
    let mut format = yuv(
        rng.choice(ODD_SIZES).unwrap(),
        rng.choice([[1, 1], [1, 1], [1, 0], [0, 0]]).unwrap(),
        rng.choice(depths).unwrap(),
        rng.bool(),
        rng.usize(..5),
    );
    if rng.u8(..8) == 0 {
        format.matrix = Matrix::Grey;
        format.components = [format.components[0]; 3];
    }
    format.range = rng.choice([Range::Limited, Range::Full]).unwrap();
    let mut samples: Vec<u8> = noise(rng, format.span());
    if format.depth != Depth::Byte {
        samples
            .iter_mut()
            .skip(1)
            .step_by(2)
            .for_each(|high| *high &= 3);
    }
    let display = Display {
        orientation: orientation(rng),
        pixel_aspect: rng.choice([1.0, 1.0, 2.0, 12.0 / 11.0, 0.3]).unwrap(),
    };
    let frame = Frame::new(format, Arc::new(samples)).unwrap();
    let settings = PictureSettings {
        rotation: orientation(rng),
        ..masked(&[(); 3].map(|()| Vec2::new(rng.f32(), rng.f32())))
    };
    (frame.with_display(display), settings)
}

#[test]
fn a_turn_moves_each_sample_unchanged() {
    let mut rng = Rng::with_seed(1);
    // The CPU turns in tiles, which the first size is too small for and the last does not fill.
    let sizes = [Size::new(20, 6), Size::new(32, 16), Size::new(38, 22)];
    for size in sizes.into_iter().cycle().take(144) {
        let format = yuv(size, [1, 1], Depth::Byte, rng.bool(), 3);
        let frame = Frame::new(format, Arc::new(noise::<u8>(&mut rng, format.span()))).unwrap();
        let settings = PictureSettings {
            rotation: orientation(&mut rng),
            masks: Vec::new(),
        };
        let rotation = settings.rotation;
        let picture = HostWarper::new(settings).picture_of(&frame).unwrap();
        assert_eq!(picture.size(), rotation.size(format.size));
        for (x, y) in pixels(format.size) {
            let shown = rotation.point(centre(format.size, x, y));
            let shown = shown.scaled(Size::new(1, 1).scale_to(picture.size()));
            for component in 0..3 {
                let at = offset(picture.format(), component, shown.x as u32, shown.y as u32);
                let from = offset(&format, component, x, y);
                assert_eq!(bytes(&picture)[at], bytes(&frame)[from], "{rotation:?}");
            }
        }
    }
}

#[test]
fn wide_pixels_are_interpolated_between_their_centres() {
    let frame = Frame::from_grey(Size::new(3, 1), vec![0, 100, 200]).unwrap();
    let frame = frame.with_display(Display {
        pixel_aspect: 2.0,
        ..Display::default()
    });
    let mut warper = HostWarper::new(PictureSettings::default());
    let picture = warper.picture_of(&frame).unwrap();
    assert_eq!(picture.size(), Size::new(6, 1));
    assert_eq!(bytes(&picture)[..6], [0, 25, 75, 125, 175, 200]);
}

#[test]
fn no_sample_of_a_masked_pixel_affects_the_picture() {
    let mut rng = Rng::with_seed(2);
    let (mut hidden, mut visible) = (0, 0);
    for case in 0..120 {
        let (frame, settings) = random_case(&mut rng);
        let (format, turn) = (*frame.format(), settings.display_of(&frame).orientation);
        let corners = &settings.masks[0].points;
        let is_inside = |point: Vec2| {
            let sides = [0, 1, 2].map(|index| {
                let (edge, to) = (
                    corners[(index + 1) % 3] - corners[index],
                    point - corners[index],
                );
                edge.x * to.y > edge.y * to.x
            });
            sides == [sides[0]; 3]
        };
        let mut altered = bytes(&frame).to_vec();
        for (x, y) in pixels(format.size) {
            if is_inside(turn.point(centre(format.size, x, y))) {
                hidden += 1;
                for at in [0, 1, 2].map(|component| offset(&format, component, x, y)) {
                    altered[at] = !bytes(&frame)[at];
                }
            }
        }
        let altered = Frame::new(format, Arc::new(altered)).unwrap();
        let mut warper = HostWarper::new(settings.clone());
        let picture = warper.picture_of(&frame).unwrap();
        let other = warper.picture_of(&altered.with_display(frame.display()));
        assert_same(
            bytes(&picture),
            bytes(&other.unwrap()),
            &format!("case {case}"),
        );
        let luma = |(x, y)| bytes(&picture)[offset(picture.format(), 0, x, y)];
        visible += pixels(picture.size()).filter(|&at| luma(at) > 16).count();
    }
    assert!(
        hidden > 10_000 && visible > 5 * hidden,
        "{hidden} {visible}"
    );
}

#[test]
fn a_picture_reuses_the_memory_of_one_that_was_dropped() {
    let (frame, settings) = random_case(&mut Rng::with_seed(3));
    let mut warper = HostWarper::new(settings);
    let held = warper.picture_of(&frame).unwrap();
    let mut address = || bytes(&warper.picture_of(&frame).unwrap()).as_ptr();
    let second = address();
    assert_ne!(second, bytes(&held).as_ptr());
    assert_eq!([address(), address()], [second; 2]);
}

/// The luma of a picture, and then its chroma.
fn planes<B: Backend>(queue: &mut B, picture: &DeviceFrame<B>) -> Vec<u8> {
    let size = picture.format().unwrap().size;
    let mut luma = Pyramid::zeroed(queue, size).unwrap();
    let mut chroma = Image::zeroed(queue, size.div_ceil(2)).unwrap();
    let job = luma_pyramid::Job {
        frame: picture,
        factor: 1,
        luma: &mut luma,
        chroma: Some(&mut chroma),
    };
    queue.luma_pyramid([job]).unwrap();
    let mut planes = luma.levels()[0].download(queue).unwrap();
    planes.extend(chroma.download(queue).unwrap().as_flattened());
    planes
}

fn warp_batch<B: Backend>(queue: &mut B, cases: &[(Frame, PictureSettings)]) -> Vec<Vec<u8>> {
    let mut streams = Vec::new();
    for (frame, settings) in cases {
        let mut loaded = DeviceFrame::default();
        queue.load(frame, &mut loaded).unwrap();
        let plan = Plan::new(queue, settings, frame).unwrap();
        streams.push((plan, loaded, DeviceFrame::default()));
    }
    let jobs = streams.iter_mut().map(|(plan, frame, picture)| Job {
        plan,
        frame,
        picture,
    });
    queue.warp(jobs).unwrap();
    let pictures = streams.iter().map(|(_, _, picture)| planes(queue, picture));
    pictures.collect()
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_warps_a_mixed_batch_as_the_cpu_does() {
    let mut rng = Rng::with_seed(4);
    let mut cases: Vec<_> = (0..48).map(|_| random_case(&mut rng)).collect();
    for (_, settings) in cases.iter_mut().step_by(2) {
        settings.masks.clear();
    }
    let (cpu, cuda) = on_both!(warp_batch, &cases);
    for (index, (cpu, cuda)) in cpu.iter().zip(&cuda).enumerate() {
        assert_same(cpu, cuda, &format!("case {index}"));
    }
}

/// Analyses a shaking camera that sees a walker only inside its mask. Returns each frame's result,
/// and the planes of its copy for inference.
fn analyse_masked<B: Backend>(queue: &mut B) -> Vec<(FrameResult, Vec<u8>)> {
    let corners = [[0.3, 0.2], [0.7, 0.2], [0.7, 0.8], [0.3, 0.8]];
    let settings = StreamSettings {
        picture: masked(&corners.map(|[x, y]| Vec2::new(x, y))),
        ..StreamSettings::default()
    };
    let mut state = StreamState::new(settings, vec![MotionSettings::default()], None);
    let analyse = |frame: u32| {
        let shake = [0.0, 3.0, 6.0, 3.0][frame as usize % 4];
        let scene = SceneState {
            pan: Vec2::new(shake, shake),
            ..SceneState::of(&[Rect::new(62.0 + 4.0 * frame as f32, 40.0, 20.0, 48.0)])
        };
        let input = FrameInput {
            frame: scene.frame(),
            time: INTERVAL * frame,
            elapsed: (frame > 0).then_some(INTERVAL),
            queries: Vec::new(),
            appearance_count: 0,
            wants_copy: true,
        };
        let mut batch = [BatchItem::begin(queue, &mut state, input).unwrap()];
        queue_batch(queue, &mut batch).unwrap();
        queue.wait().unwrap();
        let [mut item] = batch;
        let copy = item.take_copy().unwrap();
        (
            item.finish(queue, &mut state).unwrap(),
            planes(queue, &copy),
        )
    };
    (0..8).map(analyse).collect()
}

#[test]
fn no_detector_sees_into_a_mask_and_its_edge_is_not_motion() {
    for (result, copy) in analyse_masked(&mut Cpu::default()) {
        // The shake also brings new scenery in at the picture's border, which is no concern here.
        let around_mask = Rect::new(42.0, 12.0, 108.0, 104.0);
        for (rect, _) in &result.objects[0] {
            assert_eq!(rect.intersection(around_mask).area(), 0.0, "{rect:?}");
        }
        let row = &copy[64 * 192..][..192];
        assert!(row[57..135].iter().all(|&level| level == 0));
        assert!(row[..50].iter().all(|&level| level > 0));
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_analyses_a_masked_stream_as_the_cpu_does() {
    let (cpu, cuda) = on_both!(analyse_masked);
    assert!(cpu == cuda);
}
