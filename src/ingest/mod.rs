//! Cameras and files in, decoded frames out: joins a `source` and a `decode` stage.
//!
//! A [`Connection`] is one attempt to read a source. It yields frames, and then the
//! [`DisconnectReason`] that stopped it. Reconnecting is the caller's job.

mod admission;
mod connection;
mod limits;
mod settings;
mod state;
mod supervisor;
mod teardown;

pub use admission::StreamId;
pub use connection::{Connection, Losses, first_frame};
pub use limits::{Headroom, PipelineCost};
pub use settings::SourceSettings;
#[cfg(feature = "internals")]
pub use settings::Timeouts;
pub use teardown::{stuck_teardowns, wait_for_teardowns};

// The types in a connection's settings and results.
pub use crate::decode::check_nvdec;
pub use crate::decode::{
    Activity, Clock, Decode, DecodeReport, DecodedFrame, Decoder, DecoderLimits, Decoders,
    Feedback, Idle, ReadMode, Role,
};
pub use crate::media::check_plugins;
pub use crate::source::{
    Auth, ConnectionPhase, DisconnectReason, Fingerprint, GopRing, Source, Transport,
};
