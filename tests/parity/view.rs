//! Cutting views, and measuring their sharpness.

use std::sync::Arc;

use fastrand::Rng;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::frame::{Depth, Format, Frame, Matrix, Range};
use sightd::internals::geometry::{Rect, Size};
use sightd::internals::ops::letterbox::Params;
use sightd::internals::ops::tensor::{Scalar, Tensor};
use sightd::internals::ops::view::{Detail, Job, Pixel};
use sightd::internals::ops::{Backend, DeviceFrame, Image};

use crate::harness::{
    ODD_SIZES, assert_same, cuda, download_guarded, draw, guarded, noise, on_both,
};
use crate::luma_pyramid::yuv;

/// A frame, a region of it, and the size of the view.
type Case = (Frame, Rect, Size);

fn load<B: Backend>(queue: &mut B, frame: &Frame) -> DeviceFrame<B> {
    let mut loaded = DeviceFrame::default();
    queue.load(frame, &mut loaded).unwrap();
    loaded
}

/// Cuts all the views in one batch.
fn cut<B: Backend>(queue: &mut B, cases: &[Case]) -> Vec<(Vec<Pixel>, Detail)> {
    let frames: Vec<_> = cases.iter().map(|case| load(queue, &case.0)).collect();
    let regions = frames.iter().zip(cases);
    let crops: Vec<_> = regions
        .map(|(frame, case)| frame.crop(case.1).unwrap())
        .collect();
    let blank = |case: &Case| guarded(queue, case.2, 3, &vec![[0; 3]; case.2.area()]);
    let mut views: Vec<Image<B, Pixel>> = cases.iter().map(blank).collect();
    let jobs = crops.iter().zip(&mut views);
    let jobs = jobs.map(|(crop, view)| Job { region: crop, view });
    queue.cut_views(jobs).unwrap();
    let mut details = queue.zeroed(cases.len()).unwrap();
    let all: Vec<_> = views.iter().collect();
    queue.measure_detail(&all, &mut details).unwrap();
    let details = queue.download(&details).unwrap();
    let pixels = views.iter().map(|view| download_guarded(queue, view));
    pixels.zip(details).collect()
}

fn whole(frame: Frame, view: Size) -> (Vec<Pixel>, Detail) {
    let region = Rect::covering(frame.size());
    cut(&mut Cpu::default(), &[(frame, region, view)]).remove(0)
}

fn random_frame(rng: &mut Rng, size: Size) -> Frame {
    let depth = rng.choice([Depth::Byte, Depth::Word { bits: 16 }]).unwrap();
    let shifts = rng.choice([[0, 0], [1, 0], [1, 1]]).unwrap();
    let format = Format {
        matrix: rng.choice([Matrix::Bt601, Matrix::Bt709]).unwrap(),
        range: rng.choice([Range::Limited, Range::Full]).unwrap(),
        ..yuv(size, shifts, depth, rng.bool(), rng.usize(..4))
    };
    Frame::new(format, Arc::new(noise::<u8>(rng, format.span()))).unwrap()
}

/// What a network would be given of `image`, at its own size: red, then green, then blue.
fn planes<B: Backend>(queue: &mut B, image: &DeviceFrame<B>) -> Vec<f32> {
    let size = image.format().unwrap().size;
    let shape = [1, 3, size.height as usize, size.width as usize];
    let mut tensor = Tensor::zeroed(queue, Scalar::F32, &shape).unwrap();
    queue
        .letterbox(&Params::RGB, &[image], &mut tensor)
        .unwrap();
    tensor.download(queue).unwrap()
}

fn check_a_network_sees_the_frames_pixels<B: Backend>(queue: &mut B) {
    let mut rng = Rng::with_seed(1);
    for _ in 0..8 {
        let frame = load(queue, &random_frame(&mut rng, Size::new(67, 45)));
        let crop = frame.crop(Rect::new(10.0, 6.0, 31.0, 27.0)).unwrap();
        let size = crop.format().unwrap().size;
        let buffer = queue.zeroed::<Pixel>(size.area()).unwrap();
        let mut view = Image::new(buffer, size, size.width as usize).unwrap();
        let job = Job {
            region: &crop,
            view: &mut view,
        };
        queue.cut_views([job]).unwrap();
        let of_view = planes(queue, &view.as_frame().unwrap());
        for (found, expected) in of_view.into_iter().zip(planes(queue, &crop)) {
            assert!((found - expected).abs() < 0.6, "{found} for {expected}");
        }
    }
}

#[test]
fn a_network_sees_a_view_as_it_would_see_the_frame() {
    check_a_network_sees_the_frames_pixels(&mut Cpu::default());
}

#[test]
fn each_pixel_of_a_smaller_view_is_the_mean_of_the_area_that_it_covers() {
    let (from, to) = (Size::new(23, 17), Size::new(9, 5));
    let bytes = noise::<u8>(&mut Rng::with_seed(2), from.area());
    // Enlarged by the view's own size, the frame has a whole block for each pixel of the view.
    let expected = draw(to, |x, y| {
        let block = draw(from, |across, down| {
            let column = (x as u32 * from.width + across as u32) / to.width;
            let row = (y as u32 * from.height + down as u32) / to.height;
            f64::from(bytes[(row * from.width + column) as usize])
        });
        [(block.iter().sum::<f64>() / from.area() as f64).round() as u8; 3]
    });
    let (view, _) = whole(Frame::from_grey(from, bytes).unwrap(), to);
    assert_same(&expected, &view, "the view");
}

#[test]
fn blur_along_either_axis_lowers_the_sharpness_and_contrast_does_not() {
    let size = Size::new(96, 96);
    // A chequerboard whose edges are ramps of these widths, across and down.
    let sharpness = |ramps: [f32; 2], contrast: f32| {
        let edge =
            |at: f32, ramp: f32| (((at % 32.0 - 15.5).abs() - 8.0) * 2.0 / ramp).clamp(-1.0, 1.0);
        let level = |x, y| (128.0 + contrast * edge(x, ramps[0]) * edge(y, ramps[1])) as u8;
        let frame = Frame::from_grey(size, draw(size, level)).unwrap();
        whole(frame, size).1.sharpness(size.area())
    };
    for contrast in [40.0, 120.0] {
        assert!(sharpness([1.0, 1.0], contrast) > 0.9);
        for ramps in [[6.0, 1.0], [1.0, 6.0], [6.0, 6.0]] {
            assert!(sharpness(ramps, contrast) < 0.4, "{ramps:?}");
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_cuts_the_same_views() {
    let mut rng = Rng::with_seed(3);
    let mut cases = Vec::new();
    // More than one launch takes.
    for size in ODD_SIZES.repeat(6) {
        let (x, y) = (rng.u32(..size.width), rng.u32(..size.height));
        let (width, height) = (rng.u32(1..=size.width - x), rng.u32(1..=size.height - y));
        let region = Rect::new(x as f32, y as f32, width as f32, height as f32);
        let view = Size::new(rng.u32(1..=width), rng.u32(1..=height));
        cases.push((random_frame(&mut rng, size), region, view));
    }
    let large = Size::new(400, 330);
    let rgb = Frame::from_rgb(large, noise(&mut rng, 3 * large.area())).unwrap();
    cases.push((rgb, Rect::covering(large), Size::new(311, 256)));
    let (on_cpu, on_cuda) = on_both!(cut, &cases);
    for (index, (expected, found)) in on_cpu.iter().zip(&on_cuda).enumerate() {
        assert_same(&expected.0, &found.0, &format!("view {index}"));
        assert_eq!(expected.1, found.1, "the detail of view {index}");
    }
    check_a_network_sees_the_frames_pixels(&mut cuda());
}
