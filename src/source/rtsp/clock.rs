//! Gives RTP packets their PTS, and ties that to the camera's time of day (RFC 3550, section 6.4.1).

use std::time::{Duration, SystemTime};

use crate::media::rtp::{CLOCK_RATE, NTP_UNIX_OFFSET};

/// A larger step between the timestamps of two packets is a jump of the camera's clock.
const MAX_STEP_SECONDS: f64 = 5.0;

#[derive(Default)]
pub(super) struct CameraClock {
    /// The latest sender report's RTP timestamp and time of day.
    report: Option<(u32, SystemTime)>,
    /// The latest packet's RTP timestamp, and its PTS in seconds.
    packet: Option<(u32, f64)>,
}

impl CameraClock {
    /// A packet's PTS, from its RTP timestamp alone, starting at the first packet's `arrived`.
    ///
    /// GStreamer's own PTS blends in the times of arrival, so bursts and B-frames make it uneven.
    /// A jump becomes one tick, which the decode stage takes for a duplicate and replaces.
    pub fn pts(&mut self, ticks: u32, arrived: Duration) -> Duration {
        let seconds = match self.packet {
            None => arrived.as_secs_f64(),
            Some((before, seconds)) => match seconds_between(before, ticks) {
                step if step.abs() > MAX_STEP_SECONDS => seconds + CLOCK_RATE.recip(),
                step => seconds + step,
            },
        };
        self.packet = Some((ticks, seconds));
        Duration::from_secs_f64(seconds.max(0.0))
    }

    /// Takes the first five words of a sender report.
    pub fn note_report(&mut self, [_, _, seconds, fraction, ticks]: [u32; 5]) {
        // Wrapping carries this past 2036, when NTP's seconds start again.
        let seconds = seconds.wrapping_sub(NTP_UNIX_OFFSET);
        let nanoseconds = (u64::from(fraction) * 1_000_000_000) >> 32;
        let since_1970 = Duration::new(seconds.into(), nanoseconds as u32);
        self.report = Some((ticks, SystemTime::UNIX_EPOCH + since_1970));
    }

    /// The camera's time of day at PTS zero. `None` until a sender report has arrived.
    pub fn pts_epoch(&self) -> Option<SystemTime> {
        let (report_ticks, report_time) = self.report?;
        let (packet_ticks, packet_pts) = self.packet?;
        let since_report = seconds_between(report_ticks, packet_ticks) - packet_pts;
        let shift = Duration::try_from_secs_f64(since_report.abs()).ok()?;
        if since_report < 0.0 {
            report_time.checked_sub(shift)
        } else {
            report_time.checked_add(shift)
        }
    }
}

/// RTP timestamps wrap around, so this takes the shorter way between them.
fn seconds_between(from: u32, to: u32) -> f64 {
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
        clock.note_report([0, 0, seconds, 1 << 31, u32::MAX - 44_999]);
        clock.pts(45_000, millis(7250));
        assert_eq!(
            clock.pts_epoch().unwrap() + millis(7000),
            in_2037 + millis(1250)
        );
    }
}
