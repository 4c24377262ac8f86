//! A network's input and output tensors, and how a back end shares them with ONNX Runtime.

use super::{Buffer, CommandQueue, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Scalar {
    F32,
    F16,
    I64,
}

impl Scalar {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 => 2,
            Self::I64 => 8,
        }
    }

    fn encode(self, value: f32, bytes: &mut [u8]) {
        match self {
            Self::F32 => bytes.copy_from_slice(&value.to_ne_bytes()),
            Self::F16 => bytes.copy_from_slice(&half::f16::from_f32(value).to_ne_bytes()),
            Self::I64 => bytes.copy_from_slice(&(value as i64).to_ne_bytes()),
        }
    }

    /// Sets the value at `index` among `bytes`.
    #[inline(always)]
    pub(crate) fn store(self, bytes: &mut [u8], index: usize, value: f32) {
        self.encode(value, &mut bytes[index * self.bytes()..][..self.bytes()]);
    }

    /// The value at `index` among `bytes`.
    #[inline(always)]
    pub(crate) fn load(self, bytes: &[u8], index: usize) -> f32 {
        match self {
            Self::F32 => f32::from_ne_bytes(bytes.as_chunks().0[index]),
            Self::F16 => half::f16::from_ne_bytes(bytes.as_chunks().0[index]).to_f32(),
            Self::I64 => i64::from_ne_bytes(bytes.as_chunks().0[index]) as f32,
        }
    }
}

/// A contiguous, row-major tensor. The first axis is the batch.
pub struct Tensor<Q: CommandQueue> {
    pub(crate) bytes: Buffer<Q, u8>,
    scalar: Scalar,
    shape: Vec<usize>,
}

impl<Q: CommandQueue> Tensor<Q> {
    pub fn zeroed(queue: &mut Q, scalar: Scalar, shape: &[usize]) -> Result<Self> {
        let bytes = shape
            .iter()
            .copied()
            .fold(scalar.bytes(), usize::saturating_mul);
        Ok(Self {
            bytes: queue.zeroed(bytes)?,
            scalar,
            shape: shape.to_vec(),
        })
    }

    /// A new tensor, filled by repeating `pattern`.
    pub fn filled(queue: &mut Q, scalar: Scalar, shape: &[usize], pattern: &[f32]) -> Result<Self> {
        let mut tensor = Self::zeroed(queue, scalar, shape)?;
        let mut bytes = vec![0; tensor.bytes.capacity()];
        for (slot, &value) in bytes.chunks_mut(scalar.bytes()).zip(pattern.iter().cycle()) {
            scalar.encode(value, slot);
        }
        queue.write(&mut tensor.bytes, &bytes)?;
        Ok(tensor)
    }

    /// Waits, and returns the values. For `sightd op` and tests.
    pub fn download(&self, queue: &mut Q) -> Result<Vec<f32>> {
        let bytes = queue.download(&self.bytes)?;
        let indices = 0..bytes.len() / self.scalar.bytes();
        Ok(indices
            .map(|index| self.scalar.load(&bytes, index))
            .collect())
    }

    pub fn scalar(&self) -> Scalar {
        self.scalar
    }

    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    pub fn batch(&self) -> usize {
        self.shape.first().copied().unwrap_or(0)
    }

    /// The size of one batch item, in bytes.
    pub(crate) fn slot_bytes(&self) -> usize {
        self.bytes.capacity().checked_div(self.batch()).unwrap_or(0)
    }
}

/// A queue's CUDA stream, as a raw handle for another library.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CudaStream {
    pub ordinal: u32,
    pub handle: usize,
}

/// What ONNX Runtime needs in order to run on a queue's CUDA stream and tensors without copies.
pub trait TensorInterop: CommandQueue {
    /// The CUDA stream, ready for this thread to queue work on; `None` on the CPU back end.
    fn cuda_stream(&self) -> Result<Option<CudaStream>>;

    /// The tensor's address in this back end's memory. It does not change while the tensor lives.
    fn tensor_ptr(tensor: &mut Tensor<Self>) -> *mut u8;

    /// Runs slow set-up, with the batch deadline suspended.
    fn while_compiling<T>(&self, compile: impl FnOnce() -> T) -> T;
}
