//! Sums up a camera's tracks as the activity that decides whether it may idle.

use std::time::Duration;

use crate::ingest::Activity;
use crate::track::Track;

/// A track moves if it is faster than this many of its box's shorter sides per second.
const MIN_SPEED: f32 = 0.2;
/// How long a camera counts as moving after its last track has stopped.
const MOVING_FOR: Duration = Duration::from_secs(1);
/// Long enough for a hidden object to reappear or be lost, and for one that has stopped to be parked.
const SETTLING_FOR: Duration = Duration::from_secs(6);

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
        let moved_within = |span| {
            self.moved_at
                .is_some_and(|at| time.saturating_sub(at) < span)
        };
        self.activity = if moved_within(MOVING_FOR) {
            Activity::Moving
        } else if has_targets && moved_within(SETTLING_FOR) {
            Activity::Settling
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
