//! Which messages a sink or a subscriber gets.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::message::Kind;

/// A field that is `None` matches every message.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub types: Option<BTreeSet<Kind>>,
    pub streams: Option<BTreeSet<String>>,
    /// The limit of frame messages per second, for each stream. Events are never rate limited.
    pub max_fps: Option<Rate>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64", into = "f64")]
pub struct Rate {
    period: Duration,
}

impl From<Rate> for f64 {
    fn from(rate: Rate) -> Self {
        rate.period.as_secs_f64().recip()
    }
}

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(per_second: f64) -> Result<Self, Self::Error> {
        if !(0.0001..=1000.0).contains(&per_second) {
            return Err("expected from 0.0001 to 1000 a second; `types` can leave frames out");
        }
        let period = Duration::from_secs_f64(per_second.recip());
        Ok(Self { period })
    }
}

/// A filter, with the state of its rate limit.
pub(super) struct FilterState {
    filter: Filter,
    /// When each stream's next frame message may pass.
    due: HashMap<Arc<str>, Instant>,
}

impl FilterState {
    pub fn new(filter: Filter) -> Self {
        Self {
            filter,
            due: HashMap::new(),
        }
    }

    pub fn accepts(&mut self, kind: Kind, stream: &Arc<str>, now: Instant) -> bool {
        // Every stream ends with `stream_down`, so a removed stream leaves no entry behind.
        if kind == Kind::StreamDown {
            self.due.remove(stream);
        }
        let Filter { types, streams, .. } = &self.filter;
        types.as_ref().is_none_or(|types| types.contains(&kind))
            && streams.as_ref().is_none_or(|all| all.contains(&**stream))
            && (kind != Kind::Frame || self.is_due(stream, now))
    }

    fn is_due(&mut self, stream: &Arc<str>, now: Instant) -> bool {
        let Some(Rate { period }) = self.filter.max_fps else {
            return true;
        };
        let due = self.due.entry(stream.clone()).or_insert(now);
        if now < *due {
            return false;
        }
        // Counting from the previous deadline evens out jitter. The lower bound prevents a burst
        // after a long gap.
        *due = (*due + period).max(now + period / 2);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many messages pass `max_fps` in 100 seconds, from each of two cameras with jitter.
    fn passed(kind: Kind, camera_fps: u64, max_fps: f64) -> [usize; 2] {
        let mut filter = FilterState::new(Filter {
            max_fps: Some(max_fps.try_into().unwrap()),
            ..Filter::default()
        });
        let (start, mut random) = (Instant::now(), fastrand::Rng::with_seed(1));
        ["a", "b"].map(|stream| {
            let times = (0..100 * camera_fps).map(|n| n * 1000 / camera_fps + random.u64(..20));
            let times = times.map(|time| start + Duration::from_millis(time));
            times
                .filter(|&time| filter.accepts(kind, &stream.into(), time))
                .count()
        })
    }

    #[test]
    fn thins_the_frames_of_each_stream_to_the_rate() {
        for (camera_fps, max_fps) in [(30, 1.0), (25, 10.0), (10, 10.0), (10, 0.1)] {
            for count in passed(Kind::Frame, camera_fps, max_fps) {
                let error = count as f64 - 100.0 * max_fps;
                assert!(error.abs() <= 1.0, "{count} of {camera_fps} at {max_fps}");
            }
        }
    }

    #[test]
    fn never_thins_events() {
        assert_eq!(passed(Kind::LineCrossed, 10, 1.0), [1000, 1000]);
    }

    #[test]
    fn chooses_by_type_and_stream() {
        let mut filter = FilterState::new(Filter {
            types: Some([Kind::ZoneLeft].into()),
            streams: Some(["gate".into()].into()),
            max_fps: None,
        });
        let mut accepts = |kind, stream: &str| filter.accepts(kind, &stream.into(), Instant::now());
        assert!(accepts(Kind::ZoneLeft, "gate"));
        assert!(!accepts(Kind::ZoneLeft, "yard"));
        assert!(!accepts(Kind::Frame, "gate"));
    }
}
