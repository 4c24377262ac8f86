//! Runs the analysis of many streams on one device: two lanes, and a supervisor that times them.
//!
//! All that is generic over the back end lives on the lanes' threads. The handles in front of them
//! hold only channels, so dropping one never blocks.

mod analyser;
mod detector;
mod detector_lane;
mod device;
mod fair;
mod frame_lane;
mod lanes;
mod schedule;
mod supervisor;
mod threads;
mod workshop;

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::Result;
use prometheus::Registry;

pub use self::analyser::Analyser;
pub use self::detector::Detector;
pub use self::device::Device;
use self::lanes::{AnyLanes, Lanes};
pub use self::supervisor::Fault;
use self::supervisor::Supervisor;
use self::threads::off_runtime;
pub use self::threads::wait_for_lanes;
use crate::analysis::Model;
use crate::analysis::settings::{DetectorSettings, Pacing, StreamSettings};
pub use crate::backend::BackendChoice;
use crate::frame::GpuTarget;
use crate::metrics::engine::{EngineMetrics, export_memory};

#[derive(Clone, Debug, PartialEq)]
pub struct EngineSettings {
    pub backend: BackendChoice,
    /// For one batch. Compiling does not count.
    pub deadline: Duration,
    /// For compiled kernels and TensorRT's engines.
    pub cache_dir: Option<PathBuf>,
}

impl Default for EngineSettings {
    fn default() -> Self {
        let from_systemd = std::env::var_os("CACHE_DIRECTORY").map(PathBuf::from);
        Self {
            backend: BackendChoice::Auto,
            deadline: Duration::from_secs(10),
            cache_dir: from_systemd.or_else(|| Some(dirs::cache_dir()?.join("sightd"))),
        }
    }
}

/// Cheap to clone. The lanes end when it and all that it has opened are gone.
#[derive(Clone)]
pub struct Engine {
    device: Device,
    lanes: Arc<dyn AnyLanes>,
    supervisor: Supervisor,
    metrics: Arc<EngineMetrics>,
}

impl Engine {
    pub fn start(settings: &EngineSettings, registry: &Registry) -> Result<Self> {
        let device = Device::choose(settings.backend, settings.cache_dir.as_deref())?;
        tracing::info!(
            backend = device.backend(),
            device = device.name(),
            "chose the back end"
        );
        let metrics = Arc::new(EngineMetrics::new(
            registry,
            device.backend(),
            device.name(),
        )?);
        let held = match &device {
            Device::Cpu => Arc::default(),
            Device::Cuda(gpu) => gpu.held(),
        };
        export_memory(registry, move || {
            [&held.device, &held.pinned].map(|bytes| bytes.load(Ordering::Relaxed))
        })?;
        let supervisor = Supervisor::start(settings.deadline)?;
        let cache = settings.cache_dir.clone();
        let lanes: Arc<dyn AnyLanes> = match device.clone() {
            Device::Cpu => Arc::new(Lanes::start(device::Host, cache, &supervisor, &metrics)?),
            Device::Cuda(gpu) => Arc::new(Lanes::start(gpu, cache, &supervisor, &metrics)?),
        };
        Ok(Self {
            device,
            lanes,
            supervisor,
            metrics,
        })
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// It may download a model and build an engine for it, while the streams run on.
    pub async fn load_detector(&self, name: &str, settings: &DetectorSettings) -> Result<Detector> {
        let (lanes, method) = (self.lanes.clone(), settings.method.clone());
        let load = move || {
            Model::open(&method)?
                .map(|model| lanes.load(model))
                .transpose()
        };
        let detector = Detector::new(name, settings, off_runtime(load).await?, &self.metrics);
        tracing::info!(
            detector = name,
            provider = detector.provider(),
            "loaded a detector"
        );
        Ok(detector)
    }

    /// Compiles what the stream needs. Its memory is taken at its first frame.
    pub async fn open(
        &self,
        name: &str,
        settings: &StreamSettings,
        detectors: Vec<Detector>,
        pacing: Pacing,
    ) -> Result<Analyser> {
        let (lanes, settings) = (self.lanes.clone(), settings.clone());
        let motions = detectors.iter().filter_map(Detector::motion).collect();
        let port = off_runtime(move || lanes.open(settings, motions)).await?;
        tracing::debug!(stream = name, "a stream has its place on the device");
        Ok(Analyser::new(port, self.target(), detectors, pacing))
    }

    /// Where decoders should put frames; `None` on the CPU back end.
    pub fn target(&self) -> Option<GpuTarget> {
        match &self.device {
            Device::Cpu => None,
            Device::Cuda(gpu) => Some(gpu.target()),
        }
    }

    /// Resolves once the device has failed for good. Only a new process mends that.
    pub async fn failed(&self) -> Fault {
        self.supervisor.failed().await
    }

    /// Whether every batch so far has ended in time.
    pub fn is_progressing(&self) -> bool {
        self.supervisor.is_healthy()
    }
}
