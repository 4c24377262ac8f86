//! The TensorRT provider: its libraries, its options and its cache of engines.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use libloading::Library;
use ort::ep::{self, ExecutionProvider};
use sha2::{Digest, Sha256};

use crate::libraries;
use crate::model::network::InputSpec;

const RUNTIME: &str = "libnvinfer.so.10";
const PARSER: &str = "libnvonnxparser.so.10";
/// The major and minor version that the provider from sightd-install-libraries is built against.
const MIN_VERSION: (i32, i32) = (10, 14);
/// The provider has one error code for everything, so only its text tells that a cache is at fault.
const CACHE_ERRORS: [&str; 2] = [
    "could not deserialize engine",
    "could not create timing cache",
];

/// Loads TensorRT for the provider, which has no search path of its own.
pub fn load() -> Result<()> {
    ensure!(
        ep::TensorRT::is_available()?,
        "this ONNX Runtime has no TensorRT provider; run sightd-install-libraries, or set \
         provider = \"cuda\""
    );
    let (major, minor) = MIN_VERSION;
    load_libraries().with_context(|| {
        format!(
            "the tensorrt provider needs TensorRT {major}.{minor} or a later {major}.x, built for \
             ONNX Runtime's version of CUDA; install that, or set provider = \"cuda\""
        )
    })
}

fn load_libraries() -> Result<()> {
    let runtime = open(RUNTIME)?;
    // SAFETY: this is the function's signature in NvInferRuntimeBase.h.
    let number = unsafe { runtime.get::<unsafe extern "C" fn() -> i32>("getInferLibVersion")?() };
    let (major, minor, patch) = (number / 10_000, number / 100 % 100, number % 100);
    ensure!(
        (major, minor) >= MIN_VERSION,
        "{RUNTIME} is version {major}.{minor}.{patch}"
    );
    let parser = open(PARSER)?;
    // Both stay loaded for the life of the process.
    std::mem::forget([runtime, parser]);
    Ok(())
}

fn open(name: &str) -> Result<Library> {
    let path = libraries::find(name).unwrap_or_else(|| name.into());
    // SAFETY: TensorRT's initialisers have no preconditions.
    unsafe { Library::new(&path) }.with_context(|| format!("cannot load {name}"))
}

/// No reduced precision is enabled, so the network runs in the precision of its file.
pub fn options(cache: Option<&EngineCache>) -> Result<ep::TensorRT> {
    let options = ep::TensorRT::default();
    let Some(cache) = cache else {
        return Ok(options);
    };
    for folder in [&cache.engines, &cache.timings] {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }
    Ok(options
        .with_engine_cache(true)
        .with_engine_cache_path(cache.engines.display())
        .with_timing_cache(true)
        .with_timing_cache_path(cache.timings.display()))
}

/// The folders that the provider uses for one model at one set of input shapes.
pub struct EngineCache {
    engines: PathBuf,
    /// Shared by all models.
    timings: PathBuf,
}

impl EngineCache {
    pub fn new(cache_dir: &Path, model: &Path, inputs: &[InputSpec]) -> Result<Self> {
        // The provider's own key leaves out the weights and the shapes, so a retrained model would
        // get the old engine.
        let modified = model.metadata()?.modified()?;
        let key = Sha256::new()
            .chain_update(fs::read(model)?)
            .chain_update(format!("{modified:?} {} {inputs:?}", ort::info()))
            .finalize();
        let key = u128::from_le_bytes(std::array::from_fn(|index| key[index]));
        Ok(Self {
            engines: cache_dir.join(format!("tensorrt/engines/{key:032x}")),
            timings: cache_dir.join("tensorrt/timings"),
        })
    }

    /// Calls `build`, and once more with an empty cache if the provider cannot read what is there:
    /// a file that was cut short, or one from another version of TensorRT.
    pub fn rebuild_once<T>(&self, mut build: impl FnMut() -> Result<T>) -> Result<T> {
        match build() {
            Err(error) if is_cache_error(&error) => {
                tracing::warn!("rebuilding a cached TensorRT engine: {error:#}");
                for folder in [&self.engines, &self.timings] {
                    fs::remove_dir_all(folder)
                        .with_context(|| format!("cannot remove {}", folder.display()))?;
                }
                build()
            }
            result => result,
        }
    }
}

fn is_cache_error(error: &anyhow::Error) -> bool {
    let text = format!("{error:#}");
    CACHE_ERRORS.iter().any(|words| text.contains(words))
}
