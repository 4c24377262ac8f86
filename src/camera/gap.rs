//! Finds gaps in video time, whatever their cause: a stall, lost packets, or a cut in a file.

use std::collections::VecDeque;
use std::time::Duration;

/// A longer interval between frames is a gap: optical flow cannot follow an object across it.
const MIN_GAP: Duration = Duration::from_secs(1);
/// After this long, the image may have changed in any way.
const MAX_FRAME_AGE: Duration = Duration::from_secs(3);
/// Both limits are at least this many median frame intervals, so a low frame rate is no gap.
const MIN_INTERVALS: u32 = 3;
/// How many of the latest intervals the median is taken over.
const MEDIAN_WINDOW: usize = 5;

#[derive(Default)]
pub struct GapDetector {
    previous: Option<Duration>,
    intervals: VecDeque<Duration>,
    median_interval: Duration,
}

impl GapDetector {
    /// The time since the previous frame, if there is a gap before the frame at `time`.
    pub fn gap_before(&self, time: Duration) -> Option<Duration> {
        let interval = time.saturating_sub(self.previous?);
        (interval > self.scaled(MIN_GAP)).then_some(interval)
    }

    /// The age past which a frame says nothing about the present one.
    pub fn max_age(&self) -> Duration {
        self.scaled(MAX_FRAME_AGE)
    }

    /// Whether the next frame is the first, or the first since [`Self::restart`].
    pub fn is_at_start(&self) -> bool {
        self.previous.is_none()
    }

    pub fn record(&mut self, time: Duration) {
        let Some(previous) = self.previous.replace(time) else {
            return;
        };
        if self.intervals.len() == MEDIAN_WINDOW {
            self.intervals.pop_front();
        }
        self.intervals.push_back(time.saturating_sub(previous));
        let mut sorted = Vec::from(self.intervals.clone());
        sorted.sort_unstable();
        self.median_interval = sorted[(sorted.len() - 1) / 2];
    }

    /// Goes on at `time` after frames that were not decoded because nothing changed in them.
    pub fn resume_at(&mut self, time: Duration) {
        self.previous = Some(time);
    }

    /// Makes the next frame's time unrelated to the latest one's. The median interval is kept.
    pub fn restart(&mut self) {
        self.previous = None;
    }

    fn scaled(&self, limit: Duration) -> Duration {
        limit.max(self.median_interval.saturating_mul(MIN_INTERVALS))
    }
}
