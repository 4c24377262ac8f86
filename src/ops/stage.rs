//! The named stretches of a batch, for timing them and for saying where a device failed.

use std::sync::Arc;
use std::time::Duration;

use super::{CommandQueue, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Upload,
    Prepare,
    CameraMotion,
    Flow,
    Motion,
    Postprocess,
    Kernel,
    Cascade,
    Network,
}

impl Stage {
    /// In the order of their discriminants.
    pub const ALL: [Self; 9] = [
        Self::Upload,
        Self::Prepare,
        Self::CameraMotion,
        Self::Flow,
        Self::Motion,
        Self::Postprocess,
        Self::Kernel,
        Self::Cascade,
        Self::Network,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Upload => "upload",
            Self::Prepare => "prepare",
            Self::CameraMotion => "camera",
            Self::Flow => "flow",
            Self::Motion => "motion",
            Self::Postprocess => "postprocess",
            Self::Kernel => "kernel",
            Self::Cascade => "cascade",
            Self::Network => "network",
        }
    }
}

/// Watches a queue from another thread. It makes no driver call, so it answers even when the
/// device has faulted or hangs.
pub trait StageProbe: Send + Sync {
    /// The stage that the device began last.
    fn stage(&self) -> Stage;

    /// Whether the queue's thread is compiling kernels, which no deadline applies to.
    fn is_compiling(&self) -> bool {
        false
    }
}

pub trait StageTimer: CommandQueue {
    /// The work that is queued from here on belongs to `stage`.
    fn begin_stage(&mut self, stage: Stage) -> Result<()>;

    /// The device's time in each stage that was entered before the last wait.
    fn timings(&self) -> &[(Stage, Duration)];

    fn probe(&self) -> Arc<dyn StageProbe>;
}
