//! Runs the analysis of many streams: two lanes on each device, and a supervisor that times them.
//!
//! All that is generic over the back end lives on the lanes' threads. The handles in front of them
//! hold only channels, so dropping one never blocks.

mod analyser;
mod detector;
mod detector_worker;
mod device;
mod fair_queue;
mod frame_worker;
mod gpu;
mod graph_capture;
mod kernel_cache;
mod load_balancer;
mod schedule;
mod threads;
mod watchdog;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prometheus::Registry;
use tokio::sync::{OwnedRwLockReadGuard, RwLock};

pub use self::analyser::Analyser;
use self::analyser::StreamHandle;
pub use self::detector::Detector;
pub use self::device::{Device, Gpus};
use self::gpu::{Gpu, GpuServices};
use self::graph_capture::CaptureWindow;
pub use self::load_balancer::GpuAssignment;
use self::load_balancer::LoadBalancer;
use self::threads::run_on_thread;
pub use self::threads::wait_for_workers;
pub use self::watchdog::DeviceFault;
use self::watchdog::Watchdog;
use crate::analysis::Model;
use crate::analysis::settings::{DetectorSettings, Pacing, StreamSettings};
pub use crate::backend::BackendChoice;
use crate::metrics::detector::DetectorFamilies;

#[derive(Clone, Debug, PartialEq)]
pub struct EngineSettings {
    pub backend: BackendChoice,
    pub gpus: Gpus,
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
            gpus: Gpus::All,
            deadline: Duration::from_secs(10),
            cache_dir: from_systemd.or_else(|| Some(dirs::cache_dir()?.join("sightd"))),
        }
    }
}

/// Cheap to clone. The lanes end when it and all that it has opened are gone.
#[derive(Clone)]
pub struct Engine {
    gpus: Arc<[Gpu]>,
    balancer: LoadBalancer,
    /// Held for writing while a network captures CUDA graphs, so that no stream opens meanwhile.
    in_use: Arc<RwLock<()>>,
    graph_capture: CaptureWindow,
    watchdog: Watchdog,
    metrics: Arc<DetectorFamilies>,
}

impl Engine {
    pub fn start(settings: &EngineSettings, registry: &Registry) -> Result<Self> {
        let cache = &settings.cache_dir;
        let devices = Device::choose_among(settings.backend, &settings.gpus, cache.as_deref())?;
        let (balancer, watchdog) = (
            LoadBalancer::new(devices.len()),
            Watchdog::start(settings.deadline)?,
        );
        let graph_capture = CaptureWindow::default();
        let common = GpuServices {
            graph_capture: &graph_capture,
            cache,
            watchdog: &watchdog,
            balancer: &balancer,
            registry,
        };
        let start = |(index, device)| Gpu::start(device, index, &common);
        Ok(Self {
            gpus: devices
                .into_iter()
                .enumerate()
                .map(start)
                .collect::<Result<_>>()?,
            balancer,
            in_use: Arc::default(),
            graph_capture,
            watchdog,
            metrics: Arc::new(DetectorFamilies::new(registry)?),
        })
    }

    /// There is at least one, and all have the same back end.
    pub fn devices(&self) -> impl Iterator<Item = &Device> + Clone {
        self.gpus.iter().map(|gpu| &gpu.device)
    }

    pub fn device_of(&self, assignment: &GpuAssignment) -> &Device {
        &self.gpus[assignment.gpu_index()].device
    }

    /// Loads it on every card that can take it. It may download a model and build an engine for it, while the
    /// streams run on.
    pub async fn load_detector(&self, name: &str, settings: &DetectorSettings) -> Result<Detector> {
        let (gpus, in_use) = (self.gpus.clone(), self.in_use.clone());
        let graph_capture = self.graph_capture.clone();
        let method = settings.method.clone();
        let load = move || {
            let Some(model) = Model::open(&method)? else {
                return Ok(Vec::new());
            };
            let alone = in_use.try_write().ok().filter(|_| graph_capture.is_open());
            gpu::load_on_each(&gpus, &model, alone.is_some())
        };
        let detector = Detector::new(name, settings, run_on_thread(load).await?, &self.metrics);
        tracing::info!(
            detector = name,
            provider = detector.provider(),
            "loaded a detector"
        );
        Ok(detector)
    }

    /// Chooses a stream's card. The CPU back end has one, whichever the stream names.
    pub fn assign_gpu(
        &self,
        settings: &StreamSettings,
        detectors: &[Detector],
    ) -> Result<GpuAssignment> {
        let numbers: Vec<_> = self.devices().filter_map(Device::number).collect();
        let mut gpus: Vec<_> = (0..self.gpus.len()).collect();
        if let Some(gpu) = settings.gpu.filter(|_| !numbers.is_empty()) {
            gpus.retain(|&gpu_index| numbers[gpu_index] == gpu);
            ensure!(
                !gpus.is_empty(),
                "it names GPU {gpu}, and those in use are {numbers:?}"
            );
        }
        gpus.retain(|&gpu_index| detectors.iter().all(|one| one.runs_on(gpu_index)));
        let runs = detectors.iter().map(|one| (one.cost(), one.period()));
        (self.balancer.assign(gpus, runs.collect()))
            .context("no GPU that it may use has all its detectors")
    }

    /// While this is held, no detector that loads makes a new stream wait.
    pub async fn block_graph_capture(&self) -> OwnedRwLockReadGuard<()> {
        self.in_use.clone().read_owned().await
    }

    /// From now on, no stream that has a place leaves it while its frames arrive.
    pub fn pin_assignments(&self) {
        self.balancer.pin_all();
    }

    /// Compiles what the stream needs. Its memory is taken at its first frame.
    pub async fn open(
        &self,
        assignment: &GpuAssignment,
        settings: &StreamSettings,
        detectors: Vec<Detector>,
        pacing: Pacing,
    ) -> Result<Analyser> {
        let _in_use = self.block_graph_capture().await;
        self.graph_capture.close();
        let Gpu { device, workers } = &self.gpus[assignment.gpu_index()];
        let (workers, settings) = (workers.clone(), settings.clone());
        let motions = detectors.iter().filter_map(Detector::motion).collect();
        let stream = StreamHandle {
            gpu_index: assignment.gpu_index(),
            sender: run_on_thread(move || workers.open(settings, motions)).await?,
            target: device.target(),
        };
        Ok(Analyser::new(stream, detectors, pacing))
    }

    /// Resolves once a device has failed for good. Only a new process mends that.
    pub async fn failed(&self) -> DeviceFault {
        self.watchdog.failed().await
    }

    /// Whether every batch so far has ended in time.
    pub fn is_progressing(&self) -> bool {
        self.watchdog.is_healthy()
    }
}
