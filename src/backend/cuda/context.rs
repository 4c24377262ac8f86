//! Driver initialisation and errors, and each GPU's primary context.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, DriverError, result};

use crate::ops::{Error, Result};

/// The oldest driver that sightd runs on, and its version of CUDA. Older drivers lack functions, and
/// cudarc panics on a missing one.
const MIN_DRIVER: u32 = 535;
const MIN_CUDA: (i32, i32) = (12, 2);

/// Why there is no GPU to run on.
#[derive(Debug, thiserror::Error)]
pub enum Unavailable {
    /// The only case in which the `auto` back end falls back to the CPU.
    #[error("there is no NVIDIA driver: libcuda.so.1 was not found")]
    NoDriver,
    #[error("{0}")]
    Broken(String),
}

/// Loads the driver, and returns its major and minor version of CUDA.
pub fn driver_version() -> Result<(i32, i32), Unavailable> {
    // SAFETY: this only tries to open the driver's library.
    if !unsafe { sys::is_culib_present() } {
        return Err(if Path::new("/proc/driver/nvidia").exists() {
            Unavailable::Broken(
                "NVIDIA's kernel module is loaded, but libcuda.so.1 was not found; \
                 install the driver's compute libraries"
                    .into(),
            )
        } else {
            Unavailable::NoDriver
        });
    }
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }
        .result()
        .map_err(broken)?;
    let (major, minor) = (version / 1000, version % 1000 / 10);
    if (major, minor) < MIN_CUDA {
        return Err(Unavailable::Broken(format!(
            "the NVIDIA driver, which has CUDA {major}.{minor}, is too old; \
             install {MIN_DRIVER} or later"
        )));
    }
    Ok((major, minor))
}

fn broken(error: DriverError) -> Unavailable {
    Unavailable::Broken(format!(
        "the NVIDIA driver is installed but offers no GPU ({:?}); check `nvidia-smi`, \
         CUDA_VISIBLE_DEVICES and access to /dev/nvidia*",
        error.0
    ))
}

/// Initialises the driver and counts its GPUs. On success there is at least one.
pub fn device_count() -> Result<u32, Unavailable> {
    driver_version()?;
    result::init().map_err(broken)?;
    match result::device::get_count().map_err(broken)? {
        0 => Err(broken(DriverError(CUresult::CUDA_ERROR_NO_DEVICE))),
        count => Ok(count as u32),
    }
}

/// The ordinals of the driver's `count` GPUs, in the order of the PCI bus. The driver's own order
/// puts the fastest GPU first.
pub fn ordinals_by_bus(count: u32) -> Result<Vec<u32>> {
    use sys::CUdevice_attribute as Attribute;
    let address = |ordinal: u32| -> Result<_> {
        let device = result::device::get(ordinal as i32)?;
        // SAFETY: the driver has just given out this device.
        let part = |attribute| unsafe { result::device::get_attribute(device, attribute) };
        Ok((
            part(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
            part(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
            part(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
            ordinal,
        ))
    };
    let mut addresses = (0..count).map(address).collect::<Result<Vec<_>>>()?;
    addresses.sort_unstable();
    Ok(addresses.into_iter().map(|(.., ordinal)| ordinal).collect())
}

impl From<DriverError> for Error {
    /// Any call can return the error of earlier asynchronous work, so every driver error is fatal.
    fn from(error: DriverError) -> Self {
        Self::Fatal(format!("CUDA failed with {:?}", error.0))
    }
}

/// Running out of memory is the one failure that leaves the context usable.
pub(super) fn allocation_error(bytes: usize) -> impl Fn(DriverError) -> Error {
    move |error| match error.0 {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => Error::OutOfMemory { bytes },
        _ => error.into(),
    }
}

/// A GPU's primary context, which decoders and ONNX Runtime share.
#[derive(Clone)]
pub(super) struct Context {
    pub(super) primary: Arc<CudaContext>,
    pub(super) memory_usage: Arc<MemoryUsage>,
}

/// The bytes that sightd has allocated, without those of decoders and ONNX Runtime.
#[derive(Default)]
pub struct MemoryUsage {
    pub device: AtomicUsize,
    pub pinned: AtomicUsize,
}

impl Context {
    /// Makes the context current on this thread, as every driver call needs.
    pub(super) fn bind(&self) -> Result<()> {
        // SAFETY: the context lives as long as `self`.
        Ok(unsafe { result::ctx::set_current(self.primary.cu_ctx()) }?)
    }

    /// Runs a destructor's driver call. That can only fail after a device fault, which a queue
    /// reports, so the error is just logged.
    pub(super) fn release(&self, call: impl FnOnce() -> Result<(), DriverError>) {
        if let Err(error) = self.bind().and_then(|()| Ok(call()?)) {
            tracing::debug!(%error, "a CUDA resource could not be released");
        }
    }
}
