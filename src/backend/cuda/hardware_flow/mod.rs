//! Sessions of the NVIDIA Optical Flow Accelerator. It works only on its own buffers, so images are
//! copied in and vectors are copied out, in order on the CUDA stream.

mod api;

use std::ffi::CStr;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUmemorytype, CUstream};

use super::{Cuda, Device};
use crate::geometry::Size;
use crate::ops::flow_field::FlowVector;
use crate::ops::hardware_flow::{Grid, HardwareFlow, Job, Preset};
use crate::ops::{Element, Error, Image, Result, require, require_same_size};
use api::{Api, BufferKind, Capability, Status};

pub struct Session {
    api: &'static Api,
    device: Device,
    handle: api::Handle,
    size: Size,
    grid: Grid,
    /// The input buffers for `before` and `after`, then the output buffer.
    buffers: Vec<(api::BufferHandle, Rows)>,
    /// The CUDA stream that the engine waits for and signals.
    stream: CUstream,
}

// SAFETY: the interface lets any thread use a handle, one at a time, while its context is current.
unsafe impl Send for Session {}

/// Pitched device memory.
#[derive(Clone, Copy)]
struct Rows {
    address: u64,
    pitch: usize,
}

impl Rows {
    fn of<T: Element>(image: &Image<Cuda, T>) -> Self {
        Self {
            address: image.buffer().address(),
            pitch: image.pitch() * size_of::<T>(),
        }
    }
}

impl HardwareFlow for Cuda {
    type FlowSession = Session;

    fn open_flow_session(&mut self, size: Size, grid: Grid, preset: Preset) -> Result<Session> {
        let mut session = Session::create(self.device(), size, grid)?;
        session.check_capabilities()?;
        let level = match preset {
            Preset::Slow => 5,
            Preset::Medium => 10,
            Preset::Fast => 20,
        };
        let Size { width, height } = size;
        let init = api::Init {
            width,
            height,
            grid: grid as u32,
            mode: api::MODE_FLOW,
            level,
            ..Default::default()
        };
        // SAFETY: the handle is live, and the struct is that of the interface's version.
        session.check(unsafe { (session.api.init)(session.handle, &init) })?;
        session.add_buffer(size, BufferKind::GREY_INPUT)?;
        session.add_buffer(size, BufferKind::GREY_INPUT)?;
        session.add_buffer(size.div_ceil(grid as u32), BufferKind::SHORT2_OUTPUT)?;
        Ok(session)
    }

    fn hardware_flow<'a>(&mut self, jobs: impl IntoIterator<Item = Job<'a, Self>>) -> Result<()> {
        for job in jobs {
            let Job {
                session,
                before,
                after,
                field,
            } = job;
            let (size, cells) = (session.size, session.size.div_ceil(session.grid as u32));
            require_same_size(before.size(), after.size())?;
            require_same_size(before.size(), size)?;
            require(field.shift == session.grid.shift(), || {
                "the field is of another grid".into()
            })?;
            require_same_size(field.vectors.size(), cells)?;
            let stream = self.stream()?;
            // SAFETY: each copy is between an image and a buffer of the same size and type.
            unsafe {
                copy::<u8>(Rows::of(before), session.buffers[0].1, size, stream)?;
                copy::<u8>(Rows::of(after), session.buffers[1].1, size, stream)?;
                session.execute(stream)?;
                copy::<FlowVector>(
                    session.buffers[2].1,
                    Rows::of(&field.vectors),
                    cells,
                    stream,
                )?;
            }
        }
        Ok(())
    }
}

impl Session {
    fn create(device: &Device, size: Size, grid: Grid) -> Result<Self> {
        let (api, mut handle) = (Api::get()?, null_mut());
        device.context().bind()?;
        // SAFETY: the context is live, and the session keeps it so.
        let status = unsafe { (api.create)(device.context().primary.cu_ctx(), &mut handle) };
        require(status == api::SUCCESS, || {
            failure(device, status, "it could not be opened")
        })?;
        Ok(Self {
            api,
            device: device.clone(),
            handle,
            size,
            grid,
            buffers: Vec::new(),
            stream: null_mut(),
        })
    }

    fn check_capabilities(&self) -> Result<()> {
        let (name, grid, size) = (self.device.name(), self.grid as u32, self.size);
        let grids = self.capability(Capability::Grids)?;
        require(grids.contains(&grid), || {
            format!("the flow engine of {name} has no grid {grid}, only {grids:?}")
        })?;

        let limit = |which| Ok::<_, Error>(self.capability(which)?.first().copied().unwrap_or(0));
        let min = Size::new(limit(Capability::MinWidth)?, limit(Capability::MinHeight)?);
        let max = Size::new(limit(Capability::MaxWidth)?, limit(Capability::MaxHeight)?);
        require(size.max(min) == size && size.max(max) == max, || {
            format!("the flow engine of {name} takes pictures from {min} to {max}, not {size}")
        })
    }

    fn capability(&self, which: Capability) -> Result<Vec<u32>> {
        let mut count = 0;
        // SAFETY: with no room for values, the call only counts them.
        self.check(unsafe { (self.api.capability)(self.handle, which, null_mut(), &mut count) })?;
        let mut values = vec![0; count as usize];
        // SAFETY: there is room for that many.
        self.check(unsafe {
            (self.api.capability)(self.handle, which, values.as_mut_ptr(), &mut count)
        })?;
        Ok(values)
    }

    fn add_buffer(&mut self, Size { width, height }: Size, kind: BufferKind) -> Result<()> {
        let descriptor = api::Descriptor {
            width,
            height,
            kind,
        };
        let mut buffer = null_mut();
        let mut strides = api::Strides::default();
        // SAFETY: the handle is initialised, and the buffer is used only once it has been made.
        unsafe {
            self.check((self.api.create_buffer)(
                self.handle,
                &descriptor,
                api::BUFFER_IS_POINTER,
                &mut buffer,
            ))?;
            let status = (self.api.buffer_strides)(buffer, &mut strides);
            let rows = Rows {
                address: (self.api.buffer_address)(buffer),
                pitch: strides.pitch as usize,
            };
            self.buffers.push((buffer, rows));
            self.check(status)
        }
    }

    fn execute(&mut self, stream: CUstream) -> Result<()> {
        if self.stream != stream {
            // SAFETY: the handle and the CUDA stream are live.
            self.check(unsafe { (self.api.set_streams)(self.handle, stream, stream) })?;
            self.stream = stream;
        }
        let [from, to, flow] = [0, 1, 2].map(|index| self.buffers[index].0);
        let inputs = api::Inputs {
            from,
            to,
            hints: 0,
            disable_temporal_hints: 1,
            unused: [0; _],
        };
        let mut outputs = api::Outputs {
            flow,
            unused: [0; _],
        };
        // SAFETY: the buffers are this handle's own.
        self.check(unsafe { (self.api.execute)(self.handle, &inputs, &mut outputs) })
    }

    fn check(&self, status: Status) -> Result<()> {
        require(status == api::SUCCESS, || {
            let mut text = [0u8; 256];
            let mut len = text.len() as u32 - 1;
            // SAFETY: the handle is live, and `len` is within the text.
            unsafe { (self.api.last_error)(self.handle, text.as_mut_ptr().cast(), &mut len) };
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
            failure(&self.device, status, &text.to_string_lossy())
        })
    }
}

fn failure(device: &Device, status: Status, detail: &str) -> String {
    let name = device.name();
    if api::NO_ENGINE.contains(&status) {
        format!("{name} has no optical flow engine; use the engine \"kernels\"")
    } else {
        format!("the flow engine of {name} failed with status {status}: {detail}")
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.device.context().release(|| {
            // SAFETY: nothing uses these again, and freeing device memory waits for queued work.
            unsafe {
                for &(buffer, _) in &self.buffers {
                    (self.api.destroy_buffer)(buffer);
                }
                (self.api.destroy)(self.handle);
            }
            Ok(())
        });
    }
}

/// # Safety
/// Both must hold `size` values of `T`.
unsafe fn copy<T>(from: Rows, to: Rows, size: Size, stream: CUstream) -> Result<()> {
    let copy = sys::CUDA_MEMCPY2D {
        srcMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        srcDevice: from.address,
        srcPitch: from.pitch,
        srcXInBytes: 0,
        srcY: 0,
        srcHost: std::ptr::null(),
        srcArray: null_mut(),
        dstMemoryType: CUmemorytype::CU_MEMORYTYPE_DEVICE,
        dstDevice: to.address,
        dstPitch: to.pitch,
        dstXInBytes: 0,
        dstY: 0,
        dstHost: null_mut(),
        dstArray: null_mut(),
        WidthInBytes: size.width as usize * size_of::<T>(),
        Height: size.height as usize,
    };
    // SAFETY: the caller guarantees that both regions are valid.
    Ok(unsafe { sys::cuMemcpy2DAsync_v2(&copy, stream) }.result()?)
}
