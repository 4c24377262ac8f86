//! Chooses an execution provider of ONNX Runtime, and sets a session up for it.

use anyhow::{Context, Result, bail, ensure};
use ort::ep::{self, ArenaExtendStrategy, ExecutionProvider};
use ort::logging::LogLevel;
use ort::session::Session;
use ort::session::builder::{AutoDevicePolicy, SessionBuilder};
use serde::{Deserialize, Serialize};

use super::{library, tensorrt};
use crate::model::network::{InputSpec, SessionSource};
use crate::ops::tensor::CudaStream;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Provider {
    Cpu,
    Cuda,
    Tensorrt,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Tensorrt => "tensorrt",
        }
    }

    /// The provider that was asked for, or else the back end's own: CUDA or the CPU.
    pub fn choose(asked: Option<Self>, has_gpu: bool) -> Result<Self> {
        library::environment()?;
        match asked {
            Some(Self::Cpu) => return Ok(Self::Cpu),
            None if !has_gpu => return Ok(Self::Cpu),
            Some(asked) if !has_gpu => {
                bail!("the {} provider needs the CUDA back end", asked.name())
            }
            _ => {}
        }
        ensure!(
            ep::CUDA::is_available()?,
            "this ONNX Runtime has no CUDA provider; run sightd-install-libraries on this machine \
             to get one, or set provider = \"cpu\""
        );
        library::preload_cuda();
        if asked == Some(Self::Tensorrt) {
            tensorrt::load()?;
        }
        Ok(asked.unwrap_or(Self::Cuda))
    }
}

/// How the CUDA provider keeps the tensors between convolutions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Layout {
    ChannelsFirst,
    /// NHWC, with each bias fused into its convolution. That is much faster in FP16 and slower in FP32,
    /// and cuDNN takes seconds to compile the fused kernels.
    ChannelsLast,
}

/// A session for inputs of fixed shapes, which lets ONNX Runtime constant-fold shape computations.
pub fn builder(inputs: &[InputSpec]) -> Result<SessionBuilder> {
    let configure = |builder: SessionBuilder| -> ort::Result<SessionBuilder> {
        let mut builder = builder
            .with_log_level(LogLevel::Warning)?
            .with_auto_device(AutoDevicePolicy::PreferCPU)?
            // Spinning threads would take the cores that flow and decoders need.
            .with_intra_op_spinning(false)?;
        for (name, len) in inputs.iter().flat_map(|input| &input.dimension_overrides) {
            builder = builder.with_dimension_override(name, *len as i64)?;
        }
        Ok(builder)
    };
    Ok(configure(Session::builder(&library::environment()?)?)?)
}

pub fn commit(mut builder: SessionBuilder, source: SessionSource) -> Result<Session> {
    const EXTERNAL_DATA_FOLDER: &str = "session.model_external_initializers_file_folder_path";
    let session = match source {
        SessionSource::File(path) => builder.commit_from_file(path),
        SessionSource::Memory { model, folder } => builder
            .with_config_entry(EXTERNAL_DATA_FOLDER, folder.to_string_lossy())
            .map_err(ort::Error::<()>::from)?
            .commit_from_memory(&model),
    };
    session.context("ONNX Runtime refuses it")
}

pub fn on_cpu(builder: SessionBuilder) -> ort::Result<SessionBuilder> {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Ok(builder.with_intra_threads(cores)?)
}

/// Has the session queue its work on `stream`, through TensorRT first if that is given.
///
/// # Safety
/// The CUDA stream must outlive every run of the session.
pub unsafe fn on_gpu(
    builder: SessionBuilder,
    stream: CudaStream,
    tensorrt: Option<ep::TensorRT>,
    layout: Layout,
) -> Result<SessionBuilder> {
    let (device, handle) = (stream.ordinal as i32, stream.handle as *mut ());
    let cuda = ep::CUDA::default()
        .with_device_id(device)
        .with_prefer_nhwc(layout == Layout::ChannelsLast)
        .with_fuse_conv_bias(layout == Layout::ChannelsLast)
        // The shapes never change, so the arena needs no room to grow.
        .with_arena_extend_strategy(ArenaExtendStrategy::SameAsRequested);
    // SAFETY: the caller vouches for the CUDA stream.
    let providers = unsafe {
        let tensorrt = tensorrt.map(|tensorrt| {
            tensorrt
                .with_device_id(device)
                .with_compute_stream(handle)
                .build()
        });
        tensorrt
            .into_iter()
            .chain([cuda.with_compute_stream(handle).build()])
    };
    let providers: Vec<_> = providers
        .map(|provider| provider.error_on_failure())
        .collect();
    let builder = builder
        .with_intra_threads(1)
        .map_err(ort::Error::<()>::from)?;
    let builder = builder.with_execution_providers(providers);
    builder.map_err(ort::Error::<()>::from).context(
        "the GPU provider cannot be loaded (it needs CUDA and cuDNN 9, which \
         sightd-install-libraries installs; provider = \"cpu\" does without)",
    )
}
