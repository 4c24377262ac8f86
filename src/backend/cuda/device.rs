//! One GPU, and the kernels that are loaded on it.

use std::path::Path;
use std::sync::{Arc, Mutex};

use cudarc::driver::{CudaContext, result};

use super::compiler::{Compiler, Defines};
use super::context::{Context, MemoryUsage, Unavailable, device_count, driver_version};
use super::launch::{Module, Source};
use super::nvrtc::Nvrtc;
use super::queue::Cuda;
use crate::frame::GpuTarget;
use crate::ops::{Error, Result, require};
use crate::sync::lock;

/// Turing: the first architecture with the optical flow engine, and the oldest that CUDA 13
/// compiles for.
const MIN_ARCHITECTURE: u32 = 75;

/// A CUDA stream's priority, which decides whose blocks start first when two queues compete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    High,
    Low,
}

/// A handle to one GPU. Cheap to clone.
#[derive(Clone)]
pub struct Device(Arc<Shared>);

struct Shared {
    context: Context,
    name: String,
    compiler: Compiler,
    modules: Mutex<Vec<BuiltIn>>,
}

struct BuiltIn {
    name: &'static str,
    defines: Vec<(&'static str, i64)>,
    module: Arc<Module>,
}

impl Device {
    /// Opens a GPU. Compiled kernels are cached under `cache`, if it is given.
    pub fn open(ordinal: u32, cache: Option<&Path>) -> Result<Self> {
        let refused = |error: Unavailable| Error::Refused(error.to_string());
        let count = device_count().map_err(refused)?;
        require(ordinal < count, || {
            format!("there is no GPU {ordinal}; the driver has {count}")
        })?;
        let context = CudaContext::new(ordinal as usize)?;
        // Every camera's decoder thread waits for the GPU, and by default each would spin on a
        // core.
        context.set_blocking_synchronize()?;
        let name = context.name()?;
        let (major, minor) = context.compute_capability()?;
        let architecture = (10 * major + minor) as u32;
        require(architecture >= MIN_ARCHITECTURE, || {
            format!("{name} has compute capability {major}.{minor}, and sightd needs 7.5 or later")
        })?;
        let (cuda_major, _) = driver_version().map_err(refused)?;
        Nvrtc::get()?.check_driver(cuda_major)?;

        Ok(Self(Arc::new(Shared {
            context: Context {
                primary: context,
                memory_usage: Arc::default(),
            },
            name,
            compiler: Compiler::new(architecture, cache)?,
            modules: Mutex::default(),
        })))
    }

    pub fn ordinal(&self) -> u32 {
        self.0.context.primary.ordinal() as u32
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// The bytes of GPU memory in use by all processes.
    pub fn memory_used(&self) -> Result<usize> {
        self.context().bind()?;
        let (free, total) = result::mem_get_info()?;
        Ok(total - free)
    }

    pub fn memory_usage(&self) -> Arc<MemoryUsage> {
        self.context().memory_usage.clone()
    }

    /// Creates a command queue with a CUDA stream of its own.
    pub fn queue(&self, priority: Priority) -> Result<Cuda> {
        Cuda::new(self.clone(), priority)
    }

    pub fn target(&self) -> GpuTarget {
        GpuTarget {
            ordinal: self.ordinal(),
            context: self.context().primary.cu_ctx() as usize,
            pinned: Arc::new(self.context().clone()),
        }
    }

    pub(super) fn context(&self) -> &Context {
        &self.0.context
    }

    /// Compiles and loads `source`. The module is unloaded when it is dropped.
    pub(super) fn load(&self, name: &str, source: &str, defines: Defines) -> Result<Arc<Module>> {
        Module::load(
            self.context(),
            &self.0.compiler.compile(name, source, defines)?,
        )
    }

    /// One of sightd's own modules, loaded once for each set of defines.
    pub(super) fn built_in(&self, source: &Source, defines: Defines) -> Result<Arc<Module>> {
        let modules = || lock(&self.0.modules);
        let is_wanted = |loaded: &&BuiltIn| loaded.name == source.name && loaded.defines == defines;
        if let Some(loaded) = modules().iter().find(is_wanted) {
            return Ok(loaded.module.clone());
        }
        // The lock is not held while compiling, so that one worker does not block another.
        let module = self.load(source.name, source.text, defines)?;
        modules().push(BuiltIn {
            name: source.name,
            defines: defines.to_vec(),
            module: module.clone(),
        });
        Ok(module)
    }
}
