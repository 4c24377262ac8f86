//! What is to be added to the counts, from events and from the time for which cameras were watched.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::{MINUTE_MS, Period, QUARTER_MS};
use crate::attributes::Attributes;
use crate::object::EndReason;
use crate::store::{EventRecord, attributes};

/// An event whose camera's clock is further than this from the server's counts at the server's time.
const MAX_CLOCK_ERROR_MS: u64 = 120_000;

/// All times are in milliseconds since 1970.
#[derive(Default)]
pub struct CountChanges {
    /// By stream, length and start.
    pub(super) periods: BTreeMap<(Arc<str>, i64, i64), Period>,
    /// What is to be taken from the parts of some of those periods. Only the store's writer has any.
    pub(super) retracted: BTreeMap<(Arc<str>, i64, i64), Period>,
    /// What happened before this goes straight into quarter-hours.
    quarters_before: i64,
}

#[derive(Default, Deserialize)]
struct Details {
    clock: String,
    seconds: Option<f64>,
    reason: Option<EndReason>,
    occupancy: Option<u64>,
    #[serde(default)]
    attributes: Attributes,
}

impl CountChanges {
    /// For counts of the past, as of the time `now`.
    pub fn of_past(now: i64) -> Self {
        let cutoff = now - super::MINUTES_KEPT.as_millis() as i64;
        Self {
            quarters_before: cutoff - cutoff.rem_euclid(QUARTER_MS),
            ..Self::default()
        }
    }

    pub(in crate::store) fn is_empty(&self) -> bool {
        self.periods.is_empty()
    }

    /// The length and the start of the period that `time` is in.
    fn bounds(&self, time: i64) -> (i64, i64) {
        let is_old = time < self.quarters_before;
        let length = if is_old { QUARTER_MS } else { MINUTE_MS };
        (length, time - time.rem_euclid(length))
    }

    fn at(&mut self, stream: &Arc<str>, time: i64) -> &mut Period {
        let (length, start) = self.bounds(time);
        let key = (stream.clone(), length, start);
        self.periods.entry(key).or_default()
    }

    /// Calls `add` with each period from `from` to `to`, and the milliseconds of that span in it.
    pub fn for_span(
        &mut self,
        stream: &Arc<str>,
        mut from: i64,
        to: i64,
        mut add: impl FnMut(&mut Period, u64),
    ) {
        while from < to {
            let (length, start) = self.bounds(from);
            let end = to.min(start + length);
            add(self.at(stream, from), (end - from) as u64);
            from = end;
        }
    }

    pub(in crate::store) fn merge(&mut self, other: Self) {
        for (key, period) in other.periods {
            self.periods.entry(key).or_default().add(&period);
        }
    }

    /// Counts a crossing, an entry or an exit that was stored at the time `stored`, and ignores any
    /// other event. `occupancy` stands in for that of an event which has none.
    pub(in crate::store) fn add_event(&mut self, event: &EventRecord, stored: i64, occupancy: u64) {
        let Some(counted) = Counted::of(event, stored) else {
            return;
        };
        let period = self.at(&event.stream, counted.time);
        counted.add_to(period);
        if let Some(attributes) = attributes::to_text(&counted.details.attributes) {
            counted.add_to(period.with_attributes(&attributes));
        }
        if counted.is_zone {
            let after = counted.details.occupancy.unwrap_or(occupancy);
            let zone = period.total(counted.rule, true, "");
            zone.peak = zone.peak.max(after + u64::from(!counted.is_inward));
        }
    }

    /// Moves an event that has been counted from the `old` attributes of its track to the `new` ones.
    pub(in crate::store) fn move_event(
        &mut self,
        event: &EventRecord,
        stored: i64,
        old: Option<&str>,
        new: Option<&str>,
    ) {
        let Some(counted) = Counted::of(event, stored) else {
            return;
        };
        let period = self.at(&event.stream, counted.time);
        if let Some(new) = new {
            counted.add_to(period.with_attributes(new));
        }
        if let Some(old) = old {
            let (length, start) = self.bounds(counted.time);
            let retracted = self.retracted.entry((event.stream.clone(), length, start));
            counted.add_to(retracted.or_default().with_attributes(old));
        }
    }
}

/// A crossing, an entry or an exit.
struct Counted<'a> {
    rule: &'a str,
    label: &'a str,
    is_zone: bool,
    is_inward: bool,
    time: i64,
    details: Details,
}

impl<'a> Counted<'a> {
    fn of(event: &'a EventRecord, stored: i64) -> Option<Self> {
        let (is_zone, is_inward) = match &*event.kind {
            "line_crossed" => (false, event.direction.as_deref() == Some("in")),
            "zone_entered" => (true, true),
            "zone_left" => (true, false),
            _ => return None,
        };
        let details: Details = serde_json::from_str(&event.json).unwrap_or_default();
        Some(Self {
            rule: event.rule.as_deref()?,
            label: event.label.as_deref()?,
            is_zone,
            is_inward,
            time: details.time(event, stored),
            details,
        })
    }

    fn add_to(&self, period: &mut Period) {
        let total = period.total(self.rule, self.is_zone, self.label);
        if self.is_inward {
            total.inward += 1;
        } else {
            total.outward += 1;
        }
        // A stay that an outage or a reload cut short has no known length.
        if let (Some(seconds), None | Some(EndReason::Left | EndReason::Lost)) =
            (self.details.seconds, self.details.reason)
        {
            total.add_stay(seconds);
        }
    }
}

/// The time at which an event that was stored at the time `stored` counts.
pub(super) fn time_of(event: &EventRecord, stored: i64) -> i64 {
    let details: Details = serde_json::from_str(&event.json).unwrap_or_default();
    details.time(event, stored)
}

impl Details {
    fn time(&self, event: &EventRecord, stored: i64) -> i64 {
        let time = event.time.as_millisecond();
        // The ending of a crash is stored long after its time.
        let is_wrong = self.clock == "camera"
            && self.reason != Some(EndReason::Crashed)
            && time.abs_diff(stored) > MAX_CLOCK_ERROR_MS;
        if is_wrong { stored } else { time }
    }
}
