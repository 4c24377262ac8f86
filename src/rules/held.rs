//! The events of a rule that wait for a classifier's answer about their track.

use std::collections::BTreeMap;
use std::time::Duration;

use super::EventKind;

/// An event counts only if the answer comes within this much video time.
const MAX_WAIT: Duration = Duration::from_secs(60);

/// Each track's events with their video times, oldest first.
#[derive(Debug, Default)]
pub struct HeldEvents(BTreeMap<u64, Vec<(Duration, EventKind)>>);

impl HeldEvents {
    pub fn has(&self, track: u64) -> bool {
        self.0.contains_key(&track)
    }

    pub fn tracks(&self) -> impl Iterator<Item = u64> {
        self.0.keys().copied()
    }

    pub fn push(&mut self, track: u64, time: Duration, kind: EventKind) {
        self.0.entry(track).or_default().push((time, kind));
    }

    pub fn take(&mut self, track: u64) -> Vec<(Duration, EventKind)> {
        self.0.remove(&track).unwrap_or_default()
    }

    /// Drops the events that have waited too long at video time `now`, and returns their tracks.
    pub fn expire(&mut self, now: Duration) -> Vec<u64> {
        let mut tracks = Vec::new();
        self.0.retain(|&track, events| {
            let expired = events.partition_point(|(time, _)| *time + MAX_WAIT < now);
            if expired > 0 {
                events.drain(..expired);
                tracks.push(track);
            }
            !events.is_empty()
        });
        tracks
    }
}
