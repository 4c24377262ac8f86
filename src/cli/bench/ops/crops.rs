//! Times the way from a frame to a network's input, for the whole frame and for crops of it. In the
//! network itself, a crop costs what any image does.

use anyhow::Result;

use super::frames::{FULL_HD, SampleFrames};
use super::timer::Timer;
use crate::geometry::{Rect, Size};
use crate::ops::letterbox::{Fit, Params};
use crate::ops::tensor::{Scalar, Tensor};
use crate::ops::{self, Backend, DeviceFrame};

/// The side of YOLOX-Nano's input.
const INPUT: usize = 416;

/// The crops have the sizes of the two levels that a 1080p frame gets with that input.
const REGIONS: [(&str, Size); 3] = [
    ("network input, no crop", FULL_HD),
    ("network input, crop", Size::new(894, 894)),
    ("network input, crop", Size::new(416, 416)),
];

pub fn time<B: Backend>(timer: &mut Timer<B>, samples: &SampleFrames) -> Result<()> {
    let frame = samples.frame(0)?;
    let frames = timer.each(|queue| {
        let mut loaded = DeviceFrame::default();
        queue.load(&frame, &mut loaded)?;
        Ok(loaded)
    })?;
    let shape = [frames.len(), 3, INPUT, INPUT];
    let mut input = Tensor::zeroed(&mut timer.queue, Scalar::F32, &shape)?;
    let params = Params {
        fit: Fit::TopLeft,
        ..Params::RGB
    };
    for (name, size) in REGIONS {
        let crops = frames.iter().map(|frame| frame.crop(Rect::covering(size)));
        let crops = crops.collect::<ops::Result<Vec<_>>>()?;
        let images: Vec<_> = crops.iter().map(|crop| &**crop).collect();
        let bytes = size.area() * 3 / 2 + 3 * INPUT * INPUT * size_of::<f32>();
        timer.time(name, size, images.len(), bytes, |queue| {
            queue.letterbox(&params, &images, &mut input)
        })?;
    }
    Ok(())
}
