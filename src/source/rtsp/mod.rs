//! The RTSP client, which is GStreamer's `rtspsrc`. Nothing outside this folder knows that.
//!
//! Another client would provide [`RtspSession::start`], stop when dropped, and report to the
//! `SourceOutput`: each frame with its loss flag and PTS epoch, packet arrivals, lost packets, and
//! why the session ended. Timeouts and reconnection are not the client's job.

mod auth;
mod challenge;
mod clock;
mod errors;
mod loss;
mod receiver;
mod session;
mod signals;

pub use session::RtspSession;
