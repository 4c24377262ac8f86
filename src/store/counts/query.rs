//! Sums the stored periods into the minutes, hours or days of a time zone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rusqlite::{Connection, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::period::Total;
use super::sums::{CountSums, Exclusions, Intervals, Spans, StreamSums};
use super::{MINUTE_MS, Period, table};
use crate::attributes::{AttributeFilter, Match};
use crate::object::is_same_label;
use crate::store::attributes;

const HOUR_MS: i64 = 60 * MINUTE_MS;
/// A longer run of intervals in which sightd did not run is left out, and a shorter one gets rows.
const MAX_GAP: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Interval {
    Minute,
    #[default]
    Hour,
    Day,
}

impl Interval {
    /// The start and the end of the interval around `time`, all in milliseconds since 1970.
    pub fn around(self, time: i64, timezone: &TimeZone) -> (i64, i64) {
        let instant = Timestamp::from_millisecond(time).unwrap_or_default();
        let length = match self {
            Self::Minute => MINUTE_MS,
            Self::Hour => HOUR_MS,
            Self::Day => return day_around(instant, timezone).unwrap_or((time, time + HOUR_MS)),
        };
        let offset = i64::from(timezone.to_offset(instant).seconds()) * 1000;
        let start = time - (time + offset).rem_euclid(length);
        (start, start + length)
    }
}

/// A day has 23 or 25 hours when daylight saving begins or ends.
fn day_around(instant: Timestamp, timezone: &TimeZone) -> Option<(i64, i64)> {
    let start_of = |date: jiff::civil::Date| {
        let start = date.to_zoned_datetime(timezone.clone()).ok()?;
        Some(start.timestamp().as_millisecond())
    };
    let date = timezone.to_datetime(instant).date();
    start_of(date).zip(start_of(date.tomorrow().ok()?))
}

/// A filter that is `None` matches everything.
#[derive(Clone, Debug)]
pub struct CountQuery {
    pub stream: Option<String>,
    pub rule: Option<String>,
    /// In any case.
    pub label: Option<String>,
    /// Of the latest attributes of each track.
    pub attributes: AttributeFilter,
    pub by: Interval,
    pub timezone: TimeZone,
    /// Every interval that overlaps `since..until` is given whole.
    pub since: Timestamp,
    pub until: Timestamp,
}

/// The counts of one rule and one label in one interval.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct CountRow {
    /// RFC 3339, with the time zone's offset.
    pub start: Arc<str>,
    pub end: Arc<str>,
    pub stream: Arc<str>,
    pub rule: Arc<str>,
    /// `line` or `zone`.
    pub kind: &'static str,
    /// Null for a rule that has counted nothing in the whole range.
    pub label: Option<Arc<str>>,
    /// Inward crossings of a line, or entries into a zone.
    #[serde(rename = "in")]
    pub inward: u64,
    /// Outward crossings, or exits.
    #[serde(rename = "out")]
    pub outward: u64,
    /// The share of the interval, so far, for which the rule was watched: from 0 to 1.
    pub coverage: f64,
    /// The most objects, of any label, that were in a zone at once.
    pub peak_occupancy: Option<u64>,
    /// Of the stays that ended in the interval and were not cut short.
    pub mean_stay_seconds: Option<f64>,
    pub p90_stay_seconds: Option<f64>,
}

/// A rule's name, whether it is a zone, and a label.
type Series = (Arc<str>, bool, Option<Arc<str>>);

impl CountQuery {
    pub const MAX_ROWS: usize = 250_000;

    /// `None` if the sums make over [`Self::MAX_ROWS`] rows.
    pub(super) fn sums(
        &self,
        database: &mut Connection,
        exclusions: &Exclusions,
    ) -> Result<Option<CountSums>> {
        // A read transaction, so that no minute is merged between the two parts of a read.
        let transaction = database.transaction()?;
        let streams = match &self.stream {
            Some(stream) => vec![stream.clone()],
            None => table::streams(&transaction)?,
        };
        let (mut all, mut rows) = (CountSums::default(), 0);
        for stream in streams {
            let (intervals, mut sums) = self.sum(&transaction, &stream, exclusions.get(&stream))?;
            let series = self.series(&intervals).len();
            rows += intervals.len() * series;
            if rows > Self::MAX_ROWS {
                return Ok(None);
            }
            if series > 0 {
                sums.add_intervals(&intervals);
                all.0.insert(stream, sums);
            }
        }
        Ok(Some(all))
    }

    /// The rows by stream, time, rule and label. `None` if there are over [`Self::MAX_ROWS`].
    pub fn rows(&self, sums: CountSums) -> Option<Vec<CountRow>> {
        let now = Timestamp::now().as_millisecond();
        let mut rows = Vec::new();
        for (stream, sums) in sums.0 {
            let mut intervals = sums.into_intervals();
            let series = self.series(&intervals);
            self.fill_gaps(&mut intervals);
            if rows.len() + intervals.len() * series.len() > Self::MAX_ROWS {
                return None;
            }
            let stream: Arc<str> = stream.into();
            for (&start, (end, period)) in &intervals {
                let bounds = [start, *end].map(|time| self.format(time));
                let elapsed = (now.min(*end) - start).max(1);
                rows.extend(
                    series
                        .iter()
                        .map(|one| row(&stream, &bounds, one, period, elapsed)),
                );
            }
        }
        Some(rows)
    }

    /// The stream's intervals, and sums that so far have only the times for which it was watched.
    fn sum(
        &self,
        database: &Connection,
        stream: &str,
        excluded: Option<&Spans>,
    ) -> Result<(Intervals, StreamSums)> {
        let around = |time| self.by.around(time, &self.timezone);
        let since = around(self.since.as_millisecond()).0;
        let until = around(self.until.as_millisecond() - 1).1;
        let (mut sums, mut current) = (StreamSums::default(), (0_i64, 0_i64));
        let (mut intervals, mut scratch) = (Intervals::new(), Total::default());
        table::read(database, stream, (since, until), |start, length, bytes| {
            let period_end = start + length;
            if excluded.is_some_and(|spans| spans.covers(start, period_end)) {
                return;
            }
            if !(current.0..current.1).contains(&start) {
                current = around(start);
            }
            let (end, sum) = intervals.entry(current.0).or_default();
            // A quarter-hour stays whole in a query by the minute.
            *end = current.1.max(period_end).max(*end);
            let watched_ms = sum.add_encoded(bytes, &mut scratch);
            if watched_ms >= length as u64 {
                sums.watched_whole.push(start, period_end);
            } else if watched_ms > 0 {
                sums.watched_partly.push(start, period_end);
            }
        })?;
        sums.watched_whole.normalise();
        sums.watched_partly.normalise();
        let is_wanted =
            |text: &str| self.attributes.test(&attributes::from_text(text)) == Match::Yes;
        for (_, period) in intervals.values_mut() {
            period.select((!self.attributes.is_empty()).then_some(is_wanted));
        }
        if let Some(rule) = &self.rule {
            for (_, period) in intervals.values_mut() {
                period.totals.retain(|total| total.rule == *rule);
            }
        }
        Ok((intervals, sums))
    }

    fn series(&self, intervals: &Intervals) -> Vec<Series> {
        let mut rules = BTreeMap::<(&str, bool), BTreeSet<&str>>::new();
        for total in intervals.values().flat_map(|(_, period)| &period.totals) {
            let labels = rules.entry((total.rule.as_str(), total.is_zone));
            labels.or_default().insert(&total.label);
        }
        let wanted = self.label.as_deref();
        let mut series = Vec::new();
        for ((rule, is_zone), mut labels) in rules {
            labels.remove("");
            labels.retain(|label| wanted.is_none_or(|wanted| is_same_label(wanted, label)));
            if labels.is_empty() {
                series.push((Arc::from(rule), is_zone, wanted.map(Arc::from)));
            }
            for label in labels {
                series.push((Arc::from(rule), is_zone, Some(Arc::from(label))));
            }
        }
        series
    }

    /// Adds the intervals between those that have a record, so that they show a coverage of 0.
    fn fill_gaps(&self, intervals: &mut Intervals) {
        let ends = intervals.values().map(|(end, _)| *end);
        let gaps: Vec<(i64, i64)> = ends.zip(intervals.keys().copied().skip(1)).collect();
        for (mut start, next) in gaps {
            let mut missing = Vec::new();
            while start < next && missing.len() <= MAX_GAP {
                let end = self.by.around(start, &self.timezone).1.min(next);
                missing.push((start, (end, Period::default())));
                start = end;
            }
            if missing.len() <= MAX_GAP && intervals.len() <= Self::MAX_ROWS {
                intervals.extend(missing);
            }
        }
    }

    fn format(&self, time: i64) -> Arc<str> {
        let instant = Timestamp::from_millisecond(time).unwrap_or_default();
        match self.timezone.to_offset(instant) {
            offset if offset.seconds() == 0 => instant.to_string().into(),
            offset => instant.display_with_offset(offset).to_string().into(),
        }
    }
}

fn row(
    stream: &Arc<str>,
    [start, end]: &[Arc<str>; 2],
    (rule, is_zone, label): &Series,
    period: &Period,
    elapsed_ms: i64,
) -> CountRow {
    let of_rule = period.get(rule, *is_zone, "");
    let of_label = label
        .as_ref()
        .and_then(|label| period.get(rule, *is_zone, label));
    let watched_ms = period.watched_ms + of_rule.map_or(0, |total| total.watched_ms);
    let coverage = (watched_ms as f64 / elapsed_ms as f64).min(1.0);
    let stays = of_label.and_then(|total| total.stay_statistics());
    let peak = of_rule.map_or(0, |total| total.peak);
    CountRow {
        start: start.clone(),
        end: end.clone(),
        stream: stream.clone(),
        rule: rule.clone(),
        kind: if *is_zone { "zone" } else { "line" },
        label: label.clone(),
        inward: of_label.map_or(0, |total| total.inward),
        outward: of_label.map_or(0, |total| total.outward),
        coverage: (coverage * 1000.0).round() / 1000.0,
        peak_occupancy: (*is_zone && (watched_ms > 0 || peak > 0)).then_some(peak),
        mean_stay_seconds: stays.map(|(mean, _)| mean),
        p90_stay_seconds: stays.map(|(_, percentile)| percentile),
    }
}
