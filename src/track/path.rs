//! The positions of a target before it is confirmed, kept so that the rules can be given them then.

use std::time::Duration;

use crate::geometry::{Rect, Vec2};

/// A target that stands still with a middling score can stay unconfirmed for hours.
const MAX_POSITIONS: usize = 128;

/// Boxes with their video times, from the oldest.
#[derive(Clone, Debug, Default)]
pub struct Path(Vec<(Duration, Rect)>);

impl Path {
    /// A full path drops every second position, but never the first.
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
