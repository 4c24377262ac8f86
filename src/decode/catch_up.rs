//! Lets a camera's new decoder start from the current GOP, so that it need not wait for a keyframe.
//!
//! The GOP's past frames are decoded only as references. They are late, and the previous decoder
//! may have delivered them, so they are never delivered.

use std::time::{Duration, Instant};

use super::policy::MAX_KEYFRAME_LAG;
use crate::source::FrameInfo;

#[derive(Clone, Copy, Debug, Default)]
pub(super) enum CatchUp {
    /// The decoder was started at this time, and its input is still from the past.
    Replaying(Instant),
    /// The input is current from this PTS on, but the decoder may still hold earlier frames.
    Flushing(Option<Duration>),
    #[default]
    Done,
}

impl CatchUp {
    pub fn is_replaying(self) -> bool {
        matches!(self, Self::Replaying(_))
    }

    /// Call this for each encoded frame. `lag` is how long the frame has waited.
    pub fn note_input(&mut self, frame: &FrameInfo, lag: Duration) {
        if let Self::Replaying(started) = *self
            && frame.arrived >= started
            && lag <= MAX_KEYFRAME_LAG
        {
            *self = Self::Flushing(frame.pts);
        }
    }

    /// Whether the decoded frame with this PTS is to be delivered.
    pub fn admits(&mut self, pts: Option<Duration>) -> bool {
        match *self {
            Self::Replaying(_) => false,
            Self::Flushing(first) if pts.is_some() && pts < first => false,
            Self::Flushing(_) | Self::Done => {
                *self = Self::Done;
                true
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::Loss;

    #[test]
    fn delivery_resumes_at_the_first_frame_that_is_both_new_and_fresh() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut catch_up = CatchUp::Replaying(start + seconds(2));
        // Each frame's lag. The decoder outputs a frame when it is given the next.
        let lags = [0, 0, 1, 0, 0, 1];
        let mut delivered = Vec::new();
        for (second, lag) in (0_u64..).zip(lags) {
            let frame = FrameInfo {
                pts: Some(seconds(second)),
                arrived: start + seconds(second),
                is_keyframe: second == 0,
                recovery_frames: 0,
                loss: Loss::None,
                is_discontinuity: false,
            };
            catch_up.note_input(&frame, seconds(lag));
            if second > 0 && catch_up.admits(Some(seconds(second - 1))) {
                delivered.push(second - 1);
            }
        }
        assert_eq!(delivered, [3, 4]);
    }
}
