//! The utilisation of a GPU's decoders, from NVML. It includes every process on that GPU.

use std::cell::LazyCell;

use cudarc::driver::result::device;
use nvml_wrapper::Nvml;
use uuid::Uuid;

pub struct Meter {
    nvml: LazyCell<Option<Nvml>>,
}

impl Default for Meter {
    fn default() -> Self {
        Self {
            nvml: LazyCell::new(|| Nvml::init().ok()),
        }
    }
}

impl Meter {
    /// From 0 to 1. `None` where NVML is missing or does not tell, as on a MIG instance.
    pub fn read(&mut self, ordinal: u32) -> Option<f64> {
        let nvml = self.nvml.as_ref()?;
        // CUDA and NVML number the GPUs differently.
        let uuid = device::get_uuid(device::get(ordinal as i32).ok()?).ok()?;
        let uuid = Uuid::from_bytes(bytemuck::cast(uuid.bytes));
        let gpu = nvml.device_by_uuid(format!("GPU-{uuid}")).ok()?;
        Some(f64::from(gpu.decoder_utilization().ok()?.utilization) / 100.0)
    }
}
