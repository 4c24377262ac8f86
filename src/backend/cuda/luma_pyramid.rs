//! Launches kernels/luma_pyramid.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{Plane, Samples};
use super::launch::{Kernel, Source, source};
use crate::frame::Matrix;
use crate::geometry::Size;
use crate::ops::luma_pyramid::{Job, LumaPyramid, LumaScale, MAX_LEVELS};
use crate::ops::{Image, Result};

static SOURCE: Source = source!("luma_pyramid.cu");
static LUMA_PYRAMID: Kernel<LumaPyramidJob> =
    Kernel::new(&SOURCE, c"luma_pyramid", Size::new(256, 1));

const TILE: u32 = 1 << (MAX_LEVELS - 1);

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct LumaPyramidJob {
    samples: [Samples; 3],
    levels: [Plane; MAX_LEVELS],
    chroma: Plane,
    scale: LumaScale,
    factor: u16,
    level_count: u16,
    grey: u32,
}

impl LumaPyramid for Cuda {
    fn luma_pyramid<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            let format = job.checked_format()?;
            let levels = job.luma.levels();
            let arguments = LumaPyramidJob {
                samples: job.frame.samples()?,
                levels: std::array::from_fn(|level| {
                    levels.get(level).map(Image::plane).unwrap_or_default()
                }),
                chroma: job.chroma.as_deref().map(Image::plane).unwrap_or_default(),
                scale: LumaScale::new(format.range, job.factor),
                factor: job.factor as u16,
                level_count: levels.len() as u16,
                grey: (format.matrix == Matrix::Grey).into(),
            };
            Ok((arguments, job.luma.size().div_ceil(TILE)))
        });
        // SAFETY: a frame's samples lie inside its memory, `checked_format` matched the sizes, and
        // a pyramid's rows are aligned for the kernel's word stores.
        unsafe { self.launch(&LUMA_PYRAMID, &[], jobs) }
    }
}
