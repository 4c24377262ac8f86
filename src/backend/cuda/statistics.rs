//! Launches kernels/statistics.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::Plane;
use super::launch::{Kernel, Source, source};
use crate::geometry::Size;
use crate::object::Statistics;
use crate::ops::statistics::{Job, TileStatistics};
use crate::ops::{Image, Result};

static SOURCE: Source = source!("statistics.cu");
static STATISTICS: Kernel<Arguments> = Kernel::new(&SOURCE, c"statistics", Size::new(256, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Arguments {
    images: [Plane; 3],
    tiles: u64,
}

impl TileStatistics for Cuda {
    fn statistics<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            let images = job.checked_images()?.map(Image::plane);
            Ok((
                Arguments {
                    images,
                    tiles: job.tiles.address(),
                },
                Statistics::GRID,
            ))
        });
        // SAFETY: the current and previous images have one size, tiles stop a pixel short of the
        // edges, and the output holds a tile for each block.
        unsafe { self.launch(&STATISTICS, &[], jobs) }
    }
}
