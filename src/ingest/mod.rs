//! Cameras and files in, decoded frames out. All of sightd's GStreamer code is here.
//!
//! A [`Connection`] is one attempt to read a source: it yields frames, then the [`End`] that
//! stopped it. Retrying is the caller's job.

mod admission;
mod annotate;
mod auth;
mod backlog;
mod challenge;
mod connection;
mod container;
mod cuda_memory;
mod decoder;
mod end;
mod file;
mod gate;
mod inbox;
mod layout;
mod limits;
mod pinned;
mod pipeline;
mod remux;
mod rtsp;
mod runtime;
mod samples;
mod secret;
mod server;
mod settings;
mod sink;
mod source;
mod supervisor;
mod tap;
mod timeline;

pub use admission::StreamId;
pub use annotate::{Annotator, Mark};
pub use auth::BasicRefusal;
pub use connection::{Connection, first_frame};
pub use decoder::Decoder;
pub use end::End;
pub use inbox::{Decoded, Losses, Phase};
pub use limits::{Cost, Headroom, Limit};
pub use remux::write_mp4;
pub use runtime::{MissingPlugin, Report, check_plugins};
pub use secret::Secret;
pub use server::ClipServer;
pub use settings::{Auth, Decode, Fingerprint, Mode, SourceSettings, Timeouts, Transport};
pub use source::{CameraUrl, Source, SourceError, is_host, may_hold_credentials, unescape};
pub use supervisor::{stuck_teardowns, wait_for_teardowns};
pub use tap::{Packet, Tap};
pub use timeline::Clock;
