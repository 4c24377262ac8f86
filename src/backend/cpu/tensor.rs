//! Shares tensors in host memory with ONNX Runtime.

use super::Cpu;
use crate::ops::Result;
use crate::ops::tensor::{CudaStream, Tensor, TensorInterop};

impl TensorInterop for Cpu {
    fn cuda_stream(&self) -> Result<Option<CudaStream>> {
        Ok(None)
    }

    fn tensor_ptr(tensor: &mut Tensor<Self>) -> *mut u8 {
        tensor.bytes.memory.as_mut_ptr().cast()
    }

    fn while_compiling<T>(&self, compile: impl FnOnce() -> T) -> T {
        self.stopwatch.while_compiling(compile)
    }
}
