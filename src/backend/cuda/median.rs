//! Launches kernels/median.cu, specialised for the window's size and the pixel type.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::Plane;
use super::launch::{Kernel, Source, source};
use crate::geometry::Size;
use crate::ops::median::{Job, Median, Replace, Sample, Window};
use crate::ops::{Image, Result};

static SOURCE: Source = source!("median.cu");
static MEDIAN: Kernel<MedianJob> = Kernel::new(&SOURCE, c"median", Size::new(32, 8));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct MedianJob {
    source: Plane,
    valid: Plane,
    target: Plane,
    holes_only: u64,
}

impl Median for Cuda {
    fn median<'a, T: Sample>(
        &mut self,
        window: Window,
        replace: Replace,
        jobs: impl IntoIterator<Item = Job<'a, Self, T>>,
    ) -> Result<()> {
        let defines = [
            ("SIDE", window.side().into()),
            ("PIXEL_BYTES", size_of::<T>() as i64),
        ];
        let jobs = jobs.into_iter().map(|job| {
            job.check()?;
            let arguments = MedianJob {
                source: job.source.plane(),
                valid: job.valid.map(Image::plane).unwrap_or_default(),
                target: job.target.plane(),
                holes_only: (replace == Replace::Holes).into(),
            };
            let Size { width, height } = job.source.size();
            Ok((
                arguments,
                MEDIAN.blocks_for(Size::new(width, height.div_ceil(2))),
            ))
        });
        // SAFETY: `check` matched the sizes, and the kernel clamps what it reads to them.
        unsafe { self.launch(&MEDIAN, &defines, jobs) }
    }
}
