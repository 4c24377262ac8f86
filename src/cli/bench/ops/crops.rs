//! Times the way from a frame to a network's input, for the whole frame and for crops of it. In the
//! network itself, a crop costs what any image does.

use anyhow::Result;

use super::frames::{FULL_HD, SampleFrames};
use super::timer::Timer;
use crate::geometry::{Rect, Size};
use crate::ops::letterbox::{Fit, Params, Resampling};
use crate::ops::tensor::{Scalar, Tensor};
use crate::ops::{self, Backend, DeviceFrame};

/// The side of YOLOX-Nano's input.
const INPUT: usize = 416;
/// The side of the input of SigLIP and of most classifiers.
const CLASSIFIER_INPUT: usize = 224;
/// About that of a person a few metres from a 1080p camera.
pub const OBJECT: Size = Size::new(160, 400);

/// Each has the size of the region, the side of the input and the filter. The first crops have the
/// sizes of the two levels that a 1080p frame gets with YOLOX-Nano.
const REGIONS: [(&str, Size, usize, Resampling); 5] = [
    (
        "network input, no crop",
        FULL_HD,
        INPUT,
        Resampling::Bilinear,
    ),
    (
        "network input, crop",
        Size::new(894, 894),
        INPUT,
        Resampling::Bilinear,
    ),
    (
        "network input, crop",
        Size::new(416, 416),
        INPUT,
        Resampling::Bilinear,
    ),
    (
        "classifier input, linear",
        OBJECT,
        CLASSIFIER_INPUT,
        Resampling::PillowBilinear,
    ),
    (
        "classifier input, cubic",
        OBJECT,
        CLASSIFIER_INPUT,
        Resampling::PillowBicubic,
    ),
];

pub fn time<B: Backend>(timer: &mut Timer<B>, samples: &SampleFrames) -> Result<()> {
    let frame = samples.frame(0)?;
    let frames = timer.each(|queue| {
        let mut loaded = DeviceFrame::default();
        queue.load(&frame, &mut loaded)?;
        Ok(loaded)
    })?;
    for (name, size, side, resampling) in REGIONS {
        let shape = [frames.len(), 3, side, side];
        let mut input = Tensor::zeroed(&mut timer.queue, Scalar::F32, &shape)?;
        let params = Params {
            fit: if size == OBJECT {
                Fit::Stretch
            } else {
                Fit::TopLeft
            },
            resampling,
            ..Params::RGB
        };
        let crops = frames.iter().map(|frame| frame.crop(Rect::covering(size)));
        let crops = crops.collect::<ops::Result<Vec<_>>>()?;
        let images: Vec<_> = crops.iter().map(|crop| &**crop).collect();
        let bytes = size.area() * 3 / 2 + 3 * side * side * size_of::<f32>();
        timer.time(name, size, images.len(), bytes, |queue| {
            queue.letterbox(&params, &images, &mut input)
        })?;
    }
    Ok(())
}
