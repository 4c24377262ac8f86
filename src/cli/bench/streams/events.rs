//! The events of a trial whose cameras alternate between an active and a quiet clip.
//!
//! Every camera plays the same cycle from its own offset, so events are counted by their second of
//! the cycle. A trial that never idles then tells how many to expect of any other.

use std::collections::HashMap;
use std::ops::Range;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::message::Kind;
use crate::publish::MessageReceiver;

/// An event counts as the first of a visit if its camera had none for this long.
const QUIET_TIME: SignedDuration = SignedDuration::from_secs(10);

pub const KINDS: [Kind; 3] = [Kind::TrackStarted, Kind::TrackEnded, Kind::LineCrossed];

#[derive(Deserialize)]
pub struct ReceivedEvent {
    #[serde(rename = "type")]
    kind: Kind,
    stream: String,
    time: Timestamp,
    #[serde(default = "Timestamp::now")]
    received: Timestamp,
}

/// Reads events until the subscription ends.
pub async fn collect(mut messages: MessageReceiver) -> serde_json::Result<Vec<ReceivedEvent>> {
    let mut events = Vec::new();
    while let Some(message) = messages.next().await {
        events.push(serde_json::from_str(&message.json)?);
    }
    Ok(events)
}

/// The 99th percentile, in seconds, of the delay from a frame to the first event of its visit.
pub fn first_event_delay(events: &[ReceivedEvent], period: &Range<Timestamp>) -> Option<f64> {
    let mut latest = HashMap::new();
    let mut delays = Vec::new();
    for event in events {
        let previous = latest.insert(&event.stream, event.time);
        let is_first = previous.is_none_or(|previous| event.time >= previous + QUIET_TIME);
        if is_first && event.kind == Kind::TrackStarted && period.contains(&event.time) {
            delays.push(event.received.duration_since(event.time).as_secs_f64());
        }
    }
    delays.sort_by(f64::total_cmp);
    let rank = (delays.len() * 99).div_ceil(100);
    delays.get(rank.checked_sub(1)?).copied()
}

/// What the cameras saw in one second of the cycle.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Second {
    /// How often a camera played it.
    passes: f64,
    crossings: f64,
}

#[derive(Serialize, Deserialize)]
pub struct CrossingsBySecond(Vec<Second>);

/// Crossings that were reported, and those that a trial without idling leads one to expect.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct CrossingCount {
    pub found: f64,
    pub expected: f64,
}

impl CrossingsBySecond {
    /// `positions` gives, by stream, the second of the cycle at which `period` began.
    pub fn count(
        events: &[ReceivedEvent],
        period: &Range<Timestamp>,
        positions: &HashMap<String, f64>,
        cycle_seconds: f64,
    ) -> Self {
        const STEPS_PER_SECOND: f64 = 10.0;
        let mut seconds = vec![Second::default(); cycle_seconds as usize + 1];
        let index = |position: f64| position.rem_euclid(cycle_seconds) as usize;
        let since_start = |time: Timestamp| time.duration_since(period.start).as_secs_f64();
        let steps = (since_start(period.end) * STEPS_PER_SECOND).round() as u32;
        for start in positions.values() {
            for step in 0..steps {
                let position = start + (f64::from(step) + 0.5) / STEPS_PER_SECOND;
                seconds[index(position)].passes += STEPS_PER_SECOND.recip();
            }
        }
        for event in events {
            if event.kind == Kind::LineCrossed
                && period.contains(&event.time)
                && let Some(start) = positions.get(&event.stream)
            {
                seconds[index(start + since_start(event.time))].crossings += 1.0;
            }
        }
        Self(seconds)
    }

    /// The crossings in those of `seconds` that `reference` played too.
    pub fn against(&self, reference: &Self, seconds: Range<usize>) -> CrossingCount {
        let mut count = CrossingCount::default();
        let pairs = self.0.iter().zip(&reference.0);
        for (own, other) in pairs.take(seconds.end).skip(seconds.start) {
            if other.passes > 0.0 {
                count.found += own.crossings;
                count.expected += own.passes * other.crossings / other.passes;
            }
        }
        count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: f64) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs_f64(seconds)
    }

    fn event(kind: Kind, stream: &str, time: f64, delay: f64) -> ReceivedEvent {
        ReceivedEvent {
            kind,
            stream: stream.into(),
            time: at(time),
            received: at(time + delay),
        }
    }

    #[test]
    fn only_the_first_event_of_a_visit_is_timed() {
        let events = [
            event(Kind::TrackStarted, "a", 1.0, 9.0),
            event(Kind::TrackStarted, "a", 20.0, 2.0),
            event(Kind::TrackStarted, "a", 21.0, 7.0),
            event(Kind::TrackStarted, "b", 21.0, 1.0),
        ];
        assert_eq!(first_event_delay(&events, &(at(5.0)..at(30.0))), Some(2.0));
        assert_eq!(first_event_delay(&events, &(at(30.0)..at(40.0))), None);
    }

    #[test]
    fn a_missed_crossing_shows_whatever_the_offsets() {
        // The cycle of 10 s has one crossing, at 2.5 s.
        let count = |starts: &[(&str, f64)], crossings: &[(&str, f64)], seconds| {
            let positions = starts.iter().map(|&(name, start)| (name.into(), start));
            let crossing = |&(name, time)| event(Kind::LineCrossed, name, time, 0.0);
            let events: Vec<_> = crossings.iter().map(crossing).collect();
            CrossingsBySecond::count(&events, &(at(0.0)..at(seconds)), &positions.collect(), 10.0)
        };
        let reference = count(&[("a", 0.0)], &[("a", 2.5), ("a", 12.5)], 20.0);
        let starts = [("a", 1.0), ("b", 9.0), ("c", 4.0)];
        let one_missed = count(&starts, &[("b", 3.5)], 5.0).against(&reference, 0..10);
        assert_eq!(one_missed.found, 1.0);
        assert!((one_missed.expected - 2.0).abs() < 1e-6, "{one_missed:?}");
    }
}
