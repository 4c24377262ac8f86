//! Why a camera is not up, and how messages and metrics name each reason.

use crate::ingest::DisconnectReason;
use crate::object::EndReason;
use crate::ops;
use crate::spec::StreamChange;

/// Why the daemon stops a camera's task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StopReason {
    #[error("the stream was stopped")]
    Stopped,
    #[error("this node no longer has the camera's lease")]
    HandedOver,
}

/// The text of each is the `detail` of `stream_down`.
#[derive(Debug, thiserror::Error)]
pub enum DownReason {
    #[error(transparent)]
    Source(#[from] DisconnectReason),
    #[error(transparent)]
    Engine(#[from] ops::Error),
    #[error("a bug in sightd stopped the stream")]
    Panic,
    #[error("the stream's settings changed")]
    Reconfigured(StreamChange),
    #[error("the stream moves to a GPU with less load")]
    Rebalanced,
    #[error(transparent)]
    Stop(StopReason),
}

impl DownReason {
    /// The `cause` of `stream_down`. The set is closed, so it is also a metric's label.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::Source(disconnect) => disconnect.reason(),
            Self::Engine(ops::Error::OutOfMemory { .. }) => "out_of_memory",
            Self::Engine(ops::Error::Refused(_)) => "refused",
            Self::Engine(ops::Error::Fatal(_)) => "gpu_failed",
            Self::Panic => "internal",
            Self::Reconfigured(_) => "reconfigured",
            Self::Rebalanced => "rebalanced",
            Self::Stop(StopReason::HandedOver) => "handed_over",
            Self::Stop(StopReason::Stopped) => "stopped",
        }
    }

    /// The `reason` of the tracks and stays that end with the camera going down.
    pub fn end_reason(&self) -> EndReason {
        match self {
            Self::Source(_) | Self::Engine(_) | Self::Panic => EndReason::Outage,
            Self::Rebalanced => EndReason::Rebalanced,
            Self::Reconfigured(_) => EndReason::Reconfigured,
            Self::Stop(StopReason::HandedOver) => EndReason::HandedOver,
            Self::Stop(StopReason::Stopped) => EndReason::Stopped,
        }
    }

    /// Whether something failed, as opposed to sightd or its operator taking the camera down.
    pub fn is_failure(&self) -> bool {
        matches!(self, Self::Source(_) | Self::Engine(_) | Self::Panic)
    }

    /// Whether sightd took the camera down only to start it again at once.
    pub fn is_restart(&self) -> bool {
        matches!(self, Self::Reconfigured(_) | Self::Rebalanced)
    }

    /// Whether the next attempt can use the same connection. Keeping it spares the camera a new
    /// RTSP session when only sightd's side has to start again.
    pub fn keeps_connection(&self) -> bool {
        match self {
            Self::Engine(_) | Self::Rebalanced => true,
            Self::Reconfigured(change) => *change < StreamChange::Connection,
            Self::Source(_) | Self::Panic | Self::Stop(_) => false,
        }
    }
}
