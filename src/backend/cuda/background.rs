//! Launches kernels/background.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{FieldArgument, Plane};
use super::chunks::in_chunks;
use super::launch::{Kernel, Source, source};
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::background::{Background, CoarseFrame, Job, UpdateParams};

static SOURCE: Source = source!("background.cu");
static MEASURE_GAINS: Kernel<Arguments> = Kernel::new(&SOURCE, c"measure_gains", Size::new(32, 4));
static UPDATE: Kernel<Arguments> = Kernel::new(&SOURCE, c"update", Size::new(32, 8));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Arguments {
    frame: [Plane; 2],
    previous_luma: Plane,
    flow: FieldArgument,
    after: Plane,
    gains: Plane,
    mask: Plane,
    before: u64,
    offset_before: u64,
    offset_after: u64,
    camera_motion: u64,
    params: UpdateParams,
}

impl CoarseFrame<'_, Cuda> {
    pub(super) fn planes(&self) -> [Plane; 2] {
        [self.luma.plane(), self.chroma.plane()]
    }
}

impl Background for Cuda {
    fn update_background<'a>(
        &mut self,
        jobs: impl IntoIterator<Item = Job<'a, Self>>,
    ) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            job.check()?;
            Ok(Arguments {
                frame: job.frame.planes(),
                previous_luma: job.previous_luma.plane(),
                flow: job.flow.argument(),
                after: job.after.cells.plane(),
                gains: job.after.gains.plane(),
                mask: job.mask.plane(),
                before: job
                    .before
                    .map_or(0, |before| before.cells.buffer().address()),
                offset_before: job
                    .before
                    .map_or(0, |before| before.subcell_offset.address()),
                offset_after: job.after.subcell_offset.address(),
                camera_motion: job.camera_motion.address(),
                params: job.params,
            })
        });
        let per_node = |job: &Arguments| {
            let nodes = job.gains.size();
            Ok((
                *job,
                MEASURE_GAINS.blocks_for(Size::new(32 * nodes.width, nodes.height)),
            ))
        };
        let per_cell = |job: &Arguments| Ok((*job, UPDATE.blocks_for(job.after.size())));
        // SAFETY: `check` matched the sizes, so both models have one layout, with a node on each
        // side of every cell. Reads of the flow, and of the positions that it leads to, are clamped.
        in_chunks(jobs, |jobs| unsafe {
            self.launch(&MEASURE_GAINS, &[], jobs.iter().map(per_node))?;
            self.launch(&UPDATE, &[], jobs.iter().map(per_cell))
        })
    }
}
