//! Launches kernels/view.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::{Plane, Samples};
use super::launch::{Kernel, ONE_BLOCK, Source, source};
use super::queue::Pixels;
use crate::geometry::Size;
use crate::ops::view::{CutViews, Detail, Job, Pixel, colour_matrix};
use crate::ops::{Buffer, Image, Result};

static SOURCE: Source = source!("view.cu");
static CUT: Kernel<CutJob> = Kernel::new(&SOURCE, c"cut_view", Size::new(32, 8));
static DETAIL: Kernel<DetailJob> = Kernel::new(&SOURCE, c"view_detail", Size::new(256, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct CutJob {
    components: [Samples; 3],
    view: Plane,
    colour: [[i32; 4]; 3],
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct DetailJob {
    view: Plane,
    sums: u64,
}

impl CutViews for Cuda {
    fn cut_views<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|Job { region, view }| {
            let job = CutJob {
                components: region.samples()?,
                view: view.plane(),
                colour: colour_matrix(region.format()?),
            };
            Ok((job, CUT.blocks_for(view.size())))
        });
        // SAFETY: the kernel stays inside the view, and clamps its taps to the region.
        unsafe { self.launch(&CUT, &[], jobs) }
    }

    fn measure_detail(
        &mut self,
        views: &[&Image<Self, Pixel>],
        details: &mut Buffer<Self, Detail>,
    ) -> Result<()> {
        details.require_capacity(views.len())?;
        let jobs = views.iter().enumerate().map(|(index, view)| {
            let job = DetailJob {
                view: view.plane(),
                sums: details.address() + (index * size_of::<Detail>()) as u64,
            };
            Ok((job, ONE_BLOCK))
        });
        // SAFETY: the kernel stops short of the view's edges, and `details` has a value for each view.
        unsafe { self.launch(&DETAIL, &[], jobs) }
    }

    fn pixels_of(view: &Image<Self, Pixel>) -> Result<Pixels> {
        Ok(Pixels::at(view.buffer().address()))
    }
}
