//! All the settings of a connection: its source's, its decoder's and its timeouts.

use std::time::Duration;

use super::admission::{self, StreamId};
use super::limits::PipelineCost;
use crate::decode::{Decode, DecodeSettings, ReadMode};
use crate::frame::{Matrix, Range};
use crate::secret::Secret;
use crate::source::{Auth, CameraSettings, CameraUrl, Fingerprint, Source, Transport};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceSettings {
    pub source: Source,
    /// This and `password` override those in the URL.
    pub username: Option<String>,
    pub password: Option<Secret>,
    pub auth: Auth,
    pub transport: Transport,
    /// A certificate to accept although the system does not trust it.
    pub tls_fingerprint: Option<Fingerprint>,
    pub decode: Decode,
    /// This and `matrix` override a camera that describes its colours wrongly.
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

    pub(super) fn camera(&self, url: &CameraUrl) -> CameraSettings {
        CameraSettings {
            url: url.clone(),
            username: self.username.clone().or_else(|| url.username.clone()),
            password: self.password.clone().or_else(|| url.password.clone()),
            auth: self.auth,
            transport: self.transport,
            admit_udp: || admission::admit_more(PipelineCost::UDP_BEYOND_TCP),
            tls_fingerprint: self.tls_fingerprint,
            packet_timeout: self.timeouts.packets,
        }
    }

    pub(super) fn decoding(&self, mode: ReadMode) -> DecodeSettings {
        DecodeSettings {
            decode: self.decode,
            mode,
            is_camera: matches!(self.source, Source::Camera(_)),
            range: self.range,
            matrix: self.matrix,
        }
    }
}

impl PipelineCost {
    const UDP_BEYOND_TCP: Self = Self {
        descriptors: 10,
        threads: 3,
    };

    /// The most that one connection takes, with four threads for decoding large frames, and two
    /// descriptors that each pipeline holds for a moment as it is created.
    pub fn of(settings: &SourceSettings) -> Self {
        let (descriptors, threads) = match (&settings.source, settings.transport) {
            (Source::File(_), _) => (6, 8),
            (Source::Camera(_), Transport::Tcp) => (8, 9),
            (Source::Camera(_), Transport::Udp) => (18, 12),
        };
        Self {
            descriptors,
            threads,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timeouts {
    /// How long a camera may send no video packet, connected or not.
    pub packets: Duration,
    /// How long packets may arrive without a frame being decoded. "Smart" codecs go 40 s between keyframes.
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
