//! How to connect to a camera.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::address::CameraUrl;
use super::disconnect::DisconnectReason;
use super::fingerprint::Fingerprint;
use crate::secret::Secret;

pub(super) const USER_AGENT: &str = concat!("sightd/", env!("CARGO_PKG_VERSION"));

#[derive(Clone)]
pub struct CameraSettings {
    pub url: CameraUrl,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub auth: Auth,
    /// The one to try first.
    pub transport: Transport,
    /// Asks for the descriptors and threads that UDP takes beyond TCP, before falling back to it.
    pub admit_udp: fn() -> Result<(), DisconnectReason>,
    pub tls_fingerprint: Option<Fingerprint>,
    /// The connection's own timeout, which the client's must outlast.
    pub packet_timeout: Duration,
}

/// When a camera may be sent the password in clear, by Basic authentication.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Auth {
    /// Only if it has never offered digest, and has not redirected to another address.
    #[default]
    Auto,
    /// Never.
    Digest,
    /// Whenever a challenge offers nothing else.
    Any,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Tcp,
    Udp,
}
