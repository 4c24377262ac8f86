//! Loads ONNX Runtime, and the NVIDIA libraries that its providers link to.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};

use anyhow::{Context, Result, anyhow};
use ort::environment::Environment;
use ort::ep;
use ort::logging::LogLevel;

use crate::libraries;
use crate::sync::lock;

const RUNTIME: &str = "libonnxruntime.so";
/// The start of each name, for CUDA 12 and 13 alike. A library comes after those that it links to.
/// NVRTC, which cuDNN needs too, is loaded when a GPU is opened.
const CUDA_LIBRARIES: [&str; 6] = [
    "libcudart.so.",
    "libnvJitLink.so.",
    "libcublasLt.so.",
    "libcublas.so.",
    "libcurand.so.",
    "libcufft.so.",
];

fn path() -> PathBuf {
    let named = std::env::var_os("ORT_DYLIB_PATH").filter(|path| !path.is_empty());
    let found = || libraries::find(RUNTIME).unwrap_or_else(|| RUNTIME.into());
    named.map_or_else(found, PathBuf::from)
}

/// The process's one environment. A failure is not kept, so a reload finds a library installed since.
pub fn environment() -> Result<Environment> {
    static LOADED: Mutex<Option<Environment>> = Mutex::new(None);
    let mut loaded = lock(&LOADED);
    if let Some(environment) = &*loaded {
        return Ok(environment.clone());
    }
    let builder = ort::init_from(path()).map_err(|error| {
        anyhow!("ONNX Runtime cannot be loaded ({error}); run sightd-install-libraries, or set ORT_DYLIB_PATH to a {RUNTIME}")
    })?;
    let builder = builder
        .with_name("sightd")
        .with_telemetry(false)
        .with_logger(Arc::new(log));
    let environment = builder.build().context("ONNX Runtime cannot start")?;
    environment.set_log_level(LogLevel::Warning);
    Ok(loaded.insert(environment).clone())
}

/// Loads ONNX Runtime, and returns where it is.
pub fn check() -> Result<PathBuf> {
    environment()?;
    let path = path();
    // A bare name was found by the dynamic loader.
    let loaded = path.to_str().and_then(libraries::loaded);
    Ok(loaded.unwrap_or(path))
}

/// The providers have no search path of their own, but take libraries that are already loaded.
/// What is missing here is left to the system's loader, and then named by the provider's error.
pub fn preload_cuda() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let names = CUDA_LIBRARIES.iter().chain(ep::cuda::CUDNN_DYLIBS);
        for path in names.filter_map(|name| libraries::find(name)) {
            if let Err(error) = ort::util::preload_dylib(&path) {
                tracing::debug!(?path, %error, "not preloaded");
            }
        }
    });
}

/// ONNX Runtime's failures come back as errors too, and its warnings are about how files were
/// exported. TensorRT gives the cause of a failure only in the log.
fn log(level: LogLevel, _category: &str, _id: &str, location: &str, message: &str) {
    let is_tensorrt = location.contains("tensorrt");
    match level {
        LogLevel::Error | LogLevel::Fatal if is_tensorrt => tracing::error!("TensorRT: {message}"),
        LogLevel::Warning if is_tensorrt => tracing::warn!("TensorRT: {message}"),
        _ => tracing::debug!(?level, "ONNX Runtime: {message}"),
    }
}
