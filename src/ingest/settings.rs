//! How a source is to be read.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Source, StreamId};
use crate::frame::{Matrix, Range};
use crate::secret::Secret;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceSettings {
    pub source: Source,
    /// This and `password` take the place of those in the URL.
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub auth: Auth,
    pub transport: Transport,
    /// A certificate to accept although the system does not trust it.
    pub tls_fingerprint: Option<Fingerprint>,
    pub decode: Decode,
    /// This and `matrix` overrule a camera that describes its colours wrongly.
    pub range: Option<Range>,
    pub matrix: Option<Matrix>,
    pub timeouts: Timeouts,
    /// A mistake in the stream's config. Every connection ends with it, and the source is not read.
    pub config_error: Option<String>,
    /// With it, a connection starts only if it fits the process's limits.
    pub stream: Option<StreamId>,
}

impl SourceSettings {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            username: None,
            password: None,
            auth: Auth::default(),
            transport: Transport::default(),
            tls_fingerprint: None,
            decode: Decode::default(),
            range: None,
            matrix: None,
            timeouts: Timeouts::default(),
            config_error: None,
            stream: None,
        }
    }
}

/// When a camera may have the password in clear, by Basic authentication.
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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReadMode {
    /// The oldest frame goes when the reader is slow. A file plays at its own rate, and loops.
    Live,
    /// The decoder waits for the reader, and a file ends.
    Offline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decode {
    /// NVDEC, unless it is missing or refuses the stream.
    #[default]
    Auto,
    Nvdec,
    Software,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// How long a camera may send no video packet, connected or not.
    pub packets: Duration,
    /// How long packets may arrive without a picture. "Smart" codecs go 40 s between keyframes.
    pub picture: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self {
            packets: Duration::from_secs(8),
            picture: Duration::from_secs(90),
        }
    }
}

/// The SHA-256 of a certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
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

impl TryFrom<String> for Fingerprint {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}
