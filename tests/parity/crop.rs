//! A crop is a view of its frame, and operators read it as they would read the cropped image.

use std::sync::Arc;

use fastrand::Rng;
use sightd::internals::backend::cpu::Cpu;
use sightd::internals::frame::{Depth, Format, Frame};
use sightd::internals::geometry::{Rect, Size};
use sightd::internals::ops::letterbox::{Fit, Params, Resampling};
use sightd::internals::ops::luma_pyramid::{Job, Pyramid};
use sightd::internals::ops::tensor::{Scalar, Tensor};
use sightd::internals::ops::{Backend, DeviceFrame};

use crate::harness::{assert_same, cuda, noise};
use crate::luma_pyramid::yuv;

const SIZE: Size = Size::new(67, 45);

/// Copies the samples of `rect`, one by one, into a frame of their own with `format`.
fn cropped(source: &Format, bytes: &[u8], rect: Rect, format: Format) -> Frame {
    let mut copy = vec![0; format.span()];
    let len = format.depth.bytes();
    for (from, to) in source.components.iter().zip(format.components) {
        let left = rect.x as usize >> from.shift_x;
        let top = rect.y as usize >> from.shift_y;
        let samples = to.size(format.size);
        for y in 0..samples.height as usize {
            for x in 0..samples.width as usize {
                let read = from.offset + (top + y) * from.pitch + (left + x) * from.step;
                let write = to.offset + y * to.pitch + x * to.step;
                copy[write..][..len].copy_from_slice(&bytes[read..][..len]);
            }
        }
    }
    Frame::new(format, Arc::new(copy)).unwrap()
}

/// What a network and a cascade would be given of `image`.
fn model_inputs<B: Backend>(queue: &mut B, image: &DeviceFrame<B>) -> (Vec<f32>, Vec<u8>) {
    let params = Params {
        fit: Fit::Centre,
        resampling: Resampling::Antialiased,
        ..Params::RGB
    };
    let mut tensor = Tensor::zeroed(queue, Scalar::F32, &[1, 3, 20, 24]).unwrap();
    queue.letterbox(&params, &[image], &mut tensor).unwrap();
    let mut luma = Pyramid::zeroed(queue, image.format().unwrap().size).unwrap();
    let job = Job {
        frame: image,
        factor: 1,
        luma: &mut luma,
        chroma: None,
    };
    queue.luma_pyramid([job]).unwrap();
    (
        tensor.download(queue).unwrap(),
        luma.levels()[0].download(queue).unwrap(),
    )
}

fn check_crops<B: Backend>(queue: &mut B) {
    // Each region, and the crop that it gives with 4:2:0 and with 4:4:4 chroma.
    let whole = [0.0, 0.0, 67.0, 45.0];
    let cases = [
        [whole; 3],
        [[-9.0, -9.0, 900.0, 900.0], whole, whole],
        [[8.0, 4.0, 32.0, 16.0]; 3],
        [
            [3.5, 7.2, 20.0, 9.0],
            [2.0, 6.0, 22.0, 11.0],
            [3.0, 7.0, 21.0, 10.0],
        ],
        [
            [41.0, 31.0, 99.0, 99.0],
            [40.0, 30.0, 27.0, 15.0],
            [41.0, 31.0, 26.0, 14.0],
        ],
        [[66.0, 44.0, 1.0, 1.0]; 3],
    ];
    let layouts = [
        (1, Depth::Byte, true),
        (1, Depth::Byte, false),
        (1, Depth::Word { bits: 16 }, true),
        (0, Depth::Byte, false),
    ];
    let mut rng = Rng::with_seed(1);
    for (shift, depth, interleaved) in layouts {
        let format = yuv(SIZE, [shift; 2], depth, interleaved, 0);
        let bytes = noise::<u8>(&mut rng, format.span());
        let mut frame = DeviceFrame::default();
        let source = Frame::new(format, Arc::new(bytes.clone())).unwrap();
        queue.load(&source, &mut frame).unwrap();
        for case in cases {
            let [region, subsampled, full] = case.map(|[x, y, w, h]| Rect::new(x, y, w, h));
            let rect = if shift == 1 { subsampled } else { full };
            let crop = frame.crop(region).unwrap();
            assert_eq!(crop.rect(), rect);

            let size = Size::new(rect.width as u32, rect.height as u32);
            let own_format = yuv(size, [shift; 2], depth, interleaved, 1);
            let mut copy = DeviceFrame::default();
            let copied = cropped(&format, &bytes, rect, own_format);
            queue.load(&copied, &mut copy).unwrap();
            let expected = model_inputs(queue, &copy);
            let found = model_inputs(queue, &crop);
            assert_same(&expected.0, &found.0, &format!("{rect:?} letterboxed"));
            assert_same(&expected.1, &found.1, &format!("the luma of {rect:?}"));
        }
    }
}

#[test]
fn a_crop_gives_what_the_cropped_image_gives() {
    check_crops(&mut Cpu::default());
}

#[test]
#[ignore = "needs a CUDA device"]
fn on_cuda_a_crop_gives_what_the_cropped_image_gives() {
    check_crops(&mut cuda());
}
