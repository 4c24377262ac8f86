//! Launches kernels/flow.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::Plane;
use super::launch::{Kernel, Source, source};
use crate::geometry::Size;
use crate::ops::flow::{DensifyJob, Flow, PatchGrid, SearchJob};
use crate::ops::{Image, Result};

static SOURCE: Source = source!("flow.cu");
static SEARCH: Kernel<SearchArguments> = Kernel::new(&SOURCE, c"search", Size::new(32, 4));
static DENSIFY: Kernel<DensifyArguments> = Kernel::new(&SOURCE, c"densify", Size::new(32, 4));

const THREADS_PER_PATCH: u32 = 8;

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct SearchArguments {
    before: Plane,
    after: Plane,
    coarser: [Plane; 2],
    matched: [Plane; 2],
    trusted: Plane,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct DensifyArguments {
    before: Plane,
    after: Plane,
    grid: [Plane; 2],
    field: Plane,
    scale: f32,
    unused: u32,
}

fn planes(grid: &PatchGrid<Cuda>) -> [Plane; 2] {
    grid.each_ref().map(Image::plane)
}

impl Flow for Cuda {
    fn search<'a>(&mut self, jobs: impl IntoIterator<Item = SearchJob<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            let arguments = SearchArguments {
                before: job.before.plane(),
                after: job.after.plane(),
                coarser: job.coarser.map(planes).unwrap_or_default(),
                matched: planes(job.matched),
                trusted: job.trusted.plane(),
            };
            let Size { width, height } = job.trusted.size();
            Ok((
                arguments,
                SEARCH.blocks_for(Size::new(width * THREADS_PER_PATCH, height)),
            ))
        });
        // SAFETY: the grids of a level have one size, reads are clamped to their images, and a
        // pyramid's rows are aligned and padded for word loads.
        unsafe { self.launch(&SEARCH, &[], jobs) }
    }

    fn densify<'a>(&mut self, jobs: impl IntoIterator<Item = DensifyJob<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            let arguments = DensifyArguments {
                before: job.before.plane(),
                after: job.after.plane(),
                grid: planes(job.grid),
                field: job.field.vectors.plane(),
                scale: (1 << job.field.shift) as f32,
                unused: 0,
            };
            let threads = Size::new(job.before.size().width, job.grid[0].size().height + 1);
            Ok((arguments, DENSIFY.blocks_for(threads)))
        });
        // SAFETY: `flow` checked that the field has the level's size; other reads are clamped.
        unsafe { self.launch(&DENSIFY, &[], jobs) }
    }
}
