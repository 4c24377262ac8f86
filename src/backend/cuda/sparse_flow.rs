//! Launches kernels/sparse_flow.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{ListArgument, Plane};
use super::launch::{Kernel, Source, source};
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::sparse_flow::{Job, SparseFlow};

static SOURCE: Source = source!("sparse_flow.cu");
static FILL: Kernel<SparseFlowJob> = Kernel::new(&SOURCE, c"sparse_flow", Size::new(16, 16));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct SparseFlowJob {
    pairs: ListArgument,
    camera_motion: u64,
    vectors: Plane,
    shift: u64,
}

impl SparseFlow for Cuda {
    fn sparse_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            job.camera_motion.require_capacity(1)?;
            let arguments = SparseFlowJob {
                pairs: job.pairs.argument(),
                camera_motion: job.camera_motion.address(),
                vectors: job.field.vectors.plane(),
                shift: job.field.shift.into(),
            };
            Ok((arguments, FILL.blocks_for(job.field.vectors.size())))
        });
        // SAFETY: the camera motion's buffer holds a value, and the kernel stays within the list
        // and the field.
        unsafe { self.launch(&FILL, &[], jobs) }
    }
}
