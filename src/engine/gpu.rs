//! One device with its lanes and its metrics.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use prometheus::Registry;

use super::device::{Device, Host};
use super::graph_capture::CaptureWindow;
use super::load_balancer::LoadBalancer;
use super::watchdog::Watchdog;
use super::workers::{AnyWorkers, ModelHandle, Workers};
use crate::analysis::{DetectorInfo, Model};
use crate::metrics::device::{DeviceMetrics, DeviceUsage};

pub(super) struct Gpu {
    pub device: Device,
    pub workers: Arc<dyn AnyWorkers>,
}

/// What an engine's cards share.
pub(super) struct GpuServices<'a> {
    pub cache: &'a Option<PathBuf>,
    pub graph_capture: &'a CaptureWindow,
    pub watchdog: &'a Watchdog,
    pub balancer: &'a LoadBalancer,
    pub registry: &'a Registry,
}

impl Gpu {
    /// `index` is its place in the ledger.
    pub fn start(device: Device, index: usize, common: &GpuServices) -> Result<Self> {
        let (backend, name, gpu) = (device.backend(), device.name(), device.number());
        tracing::info!(backend, device = name, gpu, "chose the back end");
        let memory_usage = match &device {
            Device::Cpu => Arc::default(),
            Device::Cuda { gpu, .. } => gpu.memory_usage(),
        };
        let balancer = common.balancer.clone();
        let usage = move || DeviceUsage {
            streams: balancer.streams(index) as usize,
            load: balancer.load(index) as usize,
            device_bytes: memory_usage.device.load(Ordering::Relaxed),
            pinned_bytes: memory_usage.pinned.load(Ordering::Relaxed),
        };
        let metrics = DeviceMetrics::new(common.registry, backend, name, gpu, usage)?;
        let (cache, watchdog) = (common.cache.clone(), common.watchdog.of_gpu(gpu));
        let graph_capture = common.graph_capture.clone();
        let workers: Arc<dyn AnyWorkers> = match device.clone() {
            Device::Cpu => Arc::new(Workers::start(
                Host,
                cache,
                watchdog,
                graph_capture,
                metrics,
            )?),
            Device::Cuda { gpu, .. } => Arc::new(Workers::start(
                gpu,
                cache,
                watchdog,
                graph_capture,
                metrics,
            )?),
        };
        Ok(Self { device, workers })
    }
}

type HandleWithInfo = (Box<dyn ModelHandle>, DetectorInfo);

/// It fails only if no card takes the model, since another program may have filled just one.
pub(super) fn load_on_each(
    gpus: &[Gpu],
    model: &Model,
    is_exclusive: bool,
) -> Result<Vec<Option<HandleWithInfo>>> {
    let load = |gpu: &Gpu| gpu.workers.clone().load(model.clone(), is_exclusive);
    let mut loaded: Vec<_> = gpus.iter().map(load).collect();
    if loaded.iter().all(Result::is_err) {
        loaded.swap_remove(0)?;
    }
    let warn_if_failed = |(gpu, loaded): (&Gpu, Result<HandleWithInfo>)| {
        let gpu = gpu.device.number();
        (loaded.inspect_err(|error| {
            tracing::warn!(gpu, "this GPU gets no stream with the detector: {error:#}")
        }))
        .ok()
    };
    Ok(gpus.iter().zip(loaded).map(warn_if_failed).collect())
}
