//! GStreamer plumbing that sources, decoders, clips, the annotator and the RTSP server share.

mod codec;
mod encoder;
mod error;
mod input;
mod pipeline;
mod plugins;
pub(crate) mod rtp;
mod runtime;

pub(crate) use codec::{DEFAULT_FRAME_INTERVAL, media_type, nal_codec};
pub(crate) use encoder::Mp4Encoder;
pub use error::MediaError;
pub(crate) use error::describe;
pub(crate) use input::InputPad;
pub(crate) use pipeline::{PipelineGuard, app_sink, element, extend, location_of, pad, sync_bus};
pub use plugins::check_plugins;
pub(crate) use runtime::{LOG_TARGET, init};
