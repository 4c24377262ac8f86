//! Binds sightd's own tensors to a session, so that nothing is copied or allocated for a run.

use std::ptr::NonNull;

use anyhow::{Context, Result, ensure};
use ort::AsPointer;
use ort::memory::{AllocationDevice, Allocator, AllocatorType, MemoryInfo, MemoryType};
use ort::session::{IoBinding, Session};
use ort::value::{DynTensorValueType, DynValue, TensorElementType};

use crate::model::network::{InputSpec, TrialOutput};
use crate::ops::tensor::{Scalar, Tensor, TensorInterop};

/// The type and shape of an output, which only a run tells for certain.
#[derive(Clone, Debug)]
pub struct OutputSpec {
    pub name: String,
    pub scalar: Scalar,
    /// Without the batch.
    pub shape: Vec<usize>,
}

impl OutputSpec {
    /// `expected` is what the network should be, such as "a detector".
    pub fn of(name: &str, value: &DynValue, batch: usize, expected: &str) -> Result<Self> {
        let kind = value.dtype();
        let scalars = [Scalar::F32, Scalar::F16, Scalar::I64];
        let scalar = scalars
            .into_iter()
            .find(|&scalar| Some(element(scalar)) == kind.tensor_type());
        let shape = kind
            .tensor_shape()
            .and_then(|shape| shape.strip_prefix(&[batch as i64]));
        let (scalar, shape) = scalar.zip(shape).with_context(|| {
            format!("it is not {expected} of a known family, as its output {name:?} is a {kind} for a batch of {batch}")
        })?;
        Ok(Self {
            name: name.into(),
            scalar,
            shape: shape.iter().map(|&len| len as usize).collect(),
        })
    }

    /// Image `item`'s part of `value`, which this spec was made from.
    pub fn item(&self, value: &DynValue, item: usize) -> Result<TrialOutput> {
        let tensor = value.view().downcast::<DynTensorValueType>()?;
        let len: usize = self.shape.iter().product();
        ensure!(
            len > 0,
            "its output {:?} is empty; export it without NMS",
            self.name
        );
        ensure!(
            tensor.memory_info().is_cpu_accessible(),
            "its output is not in host memory"
        );
        let total = tensor.shape().num_elements();
        // SAFETY: the tensor is in host memory, and holds this many values of this type.
        let bytes = unsafe {
            std::slice::from_raw_parts(tensor.data_ptr().cast(), total * self.scalar.bytes())
        };
        Ok(TrialOutput {
            shape: self.shape.clone(),
            values: (0..len)
                .map(|index| self.scalar.load(bytes, item * len + index))
                .collect(),
        })
    }
}

/// The inputs and outputs of a network, in one back end's memory.
pub struct Tensors<Q: TensorInterop> {
    pub inputs: Vec<Tensor<Q>>,
    pub outputs: Vec<Tensor<Q>>,
}

impl<Q: TensorInterop> Tensors<Q> {
    pub fn new(
        queue: &mut Q,
        inputs: &[InputSpec],
        outputs: &[OutputSpec],
    ) -> crate::ops::Result<Self> {
        let mut tensors = Self {
            inputs: Vec::new(),
            outputs: Vec::new(),
        };
        for input in inputs {
            tensors.inputs.push(match input.fill_pattern[..] {
                [0.0] => Tensor::zeroed(queue, input.scalar, &input.shape)?,
                _ => Tensor::filled(queue, input.scalar, &input.shape, &input.fill_pattern)?,
            });
        }
        for output in outputs {
            let shape = [&inputs[0].shape[..1], &output.shape].concat();
            tensors
                .outputs
                .push(Tensor::zeroed(queue, output.scalar, &shape)?);
        }
        Ok(tensors)
    }

    /// # Safety
    /// The tensors must outlive the binding, and must not be borrowed during a run of it.
    pub unsafe fn bind(
        &mut self,
        queue: &Q,
        session: &Session,
        inputs: &[InputSpec],
        outputs: &[OutputSpec],
    ) -> Result<IoBinding> {
        let (device, ordinal) = match queue.cuda_stream()? {
            Some(stream) => (AllocationDevice::CUDA, stream.ordinal as i32),
            None => (AllocationDevice::CPU, 0),
        };
        let memory = MemoryInfo::new(device, ordinal, AllocatorType::Device, MemoryType::Default)?;
        let mut binding = session.create_binding()?;
        for (input, tensor) in inputs.iter().zip(&mut self.inputs) {
            // SAFETY: the caller keeps the tensor for as long as the binding, which holds the value.
            binding.bind_input(&input.name, &unsafe { alias(tensor, &memory) }?)?;
        }
        for (output, tensor) in outputs.iter().zip(&mut self.outputs) {
            // SAFETY: as above.
            binding.bind_output(&output.name, unsafe { alias(tensor, &memory) }?)?;
        }
        Ok(binding)
    }
}

fn element(scalar: Scalar) -> TensorElementType {
    match scalar {
        Scalar::F32 => TensorElementType::Float32,
        Scalar::F16 => TensorElementType::Float16,
        Scalar::I64 => TensorElementType::Int64,
    }
}

/// A value that shares a tensor's memory. ort's own way to make one marks it as borrowed, and
/// `bind_input` then binds a copy, which would never see another image.
///
/// # Safety
/// The tensor must lie in `memory`, and outlive the value.
unsafe fn alias<Q: TensorInterop>(tensor: &mut Tensor<Q>, memory: &MemoryInfo) -> Result<DynValue> {
    let shape: Vec<i64> = tensor.shape().iter().map(|&len| len as i64).collect();
    let (bytes, kind) = (tensor.bytes.capacity(), element(tensor.scalar()).into());
    let (data, mut value) = (Q::tensor_ptr(tensor).cast(), std::ptr::null_mut());
    // SAFETY: the address and the length are the tensor's own, and ONNX Runtime never frees them.
    // The allocator is only kept, as the value did not come from one.
    unsafe {
        let create = ort::api().CreateTensorWithDataAsOrtValue;
        ort::Error::result_from_status(create(
            memory.ptr(),
            data,
            bytes,
            shape.as_ptr(),
            shape.len(),
            kind,
            &mut value,
        ))?;
        let value = NonNull::new(value).context("ONNX Runtime made no tensor")?;
        Ok(DynValue::from_ptr(value, Some(&Allocator::default())))
    }
}
