//! Gives a camera's frames their PTS, and ties that to the camera's time of day (RFC 3550, section 6.4.1).

use std::time::{Duration, Instant, SystemTime};

use crate::media::rtp::{CLOCK_RATE, NTP_UNIX_OFFSET};

/// A larger step between the timestamps of two frames is a jump of the camera's clock.
const MAX_STEP_SECONDS: f64 = 5.0;
/// A sender report whose RTP timestamp is further than this from the packets' is on another clock.
const MAX_REPORT_ERROR_SECONDS: f64 = 1.0;

#[derive(Default)]
pub(super) struct CameraClock {
    /// The latest sender report's RTP timestamp and time of day.
    report: Option<(u32, SystemTime)>,
    /// A report that the next packet will confirm or refute, and when it arrived.
    unchecked: Option<(u32, SystemTime, Instant)>,
    /// The latest frame's RTP timestamp, and its PTS in seconds.
    frame: Option<(u32, f64)>,
}

impl CameraClock {
    /// A frame's PTS, from its RTP timestamp alone.
    ///
    /// A jump becomes one tick, which the decode stage takes for a duplicate and replaces.
    pub fn pts(&mut self, ticks: u32) -> Duration {
        let seconds = match self.frame {
            // This leaves room for B-frames that are shown before the first frame.
            None => MAX_STEP_SECONDS,
            Some((before, seconds)) => match seconds_between(before, ticks) {
                step if step.abs() > MAX_STEP_SECONDS => seconds + CLOCK_RATE.recip(),
                step => seconds + step,
            },
        };
        self.frame = Some((ticks, seconds));
        Duration::from_secs_f64(seconds.max(0.0))
    }

    /// Takes the first five words of a sender report.
    pub fn note_report(&mut self, [_, _, seconds, fraction, ticks]: [u32; 5], now: Instant) {
        // Wrapping carries this past 2036, when NTP's seconds start again.
        let seconds = seconds.wrapping_sub(NTP_UNIX_OFFSET);
        let nanoseconds = (u64::from(fraction) * 1_000_000_000) >> 32;
        let since_1970 = Duration::new(seconds.into(), nanoseconds as u32);
        self.unchecked = Some((ticks, SystemTime::UNIX_EPOCH + since_1970, now));
    }

    /// Accepts the latest sender report if this packet, the first since then, agrees with it.
    pub fn note_packet(&mut self, ticks: u32, now: Instant) {
        if let Some((report_ticks, time, arrived)) = self.unchecked.take() {
            let error = seconds_between(report_ticks, ticks) - (now - arrived).as_secs_f64();
            if error.abs() <= MAX_REPORT_ERROR_SECONDS {
                self.report = Some((report_ticks, time));
            }
        }
    }

    /// For a new sender, whose timestamps have another origin.
    pub fn forget_reports(&mut self) {
        self.report = None;
        self.unchecked = None;
    }

    /// The camera's time of day at PTS zero. `None` until a sender report has arrived.
    pub fn pts_epoch(&self) -> Option<SystemTime> {
        let (report_ticks, report_time) = self.report?;
        let (frame_ticks, frame_pts) = self.frame?;
        let since_report = seconds_between(report_ticks, frame_ticks) - frame_pts;
        let shift = Duration::try_from_secs_f64(since_report.abs()).ok()?;
        if since_report < 0.0 {
            report_time.checked_sub(shift)
        } else {
            report_time.checked_add(shift)
        }
    }
}

/// RTP timestamps wrap around, so this takes the shorter way between them.
pub(super) fn seconds_between(from: u32, to: u32) -> f64 {
    f64::from(to.wrapping_sub(from).cast_signed()) / CLOCK_RATE
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capture_time_survives_both_wraparounds() {
        let millis = Duration::from_millis;
        let in_2037 = SystemTime::UNIX_EPOCH + Duration::from_secs(2_120_000_000);
        let seconds = 2_120_000_000_u32.wrapping_add(NTP_UNIX_OFFSET);
        let mut clock = CameraClock::default();
        let start = Instant::now();
        clock.note_report([0, 0, seconds, 1 << 31, u32::MAX - 44_999], start);
        clock.note_packet(45_000, start + millis(1000));
        let pts = clock.pts(45_000);
        assert_eq!(clock.pts_epoch().unwrap() + pts, in_2037 + millis(1500));
    }

    #[test]
    fn a_report_over_a_second_from_the_packets_is_ignored() {
        let now = Instant::now();
        for (ticks, is_used) in [(820_000, true), (800_000, false), (1_000_000, false)] {
            let mut clock = CameraClock::default();
            clock.note_report([0, 0, u32::MAX, 0, ticks], now);
            clock.note_packet(900_000, now);
            clock.pts(900_000);
            assert_eq!(clock.pts_epoch().is_some(), is_used, "{ticks}");
        }
    }
}
