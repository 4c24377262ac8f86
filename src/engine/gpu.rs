//! One device with its workers and its metrics.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use prometheus::Registry;

use super::device::{Device, Host};
use super::load_balancer::LoadBalancer;
use super::model::Model;
use super::view_model::ViewModel;
use super::watchdog::Watchdog;
use super::workers::{AnyWorkers, Workers};
use crate::infer::{ImageModelFiles, ImageModelSettings, ModelFiles, ModelSettings};
use crate::metrics::device::{DeviceMetrics, DeviceUsage};
use crate::metrics::views::ViewMetrics;

pub(super) struct Gpu {
    pub device: Device,
    pub workers: Arc<dyn AnyWorkers>,
    pub view_metrics: ViewMetrics,
}

/// What an engine's devices share.
pub(super) struct GpuServices<'a> {
    pub cache: &'a Option<PathBuf>,
    pub watchdog: &'a Watchdog,
    pub balancer: &'a LoadBalancer,
    pub registry: &'a Registry,
}

impl Gpu {
    /// `index` is the device's index in the load balancer.
    pub fn start(device: Device, index: usize, services: &GpuServices) -> Result<Self> {
        let (backend, name, gpu) = (device.backend(), device.name(), device.number());
        tracing::info!(backend, device = name, gpu, "chose the back end");
        let memory_usage = match &device {
            Device::Cpu => Arc::default(),
            Device::Cuda { gpu, .. } => gpu.memory_usage(),
        };
        let balancer = services.balancer.clone();
        let usage = move || DeviceUsage {
            streams: balancer.streams(index) as usize,
            load: balancer.load(index) as usize,
            device_bytes: memory_usage.device.load(Ordering::Relaxed),
            pinned_bytes: memory_usage.pinned.load(Ordering::Relaxed),
        };
        let metrics = DeviceMetrics::new(services.registry, backend, name, gpu, usage)?;
        let view_metrics = metrics.views.clone();
        let cache = services.cache.clone();
        let watchdog = services.watchdog.of_gpu(gpu);
        let workers: Arc<dyn AnyWorkers> = match device.clone() {
            Device::Cpu => Arc::new(Workers::start(Host, cache, watchdog, metrics)?),
            Device::Cuda { gpu, .. } => Arc::new(Workers::start(gpu, cache, watchdog, metrics)?),
        };
        Ok(Self {
            device,
            workers,
            view_metrics,
        })
    }
}

/// Fails only if no GPU takes the model, since another program may have filled just one of them.
pub(super) fn load_on_each(gpus: &[Gpu], settings: ModelSettings) -> Result<Model> {
    let files = ModelFiles::open(&settings)?;
    let load = |gpu: &Gpu| gpu.workers.clone().load(files.clone());
    let mut results: Vec<_> = gpus.iter().map(load).collect();
    if results.iter().all(Result::is_err) {
        results.swap_remove(0)?;
    }
    let mut info = None;
    let mut handles = Vec::new();
    for (gpu, result) in gpus.iter().zip(results) {
        match result {
            Ok((handle, loaded)) => {
                info.get_or_insert(loaded);
                handles.push(Some(handle));
            }
            Err(error) => {
                let gpu = gpu.device.number();
                tracing::warn!(gpu, "this GPU gets no stream with the detector: {error:#}");
                handles.push(None);
            }
        }
    }
    let info = info.context("there is no device")?;
    Ok(Model::new(settings, info, handles))
}

/// Fails if any GPU does not take the model, since every stream's views must reach it.
pub(super) fn load_for_views(gpus: &[Gpu], settings: &ImageModelSettings) -> Result<ViewModel> {
    let files = ImageModelFiles::open(settings)?;
    let load = |gpu: &Gpu| gpu.workers.load_for_views(files.clone());
    let workers = gpus.iter().map(load).collect::<Result<_>>()?;
    let (embedding_id, classes) = (files.embedding_id().cloned(), files.labels().cloned());
    Ok(ViewModel::new(embedding_id, classes, workers))
}
