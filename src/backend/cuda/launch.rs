//! Kernels, and launching one over a batch of jobs.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;
use std::sync::Arc;

use bytemuck::NoUninit;
use cudarc::driver::{result, sys};

use super::Cuda;
use super::compiler::Defines;
use super::context::{Context, allocation_error};
use crate::geometry::Size;
use crate::ops::Result;

/// The size of `Batch` in kernels/common.cuh, which is the limit on a kernel's parameters that
/// every driver supports.
const BATCH_BYTES: usize = 4096;

pub(super) const ONE_BLOCK: Size = Size::new(1, 1);

/// A file of kernels/, embedded in the binary.
pub(super) struct Source {
    pub(super) name: &'static str,
    pub(super) text: &'static str,
}

macro_rules! source {
    ($name:literal) => {
        $crate::backend::cuda::launch::Source {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name)),
        }
    };
}
pub(super) use source;

/// A `KERNEL` of a built-in source. `J` mirrors its job, field for field.
pub(super) struct Kernel<J> {
    source: &'static Source,
    name: &'static CStr,
    block: Size,
    job: PhantomData<J>,
}

impl<J> Kernel<J> {
    pub(super) const fn new(source: &'static Source, name: &'static CStr, block: Size) -> Self {
        Self {
            source,
            name,
            block,
            job: PhantomData,
        }
    }

    /// The grid size, in blocks, that covers `threads`.
    pub(super) fn blocks_for(&self, threads: Size) -> Size {
        Size::new(
            threads.width.div_ceil(self.block.width),
            threads.height.div_ceil(self.block.height),
        )
    }
}

pub(super) struct Module {
    handle: sys::CUmodule,
    context: Context,
}

// SAFETY: the driver lets any thread use a module while its context is current.
unsafe impl Send for Module {}
// SAFETY: as above.
unsafe impl Sync for Module {}

impl Module {
    pub(super) fn load(context: &Context, code: &[u8]) -> Result<Arc<Self>> {
        context.bind()?;
        // SAFETY: `code` is NVRTC's whole output.
        let handle = unsafe { result::module::load_data(code.as_ptr().cast()) }
            .map_err(allocation_error(code.len()))?;
        Ok(Arc::new(Self {
            handle,
            context: context.clone(),
        }))
    }

    pub(super) fn function(self: &Arc<Self>, name: &CStr, block: Size) -> Result<Function> {
        self.context.bind()?;
        // SAFETY: the module is loaded, and the function keeps it loaded.
        let handle = unsafe { result::module::get_function(self.handle, name.to_owned()) }?;
        Ok(Function {
            handle: handle as usize,
            block,
            _module: self.clone(),
        })
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: no function of it is left to launch.
        self.context
            .release(|| unsafe { result::module::unload(self.handle) });
    }
}

/// A loaded kernel.
#[derive(Clone)]
pub(super) struct Function {
    handle: usize,
    block: Size,
    _module: Arc<Module>,
}

/// A built-in kernel that a queue has launched before. It is cached so that the next launch takes
/// no lock.
pub(super) struct CachedKernel {
    /// The address of its `Kernel`.
    key: usize,
    defines: Vec<(&'static str, i64)>,
    function: Function,
}

impl Cuda {
    /// Launches a built-in kernel. Each job comes with the blocks that it needs, across and down.
    ///
    /// # Safety
    /// `J` must have the layout of the kernel's job, and the kernel must stay within live memory
    /// of this device when it is given these jobs.
    pub(super) unsafe fn launch<J: NoUninit>(
        &mut self,
        kernel: &'static Kernel<J>,
        defines: Defines,
        jobs: impl IntoIterator<Item = Result<(J, Size)>>,
    ) -> Result<()> {
        let mut jobs = jobs.into_iter().peekable();
        if jobs.peek().is_none() {
            return Ok(());
        }
        let key = std::ptr::from_ref(kernel) as usize;
        let is_wanted = |cached: &CachedKernel| cached.key == key && cached.defines == defines;
        let index = match self.kernels.iter().position(is_wanted) {
            Some(index) => index,
            None => {
                let module = self
                    .stage_events
                    .while_compiling(|| self.device().built_in(kernel.source, defines))?;
                let function = module.function(kernel.name, kernel.block)?;
                self.kernels.push(CachedKernel {
                    key,
                    defines: defines.to_vec(),
                    function,
                });
                self.kernels.len() - 1
            }
        };
        // SAFETY: the caller guarantees that the jobs are valid.
        unsafe { self.launch_function(&self.kernels[index].function, jobs) }
    }

    /// Passes the jobs as kernel parameters, in as many launches as they need. Most batches need
    /// one.
    ///
    /// # Safety
    ///
    /// As for [`launch`](Self::launch).
    pub(super) unsafe fn launch_function<J: NoUninit>(
        &self,
        function: &Function,
        jobs: impl IntoIterator<Item = Result<(J, Size)>>,
    ) -> Result<()> {
        const { assert!(size_of::<J>() <= BATCH_BYTES) };
        let stream = self.stream()?;
        let mut batch = [0u8; BATCH_BYTES];
        let mut jobs = jobs
            .into_iter()
            .filter(|job| !matches!(job, Ok((_, blocks)) if blocks.area() == 0));
        loop {
            let (mut grid, mut count) = (Size::default(), 0);
            for (slot, job) in batch.chunks_exact_mut(size_of::<J>()).zip(&mut jobs) {
                let (job, blocks) = job?;
                slot.copy_from_slice(bytemuck::bytes_of(&job));
                grid = grid.max(blocks);
                count += 1;
            }
            if count == 0 {
                return Ok(());
            }
            // SAFETY: the kernel's one parameter is a `Batch`, which the driver copies at once.
            unsafe {
                result::launch_kernel(
                    function.handle as sys::CUfunction,
                    (grid.width, grid.height, count),
                    (function.block.width, function.block.height, 1),
                    0,
                    stream,
                    &mut [batch.as_mut_ptr().cast::<c_void>()],
                )?;
            }
        }
    }
}
