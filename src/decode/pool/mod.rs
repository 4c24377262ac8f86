//! Pools of decoders, which are lent to cameras from a keyframe on.
//!
//! Each GPU has a pool of NVDEC decoders, and the process has one of software decoders. The rules
//! are pure code: [`leases`] says who has a decoder, [`turns`] whose frame is decoded next, and
//! [`governor`] which cameras idle. [`shared`] runs them for the cameras' threads.

mod governor;
mod lease;
mod leases;
mod shared;
#[cfg(test)]
mod simulation;
mod turns;
mod utilisation;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, Weak};

pub(super) use self::governor::Demand;
use self::governor::TICK;
pub(super) use self::lease::{Lease, Ticket};
pub(super) use self::leases::{Purpose, Request};
pub(super) use self::shared::{Member, Pool};
pub(super) use self::turns::FinishTag;
use super::settings::Decoder;
use crate::frame::GpuTarget;
use crate::metrics::DecoderUsage;
use crate::sync::lock;

/// How many frames a GPU decodes at once. This keeps seven NVDEC engines busy, and more would only
/// contend for the driver's locks.
const NVDEC_TURNS: usize = 14;
/// The driver allows 288 decoders on an H100 or H200, less 4 for each further CUDA context. If sightd
/// took them all, no other program could start on that GPU.
const DEFAULT_MAX_NVDEC_DECODERS: usize = 280;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DecoderLimits {
    /// For each pool. By default, only NVDEC pools have a limit.
    pub max_decoders: Option<usize>,
    /// How many frames are decoded in software at once.
    pub software_threads: Option<usize>,
}

/// The pools that a process's cameras share. Cheap to clone.
#[derive(Clone)]
pub struct Decoders(Arc<Pools>);

struct Pools {
    max_nvdec_decoders: usize,
    software: Arc<Pool>,
    /// By the GPU's ordinal.
    nvdec: Mutex<BTreeMap<u32, Arc<Pool>>>,
    is_abandoned: AtomicBool,
}

impl Decoders {
    /// With a GPU, software decoding gets a quarter of the cores by default, and otherwise all.
    pub fn start(limits: DecoderLimits, has_gpu: bool) -> std::io::Result<Self> {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if has_gpu { cores.div_ceil(4) } else { cores };
        let decoders = Self::new(
            limits.max_decoders,
            limits.software_threads.unwrap_or(threads),
        );
        let pools = Arc::downgrade(&decoders.0);
        std::thread::Builder::new()
            .name("decoders".into())
            .spawn(move || govern(&pools))?;
        Ok(decoders)
    }

    /// For one connection. It has no governor, so `auto` never idles.
    pub(super) fn private() -> Self {
        Self::new(Some(1), 1)
    }

    fn new(max_decoders: Option<usize>, software_threads: usize) -> Self {
        Self(Arc::new(Pools {
            max_nvdec_decoders: max_decoders.unwrap_or(DEFAULT_MAX_NVDEC_DECODERS),
            software: Pool::new(None, max_decoders.unwrap_or(usize::MAX), software_threads),
            nvdec: Mutex::default(),
            is_abandoned: AtomicBool::new(false),
        }))
    }

    pub(super) fn software(&self) -> Arc<Pool> {
        self.0.software.clone()
    }

    pub(super) fn nvdec(&self, gpu: &GpuTarget) -> Arc<Pool> {
        let new = || Pool::new(Some(gpu.ordinal), self.0.max_nvdec_decoders, NVDEC_TURNS);
        let mut pools = lock(&self.0.nvdec);
        pools.entry(gpu.ordinal).or_insert_with(new).clone()
    }

    /// Reads the usage of each kind of decoder. It does not keep the pools alive.
    pub fn usage_reader(&self) -> impl Fn() -> Vec<DecoderUsage> + use<> {
        let pools = Arc::downgrade(&self.0);
        move || pools.upgrade().map_or_else(Vec::new, |pools| pools.usage())
    }

    /// Leaves the decoders to the end of the process. Destroying them takes NVDEC 40 ms each.
    pub fn abandon(&self) {
        self.0.is_abandoned.store(true, Ordering::Relaxed);
        std::mem::forget(self.clone());
    }
}

impl Pools {
    fn all(&self) -> Vec<Arc<Pool>> {
        let mut pools = vec![self.software.clone()];
        pools.extend(lock(&self.nvdec).values().cloned());
        pools
    }

    /// Summed over the GPUs.
    fn usage(&self) -> Vec<DecoderUsage> {
        let mut sums = [Decoder::Nvdec, Decoder::Software].map(|kind| DecoderUsage {
            decoder: kind.name(),
            ..DecoderUsage::default()
        });
        for pool in self.all() {
            let (usage, sum) = (pool.usage(), &mut sums[usize::from(pool.gpu().is_none())]);
            sum.lent += usage.lent;
            sum.free += usage.free;
            sum.waiting += usage.waiting;
            sum.is_short |= pool.is_short();
        }
        sums.into()
    }
}

fn govern(pools: &Weak<Pools>) {
    let mut meter = utilisation::Meter::default();
    loop {
        std::thread::sleep(TICK);
        let Some(pools) = pools.upgrade() else { return };
        if pools.is_abandoned.load(Ordering::Relaxed) {
            return;
        }
        for pool in pools.all() {
            pool.tick(pool.gpu().and_then(|ordinal| meter.read(ordinal)));
        }
    }
}
