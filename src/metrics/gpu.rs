//! The GPUs' memory and utilisation from NVML, which include every process on them.

use std::sync::{LazyLock, Mutex};

use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use prometheus::core::{Collector, Desc};
use prometheus::proto::MetricFamily;
use prometheus::{GaugeVec, Opts, Result};
use tracing::debug;

use crate::sync::lock;

type Reading = fn(&Device) -> std::result::Result<f64, NvmlError>;

const READINGS: [(&str, &str, Reading); 4] = [
    (
        "sightd_gpu_memory_used_bytes",
        "GPU memory that all processes hold.",
        |gpu| Ok(gpu.memory_info()?.used as f64),
    ),
    (
        "sightd_gpu_memory_size_bytes",
        "The memory that the GPU has.",
        |gpu| Ok(gpu.memory_info()?.total as f64),
    ),
    (
        "sightd_gpu_utilization_ratio",
        "The share of the time in which a kernel ran.",
        |gpu| Ok(f64::from(gpu.utilization_rates()?.gpu) / 100.0),
    ),
    (
        "sightd_gpu_decoder_utilization_ratio",
        "The load on the GPU's video decoders.",
        |gpu| Ok(f64::from(gpu.decoder_utilization()?.utilization) / 100.0),
    ),
];

/// Queries NVML at each scrape. A value that NVML does not supply has no series.
pub(super) struct NvmlCollector {
    /// Loaded by the first scrape, since that can take seconds. The lock serialises scrapes.
    nvml: Mutex<LazyLock<Option<Nvml>>>,
    info: GaugeVec,
    readings: Vec<(GaugeVec, Reading)>,
}

impl NvmlCollector {
    pub fn new() -> Result<Self> {
        let info = Opts::new("sightd_gpu_info", "Always 1; the labels name the GPU.");
        let family =
            |(name, help, read)| Ok((GaugeVec::new(Opts::new(name, help), &["gpu"])?, read));
        Ok(Self {
            nvml: Mutex::new(LazyLock::new(load)),
            info: GaugeVec::new(info, &["gpu", "name", "uuid"])?,
            readings: READINGS.into_iter().map(family).collect::<Result<_>>()?,
        })
    }

    fn families(&self) -> impl Iterator<Item = &GaugeVec> {
        self.readings
            .iter()
            .map(|(family, _)| family)
            .chain([&self.info])
    }

    fn read(&self, number: &str, gpu: &Device) {
        if let (Ok(name), Ok(uuid)) = (gpu.name(), gpu.uuid()) {
            self.info
                .with_label_values(&[number, &name, &uuid])
                .set(1.0);
        }
        for (family, read) in &self.readings {
            if let Ok(value) = read(gpu) {
                family.with_label_values(&[number]).set(value);
            }
        }
    }
}

fn load() -> Option<Nvml> {
    match Nvml::init() {
        Ok(nvml) => Some(nvml),
        Err(error) => {
            debug!("no GPU metrics: {error}");
            None
        }
    }
}

impl Collector for NvmlCollector {
    fn desc(&self) -> Vec<&Desc> {
        self.families().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        let nvml = lock(&self.nvml);
        self.families().for_each(GaugeVec::reset);
        if let Some(nvml) = nvml.as_ref() {
            for index in 0..nvml.device_count().unwrap_or(0) {
                if let Ok(gpu) = nvml.device_by_index(index) {
                    self.read(&index.to_string(), &gpu);
                }
            }
        }
        self.families().flat_map(Collector::collect).collect()
    }
}
