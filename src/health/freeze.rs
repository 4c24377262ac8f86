//! Tells a frozen picture from a still scene.
//!
//! An encoder repeats a frozen picture exactly, but for a faint change at each keyframe. A still
//! scene has its sensor's noise, or else, where the encoder hides that, a clock that ticks.

use std::time::Duration;

use crate::object::Statistics;

/// A picture is the same as the last if less than this share of it changed at all.
const SAME: f32 = 0.001;
/// A strong change is a sign of life for this long.
const ALIVE_FOR: Duration = Duration::from_millis(1500);

#[derive(Default)]
pub(super) struct Freeze {
    /// Since the last look.
    frames: u32,
    same: u32,
    alive: Duration,
}

impl Freeze {
    pub fn count(&mut self, now: &Statistics) {
        let changed: f32 = now.tiles.iter().map(|tile| tile.changed).sum();
        self.frames += 1;
        self.same += u32::from(changed < SAME * now.tiles.len() as f32);
        if now.tiles.iter().any(|tile| tile.strongly_changed > 0.0) {
            self.alive = ALIVE_FOR;
        }
    }

    /// Whether the frames since the last look were frozen.
    pub fn look(&mut self, elapsed: Duration) -> bool {
        let is_frozen = self.alive.is_zero() && 2 * self.same >= self.frames;
        *self = Self {
            alive: self.alive.saturating_sub(elapsed),
            ..Self::default()
        };
        is_frozen
    }
}
