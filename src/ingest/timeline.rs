//! A frame's two times: video time, which always advances, and the time of day.

use std::time::{Duration, Instant, SystemTime};

/// Whose clock gave a frame's time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The moment of capture, by the camera's RTCP sender reports.
    Camera,
    /// The moment that the host decoded the frame.
    Arrival,
}

/// Every RTP video format counts at this rate.
pub(super) const RTP_CLOCK_RATE: f64 = 90_000.0;
pub(super) const NTP_UNIX_OFFSET: u32 = 2_208_988_800;
/// The interval assumed until timestamps have shown one.
pub(super) const DEFAULT_FRAME_INTERVAL: Duration = Duration::from_millis(40);
/// How far a camera's timestamp may run ahead of the time that really passed.
const MAX_TIMESTAMP_JUMP: Duration = Duration::from_secs(1);
/// Timestamps closer than this are duplicates that something on the way has nudged apart.
const MIN_INTERVAL: Duration = Duration::from_micros(500);

/// Turns timestamps that may repeat, jump or be missing into a time that rises from zero.
#[derive(Default)]
pub(super) struct VideoClock {
    previous: Option<PreviousFrame>,
}

struct PreviousFrame {
    time: Duration,
    interval: Duration,
    stamp: Option<Duration>,
    arrival: Option<Instant>,
}

impl VideoClock {
    /// `arrival` is given for a camera, and stands in for timestamps that make no sense.
    pub fn advance(&mut self, stamp: Option<Duration>, arrival: Option<Instant>) -> Duration {
        let (time, interval) = match &self.previous {
            None => (Duration::ZERO, DEFAULT_FRAME_INTERVAL),
            Some(previous) => {
                let passed = arrival.zip(previous.arrival).map(|(now, then)| now - then);
                let stated = stamp
                    .zip(previous.stamp)
                    .and_then(|(now, then)| now.checked_sub(then))
                    .filter(|&step| step >= MIN_INTERVAL)
                    .filter(|&step| {
                        passed.is_none_or(|passed| step <= passed + MAX_TIMESTAMP_JUMP)
                    });
                let step = stated.unwrap_or(previous.interval.max(passed.unwrap_or_default()));
                let usual = stated.filter(|&step| step <= MAX_TIMESTAMP_JUMP);
                (previous.time + step, usual.unwrap_or(previous.interval))
            }
        };
        self.previous = Some(PreviousFrame {
            time,
            interval,
            stamp,
            arrival,
        });
        time
    }
}

/// Ties a camera's RTP timestamps to its own time of day (RFC 3550, section 6.4.1).
#[derive(Default)]
pub(super) struct CameraClock {
    report: Option<(u32, SystemTime)>,
    /// The latest packet's RTP timestamp, and its stamp in seconds.
    packet: Option<(u32, f64)>,
}

impl CameraClock {
    /// A capture time outside these bounds of the arrival comes from a clock that is not set.
    const MAX_LAG: f64 = 10.0;
    const MAX_LEAD: f64 = 2.0;
    const MAX_STEP: f64 = 5.0;

    /// A packet's stamp, by its RTP timestamp alone, starting from the first packet's `arrived`.
    ///
    /// GStreamer's own stamps blend in the times of arrival, so bursts and B-frames make them
    /// uneven. A leap becomes one tick, which [`VideoClock`] takes for a duplicate and replaces.
    pub fn stamp(&mut self, ticks: u32, arrived: Duration) -> Duration {
        let seconds = self
            .packet
            .map_or(arrived.as_secs_f64(), |(before, seconds)| {
                let step = seconds_between(before, ticks);
                let is_leap = step.abs() > Self::MAX_STEP;
                seconds
                    + if is_leap {
                        RTP_CLOCK_RATE.recip()
                    } else {
                        step
                    }
            });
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

    pub fn time_of_day(&self, stamp: Option<Duration>, now: SystemTime) -> (SystemTime, Clock) {
        match stamp.and_then(|stamp| self.capture_time(stamp, now)) {
            Some(captured) => (captured, Clock::Camera),
            None => (now, Clock::Arrival),
        }
    }

    fn capture_time(&self, stamp: Duration, now: SystemTime) -> Option<SystemTime> {
        let (report_ticks, report_time) = self.report?;
        let (packet_ticks, packet_stamp) = self.packet?;
        let since_report =
            seconds_between(report_ticks, packet_ticks) + stamp.as_secs_f64() - packet_stamp;
        let shift = Duration::try_from_secs_f64(since_report.abs()).ok()?;
        let captured = if since_report < 0.0 {
            report_time.checked_sub(shift)?
        } else {
            report_time.checked_add(shift)?
        };
        let sane = match now.duration_since(captured) {
            Ok(behind) => behind.as_secs_f64() <= Self::MAX_LAG,
            Err(ahead) => ahead.duration().as_secs_f64() <= Self::MAX_LEAD,
        };
        sane.then_some(captured)
    }
}

/// RTP timestamps wrap around, so the nearer way is taken.
fn seconds_between(from: u32, to: u32) -> f64 {
    f64::from(to.wrapping_sub(from).cast_signed()) / RTP_CLOCK_RATE
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn a_cameras_leaps_and_duplicates_become_the_time_that_passed() {
        let (mut timeline, start) = (VideoClock::default(), Instant::now());
        let stamps = [500, 600, 600, 7_200_000, 900, 1000];
        let times = (0..)
            .zip(stamps)
            .map(|(n, stamp)| timeline.advance(Some(millis(stamp)), Some(start + millis(n * 100))));
        assert!(times.eq([0, 100, 200, 300, 400, 500].map(millis)));
    }

    #[test]
    fn a_file_keeps_its_gaps_and_runs_on_when_it_loops() {
        let mut timeline = VideoClock::default();
        let times = [0, 100, 5000, 0, 100].map(|at| timeline.advance(Some(millis(at)), None));
        assert_eq!(times, [0, 100, 5000, 5100, 5200].map(millis));
    }

    #[test]
    fn capture_time_survives_both_wraparounds_and_a_wrong_clock_is_ignored() {
        let in_2037 = SystemTime::UNIX_EPOCH + Duration::from_secs(2_120_000_000);
        let seconds = 2_120_000_000_u32.wrapping_add(NTP_UNIX_OFFSET);
        let mut clock = CameraClock::default();
        clock.note_report([0, 0, seconds, 1 << 31, u32::MAX - 44_999]);
        clock.stamp(45_000, millis(7250));
        let at = |now| clock.time_of_day(Some(millis(7000)), now);
        assert_eq!(
            at(in_2037 + millis(1400)),
            (in_2037 + millis(1250), Clock::Camera)
        );
        let an_hour_on = in_2037 + Duration::from_secs(3600);
        assert_eq!(at(an_hour_on), (an_hour_on, Clock::Arrival));
    }
}
