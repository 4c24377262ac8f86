//! Letterbox preprocessing: colour conversion, resizing and padding.

use std::sync::Arc;

use fastrand::Rng;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::frame::{Depth, Format, Frame, Matrix, Range};
use sightd::internals::geometry::Size;
use sightd::internals::ops::letterbox::{CentreCrop, Fit, Params, Resampling};
use sightd::internals::ops::tensor::{Scalar, Tensor};
use sightd::internals::ops::{Backend, DeviceFrame};

use crate::harness::{ODD_SIZES, noise, on_both};
use crate::luma_pyramid::yuv;

const UNTOUCHED: f32 = -7.0;

/// Returns the planes of each frame, and checks that a spare slot after them is not written.
fn run_letterbox<B: Backend>(
    queue: &mut B,
    frames: &[Frame],
    params: Params,
    scalar: Scalar,
    input_size: Size,
) -> Vec<f32> {
    let mut device_frames: Vec<_> = frames.iter().map(|_| DeviceFrame::default()).collect();
    for (frame, device_frame) in frames.iter().zip(&mut device_frames) {
        queue.load(frame, device_frame).unwrap();
    }
    let shape = [
        frames.len() + 1,
        3,
        input_size.height as usize,
        input_size.width as usize,
    ];
    let mut input = Tensor::filled(queue, scalar, &shape, &[UNTOUCHED]).unwrap();
    queue
        .letterbox(
            &params,
            &device_frames.iter().collect::<Vec<_>>(),
            &mut input,
        )
        .unwrap();
    let mut values = input.download(queue).unwrap();
    let spare = values.split_off(frames.len() * 3 * input_size.area());
    assert!(spare.iter().all(|&value| value == UNTOUCHED));
    values
}

fn noise_in_every_format() -> Vec<Frame> {
    let mut rng = Rng::with_seed(1);
    let mut frames = Vec::new();
    for size in ODD_SIZES {
        let formats = [
            yuv(size, [1, 1], Depth::Byte, true, 0),
            Format {
                matrix: Matrix::Bt601,
                range: Range::Full,
                ..yuv(size, [1, 0], Depth::Byte, false, 3)
            },
            Format {
                matrix: Matrix::Bt2020,
                ..yuv(size, [1, 1], Depth::Word { bits: 16 }, true, 1)
            },
        ];
        frames.extend(formats.map(|format| {
            Frame::new(format, Arc::new(noise::<u8>(&mut rng, format.span()))).unwrap()
        }));
        frames.push(Frame::from_rgb(size, noise(&mut rng, 3 * size.area())).unwrap());
    }
    frames
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_to_a_thousandth_of_a_grey_level() {
    let frames = noise_in_every_format();
    // FP16 holds 255 to an eighth, and the back ends may round to either neighbour.
    let cases = [
        (Fit::Stretch, true, Scalar::F32, 1e-3),
        (Fit::TopLeft, false, Scalar::F32, 1e-3),
        (Fit::Centre, false, Scalar::F16, 0.13),
    ];
    for (fit, antialias, scalar, tolerance) in cases {
        let params = Params {
            fit,
            resampling: Resampling::bilinear(antialias),
            bgr: !antialias,
            gain: [1.0, 0.5, -1.0],
            bias: [0.0, -3.0, 9.0],
            padding: 114.0,
        };
        let (cpu, cuda) = on_both!(run_letterbox, &frames, params, scalar, Size::new(45, 34));
        for (index, (cpu, cuda)) in cpu.iter().zip(&cuda).enumerate() {
            assert!(
                (cpu - cuda).abs() <= tolerance,
                "{fit:?}: value {index} is {cuda}, not {cpu}"
            );
        }
    }
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_resizes_as_pillow_exactly_as_the_cpu_does() {
    let frames = noise_in_every_format();
    let crop = Fit::Crop(CentreCrop {
        resized: Size::new(31, 25),
        keeps_aspect_ratio: true,
        rounds_to_even: true,
    });
    for resampling in [Resampling::PillowBilinear, Resampling::PillowBicubic] {
        for fit in [Fit::Stretch, Fit::Centre, crop] {
            let params = Params {
                fit,
                resampling,
                padding: 114.0,
                ..Params::RGB
            };
            let (cpu, cuda) = on_both!(
                run_letterbox,
                &frames,
                params,
                Scalar::F32,
                Size::new(27, 20)
            );
            let differences = cpu.iter().zip(&cuda).filter(|(cpu, cuda)| cpu != cuda);
            assert_eq!(differences.count(), 0, "{resampling:?} {fit:?}");
        }
    }
}

/// The expected values are from Pillow 12.3, by `resize((3, 5), filter)`.
#[test]
fn a_frame_is_resized_exactly_as_by_pillow() {
    let pixels = (0..21).map(|index| (index * index * 37 % 256) as u8);
    let frames = [Frame::from_grey(Size::new(7, 3), pixels.collect()).unwrap()];
    let cases: [(_, [u8; 15]); 2] = [
        (
            Resampling::PillowBilinear,
            [
                48, 97, 103, 58, 113, 124, 74, 136, 155, 82, 139, 145, 87, 141, 139,
            ],
        ),
        (
            Resampling::PillowBicubic,
            [
                43, 99, 97, 53, 116, 120, 70, 141, 154, 80, 142, 150, 85, 140, 143,
            ],
        ),
    ];
    for (resampling, expected) in cases {
        let params = Params {
            resampling,
            ..Params::RGB
        };
        let planes = run_letterbox(
            &mut Cpu::default(),
            &frames,
            params,
            Scalar::F32,
            Size::new(3, 5),
        );
        assert_eq!(planes[..15], expected.map(f32::from), "{resampling:?}");
    }
}

#[test]
fn each_matrix_and_range_gives_back_red() {
    let cases = [
        (Matrix::Bt601, Range::Limited, [81, 90, 240]),
        (Matrix::Bt709, Range::Limited, [63, 102, 240]),
        (Matrix::Bt2020, Range::Limited, [74, 97, 240]),
        (Matrix::Bt601, Range::Full, [76, 85, 255]),
    ];
    for (matrix, range, samples) in cases {
        let size = Size::new(1, 1);
        let format = Format {
            matrix,
            range,
            ..yuv(size, [1, 1], Depth::Byte, false, 0)
        };
        let mut bytes = vec![0; format.span()];
        for (component, sample) in format.components.iter().zip(samples) {
            bytes[component.offset] = sample;
        }
        let frame = Frame::new(format, Arc::new(bytes)).unwrap();
        let rgb = run_letterbox(
            &mut Cpu::default(),
            &[frame],
            Params::RGB,
            Scalar::F32,
            size,
        );
        assert!(
            rgb[0] > 253.5 && rgb[1] < 1.5 && rgb[2] < 1.5,
            "{matrix:?} {range:?}: {rgb:?}"
        );
    }
}

#[test]
fn a_frame_is_resized_between_pixel_centres_and_padded() {
    let frame = Frame::from_grey(Size::new(4, 2), [0, 40, 80, 200].repeat(2)).unwrap();
    let first_plane = |fit, antialias| {
        let params = Params {
            fit,
            resampling: Resampling::bilinear(antialias),
            padding: 9.0,
            ..Params::RGB
        };
        let planes = run_letterbox(
            &mut Cpu::default(),
            std::slice::from_ref(&frame),
            params,
            Scalar::F32,
            Size::new(2, 3),
        );
        planes[..6]
            .iter()
            .map(|value| value.round() as u8)
            .collect::<Vec<_>>()
    };
    assert_eq!(first_plane(Fit::TopLeft, false), [20, 140, 9, 9, 9, 9]);
    assert_eq!(first_plane(Fit::Centre, true), [9, 9, 29, 126, 9, 9]);
}
