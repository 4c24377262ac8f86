//! Leaves out the frames of a GOP ring that cannot be decoded, and marks where they were.
//!
//! With intra refresh, the first frames after such a gap are incomplete. A decoder that runs on
//! across the gap fills them from the wrong frame, and may move masked pixels out of their mask.

use std::time::Duration;

use crate::decode::{Decision, Policy};
use crate::source::{EncodedFrame, Loss};

pub(super) struct DecodableFilter(Policy);

impl DecodableFilter {
    pub fn new() -> Self {
        Self(Policy::from_next_keyframe())
    }

    /// Notes that frames fell out of the ring before they were read.
    pub fn note_overrun(&mut self) {
        self.0.note_overrun();
    }

    /// Takes each frame in decoding order. The first one after a gap gets [`Loss::Before`].
    pub fn admit(&mut self, mut frame: EncodedFrame) -> Option<EncodedFrame> {
        let follows_gap = self.0.is_awaiting_keyframe();
        let is_decodable = self.0.decide(&frame.info, Duration::ZERO) == Decision::Decode;
        if follows_gap {
            frame.info.loss = Loss::Before;
        }
        is_decodable.then_some(frame)
    }
}

/// Splits admitted frames at their gaps. Each part starts with a keyframe.
pub(super) fn unbroken_parts(frames: &[EncodedFrame]) -> impl Iterator<Item = &[EncodedFrame]> {
    frames.chunk_by(|_, next| next.info.loss == Loss::None)
}
