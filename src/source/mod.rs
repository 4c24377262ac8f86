//! Receives encoded video from an RTSP camera or a file. Nothing here decodes.
//!
//! A source ([`RtspSession`] or [`FileSource`]) writes [`EncodedFrame`]s to a [`SourceOutput`],
//! whose [`GopRing`] the decoder and the clips both read.

mod address;
mod disconnect;
mod encoded;
mod file;
mod gop_ring;
mod output;
mod parser;
mod rtsp;
mod settings;

pub use address::{CameraUrl, Source};
pub use disconnect::{ConnectionPhase, DisconnectReason, Limit};
pub(crate) use encoded::{EncodedFrame, FrameInfo, Loss, StreamFormat};
pub(crate) use file::FileSource;
pub use gop_ring::GopRing;
pub(crate) use gop_ring::{Overrun, Read, RingReader};
pub(crate) use output::SourceOutput;
pub(crate) use rtsp::RtspSession;
pub(crate) use settings::RtspSettings;
pub use settings::{Auth, Fingerprint, Transport};
