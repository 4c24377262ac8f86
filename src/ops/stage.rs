//! The named stretches of a batch, for timing them and for saying where a device failed.

use std::sync::Arc;
use std::time::Duration;

use super::{CommandQueue, Result};
pub use crate::stage::Stage;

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
