//! Distinguishes frozen video from a static scene.
//!
//! An encoder repeats a frozen image exactly from time to time, and refines it faintly in between.
//! A static scene has sensor noise or, if the encoder removes that, an on-screen clock that
//! changes.

use std::time::Duration;

use crate::object::Statistics;

/// A frame is a repeat if less than this fraction of its pixels changed.
const MAX_REPEAT_CHANGE: f32 = 0.001;
/// A frame is quiet if less than this fraction of its pixels changed.
const MAX_QUIET_CHANGE: f32 = 0.05;
/// The fraction of quiet frames in frozen video. It is above a half, which a camera that sends each
/// noisy frame twice would reach.
const MIN_QUIET_FRACTION: f32 = 0.55;
/// How long a repeat, a quiet frame or a strong change counts for.
const WINDOW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct FreezeDetector {
    /// The counts of all frames and of quiet frames, both with exponential decay.
    frames: f32,
    quiet: f32,
    /// For how much longer the latest repeat counts.
    repeat: Duration,
    /// For how much longer the latest strong change counts.
    strong_change: Duration,
}

impl FreezeDetector {
    pub fn record(&mut self, current: &Statistics) {
        let changed =
            current.tiles.iter().map(|tile| tile.changed).sum::<f32>() / current.tiles.len() as f32;
        self.frames += 1.0;
        self.quiet += f32::from(changed < MAX_QUIET_CHANGE);
        if changed < MAX_REPEAT_CHANGE {
            self.repeat = WINDOW;
        }
        if current.tiles.iter().any(|tile| tile.strongly_changed > 0.0) {
            self.strong_change = WINDOW;
        }
    }

    /// Returns whether the latest frames were frozen, and ages the state by `elapsed`.
    pub fn check(&mut self, elapsed: Duration) -> bool {
        let is_frozen = self.strong_change.is_zero()
            && !self.repeat.is_zero()
            && self.quiet > MIN_QUIET_FRACTION * self.frames;
        let decay = (-elapsed.div_duration_f32(WINDOW)).exp();
        *self = Self {
            frames: decay * self.frames,
            quiet: decay * self.quiet,
            repeat: self.repeat.saturating_sub(elapsed),
            strong_change: self.strong_change.saturating_sub(elapsed),
        };
        is_frozen
    }
}
