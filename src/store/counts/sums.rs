//! One store's counts, summed into the intervals of a query, and the adding up of several stores'.

use std::collections::BTreeMap;

use gio::glib;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Period;
use super::period::Total;

/// Each interval's end and totals, by its start.
pub(super) type Intervals = BTreeMap<i64, (i64, Period)>;

/// A period in its stored form, which takes far less memory. Nodes exchange it as Base64.
struct EncodedPeriod(Box<[u8]>);

impl EncodedPeriod {
    fn new(period: &Period) -> Self {
        Self(period.encode().into())
    }
}

impl Serialize for EncodedPeriod {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_str(&glib::base64_encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for EncodedPeriod {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let text = String::deserialize(from)?;
        Ok(Self(glib::base64_decode(&text).into()))
    }
}

/// Ranges of time, each from its start until before its end, in milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spans(Vec<(i64, i64)>);

/// The stored periods that a query leaves out, by stream.
pub type Exclusions = BTreeMap<String, Spans>;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StreamSums {
    /// The start, the end and the totals of each interval, once for each store that has it.
    intervals: Vec<(i64, i64, EncodedPeriod)>,
    /// The stored periods in which the stream was watched all the time, and some of the time.
    pub watched_whole: Spans,
    pub watched_partly: Spans,
}

/// By stream. Unlike rows, these can be added without losing the percentiles of stays.
#[derive(Default, Serialize, Deserialize)]
pub struct CountSums(pub(super) BTreeMap<String, StreamSums>);

impl StreamSums {
    pub fn add_intervals(&mut self, intervals: &Intervals) {
        let encoded = intervals.iter();
        let encoded =
            encoded.map(|(start, (end, period))| (*start, *end, EncodedPeriod::new(period)));
        self.intervals.extend(encoded);
    }

    pub fn into_intervals(self) -> Intervals {
        let (mut intervals, mut scratch) = (Intervals::new(), Total::default());
        for (start, end, period) in self.intervals {
            let (latest_end, sum) = intervals.entry(start).or_default();
            *latest_end = end.max(*latest_end);
            sum.add_encoded(&period.0, &mut scratch);
        }
        intervals
    }
}

impl Spans {
    pub(super) fn push(&mut self, start: i64, end: i64) {
        match self.0.last_mut() {
            Some((_, last_end)) if *last_end == start => *last_end = end,
            _ => self.0.push((start, end)),
        }
    }

    /// Sorts the ranges and joins those that touch, which the methods below need.
    pub(super) fn normalise(&mut self) {
        self.0.sort_unstable();
        self.0.dedup_by(|next, kept| {
            let touches = next.0 <= kept.1;
            if touches {
                kept.1 = kept.1.max(next.1);
            }
            touches
        });
    }

    /// The parts of the ranges that lie in `start..end`.
    fn within(&self, start: i64, end: i64) -> impl Iterator<Item = (i64, i64)> {
        let first = self.0.partition_point(|span| span.1 <= start);
        let overlapping = self.0[first..].iter().take_while(move |span| span.0 < end);
        overlapping.map(move |span| (span.0.max(start), span.1.min(end)))
    }

    pub(super) fn covers(&self, start: i64, end: i64) -> bool {
        self.within(start, end).next() == Some((start, end))
    }

    fn add_intersection(&mut self, one: &Self, other: &Self) {
        for &(start, end) in &one.0 {
            self.0.extend(other.within(start, end));
        }
    }
}

impl CountSums {
    pub fn add(&mut self, other: Self) {
        for (stream, sums) in other.0 {
            let total = self.0.entry(stream).or_default();
            total.intervals.extend(sums.intervals);
        }
    }

    /// What each of `stores` must leave out, so that nothing counts twice although two nodes
    /// watched a camera at once, as during a partition. A period that a node watched whole counts
    /// from that node alone, and from the first of several such nodes.
    pub fn duplicates(stores: &[&Self]) -> Vec<Exclusions> {
        let of_store = |(index, store): (usize, &&Self)| {
            let mut exclusions = Exclusions::new();
            for (stream, own) in &store.0 {
                let mut spans = Spans::default();
                for (other_index, other) in stores.iter().enumerate() {
                    let Some(other) = other.0.get(stream) else {
                        continue;
                    };
                    if other_index != index {
                        spans.add_intersection(&own.watched_partly, &other.watched_whole);
                    }
                    if other_index < index {
                        spans.add_intersection(&own.watched_whole, &other.watched_whole);
                    }
                }
                spans.normalise();
                if !spans.0.is_empty() {
                    exclusions.insert(stream.clone(), spans);
                }
            }
            exclusions
        };
        stores.iter().enumerate().map(of_store).collect()
    }
}
