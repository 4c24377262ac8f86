//! One device with its lanes and its metrics.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::Result;
use prometheus::Registry;

use super::capture::CaptureWindow;
use super::device::{Device, Host};
use super::lanes::{AnyLanes, Lanes, Seat};
use super::placement::Ledger;
use super::supervisor::Supervisor;
use crate::analysis::{Description, Model};
use crate::metrics::device::{DeviceMetrics, Usage};

pub(super) struct Card {
    pub device: Device,
    pub lanes: Arc<dyn AnyLanes>,
}

/// What an engine's cards share.
pub(super) struct Common<'a> {
    pub cache: &'a Option<PathBuf>,
    pub capture: &'a CaptureWindow,
    pub supervisor: &'a Supervisor,
    pub ledger: &'a Ledger,
    pub registry: &'a Registry,
}

impl Card {
    /// `index` is its place in the ledger.
    pub fn start(device: Device, index: usize, common: &Common) -> Result<Self> {
        let (backend, name, gpu) = (device.backend(), device.name(), device.number());
        tracing::info!(backend, device = name, gpu, "chose the back end");
        let held = match &device {
            Device::Cpu => Arc::default(),
            Device::Cuda { gpu, .. } => gpu.held(),
        };
        let ledger = common.ledger.clone();
        let usage = move || Usage {
            streams: ledger.streams(index) as usize,
            load: ledger.load(index) as usize,
            device_bytes: held.device.load(Ordering::Relaxed),
            pinned_bytes: held.pinned.load(Ordering::Relaxed),
        };
        let metrics = DeviceMetrics::new(common.registry, backend, name, gpu, usage)?;
        let (cache, supervisor) = (common.cache.clone(), common.supervisor.of_gpu(gpu));
        let capture = common.capture.clone();
        let lanes: Arc<dyn AnyLanes> = match device.clone() {
            Device::Cpu => Arc::new(Lanes::start(Host, cache, supervisor, capture, metrics)?),
            Device::Cuda { gpu, .. } => {
                Arc::new(Lanes::start(gpu, cache, supervisor, capture, metrics)?)
            }
        };
        Ok(Self { device, lanes })
    }
}

type Seated = (Box<dyn Seat>, Description);

/// It fails only if no card takes the model, since another program may have filled just one.
pub(super) fn load_on_each(
    cards: &[Card],
    model: &Model,
    is_alone: bool,
) -> Result<Vec<Option<Seated>>> {
    let load = |card: &Card| card.lanes.clone().load(model.clone(), is_alone);
    let mut loaded: Vec<_> = cards.iter().map(load).collect();
    if loaded.iter().all(Result::is_err) {
        loaded.swap_remove(0)?;
    }
    let seated = |(card, loaded): (&Card, Result<Seated>)| {
        let gpu = card.device.number();
        (loaded.inspect_err(|error| {
            tracing::warn!(gpu, "this GPU gets no stream with the detector: {error:#}")
        }))
        .ok()
    };
    Ok(cards.iter().zip(loaded).map(seated).collect())
}
