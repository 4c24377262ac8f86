//! Launches kernels/morphology.cu, specialised for the element's size and the pixel type.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::Plane;
use super::chunks::in_chunks;
use super::launch::{Kernel, Source, source};
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::morphology::{IntegerPixel, Job, Morphology, Operation, StructuringElement};

const THREADS: u32 = 256;

static SOURCE: Source = source!("morphology.cu");
static RECTANGLE: Kernel<Pass> = Kernel::new(&SOURCE, c"rectangle", Size::new(THREADS, 1));
static SHAPE: Kernel<ShapePass> = Kernel::new(&SOURCE, c"shape", Size::new(THREADS, 1));

/// The number of consecutive results that one thread of `rectangle` computes.
const RUN: u32 = 16;
const SHAPE_TILE: Size = Size::new(64, 32);

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct Pass {
    source: Plane,
    target: Plane,
    anchor: [u16; 2],
    flip: u32,
}

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct ShapePass {
    pass: Pass,
    rows: [u64; StructuringElement::MAX_SIDE as usize],
}

impl Morphology for Cuda {
    fn morphology<'a, T: IntegerPixel>(
        &mut self,
        operation: Operation,
        element: &StructuringElement,
        jobs: impl IntoIterator<Item = Job<'a, Self, T>>,
    ) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            let job = job.checked(operation)?;
            let between = job.scratch.map(|scratch| scratch.plane());
            Ok((job.source.plane(), between, job.target.plane()))
        });
        let erode = operation.erodes_first();
        in_chunks(jobs, |jobs| {
            let first = jobs
                .iter()
                .map(|&(source, between, target)| (source, between.unwrap_or(target)));
            let second = jobs
                .iter()
                .filter_map(|&(_, between, target)| Some((between?, target)));
            // SAFETY: the planes are of images of `T`, and `checked` matched their sizes.
            unsafe {
                self.morphology_pass::<T>(element, erode, first)?;
                self.morphology_pass::<T>(element, !erode, second)
            }
        })
    }
}

impl Cuda {
    /// # Safety
    /// Each source and its target must be live images of `T`, of one size.
    unsafe fn morphology_pass<T>(
        &mut self,
        element: &StructuringElement,
        erode: bool,
        planes: impl Iterator<Item = (Plane, Plane)>,
    ) -> Result<()> {
        let Size { width, height } = element.size();
        let defines = [
            ("WIDTH", width.into()),
            ("HEIGHT", height.into()),
            ("PIXEL_BYTES", size_of::<T>() as i64),
        ];
        let passes = planes.map(|(source, target)| Pass {
            source,
            target,
            anchor: element.anchor().map(|offset| offset as u16),
            flip: (u32::from(erode) << (8 * size_of::<T>())) - u32::from(erode),
        });
        let blocks = |pass: Pass, tile: Size| {
            let [across, down] = [pass.target.width, pass.target.height].map(u32::from);
            Size::new(across.div_ceil(tile.width), down.div_ceil(tile.height))
        };
        if element.is_rectangle() {
            let tile = Size::new((THREADS - width + 1) / RUN * RUN, RUN);
            let jobs = passes.map(|pass| Ok((pass, blocks(pass, tile))));
            // SAFETY: the kernel clamps what it reads to the planes, which the caller keeps valid.
            unsafe { self.launch(&RECTANGLE, &defines, jobs) }
        } else {
            let rows = std::array::from_fn(|y| element.rows().get(y).copied().unwrap_or(0));
            let jobs = passes.map(|pass| Ok((ShapePass { pass, rows }, blocks(pass, SHAPE_TILE))));
            // SAFETY: as above, and the element's cells lie within the size that the tile is for.
            unsafe { self.launch(&SHAPE, &defines, jobs) }
        }
    }
}
