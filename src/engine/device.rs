//! Choosing a back end, and how its lanes are best run.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::backend::BackendChoice;
use crate::backend::cpu::Cpu;
use crate::backend::cuda::{self, Cuda, Priority};
use crate::ops::{self, Backend};

#[derive(Clone)]
pub enum Device {
    Cpu,
    Cuda(cuda::Device),
}

impl Device {
    /// A driver that is there but broken is an error even for `Auto`: a service that quietly ran on
    /// the CPU would look healthy while it dropped most of its frames.
    pub fn choose(choice: BackendChoice, cache: Option<&Path>) -> Result<Self> {
        if choice.gpu_count().context("cannot use CUDA")? > 0 {
            return cuda::Device::open(0, cache)
                .map(Self::Cuda)
                .context("cannot use CUDA");
        }
        if choice == BackendChoice::Auto {
            tracing::warn!("there is no NVIDIA driver, so sightd runs on the CPU");
        }
        Ok(Self::Cpu)
    }

    pub fn backend(&self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda(_) => "cuda",
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda(gpu) => gpu.name(),
        }
    }
}

/// What the lanes need of a device.
pub(super) trait Hardware: Send + Sync + 'static {
    type Queue: Backend;

    /// The most frames in a batch.
    const BATCH: usize;
    const BATCHES_IN_FLIGHT: usize;
    /// How long after one batch of frames the next gathers, unless it is full sooner.
    const GATHER_FRAMES: Duration;
    /// The same for a detector's pictures.
    const GATHER_PICTURES: Duration;
    /// How many threads a lane's operators may use; 0 is one for each core.
    const THREADS: usize;
    /// Of the detector lane's threads.
    const NICENESS: i32;

    fn queue(&self, priority: Priority) -> ops::Result<Self::Queue>;
}

pub(super) struct Host;

impl Hardware for Host {
    type Queue = Cpu;

    // The CPU gains nothing from batches. It gathers only so that a stream which has just been
    // served can queue again, and be chosen by its priority.
    const BATCH: usize = 1;
    const BATCHES_IN_FLIGHT: usize = 1;
    const GATHER_FRAMES: Duration = Duration::from_micros(500);
    const GATHER_PICTURES: Duration = Duration::ZERO;
    const THREADS: usize = 0;
    const NICENESS: i32 = 4;

    fn queue(&self, _priority: Priority) -> ops::Result<Cpu> {
        Ok(Cpu::default())
    }
}

impl Hardware for cuda::Device {
    type Queue = Cuda;

    const BATCH: usize = 32;
    const BATCHES_IN_FLIGHT: usize = 2;
    const GATHER_FRAMES: Duration = Duration::from_millis(3);
    const GATHER_PICTURES: Duration = Duration::from_millis(15);
    const THREADS: usize = 1;
    const NICENESS: i32 = 0;

    fn queue(&self, priority: Priority) -> ops::Result<Cuda> {
        cuda::Device::queue(self, priority)
    }
}
