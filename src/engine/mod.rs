//! Runs the analysis of many streams. Each device has a frame worker, a snapshot worker, and an
//! inference worker for each model: each a thread with its own CUDA streams. A watchdog times them.
//! Classifiers and search add a worker that cuts views, and one for each model that runs on them.
//!
//! All that is generic over the back end lives on the workers' threads. The handles in front of them
//! hold only channels, so dropping one never blocks.

mod analyser;
mod classifier;
mod crop_queue;
mod detector;
mod detector_runs;
mod device;
mod fair_queue;
mod frame_worker;
mod gpu;
mod image_worker;
mod inference_worker;
mod kernel_cache;
mod load_balancer;
#[cfg(test)]
pub mod mock_views;
mod model;
mod schedule;
mod snapshot_worker;
mod spare_time;
mod threads;
mod view_model;
mod view_pool;
mod view_queue;
mod view_worker;
mod watchdog;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use prometheus::Registry;

use self::analyser::StreamHandle;
pub use self::analyser::{Analyser, KeptFrames};
pub use self::classifier::{Classifier, ClassifierSettings};
pub use self::detector::Detector;
pub use self::device::{Device, Gpus};
use self::gpu::{Gpu, GpuServices};
pub use self::image_worker::{ViewOutput, ViewRequest};
pub use self::load_balancer::GpuAssignment;
use self::load_balancer::LoadBalancer;
pub use self::model::Model;
pub use self::snapshot_worker::PendingSnapshots;
pub use self::threads::{run_on_thread, wait_for_workers};
pub use self::view_model::ViewModel;
pub use self::view_pool::View;
pub use self::view_queue::Urgency;
pub use self::watchdog::DeviceFault;
use self::watchdog::Watchdog;
use crate::analysis::settings::{DetectorSettings, Pacing, StreamSettings};
pub use crate::backend::BackendChoice;
use crate::infer::{ImageModelSettings, ModelSettings, Prompts};
use crate::ingest::DecoderLimits;
use crate::metrics::detector::DetectorFamilies;
use crate::metrics::views::ClassifierFamilies;

#[derive(Clone, Debug, PartialEq)]
pub struct EngineSettings {
    pub backend: BackendChoice,
    pub gpus: Gpus,
    /// For one batch. Compiling does not count.
    pub deadline: Duration,
    /// For compiled kernels and TensorRT's engines.
    pub cache_dir: Option<PathBuf>,
    pub decoders: DecoderLimits,
}

impl Default for EngineSettings {
    fn default() -> Self {
        let from_systemd = std::env::var_os("CACHE_DIRECTORY").map(PathBuf::from);
        Self {
            backend: BackendChoice::Auto,
            gpus: Gpus::All,
            deadline: Duration::from_secs(10),
            decoders: DecoderLimits::default(),
            cache_dir: from_systemd.or_else(|| Some(dirs::cache_dir()?.join("sightd"))),
        }
    }
}

/// Cheap to clone. The workers stop when it and all that it has opened are dropped.
#[derive(Clone)]
pub struct Engine {
    gpus: Arc<[Gpu]>,
    balancer: LoadBalancer,
    watchdog: Watchdog,
    metrics: Arc<DetectorFamilies>,
    classifier_metrics: Arc<ClassifierFamilies>,
}

impl Engine {
    pub fn start(settings: &EngineSettings, registry: &Registry) -> Result<Self> {
        let cache = &settings.cache_dir;
        let devices = Device::choose_among(settings.backend, &settings.gpus, cache.as_deref())?;
        let balancer = LoadBalancer::new(devices.len());
        let watchdog = Watchdog::start(settings.deadline)?;
        let services = GpuServices {
            cache,
            watchdog: &watchdog,
            balancer: &balancer,
            registry,
        };
        let start = |(index, device)| Gpu::start(device, index, &services);
        Ok(Self {
            gpus: devices
                .into_iter()
                .enumerate()
                .map(start)
                .collect::<Result<_>>()?,
            balancer,
            watchdog,
            metrics: Arc::new(DetectorFamilies::new(registry)?),
            classifier_metrics: Arc::new(ClassifierFamilies::new(registry)?),
        })
    }

    /// There is at least one, and all have the same back end.
    pub fn devices(&self) -> impl Iterator<Item = &Device> + Clone {
        self.gpus.iter().map(|gpu| &gpu.device)
    }

    pub fn device_of(&self, assignment: &GpuAssignment) -> &Device {
        &self.gpus[assignment.gpu_index()].device
    }

    /// Loads a model on every GPU that has room for it. This may download the model and build a
    /// TensorRT engine, while the streams keep running.
    pub async fn load_model(&self, settings: &ModelSettings) -> Result<Model> {
        let gpus = self.gpus.clone();
        let settings = settings.clone();
        let model = run_on_thread(move || gpu::load_on_each(&gpus, settings));
        let model = model.await?;
        tracing::info!(model = %model.settings(), "loaded a model");
        Ok(model)
    }

    /// Makes a detector without touching a device. `model` is loaded from
    /// [`settings.model()`](DetectorSettings::model), and is `None` for motion.
    pub fn detector(
        &self,
        name: &str,
        settings: &DetectorSettings,
        model: Option<Model>,
    ) -> Result<Detector> {
        let detector = Detector::new(name, settings, model, &self.metrics)?;
        let provider = detector.provider();
        tracing::info!(detector = name, provider, "loaded a detector");
        Ok(detector)
    }

    /// Loads a classifier's network or an embedding model on every GPU, as [`Self::load_model`] does.
    pub async fn load_view_model(&self, settings: &ImageModelSettings) -> Result<ViewModel> {
        let (gpus, wanted) = (self.gpus.clone(), settings.clone());
        let model = run_on_thread(move || gpu::load_for_views(&gpus, &wanted)).await?;
        tracing::info!(model = %settings, "loaded a model");
        Ok(model)
    }

    /// Makes a classifier without touching a device. `model` and `prompts` are those of `settings`.
    pub fn classifier(
        &self,
        name: &str,
        settings: &ClassifierSettings,
        model: ViewModel,
        prompts: Option<Prompts>,
    ) -> Result<Classifier> {
        let metrics = self.classifier_metrics.classifier(name);
        Classifier::new(name, settings, model, prompts, metrics)
    }

    /// Makes a detector that has a model of its own.
    #[cfg(feature = "internals")]
    pub async fn load_detector(&self, name: &str, settings: &DetectorSettings) -> Result<Detector> {
        let model = match settings.model() {
            Some(model) => Some(self.load_model(&model).await?),
            None => None,
        };
        self.detector(name, settings, model)
    }

    /// Chooses a stream's GPU. The CPU back end has one, whichever the stream names.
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
        let runs = detectors.iter().map(Detector::cost_and_period);
        self.balancer
            .assign(gpus, runs.collect())
            .context("no GPU that it may use has all its detectors")
    }

    /// From now on, no stream that has a GPU moves to another while its frames arrive.
    pub fn pin_assignments(&self) {
        self.balancer.pin_all();
    }

    /// Compiles what the stream needs. Its memory is allocated at its first frame.
    pub async fn open(
        &self,
        assignment: &GpuAssignment,
        settings: &StreamSettings,
        detectors: Vec<Detector>,
        pacing: Pacing,
    ) -> Result<Analyser> {
        let Gpu {
            device,
            workers,
            view_metrics,
        } = &self.gpus[assignment.gpu_index()];
        let workers = workers.clone();
        let settings = settings.clone();
        let motions = detectors.iter().filter_map(Detector::motion).collect();
        let stream = StreamHandle {
            gpu_index: assignment.gpu_index(),
            picture: settings.picture.clone(),
            sender: run_on_thread(move || workers.open(settings, motions)).await?,
            target: device.target(),
            metrics: view_metrics.clone(),
        };
        Ok(Analyser::new(stream, detectors, pacing))
    }

    /// Resolves once a device has failed for good. Only a new process recovers from that.
    pub async fn failed(&self) -> DeviceFault {
        self.watchdog.failed().await
    }

    /// Whether every batch so far has ended in time.
    pub fn is_progressing(&self) -> bool {
        self.watchdog.is_healthy()
    }
}
