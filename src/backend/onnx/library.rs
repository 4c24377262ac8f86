//! Loads ONNX Runtime, and the NVIDIA libraries that its providers link to.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, Once};

use anyhow::{Context, Result, anyhow};
use ort::environment::Environment;
use ort::ep::{self, ExecutionProvider};
use ort::logging::LogLevel;

use crate::libraries;
use crate::sync::lock;

const RUNTIME: &str = "libonnxruntime.so";
/// In the order in which they need each other.
const TENSORRT: [&str; 2] = ["libnvinfer.so.10", "libnvonnxparser.so.10"];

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
    // Its failures come back as errors too, and its warnings are about how files were exported.
    let log = |level, _: &str, _: &str, _: &str, message: &str| {
        tracing::debug!(?level, "ONNX Runtime: {message}")
    };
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
    environment().map(|_| path())
}

/// The providers have no search path of their own, but take libraries that are already loaded.
/// What is missing here is left to the system's loader, and then named by the provider's error.
pub fn preload_cuda() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let names = ep::cuda::CUDA_DYLIBS.iter().chain(ep::cuda::CUDNN_DYLIBS);
        for path in names.filter_map(|name| libraries::find(name)) {
            preload(path);
        }
    });
}

/// Loads TensorRT, and says whether it and its provider are installed.
pub fn preload_tensorrt() -> bool {
    let load = |name: &&str| preload(libraries::find(name).unwrap_or_else(|| name.into()));
    ep::TensorRT::is_available().unwrap_or(false) && TENSORRT.iter().all(load)
}

fn preload(path: PathBuf) -> bool {
    let loaded = ort::util::preload_dylib(&path);
    loaded
        .inspect_err(|error| tracing::debug!(?path, %error, "not preloaded"))
        .is_ok()
}
