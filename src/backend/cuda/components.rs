//! Launches kernels/components.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{ListArgument, Plane};
use super::chunks::in_chunks;
use super::launch::{Kernel, ONE_BLOCK, Source, source};
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::components::{Components, Job};

static SOURCE: Source = source!("components.cu");
static SEED: Kernel<Arguments> = Kernel::new(&SOURCE, c"seed", Size::new(32, 8));
static LINK: Kernel<Arguments> = Kernel::new(&SOURCE, c"link", Size::new(32, 8));
static MEASURE: Kernel<Arguments> = Kernel::new(&SOURCE, c"measure", Size::new(32, 8));
static COLLECT: Kernel<Arguments> = Kernel::new(&SOURCE, c"collect", Size::new(512, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Arguments {
    mask: Plane,
    labels: Plane,
    stats: u64,
    root_bits: u64,
    components: ListArgument,
    min_area: u32,
    words_across: u32,
}

impl Components for Cuda {
    fn components<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            job.check()?;
            let arguments = Arguments {
                mask: job.mask.plane(),
                labels: job.labels.image.plane(),
                stats: job.labels.stats.address(),
                root_bits: job.labels.root_bits.address(),
                components: job.components.argument(),
                min_area: job.min_area,
                words_across: job.mask.size().width.div_ceil(u32::BITS),
            };
            Ok((arguments, SEED.blocks_for(job.mask.size())))
        });
        // SAFETY: the labels have the mask's size, and `Labels::new` sized the scratch from them.
        in_chunks(jobs, |jobs| unsafe {
            for kernel in [&SEED, &LINK, &MEASURE] {
                self.launch(kernel, &[], jobs.iter().copied().map(Ok))?;
            }
            self.launch(
                &COLLECT,
                &[],
                jobs.iter().map(|&(job, _)| Ok((job, ONE_BLOCK))),
            )
        })
    }
}
