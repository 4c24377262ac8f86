//! The stages of a batch, by which it is timed and a device's failure is located.

use std::sync::Arc;
use std::time::Duration;

use super::{CommandQueue, Result};
pub use crate::stage::Stage;

/// Reports a queue's progress to another thread. It makes no driver call, so it works even when the
/// device has faulted or hangs.
pub trait StageProbe: Send + Sync {
    /// The stage that the device began last.
    fn stage(&self) -> Stage;

    /// Whether the queue's thread is compiling kernels. The batch deadline does not apply to that
    /// time.
    fn is_compiling(&self) -> bool {
        false
    }
}

pub trait StageTimer: CommandQueue {
    /// The work that is queued from here on belongs to `stage`.
    fn begin_stage(&mut self, stage: Stage) -> Result<()>;

    /// The device time of each stage that began before the last wait.
    fn timings(&self) -> &[(Stage, Duration)];

    fn probe(&self) -> Arc<dyn StageProbe>;
}
