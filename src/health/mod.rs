//! Tamper detection: whether a camera is covered, out of focus, moved or frozen.
//! docs/guide/camera-health.md describes the method.

mod baseline;
mod freeze;
mod visible;

use std::time::Duration;

use self::baseline::Baseline;
use self::freeze::FreezeDetector;
use self::visible::VisibleArea;
use crate::frame::PictureSettings;
pub use crate::message::{Change, Condition};
use crate::object::Statistics;

/// How often a frame is compared with the baseline.
const CHECK_INTERVAL: Duration = Duration::from_millis(250);
/// How long a fault must last to become active: longer than a lorry takes to pass, or a camera to
/// refocus.
const ACTIVATE_AFTER: Duration = Duration::from_secs(5);
/// Shorter than [`ACTIVATE_AFTER`] by the two seconds that [`FreezeDetector`] needs to notice a
/// freeze.
const ACTIVATE_FROZEN_AFTER: Duration = Duration::from_secs(3);
const CLEAR_AFTER: Duration = Duration::from_secs(2);
/// After this long as moved, the new view becomes the baseline.
const NEW_BASELINE_AFTER: Duration = Duration::from_secs(120);

/// A debounced flag for one condition.
#[derive(Clone, Copy, Default)]
struct Debouncer {
    active: bool,
    /// The time for which the checks have contradicted `active`. It drains twice as fast while they
    /// agree.
    contradicted_for: Duration,
}

impl Debouncer {
    /// Records one check, and returns whether `active` changed.
    fn update(&mut self, is_detected: bool, elapsed: Duration, activate_after: Duration) -> bool {
        self.contradicted_for = if is_detected == self.active {
            self.contradicted_for.saturating_sub(2 * elapsed)
        } else {
            self.contradicted_for + elapsed
        };
        let delay = if self.active {
            CLEAR_AFTER
        } else {
            activate_after
        };
        let has_changed = self.contradicted_for >= delay;
        if has_changed {
            *self = Self {
                active: is_detected,
                contradicted_for: Duration::ZERO,
            };
        }
        has_changed
    }
}

/// Checks one camera. The baseline is kept across reconnects, so that a camera that was turned
/// while it was offline is detected.
#[derive(Default)]
pub struct HealthMonitor {
    visible: VisibleArea,
    baseline: Option<Baseline>,
    freeze: FreezeDetector,
    /// In the order of [`Condition::ALL`].
    debouncers: [Debouncer; 4],
    last_check: Option<Duration>,
    moved_for: Duration,
}

impl HealthMonitor {
    /// A new rotation or new masks change the view, so the baseline starts again.
    pub fn set_picture(&mut self, settings: &PictureSettings) {
        if self.visible.settings != *settings {
            self.visible = VisibleArea::new(settings);
            self.baseline = None;
        }
    }

    /// Processes a frame's statistics at its video time. Only the `watched` conditions can become
    /// active.
    pub fn step(
        &mut self,
        time: Duration,
        current: &Statistics,
        watched: &[Condition],
    ) -> Vec<Change> {
        let current = &*self.visible.statistics(current);
        if current.tiles.is_empty() {
            return Vec::new();
        }
        self.freeze.record(current);
        let elapsed = time.saturating_sub(*self.last_check.get_or_insert(time));
        if elapsed < CHECK_INTERVAL {
            return Vec::new();
        }
        self.last_check = Some(time);
        // A single check after a long gap must not activate a condition by itself.
        let elapsed = elapsed.min(CLEAR_AFTER);

        let fault = self.compare(current, elapsed, watched);
        // A blank image does not change either, and is reported as covered.
        let is_frozen = self.freeze.check(elapsed) && fault != Some(Condition::Covered);
        let mut changes = Vec::new();
        for (condition, debouncer) in Condition::ALL.into_iter().zip(&mut self.debouncers) {
            let (is_detected, activate_after) = match condition {
                Condition::Frozen => (is_frozen, ACTIVATE_FROZEN_AFTER),
                _ => (fault == Some(condition), ACTIVATE_AFTER),
            };
            let is_detected = is_detected && watched.contains(&condition);
            if debouncer.update(is_detected, elapsed, activate_after) {
                changes.push(Change {
                    condition,
                    active: debouncer.active,
                });
            }
        }
        changes
    }

    /// Returns the frame's fault, if it has one. A healthy frame updates the baseline.
    fn compare(
        &mut self,
        current: &Statistics,
        elapsed: Duration,
        watched: &[Condition],
    ) -> Option<Condition> {
        let known = self
            .baseline
            .take()
            .filter(|baseline| baseline.has_size_of(current));
        let baseline = self
            .baseline
            .insert(known.unwrap_or_else(|| Baseline::new(current)));
        let fault = baseline.fault(current, self.visible.masked_pixels(current.thumbnail_size));
        let has_moved = fault == Some(Condition::Moved);
        self.moved_for = if has_moved {
            self.moved_for + elapsed
        } else {
            Duration::ZERO
        };
        if self.moved_for > NEW_BASELINE_AFTER
            || (has_moved && !watched.contains(&Condition::Moved))
        {
            *baseline = Baseline::new(current);
        } else if fault.is_none() {
            baseline.update(current, elapsed);
        }
        fault
    }

    /// The next frame comes after undecoded ones. Earlier frames, which may repeat each other between
    /// keyframes, must not outvote it on whether the video is frozen.
    pub fn skip_frames(&mut self) {
        self.freeze = FreezeDetector::default();
    }

    /// Whether a condition will change if the next frames agree with the latest.
    pub fn is_timing(&self) -> bool {
        let is_contradicted = |debouncer: &Debouncer| !debouncer.contradicted_for.is_zero();
        self.debouncers.iter().any(is_contradicted)
    }

    /// Ends every active condition, because the video is interrupted.
    pub fn interrupt(&mut self) -> Vec<Change> {
        let debouncers = Condition::ALL
            .into_iter()
            .zip(std::mem::take(&mut self.debouncers));
        self.last_check = None;
        self.freeze = FreezeDetector::default();
        let active = debouncers.filter(|(_, debouncer)| debouncer.active);
        active
            .map(|(condition, _)| Change {
                condition,
                active: false,
            })
            .collect()
    }
}
