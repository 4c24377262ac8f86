//! What sightd tells systemd. Without systemd, none of this does anything.

use std::time::Duration;

use sd_notify::NotifyState;
use tracing::warn;

use crate::engine::Engine;

/// How often a slow start or reload extends systemd's timeout.
const EXTEND_INTERVAL: Duration = Duration::from_secs(10);

fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        warn!("cannot notify systemd: {error}");
    }
}

/// Also ends a reload, whether or not it succeeded.
pub fn ready(status: &str) {
    // A line end would start another field of the protocol.
    let status = status.lines().next().unwrap_or_default();
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn reloading() {
    let mut states = vec![NotifyState::Reloading];
    states.extend(NotifyState::monotonic_usec_now());
    notify(&states);
}

pub fn stopping() {
    notify(&[NotifyState::Stopping]);
}

/// Keeps systemd waiting during `work`. Downloading a model or building a TensorRT engine can take
/// longer than any timeout that would suit the usual start.
pub async fn extending_timeout<T>(work: impl Future<Output = T>) -> T {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(EXTEND_INTERVAL, &mut work).await {
            Ok(done) => return done,
            Err(_) => {
                let more = 3 * EXTEND_INTERVAL.as_micros() as u32;
                notify(&[NotifyState::ExtendTimeoutUsec(more)]);
            }
        }
    }
}

/// Feeds the watchdog while the engine's workers make progress, whatever the cameras do.
pub async fn feed_watchdog(engine: Engine) {
    let Some(timeout) = sd_notify::watchdog_enabled() else {
        return;
    };
    loop {
        if engine.is_progressing() {
            notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(timeout / 4).await;
    }
}
