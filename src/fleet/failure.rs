//! Why another node gives no answer.

/// Each text completes "node NAME gave no answer, since".
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    #[error("it has missed its heartbeats")]
    Silent,
    #[error("it is lost")]
    Lost,
    #[error("it was stopped")]
    Stopped,
    #[error("it did not reply in time")]
    Timeout,
    #[error(
        "it does not listen on NATS: it has just started or died, runs an earlier release, or lacks the NATS permissions"
    )]
    NotListening,
    /// Holds the subjects that this node may not use.
    #[error("this node's NATS user may not publish and subscribe to `{0}`")]
    Permission(String),
    #[error("the two nodes do not have the same `secret_file` in [fleet]")]
    Secret,
    #[error("pictures cross NATS only sealed: give every node the same `secret_file` in [fleet]")]
    NoSecret,
    #[error("{0}")]
    Nats(String),
    #[error("{0}")]
    Failed(String),
}

impl Failure {
    /// The `reason` of a missing node in the API.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Silent => "silent",
            Self::Lost => "lost",
            Self::Stopped => "stopped",
            Self::Timeout => "timeout",
            Self::NotListening => "not_listening",
            Self::Permission(_) => "permission",
            Self::Secret | Self::NoSecret => "secret",
            Self::Nats(_) => "nats",
            Self::Failed(_) => "failed",
        }
    }
}
