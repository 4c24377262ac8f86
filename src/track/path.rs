//! The positions of a tentative target, which are replayed to the rules when it is confirmed.

use std::time::Duration;

use crate::geometry::{Rect, Vec2};

/// A stationary target with a medium score can stay tentative for hours, so its path is bounded.
const MAX_POSITIONS: usize = 128;

/// Boxes with their video times, oldest first.
#[derive(Clone, Debug, Default)]
pub struct Path(Vec<(Duration, Rect)>);

impl Path {
    /// When the path is full, every second position is dropped, but never the first.
    pub fn push(&mut self, time: Duration, rect: Rect) {
        if self.0.len() >= MAX_POSITIONS {
            self.0 = self.0.iter().copied().step_by(2).collect();
        }
        self.0.push((time, rect));
    }

    pub fn rescale(&mut self, by: Vec2) {
        for (_, rect) in &mut self.0 {
            *rect = rect.scaled(by);
        }
    }

    pub fn take(&mut self) -> Vec<(Duration, Rect)> {
        std::mem::take(&mut self.0)
    }
}
