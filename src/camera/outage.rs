//! Why a stream is not running, and how long it rests before it tries again.

use std::time::Duration;

use crate::ingest::DisconnectReason;
use crate::object::EndReason;
use crate::ops;

#[derive(Debug, thiserror::Error)]
pub enum DownReason {
    #[error(transparent)]
    Source(#[from] DisconnectReason),
    #[error(transparent)]
    Engine(#[from] ops::Error),
    #[error("a bug in sightd stopped the stream")]
    Panic,
    #[error("the stream's settings changed")]
    Reconfigured,
    #[error("the stream moves to a GPU with less load")]
    Rebalanced,
    #[error("this node no longer has the camera's lease")]
    HandedOver,
    #[error("the stream was stopped")]
    Stopped,
}

impl DownReason {
    /// A closed set, fit for a metric's label.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Source(end) => end.reason(),
            Self::Engine(ops::Error::OutOfMemory { .. }) => "out_of_memory",
            Self::Engine(ops::Error::Refused(_)) => "refused",
            Self::Engine(ops::Error::Fatal(_)) => "gpu_failed",
            Self::Panic => "internal",
            Self::Reconfigured => "reconfigured",
            Self::Rebalanced => "rebalanced",
            Self::HandedOver => "handed_over",
            Self::Stopped => "stopped",
        }
    }

    /// The reason of the tracks and stays that it cuts short.
    pub fn end_reason(&self) -> EndReason {
        match self {
            Self::Source(_) | Self::Engine(_) | Self::Panic | Self::Rebalanced => EndReason::Outage,
            Self::Reconfigured => EndReason::Reconfigured,
            Self::HandedOver => EndReason::HandedOver,
            Self::Stopped => EndReason::Stopped,
        }
    }

    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Source(_) | Self::Engine(_) | Self::Panic)
    }
}

/// Remembers how many attempts in a row have failed, and in which way.
#[derive(Default)]
pub struct Backoff {
    cause: &'static str,
    failures: u32,
}

impl Backoff {
    /// A camera that hangs up sooner than this after each first frame is still failing.
    const MIN_HEALTHY_UPTIME: Duration = Duration::from_secs(5);

    /// How long to rest after `outage`, which ended `uptime` of frames.
    pub fn after(&mut self, outage: &DownReason, uptime: Duration) -> Duration {
        // A day of `unreachable` must not earn one `unauthorized`, at boot, the longest wait.
        let is_repeat = self.cause == outage.cause() && uptime < Self::MIN_HEALTHY_UPTIME;
        self.cause = outage.cause();
        self.failures = if is_repeat { self.failures + 1 } else { 0 };
        match outage {
            DownReason::Source(end) => end.backoff(self.failures),
            DownReason::Engine(_) | DownReason::Panic => {
                Duration::from_secs(2 << self.failures.min(4))
            }
            _ => Duration::ZERO,
        }
    }

    /// Whether the latest outage was only more of the one before.
    pub fn is_repeat(&self) -> bool {
        self.failures > 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_grows_until_the_stream_is_sound_or_fails_in_another_way() {
        let full = DownReason::Engine(ops::Error::OutOfMemory { bytes: 1 });
        let mut backoff = Backoff::default();
        let mut wait = |outage, uptime| backoff.after(outage, Duration::from_secs(uptime));
        let waits = [0, 0, 1, 0, 0, 0, 60, 0].map(|uptime| wait(&full, uptime).as_secs());
        assert_eq!(waits, [2, 4, 8, 16, 32, 32, 2, 4]);
        assert_eq!(wait(&DownReason::Panic, 0).as_secs(), 2);
    }
}
