//! Which back end to run on.

use serde::{Deserialize, Serialize};

use super::cuda::{Unavailable, device_count};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum BackendChoice {
    /// The GPU, or the CPU where there is no NVIDIA driver at all
    #[default]
    Auto,
    Cuda,
    Cpu,
}

impl BackendChoice {
    /// The number of GPUs to run on; 0 means the CPU. A driver that is installed but broken is an
    /// error.
    pub fn gpu_count(self) -> Result<u32, Unavailable> {
        if self == Self::Cpu {
            return Ok(0);
        }
        match device_count() {
            Err(Unavailable::NoDriver) if self == Self::Auto => Ok(0),
            count => count,
        }
    }
}
