//! Launches kernels/blobs.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{ListArgument, Plane};
use super::chunks::in_chunks;
use super::launch::{Kernel, ONE_BLOCK, Source, source};
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::blobs::{Blobs, Job, MAX_COMPONENTS};

static SOURCE: Source = source!("blobs.cu");
static SPLIT_COMPONENTS: Kernel<Arguments> =
    Kernel::new(&SOURCE, c"split_components", Size::new(256, 1));
static LIST_OBJECTS: Kernel<Arguments> = Kernel::new(
    &SOURCE,
    c"list_objects",
    Size::new(MAX_COMPONENTS as u32, 1),
);

/// Enough blocks for one per component in a typical scene.
const SPLIT_BLOCKS: Size = Size::new(16, 1);

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Arguments {
    frame: [Plane; 2],
    mask: Plane,
    labels: Plane,
    cells: Plane,
    components: ListArgument,
    objects: ListArgument,
    pieces: u64,
    queries: u64,
    query_count: u64,
}

impl Blobs for Cuda {
    fn blobs<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            job.check()?;
            Ok(Arguments {
                frame: job.frame.planes(),
                mask: job.mask.plane(),
                labels: job.labels.image.plane(),
                cells: job.model.cells.plane(),
                components: job.components.argument(),
                objects: job.objects.argument(),
                pieces: job.scratch.0.address(),
                queries: job.queries.address(),
                query_count: job.queries.capacity() as u64,
            })
        });
        // SAFETY: `check` matched the sizes, the components lie inside the labels that they were
        // found with, and the scratch has pieces for each of them.
        in_chunks(jobs, |jobs| unsafe {
            self.launch(
                &SPLIT_COMPONENTS,
                &[],
                jobs.iter().map(|&job| Ok((job, SPLIT_BLOCKS))),
            )?;
            self.launch(
                &LIST_OBJECTS,
                &[],
                jobs.iter().map(|&job| Ok((job, ONE_BLOCK))),
            )
        })
    }
}
