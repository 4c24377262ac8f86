//! Launches kernels/fast.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{ListArgument, Plane};
use super::chunks::in_chunks;
use super::launch::{Kernel, ONE_BLOCK, Source, source};
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::fast::{CELL, Fast, Job};

static SOURCE: Source = source!("fast.cu");
static FIND: Kernel<FastJob> = Kernel::new(&SOURCE, c"find", Size::new(128, 1));
static SELECT: Kernel<FastJob> = Kernel::new(&SOURCE, c"select", Size::new(512, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct FastJob {
    image: Plane,
    corners: ListArgument,
    counts: u64,
    keys: u64,
    depth: u32,
    threshold: u16,
    suppress: u16,
}

impl Fast for Cuda {
    fn fast<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            job.check()?;
            let arguments = FastJob {
                image: job.image.plane(),
                corners: job.corners.argument(),
                counts: job.scratch.counts.address(),
                keys: job.scratch.keys.address(),
                depth: job.scratch.depth as u32,
                threshold: job.params.threshold.into(),
                suppress: job.params.suppress.into(),
            };
            Ok((arguments, job.image.size().div_ceil(CELL)))
        });
        // SAFETY: `check` verified that the scratch has every cell, with enough keys for the list's
        // capacity, and `select` writes no more corners than that capacity.
        in_chunks(jobs, |jobs| unsafe {
            self.launch(&FIND, &[], jobs.iter().copied().map(Ok))?;
            self.launch(
                &SELECT,
                &[],
                jobs.iter().map(|&(job, _)| Ok((job, ONE_BLOCK))),
            )
        })
    }
}
