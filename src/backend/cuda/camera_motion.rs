//! Launches kernels/camera_motion.cu.

use bytemuck::NoUninit;

use super::Cuda;
use super::arguments::ListArgument;
use super::launch::{Kernel, ONE_BLOCK, Source, source};
use crate::geometry::Size;
use crate::ops::Result;
use crate::ops::camera_motion::{CameraMotion, Job};

static SOURCE: Source = source!("camera_motion.cu");
static FIT: Kernel<CameraMotionJob> = Kernel::new(&SOURCE, c"camera_motion", Size::new(128, 1));

#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
struct CameraMotionJob {
    pairs: ListArgument,
    motion: u64,
    size: Size,
}

impl CameraMotion for Cuda {
    fn camera_motion<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        let jobs = jobs.into_iter().map(|job| {
            job.check()?;
            let arguments = CameraMotionJob {
                pairs: job.pairs.argument(),
                motion: job.motion.address(),
                size: job.size,
            };
            Ok((arguments, ONE_BLOCK))
        });
        // SAFETY: `check` verified that the pairs fit the kernel's shared memory, and that the
        // output buffer holds a transform.
        unsafe { self.launch(&FIT, &[], jobs) }
    }
}
