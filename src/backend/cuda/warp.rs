//! Launches kernels/warp.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{Plane, Samples};
use super::launch::{Kernel, Source, source};
use super::memory::DeviceBlock;
use crate::frame::{Component, Format};
use crate::geometry::Size;
use crate::ops::warp::{ClearJob, Job, Mapping, Warp};
use crate::ops::{CommandQueue, DeviceFrame, Image, Result};

static SOURCE: Source = source!("warp.cu");
/// The block is square, so that it reads few cache lines whichever way the frame is turned.
static WARP: Kernel<WarpJob> = Kernel::new(&SOURCE, c"warp", Size::new(16, 16));
static CLEAR_MASKED: Kernel<[Plane; 2]> = Kernel::new(&SOURCE, c"clear_masked", Size::new(32, 8));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct WarpJob {
    samples: [Samples; 3],
    luma: Plane,
    chroma: Plane,
    mask: Plane,
    mapping: Mapping,
}

impl Warp for Cuda {
    fn reserve_picture(&mut self, format: &Format, picture: &mut DeviceFrame<Self>) -> Result<()> {
        Self::unload(picture);
        let pixels = &mut picture.pixels;
        let block = DeviceBlock::reuse(&mut pixels.own, self.device().context(), format.span())?;
        pixels.address = block.address;
        Ok(())
    }

    fn warp<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let mut arguments = Vec::new();
        for job in jobs {
            let source = job.frame.format()?;
            let (mapping, format) = (job.plan.mapping(source)?, job.plan.format(source));
            self.reserve_picture(&format, job.picture)?;
            job.picture.format = Some(format);
            let cells = format.size.div_ceil(2);
            let pairs = |component: Component, rows: u32| Plane {
                address: job.picture.pixels.address + component.offset as u64,
                pitch: component.pitch as u32 / 2,
                width: cells.width as u16,
                height: rows as u16,
            };
            let warp = WarpJob {
                samples: job.frame.samples()?,
                luma: pairs(format.components[0], 2 * cells.height),
                chroma: pairs(format.components[1], cells.height),
                mask: job.plan.mask.as_ref().map(Image::plane).unwrap_or_default(),
                mapping,
            };
            arguments.push(Ok((warp, WARP.blocks_for(cells))));
        }
        // SAFETY: the kernel clamps its taps to the frame, whose samples lie inside its memory. The
        // plan's mask has a value for each cell, and its format has room for whole cells.
        unsafe { self.launch(&WARP, &[], arguments) }
    }

    fn clear_masked<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = ClearJob<'a, Self>>,
    ) -> Result<()> {
        let jobs = jobs.into_iter().map(|ClearJob { mask, image }| {
            let blocks = CLEAR_MASKED.blocks_for(image.size());
            Ok(([mask.plane(), image.plane()], blocks))
        });
        // SAFETY: the kernel stays inside the image, and scales its position to the mask's size.
        unsafe { self.launch(&CLEAR_MASKED, &[], jobs) }
    }
}
