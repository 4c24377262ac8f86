//! From a camera's RTP and RTCP packets (RFC 3550) to encoded frames.
//!
//! A packet passes through decryption, the choice of the sender, reordering and the depacketizer,
//! all on the thread that received it. One that arrives in order is copied once, into its frame.

mod depacketizer;
mod packet;
mod receiver;
mod reorder;
mod sender;
mod srtp;

pub(super) use depacketizer::Codec;
pub(super) use receiver::{RtpReceiver, Track};
pub(super) use srtp::SrtpKey;
