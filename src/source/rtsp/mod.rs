//! The RTSP client, which is GStreamer's `rtspsrc`. Nothing outside this folder knows that.
//!
//! rtspsrc sends the requests and reads the sockets. Its messages pass through an [`exchange`],
//! and its packets go to the [`RtpReceiver`](super::rtp::RtpReceiver) before its own RTP stack
//! sees them.

mod attempt;
mod exchange;
mod extension;
mod sdp;
mod session;
mod signals;

pub use session::RtspSession;
