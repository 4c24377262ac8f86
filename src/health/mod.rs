//! Whether a camera still sees what it should. docs/guide/camera-health.md has the rules.

mod baseline;
mod freeze;

use std::time::Duration;

use self::baseline::Baseline;
use self::freeze::Freeze;
pub use crate::message::{Change, Condition};
use crate::object::Statistics;

/// How often a picture is compared with the usual one.
const LOOK_EVERY: Duration = Duration::from_millis(250);
/// Longer than it takes a lorry to pass, or a camera to refocus.
const STARTS_AFTER: Duration = Duration::from_secs(5);
/// The other two seconds pass before a picture looks frozen at all.
const FROZEN_AFTER: Duration = Duration::from_secs(3);
const ENDS_AFTER: Duration = Duration::from_secs(2);
/// A camera that was turned and left so has a new usual picture.
const NEW_VIEW_AFTER: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Default)]
struct Alarm {
    active: bool,
    /// How long the evidence has been against `active`, less how long it has been for it since.
    doubt: Duration,
}

impl Alarm {
    /// Says whether the alarm turned.
    fn weigh(&mut self, is_seen: bool, elapsed: Duration, starts_after: Duration) -> bool {
        self.doubt = if is_seen == self.active {
            self.doubt.saturating_sub(2 * elapsed)
        } else {
            self.doubt + elapsed
        };
        let turns = self.doubt
            >= if self.active {
                ENDS_AFTER
            } else {
                starts_after
            };
        if turns {
            *self = Self {
                active: is_seen,
                doubt: Duration::ZERO,
            };
        }
        turns
    }
}

/// It keeps the usual picture across reconnects, so a camera that was turned meanwhile is noticed.
#[derive(Default)]
pub struct HealthMonitor {
    baseline: Option<Baseline>,
    freeze: Freeze,
    /// By [`Condition`].
    alarms: [Alarm; 4],
    last_look: Option<Duration>,
    moved_for: Duration,
}

impl HealthMonitor {
    /// Takes a frame's statistics at its video time. Only the `watched` conditions can be active.
    pub fn step(&mut self, time: Duration, now: &Statistics, watched: &[Condition]) -> Vec<Change> {
        self.freeze.count(now);
        let elapsed = time.saturating_sub(*self.last_look.get_or_insert(time));
        if elapsed < LOOK_EVERY {
            return Vec::new();
        }
        self.last_look = Some(time);
        // One look after a long gap is still only one look.
        let elapsed = elapsed.min(ENDS_AFTER);

        let fault = self.compare(now, elapsed, watched);
        // A blank picture does not change either, and is better called covered.
        let is_frozen = self.freeze.look(elapsed) && fault != Some(Condition::Covered);
        let mut changes = Vec::new();
        for (condition, alarm) in Condition::ALL.into_iter().zip(&mut self.alarms) {
            let (is_seen, starts_after) = match condition {
                Condition::Frozen => (is_frozen, FROZEN_AFTER),
                _ => (fault == Some(condition), STARTS_AFTER),
            };
            if alarm.weigh(
                is_seen && watched.contains(&condition),
                elapsed,
                starts_after,
            ) {
                changes.push(Change {
                    condition,
                    active: alarm.active,
                });
            }
        }
        changes
    }

    /// What is wrong with the picture. One that is sound becomes part of the usual.
    fn compare(
        &mut self,
        now: &Statistics,
        elapsed: Duration,
        watched: &[Condition],
    ) -> Option<Condition> {
        let known = self.baseline.take().filter(|baseline| baseline.fits(now));
        let baseline = self
            .baseline
            .insert(known.unwrap_or_else(|| Baseline::new(now)));
        let fault = baseline.fault(now);
        let has_moved = fault == Some(Condition::Moved);
        self.moved_for = if has_moved {
            self.moved_for + elapsed
        } else {
            Duration::ZERO
        };
        if self.moved_for > NEW_VIEW_AFTER || (has_moved && !watched.contains(&Condition::Moved)) {
            *baseline = Baseline::new(now);
        } else if fault.is_none() {
            baseline.learn(now, elapsed);
        }
        fault
    }

    /// Ends every active condition, since no more pictures follow on from these.
    pub fn interrupt(&mut self) -> Vec<Change> {
        let alarms = Condition::ALL
            .into_iter()
            .zip(std::mem::take(&mut self.alarms));
        (self.last_look, self.freeze) = Default::default();
        let active = alarms.filter(|(_, alarm)| alarm.active);
        active
            .map(|(condition, _)| Change {
                condition,
                active: false,
            })
            .collect()
    }
}
