//! A decoded frame's two times: video time, which always advances, and the time of day.

use std::time::{Duration, Instant, SystemTime};

use crate::media::DEFAULT_FRAME_INTERVAL;

/// How far a camera's timestamp may run ahead of the time that really passed.
const MAX_TIMESTAMP_JUMP: Duration = Duration::from_secs(1);
/// Timestamps closer than this are duplicates that something upstream has moved apart.
const MIN_INTERVAL: Duration = Duration::from_micros(500);
/// A capture time further behind or ahead of the host's clock comes from a clock that is not set.
const MAX_CAPTURE_LAG: Duration = Duration::from_secs(10);
const MAX_CAPTURE_LEAD: Duration = Duration::from_secs(2);

/// Whose clock gave a frame's time of day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Clock {
    /// The moment of capture, by the camera's RTCP sender reports.
    Camera,
    /// The moment that the host received the frame.
    Arrival,
}

/// The capture time if that is plausible, or else `now`, the time of arrival.
pub(super) fn time_of_day(captured: Option<SystemTime>, now: SystemTime) -> (SystemTime, Clock) {
    let plausible = now - MAX_CAPTURE_LAG..=now + MAX_CAPTURE_LEAD;
    match captured {
        Some(captured) if plausible.contains(&captured) => (captured, Clock::Camera),
        _ => (now, Clock::Arrival),
    }
}

/// Turns timestamps that may repeat, jump or be missing into a time that rises from zero.
#[derive(Default)]
pub(super) struct VideoClock {
    previous: Option<PreviousFrame>,
}

struct PreviousFrame {
    time: Duration,
    interval: Duration,
    pts: Option<Duration>,
    arrival: Option<Instant>,
}

impl VideoClock {
    /// The time that a frame with this PTS would get, and at the least that of the latest frame.
    pub fn time_at(&self, pts: Option<Duration>) -> Duration {
        self.previous.as_ref().map_or(Duration::ZERO, |previous| {
            let step = pts
                .zip(previous.pts)
                .map(|(now, then)| now.saturating_sub(then));
            previous.time + step.unwrap_or_default()
        })
    }

    /// `arrival` is given for a camera, and replaces timestamps that are not plausible.
    pub fn advance(&mut self, pts: Option<Duration>, arrival: Option<Instant>) -> Duration {
        let (time, interval) = match &self.previous {
            None => (Duration::ZERO, DEFAULT_FRAME_INTERVAL),
            Some(previous) => {
                let passed = arrival.zip(previous.arrival).map(|(now, then)| now - then);
                let stated = pts
                    .zip(previous.pts)
                    .and_then(|(now, then)| now.checked_sub(then))
                    .filter(|&step| step >= MIN_INTERVAL)
                    .filter(|&step| {
                        passed.is_none_or(|passed| step <= passed + MAX_TIMESTAMP_JUMP)
                    });
                let step = stated.unwrap_or(previous.interval.max(passed.unwrap_or_default()));
                let interval = stated.filter(|&step| step <= MAX_TIMESTAMP_JUMP);
                (previous.time + step, interval.unwrap_or(previous.interval))
            }
        };
        self.previous = Some(PreviousFrame {
            time,
            interval,
            pts,
            arrival,
        });
        time
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn millis(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn a_cameras_jumps_and_duplicates_become_the_time_that_passed() {
        let (mut clock, start) = (VideoClock::default(), Instant::now());
        let stamps = [500, 600, 600, 7_200_000, 900, 1000];
        let times = (0..)
            .zip(stamps)
            .map(|(n, pts)| clock.advance(Some(millis(pts)), Some(start + millis(n * 100))));
        assert!(times.eq([0, 100, 200, 300, 400, 500].map(millis)));
    }

    #[test]
    fn a_file_keeps_its_gaps_and_runs_on_when_it_loops() {
        let mut clock = VideoClock::default();
        let times = [0, 100, 5000, 0, 100].map(|at| clock.advance(Some(millis(at)), None));
        assert_eq!(times, [0, 100, 5000, 5100, 5200].map(millis));
    }

    #[test]
    fn a_cameras_clock_is_ignored_when_it_is_wrong() {
        let captured = SystemTime::UNIX_EPOCH + Duration::from_secs(2_120_000_000);
        let at = |now| time_of_day(Some(captured), now);
        assert_eq!(at(captured + millis(150)), (captured, Clock::Camera));
        for now in [captured + millis(3_600_000), captured - millis(2001)] {
            assert_eq!(at(now), (now, Clock::Arrival));
        }
    }
}
