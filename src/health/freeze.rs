//! Tells a frozen picture from a still scene.
//!
//! An encoder repeats a frozen picture exactly now and then, and in between refines it faintly. A
//! still scene has its sensor's noise, or else, where the encoder hides that, a clock that ticks.

use std::time::Duration;

use crate::object::Statistics;

/// The shares of a picture that may change at all in a frame that is a repeat, or that is quiet.
const REPEAT: f32 = 0.001;
const QUIET: f32 = 0.05;
/// More than half, which a camera that sends each noisy picture twice would reach.
const MOSTLY: f32 = 0.55;
/// How long a repeat, a quiet frame or a strong change counts for.
const MEMORY: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Freeze {
    /// Both fade with time.
    frames: f32,
    quiet: f32,
    /// For how much longer the last of each counts.
    repeat: Duration,
    strong_change: Duration,
}

impl Freeze {
    pub fn count(&mut self, now: &Statistics) {
        let changed =
            now.tiles.iter().map(|tile| tile.changed).sum::<f32>() / now.tiles.len() as f32;
        self.frames += 1.0;
        self.quiet += f32::from(changed < QUIET);
        if changed < REPEAT {
            self.repeat = MEMORY;
        }
        if now.tiles.iter().any(|tile| tile.strongly_changed > 0.0) {
            self.strong_change = MEMORY;
        }
    }

    /// Whether the latest frames were frozen.
    pub fn look(&mut self, elapsed: Duration) -> bool {
        let is_frozen = self.strong_change.is_zero()
            && !self.repeat.is_zero()
            && self.quiet > MOSTLY * self.frames;
        let kept = (-elapsed.div_duration_f32(MEMORY)).exp();
        *self = Self {
            frames: kept * self.frames,
            quiet: kept * self.quiet,
            repeat: self.repeat.saturating_sub(elapsed),
            strong_change: self.strong_change.saturating_sub(elapsed),
        };
        is_frozen
    }
}
