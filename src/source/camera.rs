//! A session with a camera, in the protocol of its URL.

use std::sync::Arc;

use super::address::Protocol;
use super::disconnect::DisconnectReason;
use super::http::HttpSession;
use super::output::SourceOutput;
use super::rtsp::RtspSession;
use super::settings::CameraSettings;

/// Receives one camera's video. Dropping it ends the session, and can block for seconds.
pub enum CameraSession {
    Rtsp { _session: RtspSession },
    Http { _session: HttpSession },
}

impl CameraSession {
    /// Connects in the background. From then on, failures end `output`. Timeouts and reconnection
    /// are the caller's job.
    pub fn start(
        settings: &CameraSettings,
        output: Arc<SourceOutput>,
    ) -> Result<Self, DisconnectReason> {
        Ok(match settings.url.protocol {
            Protocol::Rtsp => Self::Rtsp {
                _session: RtspSession::start(settings, output)?,
            },
            Protocol::Http => Self::Http {
                _session: HttpSession::start(settings, output)?,
            },
        })
    }
}
