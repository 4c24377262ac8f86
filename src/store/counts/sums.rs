//! One store's counts, summed into the intervals of a query, and the adding up of several stores'.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Period;

/// Each interval's end and totals, by its start.
pub(super) type Intervals = BTreeMap<i64, (i64, Period)>;

/// Ranges of time, each from its start until before its end, in milliseconds since 1970.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spans(Vec<(i64, i64)>);

/// The stored periods that a query leaves out, by stream.
pub type Exclusions = BTreeMap<String, Spans>;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StreamSums {
    pub intervals: Intervals,
    /// The stored periods in which the stream was watched all the time, and some of the time.
    pub watched_whole: Spans,
    pub watched_partly: Spans,
}

/// By stream. Unlike rows, these can be added without losing the percentiles of stays.
#[derive(Default, Serialize, Deserialize)]
pub struct CountSums(pub(super) BTreeMap<String, StreamSums>);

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
            let intervals = &mut self.0.entry(stream).or_default().intervals;
            for (start, (end, period)) in sums.intervals {
                let (total_end, total) = intervals.entry(start).or_insert((end, Period::default()));
                *total_end = end.max(*total_end);
                total.add(&period);
            }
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
