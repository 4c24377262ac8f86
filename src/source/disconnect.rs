//! Why a connection ended, and how long to wait before the next.

use std::path::PathBuf;
use std::time::Duration;

use super::fingerprint::Fingerprint;
use super::status::Status;
use crate::backoff::ExponentialBackoff;
use crate::frame::FrameError;
use crate::media::MediaError;

/// Why a connection ended. Each message is one line, and none holds a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DisconnectReason {
    /// A file was read to its end, offline. The only reason that is not a failure.
    #[error("the video ended")]
    Finished,
    #[error("cannot reach the camera: {0}")]
    Unreachable(String),
    #[error("the camera refused the username or password; correct them, and reload")]
    Unauthorized,
    #[error("the camera asks for a login; set `username` and `password`")]
    NoCredentials,
    /// The password may well be right.
    #[error(
        "the camera answered \"{0}\" to this account; check that the account may view this stream \
         from this host, and that it is not locked"
    )]
    Forbidden(Status),
    #[error("the camera asks for Basic authentication, which sends the password in clear, but {0}")]
    BasicRefused(BasicRefusal),
    #[error("the camera answered \"{0}\"; {advice}", advice = .0.advice())]
    Rejected(Status),
    #[error(
        "the camera's certificate is not trusted; if it is the right one, \
         set tls_fingerprint = \"{0}\""
    )]
    Untrusted(Fingerprint),
    #[error(
        "the camera closed the stream; if that keeps happening, check its limit on viewers and its log"
    )]
    Closed,
    #[error(
        "no video packet arrived for {0:?}; check the address, the network, and that the camera \
         has this stream turned on"
    )]
    Silent(Duration),
    #[error("no picture for {waited:?}: {}; {}", phase.name().replace('_', " "), phase.advice())]
    NoPicture {
        waited: Duration,
        phase: ConnectionPhase,
    },
    #[error("{0}")]
    Unsupported(String),
    #[error("decoding failed: {0}")]
    Decoding(String),
    #[error("{} {problem}", path.display())]
    BadFile { path: PathBuf, problem: String },
    /// The host lacks something: a plugin, memory, a thread.
    #[error("{0}")]
    Host(String),
    #[error("there is no room for this stream: {0}")]
    NoRoom(Limit),
    #[error(
        "{0} earlier pipelines of this stream are stuck in teardown; \
         if that lasts, restart sightd"
    )]
    StuckInTeardown(usize),
    #[error("{0}")]
    Misconfigured(String),
}

impl DisconnectReason {
    pub(super) fn no_usable_video(offered: &str) -> Self {
        Self::Unsupported(format!(
            "the camera sends {offered}; set it to H.264, H.265 or MJPEG"
        ))
    }

    pub(crate) fn no_thread(error: std::io::Error) -> Self {
        Self::Host(format!("cannot start a thread: {error}"))
    }

    /// One of a fixed set of words, for use as a metric's label.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Unreachable(_) => "unreachable",
            Self::Unauthorized | Self::NoCredentials => "unauthorized",
            Self::BasicRefused(_) => "basic_refused",
            Self::Rejected(_) | Self::Forbidden(_) => "rejected",
            Self::Untrusted(_) => "untrusted",
            Self::Closed => "closed",
            Self::Silent(_) => "silent",
            Self::NoPicture { .. } => "no_picture",
            Self::Unsupported(_) => "unsupported",
            Self::Decoding(_) => "decoding",
            Self::BadFile { .. } => "bad_file",
            Self::Host(_) | Self::StuckInTeardown(_) => "host",
            Self::NoRoom(_) => "limit",
            Self::Misconfigured(_) => "config",
        }
    }

    /// How long to wait, when `failures` attempts in a row have failed before this one.
    ///
    /// The wait doubles up to a cap. Jitter keeps cameras that failed together from all coming
    /// back at once.
    pub fn backoff(&self, failures: u32) -> Duration {
        let (first, cap) = match self {
            // Cameras lock an account after a handful of wrong passwords, for up to half an hour.
            Self::Unauthorized | Self::NoCredentials | Self::Forbidden(_) => (300.0, 1800.0),
            // The attempt has already waited for its own timeout.
            Self::Silent(_) | Self::NoPicture { .. } => (0.25, 1.0),
            // All of these are seen while a camera reboots, and it must be back within 10 s.
            Self::Finished
            | Self::Unreachable(_)
            | Self::Rejected(_)
            | Self::Closed
            | Self::Decoding(_) => (0.25, 4.0),
            // These attempts cost nothing, and call no camera.
            Self::NoRoom(_) | Self::StuckInTeardown(_) => (1.0, 4.0),
            // Only a reload can fix it, and that ends the wait.
            Self::Misconfigured(_) => (86_400.0, 86_400.0),
            Self::BasicRefused(_)
            | Self::Untrusted(_)
            | Self::Unsupported(_)
            | Self::BadFile { .. }
            | Self::Host(_) => (5.0, 30.0),
        };
        ExponentialBackoff::new(Duration::from_secs_f64(first), Duration::from_secs_f64(cap))
            .with_jitter(0.25)
            .delay(failures)
    }
}

/// Why a camera that asks for Basic authentication does not get it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BasicRefusal {
    #[error("`auth` is \"digest\"; turn on digest authentication in the camera")]
    Forbidden,
    #[error(
        "it has offered digest before, so another device may have its address; \
         if the change is intended, set auth = \"any\""
    )]
    Downgraded,
    #[error("it redirected to another address; put that address in `url`, or set auth = \"any\"")]
    Redirected,
}

/// A limit of the host that left no room for a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error(
        "the limit on open files (RLIMIT_NOFILE) is {0}; \
         raise it with LimitNOFILE= in the unit, or `ulimit -n`"
    )]
    OpenFiles(u64),
    #[error(
        "the user's limit on threads (RLIMIT_NPROC) is {0}; \
         raise it with LimitNPROC= in the unit, or `ulimit -u`"
    )]
    UserThreads(u64),
    #[error(
        "the cgroup's limit on threads (pids.max) is {0}; \
         raise it with TasksMax= in the unit, or the container's --pids-limit"
    )]
    CgroupThreads(u64),
}

/// How far a connection has come towards delivering frames.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ConnectionPhase {
    #[default]
    Connecting,
    /// Packets arrive, but not the parameter sets that say how to decode them.
    WaitingForParameterSets,
    WaitingForKeyframe,
    Receiving,
}

impl ConnectionPhase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Connecting => "connecting",
            Self::WaitingForParameterSets => "waiting_for_parameter_sets",
            Self::WaitingForKeyframe => "waiting_for_keyframe",
            Self::Receiving => "receiving",
        }
    }

    /// What to do about a camera that gives no picture in this phase.
    fn advice(self) -> &'static str {
        match self {
            Self::Connecting => "check the address and the network",
            Self::WaitingForParameterSets => {
                "set the camera to H.264 or H.265, and turn off its stream encryption"
            }
            Self::WaitingForKeyframe => {
                "shorten the camera's keyframe interval, and turn off its smart codec and intra refresh"
            }
            Self::Receiving => "restart the camera, or try decode = \"software\"",
        }
    }
}

impl From<MediaError> for DisconnectReason {
    fn from(error: MediaError) -> Self {
        match error {
            MediaError::Installation(why) => Self::Host(why),
            MediaError::Pipeline(why) => Self::Decoding(why),
        }
    }
}

impl From<FrameError> for DisconnectReason {
    fn from(error: FrameError) -> Self {
        Self::Unsupported(error.to_string())
    }
}

impl From<gstreamer::glib::BoolError> for DisconnectReason {
    fn from(error: gstreamer::glib::BoolError) -> Self {
        MediaError::from(error).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rebooting_camera_is_retried_soon_however_long_it_was_away() {
        assert!(DisconnectReason::Closed.backoff(0) < Duration::from_millis(500));
        let late = DisconnectReason::Unreachable(String::new()).backoff(u32::MAX);
        assert!((4.0..=5.0).contains(&late.as_secs_f64()));
    }

    #[test]
    fn a_wrong_password_is_tried_on_three_connections_in_half_an_hour() {
        let waits = (0..3).map(|failures| DisconnectReason::Unauthorized.backoff(failures));
        assert!(waits.sum::<Duration>() > Duration::from_secs(30 * 60));
    }
}
