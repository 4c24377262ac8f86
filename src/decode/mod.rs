//! Decodes a camera's encoded frames, with NVDEC into CUDA memory or in software into pinned memory.
//!
//! [`DecodeStage`] reads the camera's GOP ring, asks the [`Policy`] about each frame, and passes
//! the decoded frames to a [`DecoderChannel`]. It can replace its decoder at any time, and the
//! source never notices.

mod catch_up;
mod channel;
mod cuda_memory;
mod decoder;
mod delivery;
mod display;
mod layout;
mod once;
mod pinned;
mod policy;
mod select;
mod settings;
mod stage;
mod time;

pub use channel::DecodedFrame;
pub(crate) use channel::DecoderChannel;
pub(crate) use display::orientation_of;
pub(crate) use once::{ColourOverrides, decode_once};
pub(crate) use policy::{Decision, Policy};
pub(crate) use settings::DecodeSettings;
pub use settings::{Decode, Decoder, ReadMode};
pub(crate) use stage::DecodeStage;
pub use time::Clock;
