//! Reconnection: when a camera that went down is tried again, with exponential backoff.
//!
//! The first and the longest delay for each kind of disconnect are in
//! [`DisconnectReason::backoff`].

use std::fmt;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::StopReason;
use super::down_reason::DownReason;
use crate::backoff::ExponentialBackoff;
use crate::ingest::DisconnectReason;

/// An attempt whose frames span less than this does not reset the backoff. Some cameras send a
/// frame and then close every session.
const MIN_HEALTHY_UPTIME: Duration = Duration::from_secs(5);

/// For failures of the analyser, and panics.
const ANALYSER_BACKOFF: ExponentialBackoff =
    ExponentialBackoff::new(Duration::from_secs(2), Duration::from_secs(32));

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    After(Duration),
    /// The stream's config has an error, so another attempt would fail in the same way.
    OnReload,
    Never,
}

impl fmt::Display for Retry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::After(delay) => write!(f, "trying again in {delay:.1?}"),
            Self::OnReload => f.write_str("waiting for a reload"),
            Self::Never => f.write_str("not trying again"),
        }
    }
}

/// Counts the consecutive attempts that have failed with the same cause.
#[derive(Default)]
pub struct Backoff {
    cause: &'static str,
    repeats: u32,
    /// When the current attempt had its first and its latest frame.
    frames: Option<(Instant, Instant)>,
}

impl Backoff {
    pub fn record_frame(&mut self, at: Instant) {
        let first = self.frames.map_or(at, |(first, _)| first);
        self.frames = Some((first, at));
    }

    /// Ends the current attempt, logs why, and says when to make the next.
    pub fn end_attempt(&mut self, reason: &DownReason, was_up: bool) -> Retry {
        let frames = self.frames.take();
        let was_healthy = frames.is_some_and(|(first, last)| last - first >= MIN_HEALTHY_UPTIME);
        // A new cause starts the count again. Otherwise a camera that was `unreachable` for a day,
        // and says `unauthorized` once while it boots, would get the longest delay of all.
        if self.cause == reason.cause() && !was_healthy {
            self.repeats = self.repeats.saturating_add(1);
        } else {
            self.cause = reason.cause();
            self.repeats = 0;
        }
        let retry = self.retry_after(reason);
        log(reason, retry, !was_up && self.repeats > 0);
        retry
    }

    fn retry_after(&self, reason: &DownReason) -> Retry {
        match reason {
            DownReason::Source(DisconnectReason::Misconfigured(_)) => Retry::OnReload,
            DownReason::Source(disconnect) => Retry::After(disconnect.backoff(self.repeats)),
            DownReason::Engine(_) | DownReason::Panic => {
                Retry::After(ANALYSER_BACKOFF.delay(self.repeats))
            }
            DownReason::Reconfigured(_) | DownReason::Rebalanced => Retry::After(Duration::ZERO),
            DownReason::Stop(_) => Retry::Never,
        }
    }
}

/// Repeats are logged at the debug level, so a camera that is away for a week warns once.
fn log(reason: &DownReason, retry: Retry, is_repeat: bool) {
    let cause = reason.cause();
    match reason {
        DownReason::Stop(StopReason::Stopped) => debug!("stopped"),
        DownReason::Stop(StopReason::HandedOver) => info!("handed over"),
        DownReason::Reconfigured(_) => info!("restarting with changed settings"),
        DownReason::Rebalanced => info!("moving to a GPU with less load"),
        _ if is_repeat => debug!(cause, "still down: {reason}; {retry}"),
        _ => warn!(cause, "down: {reason}; {retry}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops;

    #[test]
    fn the_delay_grows_until_the_camera_is_healthy_or_fails_in_another_way() {
        let full = DownReason::Engine(ops::Error::OutOfMemory { bytes: 1 });
        let start = Instant::now();
        let mut backoff = Backoff::default();
        let mut delay = |reason, uptime| {
            backoff.record_frame(start);
            backoff.record_frame(start + Duration::from_secs(uptime));
            match backoff.end_attempt(reason, true) {
                Retry::After(delay) => delay.as_secs(),
                other => panic!("{other}"),
            }
        };
        let delays = [0, 0, 1, 0, 0, 0, 60, 0].map(|uptime| delay(&full, uptime));
        assert_eq!(delays, [2, 4, 8, 16, 32, 32, 2, 4]);
        assert_eq!(delay(&DownReason::Panic, 0), 2);
    }

    #[test]
    fn a_misconfigured_stream_says_that_it_waits_for_a_reload() {
        let reason = DisconnectReason::Misconfigured("unknown key".into()).into();
        let retry = Backoff::default().end_attempt(&reason, false);
        assert_eq!(retry.to_string(), "waiting for a reload");
    }
}
