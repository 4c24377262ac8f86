use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::Samples;
use super::launch::{Kernel, Source, source};
use super::tensor::Values;
use crate::geometry::Size;
use crate::ops::letterbox::{Letterbox, Params, Plan, checked_canvas};
use crate::ops::tensor::Tensor;
use crate::ops::{DeviceFrame, Result};

static SOURCE: Source = source!("letterbox.cu");
static LETTERBOX: Kernel<LetterboxJob> = Kernel::new(&SOURCE, c"letterbox", Size::new(32, 8));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct LetterboxJob {
    components: [Samples; 3],
    planes: Values,
    plan: Plan,
    width: u16,
    height: u16,
}

impl Letterbox for Cuda {
    fn letterbox(
        &mut self,
        params: &Params,
        pictures: &[&DeviceFrame<Self>],
        input: &mut Tensor<Self>,
    ) -> Result<()> {
        let canvas = checked_canvas(input, pictures.len())?;
        let jobs = pictures.iter().enumerate().map(|(slot, picture)| {
            let job = LetterboxJob {
                components: picture.samples()?,
                planes: input.values(slot),
                plan: Plan::new(params, picture.format()?, canvas),
                width: canvas.width as u16,
                height: canvas.height as u16,
            };
            Ok((job, LETTERBOX.blocks_for(canvas)))
        });
        // SAFETY: `checked_canvas` found a slot of floats for each picture, and the taps are cut
        // to the frame, whose samples lie inside its memory.
        unsafe { self.launch(&LETTERBOX, &[], jobs) }
    }
}
