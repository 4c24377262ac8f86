//! Launches kernels/lucas_kanade.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{ListArgument, Plane};
use super::launch::{Kernel, Source, source};
use crate::geometry::Size;
use crate::ops::lucas_kanade::{Job, LEVELS, LucasKanade};
use crate::ops::{Image, Result};

static SOURCE: Source = source!("lucas_kanade.cu");
static TRACK: Kernel<TrackJob> = Kernel::new(&SOURCE, c"lucas_kanade", Size::new(128, 1));

const THREADS_PER_CORNER: u32 = 32;

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct TrackJob {
    pyramids: [[Plane; LEVELS]; 2],
    corners: ListArgument,
    pairs: ListArgument,
    level_count: u64,
}

impl LucasKanade for Cuda {
    fn lucas_kanade<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            let pyramids = job.checked_levels()?;
            let arguments = TrackJob {
                pyramids: pyramids.map(|levels| {
                    std::array::from_fn(|level| {
                        levels.get(level).map(Image::plane).unwrap_or_default()
                    })
                }),
                corners: job.corners.argument(),
                pairs: job.pairs.argument(),
                level_count: pyramids[0].len() as u64,
            };
            let threads = job.corners.capacity().max(1) as u32 * THREADS_PER_CORNER;
            Ok((arguments, TRACK.blocks_for(Size::new(threads, 1))))
        });
        // SAFETY: the list has a pair for every corner, and samples are clamped to their level.
        unsafe { self.launch(&TRACK, &[], jobs) }
    }
}
