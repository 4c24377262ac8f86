//! Sums up a camera's tracks as the activity that decides whether it may idle.

use std::time::Duration;

use crate::ingest::Activity;
use crate::track::Track;

/// A track moves if it is faster than this many of its box's shorter sides per second.
const MIN_SPEED: f32 = 0.2;
/// How long a camera counts as moving after its last track has stopped: long enough for a hidden
/// object to reappear or be lost, and for one that has stopped to be parked.
const HOLD_WITH_OBJECTS: Duration = Duration::from_secs(6);
const HOLD_WHEN_EMPTY: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ActivityMonitor {
    /// Video time.
    moved_at: Option<Duration>,
    activity: Activity,
}

impl ActivityMonitor {
    /// `has_targets` includes the objects that are hidden or not yet confirmed. `is_timing` says
    /// that a health condition may be about to change.
    pub fn step(&mut self, time: Duration, tracks: &[Track], has_targets: bool, is_timing: bool) {
        let moves = |track: &Track| {
            track.velocity.length() > MIN_SPEED * track.rect.width.min(track.rect.height)
        };
        if tracks.iter().any(moves) {
            self.moved_at = Some(time);
        }
        let hold = if has_targets {
            HOLD_WITH_OBJECTS
        } else {
            HOLD_WHEN_EMPTY
        };
        self.moved_at
            .take_if(|&mut moved_at| time.saturating_sub(moved_at) >= hold);
        self.activity = if self.moved_at.is_some() {
            Activity::Moving
        } else if has_targets || is_timing {
            Activity::Still
        } else {
            Activity::Empty
        };
    }

    pub fn activity(&self) -> Activity {
        self.activity
    }
}
