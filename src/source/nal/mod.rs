//! From the NAL units of H.264 or H.265 to encoded frames.
//!
//! Only headers are read. GStreamer's parser, which would scan every byte, runs on one frame
//! whenever the parameter sets change, to turn them into caps.

mod assembler;
mod parameter_sets;
mod refresh;
mod stream;
mod syntax;

pub(super) use assembler::Assembler;
pub(super) use stream::NalStream;
pub(super) use syntax::NalCodec;
