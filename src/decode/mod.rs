//! Decodes a camera's encoded frames, with NVDEC into CUDA memory or in software into pinned memory.
//!
//! [`DecodeStage`] reads the camera's GOP ring. While the camera is idle, the `idler` checks some
//! of its keyframes. While it is awake, the `feeder` asks the [`Policy`] about each frame, and
//! decodes it on a decoder that is borrowed from the [`Decoders`]. The decoded frames go to a
//! [`DecoderChannel`]. The source never notices any of this.

mod backlog;
mod borrower;
mod catch_up;
mod channel;
mod cuda_memory;
mod cuda_rows;
mod decoder;
mod delivery;
mod display;
mod feeder;
mod idle;
mod idler;
mod layout;
mod nvdec;
mod once;
mod pinned;
mod policy;
mod pool;
mod select;
mod settings;
mod stage;
mod thumbnail;
mod time;
mod wishes;

pub(crate) use channel::DecoderChannel;
pub use channel::{DecodedFrame, Role};
pub(crate) use display::{orientation_of, stated_picture_size};
pub use idle::{Activity, Idle};
pub use nvdec::check_nvdec;
pub(crate) use once::{ColourOverrides, decode_once};
pub(crate) use policy::{Decision, Policy};
pub use pool::{DecoderLimits, Decoders};
pub(crate) use settings::DecodeSettings;
pub use settings::{Decode, Decoder, ReadMode};
pub(crate) use stage::DecodeStage;
pub use time::Clock;
pub use wishes::{DecodeReport, Feedback};
