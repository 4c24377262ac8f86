//! Chooses a back end and its devices, and holds each back end's batching parameters.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use crate::backend::BackendChoice;
use crate::backend::cpu::Cpu;
use crate::backend::cuda::{self, Cuda, Priority};
use crate::frame::GpuTarget;
use crate::ops::{self, Backend};

/// Which of a machine's GPUs to use. They are numbered in the order of the PCI bus, as by
/// `nvidia-smi`.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Gpus {
    /// Each that can be used.
    #[default]
    All,
    /// The first that can be used.
    Any,
    /// Each of these, of which there is at least one.
    Listed(Vec<u32>),
}

impl Gpus {
    /// For work that needs only one GPU.
    pub fn first_only(&self) -> Self {
        match self {
            Self::All | Self::Any => Self::Any,
            Self::Listed(numbers) => Self::Listed(numbers.iter().copied().take(1).collect()),
        }
    }
}

#[derive(Clone)]
pub enum Device {
    Cpu,
    Cuda { number: u32, gpu: cuda::Device },
}

impl Device {
    pub fn choose(choice: BackendChoice, cache: Option<&Path>) -> Result<Self> {
        Ok(Self::choose_among(choice, &Gpus::Any, cache)?.swap_remove(0))
    }

    /// Returns at least one. A driver that is there but broken is an error even for `Auto`: a service
    /// that quietly ran on the CPU would look healthy while it dropped most of its frames.
    pub(super) fn choose_among(
        choice: BackendChoice,
        gpus: &Gpus,
        cache: Option<&Path>,
    ) -> Result<Vec<Self>> {
        let count = choice.gpu_count().context("cannot use CUDA")?;
        if count > 0 {
            return open_gpus(count, gpus, cache).context("cannot use CUDA");
        }
        if choice == BackendChoice::Auto {
            tracing::warn!("there is no NVIDIA driver, so sightd runs on the CPU");
        }
        Ok(vec![Self::Cpu])
    }

    pub fn backend(&self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda { .. } => "cuda",
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda { gpu, .. } => gpu.name(),
        }
    }

    /// The GPU's number in a config.
    pub fn number(&self) -> Option<u32> {
        match self {
            Self::Cpu => None,
            Self::Cuda { number, .. } => Some(*number),
        }
    }

    /// Where decoders should put frames.
    pub fn target(&self) -> Option<GpuTarget> {
        match self {
            Self::Cpu => None,
            Self::Cuda { gpu, .. } => Some(gpu.target()),
        }
    }
}

fn open_gpus(count: u32, gpus: &Gpus, cache: Option<&Path>) -> Result<Vec<Device>> {
    let ordinals = cuda::ordinals_by_bus(count)?;
    let open = |number: u32| -> Result<Device> {
        let ordinal = ordinals.get(number as usize).with_context(|| {
            format!("there is no GPU {number}: the driver has {count}, numbered from 0")
        })?;
        let gpu = cuda::Device::open(*ordinal, cache).with_context(|| format!("GPU {number}"))?;
        Ok(Device::Cuda { number, gpu })
    };
    if let Gpus::Listed(numbers) = gpus {
        return numbers.iter().copied().map(open).collect();
    }
    // An old GPU that drives a screen, or one that another program has filled, is no reason to stop.
    let (mut devices, mut errors) = (Vec::new(), Vec::new());
    for number in 0..count {
        match open(number) {
            Ok(device) if *gpus == Gpus::Any => return Ok(vec![device]),
            Ok(device) => devices.push(device),
            Err(error) => errors.push(error),
        }
    }
    if devices.is_empty() {
        return Err(errors.swap_remove(0));
    }
    for error in errors {
        tracing::warn!("going on without {error:#}");
    }
    Ok(devices)
}

/// What the workers need of a device.
pub(super) trait Hardware: Send + Sync + 'static {
    type CommandQueue: Backend;

    /// The most frames in a batch.
    const MAX_BATCH: usize;
    const BATCHES_IN_FLIGHT: usize;
    /// How long after one batch of frames the next gathers, unless it is full sooner.
    const FRAME_GATHER_TIMEOUT: Duration;
    /// How long after one batch of a model began the next gathers, unless it is full sooner.
    const DETECTOR_GATHER_TIMEOUT: Duration;
    /// The same for a model that runs on views, whose answers are less urgent.
    const VIEW_GATHER_TIMEOUT: Duration;
    /// How many threads a worker's operators may use; 0 is one for each core.
    const THREADS: usize;
    /// The niceness of the inference and snapshot workers.
    const NICENESS: i32;

    fn queue(&self, priority: Priority) -> ops::Result<Self::CommandQueue>;
}

pub(super) struct Host;

impl Hardware for Host {
    type CommandQueue = Cpu;

    // The CPU gains nothing from batches. It gathers only so that a stream which has just been
    // served can queue again, and be chosen by its priority.
    const MAX_BATCH: usize = 1;
    const BATCHES_IN_FLIGHT: usize = 1;
    const FRAME_GATHER_TIMEOUT: Duration = Duration::from_micros(500);
    const DETECTOR_GATHER_TIMEOUT: Duration = Duration::ZERO;
    const VIEW_GATHER_TIMEOUT: Duration = Duration::ZERO;
    const THREADS: usize = 0;
    const NICENESS: i32 = 4;

    fn queue(&self, _priority: Priority) -> ops::Result<Cpu> {
        Ok(Cpu::default())
    }
}

impl Hardware for cuda::Device {
    type CommandQueue = Cuda;

    const MAX_BATCH: usize = 32;
    const BATCHES_IN_FLIGHT: usize = 2;
    const FRAME_GATHER_TIMEOUT: Duration = Duration::from_millis(3);
    const DETECTOR_GATHER_TIMEOUT: Duration = Duration::from_millis(15);
    const VIEW_GATHER_TIMEOUT: Duration = Duration::from_millis(100);
    const THREADS: usize = 1;
    const NICENESS: i32 = 0;

    fn queue(&self, priority: Priority) -> ops::Result<Cuda> {
        cuda::Device::queue(self, priority)
    }
}
