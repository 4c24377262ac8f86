//! Bindings to version 2.0 of NVIDIA's Optical Flow API (NVOF), which later drivers also support.
//! The library is loaded on first use.

use std::ffi::{c_char, c_void};
use std::sync::OnceLock;

use cudarc::driver::sys::{CUcontext, CUdeviceptr, CUstream};

use crate::ops::{Error, Result};

const LIBRARY: &str = "libnvidia-opticalflow.so.1";
const VERSION: u32 = 0x20;

pub type Handle = *mut c_void;
pub type BufferHandle = *mut c_void;
pub type Status = u32;

pub const SUCCESS: Status = 0;
/// The statuses for optical flow not available, unsupported device, and no such device.
pub const NO_ENGINE: std::ops::RangeInclusive<Status> = 1..=3;

pub const MODE_FLOW: u32 = 1;
pub const BUFFER_IS_POINTER: u32 = 2;

#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Capability {
    Grids = 0,
    MinWidth = 4,
    MinHeight = 5,
    MaxWidth = 6,
    MaxHeight = 7,
}

/// A buffer's usage and format. They are set together, because the engine accepts an output buffer
/// in the input's format and then overruns its rows.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct BufferKind([u32; 2]);

impl BufferKind {
    pub const GREY_INPUT: Self = Self([1, 1]);
    pub const SHORT2_OUTPUT: Self = Self([2, 5]);
}

#[repr(C)]
pub struct Descriptor {
    pub width: u32,
    pub height: u32,
    pub kind: BufferKind,
}

#[derive(Default)]
#[repr(C)]
pub struct Init {
    pub width: u32,
    pub height: u32,
    pub grid: u32,
    pub hint_grid: u32,
    pub mode: u32,
    pub level: u32,
    /// Hints, costs, stereo and regions.
    pub unused: [u64; 3],
}

#[repr(C)]
pub struct Inputs {
    pub from: BufferHandle,
    pub to: BufferHandle,
    pub hints: usize,
    pub disable_temporal_hints: u32,
    pub unused: [u32; 7],
}

#[repr(C)]
pub struct Outputs {
    pub flow: BufferHandle,
    pub unused: [usize; 2],
}

#[derive(Default)]
#[repr(C)]
pub struct Strides {
    /// Bytes from one row of the first plane to the next.
    pub pitch: u32,
    pub unused: [u32; 6],
}

#[repr(C)]
pub struct Api {
    pub create: unsafe extern "C" fn(CUcontext, *mut Handle) -> Status,
    pub init: unsafe extern "C" fn(Handle, *const Init) -> Status,
    pub create_buffer:
        unsafe extern "C" fn(Handle, *const Descriptor, u32, *mut BufferHandle) -> Status,
    buffer_array: usize,
    pub buffer_address: unsafe extern "C" fn(BufferHandle) -> CUdeviceptr,
    pub buffer_strides: unsafe extern "C" fn(BufferHandle, *mut Strides) -> Status,
    pub set_streams: unsafe extern "C" fn(Handle, CUstream, CUstream) -> Status,
    pub execute: unsafe extern "C" fn(Handle, *const Inputs, *mut Outputs) -> Status,
    pub destroy_buffer: unsafe extern "C" fn(BufferHandle) -> Status,
    pub destroy: unsafe extern "C" fn(Handle) -> Status,
    pub last_error: unsafe extern "C" fn(Handle, *mut c_char, *mut u32) -> Status,
    pub capability: unsafe extern "C" fn(Handle, Capability, *mut u32, *mut u32) -> Status,
}

const _: () =
    assert!(size_of::<Api>() == 96 && size_of::<Init>() == 48 && size_of::<Inputs>() == 56);

impl Api {
    pub fn get() -> Result<&'static Self> {
        static API: OnceLock<Result<Api, String>> = OnceLock::new();
        API.get_or_init(Self::load).as_ref().map_err(|cause| {
            Error::Refused(format!(
                "the hardware flow engine needs the driver's {LIBRARY} ({cause}); install it, give a \
                 container the driver capability `video`, or use the engine \"kernels\""
            ))
        })
    }

    fn load() -> Result<Self, String> {
        type Create = unsafe extern "C" fn(u32, *mut Api) -> Status;
        let mut table = std::mem::MaybeUninit::zeroed();
        // SAFETY: NVIDIA's library is sound to load and is never unloaded. The function has this
        // signature, and fills the whole table of the version asked for when it succeeds.
        unsafe {
            let library = libloading::Library::new(LIBRARY).map_err(|_| "it was not found")?;
            let create = *library
                .get::<Create>("NvOFAPICreateInstanceCuda")
                .map_err(|error| error.to_string())?;
            std::mem::forget(library);
            match create(VERSION, table.as_mut_ptr()) {
                SUCCESS => Ok(table.assume_init()),
                status => Err(format!("it refuses interface 2.0 with status {status}")),
            }
        }
    }
}
