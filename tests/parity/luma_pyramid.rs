//! The luma pyramid and half-size chroma, for every pixel format.

use std::sync::Arc;

use fastrand::Rng;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::frame::{Component, Depth, Format, Frame, Matrix, Range};
use sightd::internals::geometry::Size;
use sightd::internals::ops::luma_pyramid::{Job, Pyramid};
use sightd::internals::ops::{Backend, DeviceFrame, Image};

use crate::harness::{ODD_SIZES, assert_same, noise, on_both};

/// Planar or, with `interleaved`, semi-planar YUV with `padding` samples after each row.
pub fn yuv(
    size: Size,
    shifts: [u32; 2],
    depth: Depth,
    interleaved: bool,
    padding: usize,
) -> Format {
    let bytes = depth.bytes();
    let pitch = (size.width.next_multiple_of(2) as usize * 2 + padding) * bytes;
    let plane = pitch * size.height as usize;
    let chroma = |index: usize| Component {
        offset: if interleaved {
            plane + index * bytes
        } else {
            plane * (1 + index)
        },
        pitch,
        step: if interleaved { 2 * bytes } else { bytes },
        shift_x: shifts[0],
        shift_y: shifts[1],
    };
    let luma = Component {
        offset: 0,
        pitch,
        step: bytes,
        shift_x: 0,
        shift_y: 0,
    };
    Format {
        size,
        components: [luma, chroma(0), chroma(1)],
        depth,
        matrix: Matrix::Bt709,
        range: Range::Limited,
    }
}

/// Each frame's levels, then its chroma.
fn run_luma_pyramid<B: Backend>(queue: &mut B, frames: &[(Frame, u32)]) -> Vec<Vec<u8>> {
    let mut buffers: Vec<_> = frames
        .iter()
        .map(|(frame, factor)| {
            let mut device_frame = DeviceFrame::default();
            queue.load(frame, &mut device_frame).unwrap();
            let size = frame.size().div_ceil(*factor);
            let chroma = Image::zeroed(queue, size.div_ceil(2)).unwrap();
            (
                device_frame,
                *factor,
                Pyramid::zeroed(queue, size).unwrap(),
                chroma,
            )
        })
        .collect();
    let jobs = buffers
        .iter_mut()
        .map(|(device_frame, factor, luma, chroma)| Job {
            frame: device_frame,
            factor: *factor,
            luma,
            chroma: Some(chroma),
        });
    queue.luma_pyramid(jobs).unwrap();
    let mut planes = Vec::new();
    for (_, _, luma, chroma) in &buffers {
        planes.extend(
            luma.levels()
                .iter()
                .map(|level| level.download(queue).unwrap()),
        );
        planes.push(chroma.download(queue).unwrap().into_flattened());
    }
    planes
}

#[test]
#[ignore = "needs a CUDA device"]
fn cuda_equals_the_cpu_in_every_format() {
    let mut rng = Rng::with_seed(1);
    let mut frames = Vec::new();
    for size in ODD_SIZES.into_iter().chain([Size::new(333, 170)]) {
        for factor in 1..=3 {
            let formats = [
                yuv(size, [1, 1], Depth::Byte, true, 0),
                yuv(size, [1, 1], Depth::Byte, false, 3),
                yuv(size, [1, 0], Depth::Word { bits: 10 }, false, 1),
                Format {
                    range: Range::Full,
                    ..yuv(size, [0, 0], Depth::Word { bits: 16 }, true, 0)
                },
            ];
            for format in formats {
                let bytes: Vec<u8> = noise(&mut rng, format.span());
                frames.push((Frame::new(format, Arc::new(bytes)).unwrap(), factor));
            }
            frames.push((
                Frame::from_grey(size, noise(&mut rng, size.area())).unwrap(),
                factor,
            ));
        }
    }
    let (cpu, cuda) = on_both!(run_luma_pyramid, &frames);
    for (index, (cpu, cuda)) in cpu.iter().zip(&cuda).enumerate() {
        assert_same(cpu, cuda, &format!("plane {index}"));
    }
}

#[test]
fn limited_range_is_stretched_and_blocks_are_averaged() {
    let format = yuv(Size::new(5, 2), [1, 1], Depth::Byte, true, 1);
    let mut bytes = vec![0; format.span()];
    let pitch = format.components[0].pitch;
    bytes[..5].copy_from_slice(&[16, 16, 16, 235, 235]);
    bytes[pitch..][..5].copy_from_slice(&[16, 0, 235, 17, 255]);
    bytes[2 * pitch..].copy_from_slice(&[10, 20, 30, 40, 50, 60]);
    let frame = Frame::new(format, Arc::new(bytes)).unwrap();
    let planes = run_luma_pyramid(&mut Cpu::default(), &[(frame, 2)]);
    assert_eq!(
        planes,
        [vec![0, 128, 255], vec![64, 255], vec![20, 30, 50, 60]]
    );
}
