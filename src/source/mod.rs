//! Receives encoded video from an RTSP or HTTP camera, or from a file.
//!
//! A source ([`CameraSession`] or [`FileSource`]) writes [`EncodedFrame`]s to a [`SourceOutput`],
//! whose [`GopRing`] the decoder and the clips both read.

mod address;
mod auth;
mod camera;
mod clock;
mod connect;
mod disconnect;
mod encoded;
mod file;
mod fingerprint;
mod gop_ring;
mod http;
mod inline;
mod nal;
mod output;
mod parser;
mod rtp;
mod rtsp;
mod settings;
mod status;
mod writer;

pub use address::{CameraUrl, Source, SourceError};
pub(crate) use camera::CameraSession;
pub use disconnect::{ConnectionPhase, DisconnectReason, Limit};
pub(crate) use encoded::{EncodedFrame, FrameInfo, Loss, StreamFormat};
pub(crate) use file::FileSource;
pub use fingerprint::Fingerprint;
pub use gop_ring::GopRing;
pub(crate) use gop_ring::{Overrun, Read, RingReader};
pub(crate) use http::PostClient;
pub(crate) use output::SourceOutput;
pub(crate) use settings::CameraSettings;
pub use settings::{Auth, Transport};
