//! Tensors as kernels and ONNX Runtime address them.

use bytemuck::NoUninit;

use super::Cuda;
use crate::ops::Result;
use crate::ops::tensor::{CudaStream, Tensor, TensorInterop};

/// One batch item of a tensor. Mirrors `TensorSlot` in kernels/tensor.cuh.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct TensorSlot {
    address: u64,
    scalar: u32,
    unused: u32,
}

impl Tensor<Cuda> {
    pub(super) fn slot_argument(&self, slot: usize) -> TensorSlot {
        TensorSlot {
            address: self.bytes.address() + (slot * self.slot_bytes()) as u64,
            scalar: self.scalar() as u32,
            unused: 0,
        }
    }
}

impl TensorInterop for Cuda {
    fn cuda_stream(&self) -> Result<Option<CudaStream>> {
        Ok(Some(CudaStream {
            ordinal: self.device().ordinal(),
            handle: self.stream()? as usize,
        }))
    }

    fn tensor_ptr(tensor: &mut Tensor<Self>) -> *mut u8 {
        tensor.bytes.address() as *mut u8
    }

    fn while_compiling<T>(&self, compile: impl FnOnce() -> T) -> T {
        self.stage_events.while_compiling(compile)
    }
}
