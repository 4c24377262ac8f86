use bytemuck::NoUninit;

use super::Cuda;
use crate::ops::Result;
use crate::ops::tensor::{CudaStream, Tensor, TensorInterop};

/// One picture's part of a tensor. It mirrors kernels/tensor.cuh.
#[derive(Clone, Copy, NoUninit)]
#[repr(C)]
pub(super) struct Values {
    address: u64,
    scalar: u32,
    unused: u32,
}

impl Tensor<Cuda> {
    pub(super) fn values(&self, slot: usize) -> Values {
        Values {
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
        self.marks.while_compiling(compile)
    }
}
