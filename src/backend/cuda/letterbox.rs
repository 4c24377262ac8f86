//! Launches kernels/letterbox.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::Samples;
use super::launch::{Kernel, Source, source};
use super::tensor::TensorSlot;
use crate::geometry::Size;
use crate::ops::letterbox::{Letterbox, Params, Transform, checked_input_size};
use crate::ops::tensor::Tensor;
use crate::ops::{DeviceFrame, Result};

static SOURCE: Source = source!("letterbox.cu");
static LETTERBOX: Kernel<LetterboxJob> = Kernel::new(&SOURCE, c"letterbox", Size::new(32, 8));
static LETTERBOX_ROUNDED: Kernel<LetterboxJob> =
    Kernel::new(&SOURCE, c"letterbox_rounded", Size::new(32, 8));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct LetterboxJob {
    components: [Samples; 3],
    planes: TensorSlot,
    transform: Transform,
    width: u16,
    height: u16,
}

impl Letterbox for Cuda {
    fn letterbox(
        &mut self,
        params: &Params,
        frames: &[&DeviceFrame<Self>],
        input: &mut Tensor<Self>,
    ) -> Result<()> {
        let input_size = checked_input_size(input, frames.len())?;
        let kernel = if params.resampling.is_rounded() {
            &LETTERBOX_ROUNDED
        } else {
            &LETTERBOX
        };
        let jobs = frames.iter().enumerate().map(|(slot, frame)| {
            let job = LetterboxJob {
                components: frame.samples()?,
                planes: input.slot_argument(slot),
                transform: Transform::new(params, frame.format()?, input_size),
                width: input_size.width as u16,
                height: input_size.height as u16,
            };
            Ok((job, kernel.blocks_for(input_size)))
        });
        // SAFETY: `checked_input_size` found a slot of floats for each frame. The kernel clamps its
        // taps to the frame, whose samples lie inside its memory.
        unsafe { self.launch(kernel, &[], jobs) }
    }
}
