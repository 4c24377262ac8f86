//! How to connect to a camera.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::address::CameraUrl;
use crate::secret::Secret;

pub struct RtspSettings {
    pub url: CameraUrl,
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub auth: Auth,
    pub transport: Transport,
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

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl Fingerprint {
    pub(super) fn of(der: &[u8]) -> Self {
        Self(Sha256::digest(der).into())
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let digits: Option<Vec<u32>> = text
            .chars()
            .filter(|c| !matches!(c, ':' | ' '))
            .map(|c| c.to_digit(16))
            .collect();
        let digits = digits
            .filter(|digits| digits.len() == 64)
            .ok_or("a fingerprint is a SHA-256: 64 hexadecimal digits, with or without colons")?;
        Ok(Self(std::array::from_fn(|at| {
            (digits[2 * at] * 16 + digits[2 * at + 1]) as u8
        })))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
