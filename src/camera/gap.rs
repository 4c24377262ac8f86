//! Finds gaps in video time, whatever made them: a stall, lost packets, or a cut in a file.

use std::collections::VecDeque;
use std::time::Duration;

/// Optical flow cannot follow an object over more than this.
const SHORT_GAP: Duration = Duration::from_secs(1);
/// After this, the picture may have changed in any way.
const LONG_GAP: Duration = Duration::from_secs(3);
/// A gap is also longer than this many usual frame intervals, so that slow video has none.
const MIN_INTERVALS: u32 = 3;
/// The usual interval is the median of this many of the latest.
const WINDOW: usize = 5;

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
        (interval > self.scaled(SHORT_GAP)).then_some(interval)
    }

    /// The age past which a frame says nothing about the present one.
    pub fn max_age(&self) -> Duration {
        self.scaled(LONG_GAP)
    }

    /// Whether the next frame is the first, or the first since [`Self::restart`].
    pub fn is_at_start(&self) -> bool {
        self.previous.is_none()
    }

    pub fn record(&mut self, time: Duration) {
        let Some(previous) = self.previous.replace(time) else {
            return;
        };
        if self.intervals.len() == WINDOW {
            self.intervals.pop_front();
        }
        self.intervals.push_back(time.saturating_sub(previous));
        let mut sorted = Vec::from(self.intervals.clone());
        sorted.sort_unstable();
        self.median_interval = sorted[(sorted.len() - 1) / 2];
    }

    /// The next frame's time is unrelated to the last one's. The usual interval is kept.
    pub fn restart(&mut self) {
        self.previous = None;
    }

    fn scaled(&self, least: Duration) -> Duration {
        least.max(self.median_interval.saturating_mul(MIN_INTERVALS))
    }
}
