//! Decides which encoded frames are decoded. It uses neither GStreamer nor a clock.
//!
//! A frame is decoded only if every frame that it refers to was. So once one frame is lost or
//! skipped, all are skipped up to the next whole keyframe.

use std::time::Duration;

use crate::source::{FrameInfo, Loss};

/// A decoder that is further behind than this skips to a keyframe that has just arrived.
const MAX_LAG: Duration = Duration::from_secs(2);
pub(super) const MAX_KEYFRAME_LAG: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Decode,
    Skip(SkipReason),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SkipReason {
    /// The frame is incomplete, or refers to one that the decoder does not have.
    Damaged,
    /// The decoder cannot keep up.
    Behind,
}

#[derive(Clone, Copy, Debug)]
enum State {
    AwaitingKeyframe(SkipReason),
    /// Decoding started at the keyframe with this PTS. In an open GOP, the leading frames (those
    /// shown before it) refer to the previous GOP.
    AfterKeyframe(Option<Duration>),
    Decoding,
}

#[derive(Debug)]
pub struct Policy {
    state: State,
}

impl Policy {
    /// For a stream that is joined at any point, such as a camera's.
    pub fn from_next_keyframe() -> Self {
        Self {
            state: State::AwaitingKeyframe(SkipReason::Damaged),
        }
    }

    /// For a file that is read from its start, whatever its first frame is flagged as.
    pub fn from_start() -> Self {
        Self {
            state: State::Decoding,
        }
    }

    /// Notes that frames fell out of the ring before they were read.
    pub fn note_overrun(&mut self) {
        self.state = State::AwaitingKeyframe(SkipReason::Behind);
    }

    pub fn is_awaiting_keyframe(&self) -> bool {
        matches!(self.state, State::AwaitingKeyframe(_))
    }

    /// Whether the latest frame is the keyframe at which decoding started, or leads it.
    pub(super) fn has_just_resumed(&self) -> bool {
        matches!(self.state, State::AfterKeyframe(_))
    }

    /// Call this for each frame in decoding order. `lag` is how long the frame has waited.
    pub fn decide(&mut self, frame: &FrameInfo, lag: Duration) -> Decision {
        if lag > MAX_LAG {
            self.state = State::AwaitingKeyframe(SkipReason::Behind);
        } else if frame.loss != Loss::None {
            self.state = State::AwaitingKeyframe(SkipReason::Damaged);
        }
        let is_leading = |key| !frame.is_keyframe && frame.pts.is_some() && frame.pts < key;
        self.state = match self.state {
            State::AwaitingKeyframe(reason) if !frame.starts_gop() => {
                return Decision::Skip(reason);
            }
            State::AwaitingKeyframe(SkipReason::Behind) if lag > MAX_KEYFRAME_LAG => {
                return Decision::Skip(SkipReason::Behind);
            }
            State::AwaitingKeyframe(_) => State::AfterKeyframe(frame.pts),
            State::AfterKeyframe(key) if is_leading(key) => {
                return Decision::Skip(SkipReason::Damaged);
            }
            State::AfterKeyframe(_) | State::Decoding => State::Decoding,
        };
        Decision::Decode
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    const DECODE: Decision = Decision::Decode;
    const DAMAGED: Decision = Decision::Skip(SkipReason::Damaged);
    const BEHIND: Decision = Decision::Skip(SkipReason::Behind);

    fn frame(is_keyframe: bool) -> FrameInfo {
        FrameInfo {
            pts: None,
            arrived: Instant::now(),
            is_keyframe,
            recovery_frames: 0,
            loss: Loss::None,
            is_discontinuity: false,
        }
    }

    fn after_losses<const N: usize>(frames: [(bool, Loss); N]) -> [Decision; N] {
        let mut policy = Policy::from_start();
        frames.map(|(key, loss)| policy.decide(&FrameInfo { loss, ..frame(key) }, Duration::ZERO))
    }

    #[test]
    fn a_camera_is_joined_at_a_keyframe_and_a_file_at_its_first_frame() {
        let decide = |mut policy: Policy| {
            [false, true, false].map(|key| policy.decide(&frame(key), Duration::ZERO))
        };
        assert_eq!(
            decide(Policy::from_next_keyframe()),
            [DAMAGED, DECODE, DECODE]
        );
        assert_eq!(decide(Policy::from_start()), [DECODE; 3]);
    }

    #[test]
    fn a_keyframe_that_lost_its_tail_does_not_resume_decoding() {
        let frames = [
            (true, Loss::Inside),
            (false, Loss::Inside),
            (false, Loss::None),
            (true, Loss::None),
        ];
        assert_eq!(after_losses(frames), [DAMAGED, DAMAGED, DAMAGED, DECODE]);
    }

    #[test]
    fn after_a_gap_only_a_keyframe_is_decoded() {
        let frames = [
            (false, Loss::Before),
            (false, Loss::None),
            (true, Loss::Before),
            (false, Loss::None),
        ];
        assert_eq!(after_losses(frames), [DAMAGED, DAMAGED, DECODE, DECODE]);
    }

    #[test]
    fn a_backlog_is_skipped_up_to_a_fresh_keyframe() {
        let mut policy = Policy::from_next_keyframe();
        let frames = [
            (0, true),
            (1900, false),
            (2100, false),
            (1500, true),
            (0, false),
            (100, true),
            (0, false),
        ];
        let decisions =
            frames.map(|(lag, key)| policy.decide(&frame(key), Duration::from_millis(lag)));
        assert_eq!(
            decisions,
            [DECODE, DECODE, BEHIND, BEHIND, BEHIND, DECODE, DECODE]
        );
    }

    #[test]
    fn an_overrun_of_the_ring_is_a_backlog() {
        let mut policy = Policy::from_start();
        policy.note_overrun();
        let decisions = [false, true].map(|key| policy.decide(&frame(key), Duration::ZERO));
        assert_eq!(decisions, [BEHIND, DECODE]);
    }

    #[test]
    fn leading_frames_are_skipped_only_after_the_keyframe_that_was_joined() {
        let mut policy = Policy::from_next_keyframe();
        let frames = [(3, true), (2, false), (5, false), (7, true), (6, false)];
        let decisions = frames.map(|(seconds, key)| {
            let pts = Some(Duration::from_secs(seconds));
            policy.decide(&FrameInfo { pts, ..frame(key) }, Duration::ZERO)
        });
        assert_eq!(decisions, [DECODE, DAMAGED, DECODE, DECODE, DECODE]);
    }
}
