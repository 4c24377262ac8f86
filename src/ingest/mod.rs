//! Cameras and files in, decoded frames out. All of sightd's GStreamer code is here.
//!
//! A [`Connection`] is one attempt to read a source: it yields frames, then the [`DisconnectReason`] that
//! stopped it. Retrying is the caller's job.

mod admission;
mod annotate;
mod auth;
mod backlog;
mod challenge;
mod channel;
mod connection;
mod container;
mod cuda_memory;
mod damage;
mod decoder;
mod disconnect;
mod file;
mod layout;
mod limits;
mod loss_gate;
mod pinned;
mod pipeline;
mod remux;
mod rtsp;
mod runtime;
mod server;
mod settings;
mod sink;
mod source;
mod supervisor;
mod tap;
mod timeline;

pub use admission::StreamId;
pub use annotate::{Annotation, Annotator};
pub use auth::BasicRefusal;
pub use channel::{ConnectionPhase, DecodedFrame, Losses};
pub use connection::{Connection, first_frame};
pub use decoder::Decoder;
pub use disconnect::DisconnectReason;
pub use limits::{Headroom, Limit, PipelineCost};
pub use remux::write_mp4;
pub use runtime::{Installation, MissingPlugin, check_plugins};
pub use server::ClipServer;
pub use settings::{Auth, Decode, Fingerprint, ReadMode, SourceSettings, Timeouts, Transport};
pub use source::{CameraUrl, Source, SourceError};
pub use supervisor::{stuck_teardowns, wait_for_teardowns};
pub use tap::{EncodedFrame, EncodedFrameTap};
pub use timeline::Clock;
