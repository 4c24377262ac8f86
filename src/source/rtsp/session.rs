//! An RTSP session: an attempt over the preferred transport and, if that fails, one over the other.

use std::sync::{Arc, Mutex};

use gio::prelude::*;

use super::attempt::Attempt;
use super::exchange::{Failure, UNSUPPORTED_TRANSPORT};
use crate::source::connect::connect;
use crate::source::disconnect::DisconnectReason;
use crate::source::output::SourceOutput;
use crate::source::settings::{CameraSettings, Transport};
use crate::sync::lock;

pub struct RtspSession(Arc<Shared>);

struct Shared {
    settings: CameraSettings,
    output: Arc<SourceOutput>,
    attempt: Mutex<Option<Attempt>>,
    cancellable: gio::Cancellable,
}

impl RtspSession {
    pub fn start(
        settings: &CameraSettings,
        output: Arc<SourceOutput>,
    ) -> Result<Self, DisconnectReason> {
        let shared = Arc::new(Shared {
            settings: settings.clone(),
            output,
            attempt: Mutex::default(),
            cancellable: gio::Cancellable::new(),
        });
        // Over UDP the video of an rtsps session would travel outside its TLS.
        let transport = if settings.url.tls {
            Transport::Tcp
        } else {
            settings.transport
        };
        shared.start_attempt(transport, None)?;
        Ok(Self(shared))
    }
}

impl Drop for RtspSession {
    fn drop(&mut self) {
        self.0.output.end(DisconnectReason::Closed);
        self.0.cancellable.cancel();
        lock(&self.0.attempt).take();
    }
}

impl Shared {
    /// Stops any earlier attempt, which failed with `earlier`.
    fn start_attempt(
        self: &Arc<Self>,
        transport: Transport,
        earlier: Option<DisconnectReason>,
    ) -> Result<(), DisconnectReason> {
        let mut attempt = lock(&self.attempt);
        attempt.take();
        if self.output.end_reason().is_some() {
            return Ok(());
        }
        if transport == Transport::Udp && earlier.is_some() {
            (self.settings.admit_udp)()?;
        }
        let shared = self.clone();
        let on_failure = move |failure| {
            if let Err(reason) = shared.recover(failure, transport, earlier) {
                shared.output.end(reason);
            }
        };
        *attempt = Some(Attempt::start(
            &self.settings,
            transport,
            self.output.clone(),
            on_failure,
        )?);
        Ok(())
    }

    fn recover(
        self: &Arc<Self>,
        failure: Failure,
        transport: Transport,
        earlier: Option<DisconnectReason>,
    ) -> Result<(), DisconnectReason> {
        if self.output.end_reason().is_some() {
            return Ok(());
        }
        let is_refusal = |reason: &DisconnectReason| matches!(reason, DisconnectReason::Rejected(status) if status.code == UNSUPPORTED_TRANSPORT);
        match (failure, earlier) {
            // rtspsrc does not say why it could not connect, so a second connection finds out.
            (Failure::NoConnection(url), _) => {
                connect(&url, self.settings.tls_fingerprint, &self.cancellable)?;
                Err(DisconnectReason::Unreachable("it did not accept the connection, and may be starting".into()))
            }
            (Failure::Transport(reason), _) if self.settings.url.tls && is_refusal(&reason) => {
                Err(DisconnectReason::Unsupported(
                    "the camera sends video only over UDP, which is outside the TLS of rtsps; turn \
                     on TCP in the camera, or use its rtsp:// address"
                        .into(),
                ))
            }
            (Failure::Transport(reason), None) if !self.settings.url.tls => self.try_other(transport, reason),
            (Failure::Transport(reason), Some(earlier)) if is_refusal(&reason) => Err(earlier),
            (Failure::Transport(reason) | Failure::Final(reason), _) => Err(reason),
        }
    }

    /// A pipeline cannot be stopped from its own thread, so this takes another for a moment.
    fn try_other(
        self: &Arc<Self>,
        failed: Transport,
        reason: DisconnectReason,
    ) -> Result<(), DisconnectReason> {
        let other = match failed {
            Transport::Tcp => Transport::Udp,
            Transport::Udp => Transport::Tcp,
        };
        let shared = self.clone();
        let switch = move || {
            if let Err(reason) = shared.start_attempt(other, Some(reason)) {
                shared.output.end(reason);
            }
        };
        let thread = std::thread::Builder::new()
            .name("rtsp-retry".into())
            .spawn(switch);
        thread.map(drop).map_err(DisconnectReason::no_thread)
    }
}
