//! Shares sightd's CUDA context with GStreamer, and takes frames out of its CUDA memory.
//!
//! Left alone, nvcodec makes a context for each pipeline: hundreds of megabytes a camera, whose
//! addresses our kernels could not use. `libgstcuda` has no stable bindings and need not be
//! installed, so its few functions are looked up at run time.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::{Arc, LazyLock, Mutex};

use gstreamer::glib::{ffi::gboolean, translate::from_glib_full};
use gstreamer::{self as gst, ffi};
use libloading::Library;

use crate::frame::{FrameMemory, GpuTarget, HostAllocator, Location};
use crate::source::DisconnectReason;
use crate::sync::lock;

pub(super) const CAPS_FEATURE: &str = "memory:CUDAMemory";
/// `GST_MAP_CUDA`: map to the device address, and download nothing.
const MAP_CUDA: ffi::GstMapFlags = ffi::GST_MAP_FLAG_LAST << 1;

struct Api {
    wrap_context: unsafe extern "C" fn(*mut c_void, c_int) -> *mut ffi::GstObject,
    new_context: unsafe extern "C" fn(*mut ffi::GstObject) -> *mut ffi::GstContext,
    is_cuda_memory: unsafe extern "C" fn(*mut ffi::GstMemory) -> gboolean,
    /// From 1.24 on, a decoder may hand over memory that it is still writing. Before, it waited.
    sync_memory: Option<unsafe extern "C" fn(*mut ffi::GstMemory)>,
    _library: Library,
}

/// The start of `GstCudaMemory`, which is the same from 1.22 on.
#[repr(C)]
struct CudaMemory {
    memory: ffi::GstMemory,
    context: *mut ffi::GstObject,
}

static API: LazyLock<Result<Api, String>> = LazyLock::new(|| {
    load()
        .map_err(|error| format!("GStreamer's CUDA library (1.22 or later) did not load: {error}"))
});

/// GStreamer's wrapper of each `CUcontext`. A wrapper does not own its context.
static WRAPPERS: Mutex<BTreeMap<usize, (gst::Object, gst::Context)>> = Mutex::new(BTreeMap::new());

fn load() -> anyhow::Result<Api> {
    // SAFETY: the library has no initialiser with conditions, each type is that of the function in
    // gst/cuda/*.h of 1.22 to 1.26, and `Api` keeps the library loaded for its pointers.
    unsafe {
        let library = Library::new("libgstcuda-1.0.so.0")?;
        let load_driver: unsafe extern "C" fn() -> gboolean =
            *library.get("gst_cuda_load_library")?;
        anyhow::ensure!(load_driver() != 0, "it found no CUDA driver");
        Ok(Api {
            wrap_context: *library.get("gst_cuda_context_new_wrapped")?,
            new_context: *library.get("gst_context_new_cuda_context")?,
            is_cuda_memory: *library.get("gst_is_cuda_memory")?,
            sync_memory: library
                .get("gst_cuda_memory_sync")
                .ok()
                .map(|symbol| *symbol),
            _library: library,
        })
    }
}

pub(super) fn check() -> Result<(), String> {
    API.as_ref()?;
    Ok(())
}

/// What to set on a pipeline so that its CUDA elements work in `target`'s context.
pub(super) fn shared_context(target: &GpuTarget) -> Result<gst::Context, String> {
    let api = API.as_ref()?;
    let mut wrappers = lock(&WRAPPERS);
    if let Some((_, context)) = wrappers.get(&target.context) {
        return Ok(context.clone());
    }
    // SAFETY: `target` keeps its context alive, and a `CUdevice` is the device's ordinal. Both
    // calls return a reference of ours, and the second is given the first's non-null result.
    let (wrapper, context): (gst::Object, gst::Context) = unsafe {
        let wrapper = (api.wrap_context)(target.context as *mut c_void, target.ordinal as c_int);
        if wrapper.is_null() {
            return Err("GStreamer could not use sightd's CUDA context".into());
        }
        let context = (api.new_context)(wrapper);
        (from_glib_full(wrapper), from_glib_full(context))
    };
    wrappers.insert(target.context, (wrapper, context.clone()));
    Ok(context)
}

/// A decoder's surface. While the buffer is held, its pool does not hand it out again.
struct Surface {
    address: u64,
    len: usize,
    _buffer: gst::Buffer,
    _context: Arc<dyn HostAllocator>,
}

impl FrameMemory for Surface {
    fn location(&self) -> Location<'_> {
        Location::Device {
            address: self.address,
            len: self.len,
        }
    }
}

/// The device memory of `buffer`, once the decoder has finished writing it.
pub(super) fn map(
    buffer: &gst::Buffer,
    target: &GpuTarget,
) -> Result<Arc<dyn FrameMemory>, DisconnectReason> {
    let refused = |why: &str| DisconnectReason::Decoding(format!("NVDEC's picture {why}"));
    let api = API
        .as_ref()
        .map_err(|why| DisconnectReason::Host(why.clone()))?;
    if buffer.n_memory() != 1 {
        return Err(refused("is in several pieces"));
    }
    let memory = buffer.peek_memory(0).as_mut_ptr();
    let ours = lock(&WRAPPERS)
        .get(&target.context)
        .map(|(wrapper, _)| gst::prelude::ObjectType::as_ptr(wrapper));
    let mut mapping = MaybeUninit::uninit();
    // SAFETY: `buffer` keeps `memory` alive, which is read as CUDA memory only once known to be
    // that. `mapping` is read only after a map that succeeded. The device address outlives the
    // mapping, since it is the allocation itself.
    let (address, len) = unsafe {
        if (api.is_cuda_memory)(memory) == 0 || Some((*memory.cast::<CudaMemory>()).context) != ours
        {
            return Err(refused("is not in sightd's CUDA context"));
        }
        if ffi::gst_memory_map(memory, mapping.as_mut_ptr(), ffi::GST_MAP_READ | MAP_CUDA) == 0 {
            return Err(refused("cannot be mapped"));
        }
        if let Some(sync) = api.sync_memory {
            sync(memory);
        }
        let mapping = mapping.assume_init_mut();
        let found = (mapping.data as u64, mapping.size);
        ffi::gst_memory_unmap(memory, mapping);
        found
    };
    Ok(Arc::new(Surface {
        address,
        len,
        _buffer: buffer.clone(),
        _context: target.pinned.clone(),
    }))
}
