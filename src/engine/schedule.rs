//! When a detector is due on a stream, in video time, and when a due run is better skipped.

use std::time::Duration;

use crate::metrics::detector::SkipReason;

/// A detector runs this often even without motion, to find what moved too slowly for the flow.
const MAX_SKIP_WITHOUT_MOTION: Duration = Duration::from_secs(10);

/// While a stream's frames are late, it makes only one run in this many.
const OVERLOAD_RUN_DIVISOR: u32 = 8;

/// A detector is failing once its runs have given no usable result for this long.
const FAILING_AFTER: Duration = Duration::from_secs(3);

pub(super) struct Schedule {
    period: Duration,
    /// From 0 to 1: streams that start together must not all be due together.
    phase: f32,
    next: Option<Duration>,
    /// A run has become due, and waits for the previous one's result.
    is_waiting: bool,
    last_run: Option<Duration>,
    /// Something has moved since the last run.
    pub motion_since_last_run: bool,
    /// The first and the latest of an unbroken series of runs without a usable result.
    failures: Option<(Duration, Duration)>,
}

/// The state of a stream when a run is due.
#[derive(Clone, Copy, Default)]
pub(super) struct Conditions {
    /// The stream's frames take longer than the time between them.
    pub is_behind: bool,
    pub skips_still: bool,
}

/// What one frame means for a detector.
pub(super) struct Step {
    pub is_due: bool,
    /// A run cannot start before the next one is due, and is not made.
    pub has_missed_run: bool,
}

impl Schedule {
    pub fn new(period: Duration, phase: f32) -> Self {
        Self {
            period,
            phase,
            next: None,
            is_waiting: false,
            last_run: None,
            motion_since_last_run: false,
            failures: None,
        }
    }

    pub fn reset(&mut self) {
        *self = Self::new(self.period, self.phase);
    }

    /// With a new period, the next frame is due, since the old one may have been far longer.
    pub fn set_period(&mut self, period: Duration) {
        if period != self.period {
            self.period = period;
            self.next = None;
        }
    }

    pub fn record_result(&mut self) {
        self.failures = None;
    }

    /// A run gave no usable result at `time`, so the next is made even if nothing moves.
    pub fn record_failure(&mut self, time: Duration) {
        let first = self.failures.map_or(time, |(first, _)| first);
        self.failures = Some((first, time));
        self.motion_since_last_run = true;
    }

    pub fn is_failing(&self) -> bool {
        self.failures
            .is_some_and(|(first, latest)| latest.saturating_sub(first) >= FAILING_AFTER)
    }

    /// Moves on to the frame at `time`, which came `elapsed` after the last. While the previous run
    /// `is_pending`, a run waits for a later frame, so a result that is a little late loses no run.
    pub fn step(&mut self, time: Duration, elapsed: Duration, is_pending: bool) -> Step {
        let (has_waited, is_new) = (self.is_waiting, self.is_nearest_to_run(time, elapsed));
        let wants_run = has_waited || is_new;
        // An idle camera's next frame has a run of its own, and may come much later.
        let can_wait = elapsed < self.period;
        let is_blocked = wants_run && is_pending;
        self.is_waiting = is_blocked && can_wait;
        Step {
            is_due: wants_run && !is_pending,
            has_missed_run: (has_waited && is_new) || (is_blocked && !can_wait),
        }
    }

    fn is_nearest_to_run(&mut self, time: Duration, elapsed: Duration) -> bool {
        let Some(next) = self.next else {
            self.next = Some(time + self.period.mul_f32(1.0 - self.phase));
            return true;
        };
        let is_due = time + elapsed / 2 >= next;
        if is_due {
            // Runs that fell in a gap are not made up for.
            self.next = Some((next + self.period).max(time + self.period / 2));
        }
        is_due
    }

    /// Counts the run that is due at `time` as made, or says why it should not be.
    pub fn admit(&mut self, time: Duration, conditions: Conditions) -> Result<(), SkipReason> {
        let since = self
            .last_run
            .map_or(Duration::MAX, |last| time.saturating_sub(last));
        if conditions.is_behind && since < self.period * OVERLOAD_RUN_DIVISOR {
            Err(SkipReason::Overload)
        } else if conditions.skips_still
            && !self.motion_since_last_run
            && since < MAX_SKIP_WITHOUT_MOTION
        {
            Err(SkipReason::NoMotion)
        } else {
            self.last_run = Some(time);
            self.motion_since_last_run = false;
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIFTH: Duration = Duration::from_millis(200);

    fn runs(mut schedule: Schedule, fps: f64, frames: u32, conditions: Conditions) -> Vec<u32> {
        let interval = Duration::from_secs_f64(1.0 / fps);
        let runs_at = |frame: &u32| {
            let time = interval * *frame;
            schedule.step(time, interval, false).is_due && schedule.admit(time, conditions).is_ok()
        };
        (0..frames).filter(runs_at).collect()
    }

    #[test]
    fn the_rate_is_kept_where_it_does_not_divide_the_frame_rate() {
        for fps in [6.0, 12.5, 25.0, 29.97] {
            let count = runs(
                Schedule::new(FIFTH, 0.0),
                fps,
                (100.0 * fps) as u32,
                Conditions::default(),
            )
            .len();
            assert!(
                count.abs_diff(500) <= 1,
                "{count} runs at {fps} frames per second"
            );
        }
    }

    #[test]
    fn a_rate_at_or_above_the_frame_rate_takes_every_frame() {
        for fps in [2.0, 5.0] {
            assert_eq!(
                runs(Schedule::new(FIFTH, 0.0), fps, 50, Conditions::default()).len(),
                50
            );
        }
    }

    /// The runs made and missed in 600 frames at 30 a second, if run `n` takes `frames(n)` frames.
    fn made_and_missed(frames: fn(u32) -> u32) -> (u32, u32) {
        let (mut schedule, interval) = (Schedule::new(FIFTH, 0.0), FIFTH / 6);
        let (mut made, mut missed, mut answered_at) = (0, 0, 0);
        for frame in 0..600 {
            let step = schedule.step(interval * frame, interval, frame < answered_at);
            missed += u32::from(step.has_missed_run);
            if step.is_due {
                answered_at = frame + frames(made);
                made += 1;
            }
        }
        (made, missed)
    }

    #[test]
    fn a_late_result_delays_the_next_run_and_only_a_slow_detector_misses_any() {
        let sometimes_late = |run| if run % 4 == 0 { 10 } else { 1 };
        assert_eq!(made_and_missed(sometimes_late), (100, 0));
        // The last run that became due is still waiting.
        assert_eq!(made_and_missed(|_| 10), (60, 39));
    }

    #[test]
    fn a_run_that_an_idle_camera_misses_is_counted_at_once() {
        let (mut schedule, gop) = (Schedule::new(FIFTH, 0.0), Duration::from_secs(2));
        let missed = [(0, false), (1, true), (16, false)]
            .map(|(gops, is_pending)| schedule.step(gop * gops, gop, is_pending).has_missed_run);
        assert_eq!(missed, [false, true, false]);
    }

    #[test]
    fn the_phase_staggers_all_runs_but_the_first() {
        assert_eq!(
            runs(Schedule::new(FIFTH, 0.5), 20.0, 12, Conditions::default()),
            [0, 2, 6, 10]
        );
    }

    #[test]
    fn a_new_period_applies_at_once_and_the_same_one_changes_nothing() {
        let mut schedule = Schedule::new(Duration::from_secs(100), 0.0);
        assert!(schedule.is_nearest_to_run(Duration::ZERO, Duration::ZERO));
        schedule.set_period(Duration::from_secs(100));
        assert!(!schedule.is_nearest_to_run(Duration::ZERO, Duration::ZERO));
        schedule.set_period(FIFTH);
        assert_eq!(runs(schedule, 10.0, 6, Conditions::default()), [0, 2, 4]);
    }

    #[test]
    fn overload_and_stillness_thin_the_runs_but_never_end_them() {
        let behind = Conditions {
            is_behind: true,
            ..Conditions::default()
        };
        assert_eq!(
            runs(Schedule::new(FIFTH, 0.0), 10.0, 40, behind),
            [0, 16, 32]
        );
        let still = Conditions {
            skips_still: true,
            ..Conditions::default()
        };
        assert_eq!(
            runs(Schedule::new(FIFTH, 0.0), 10.0, 250, still),
            [0, 100, 200]
        );
    }
}
