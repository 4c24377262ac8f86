//! The counts of `sightd bench events --counts`: a year of them for every stream.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result};
use indicatif::ProgressIterator;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use crate::store::{CountChanges, CountQuery, EventStore, Interval};

const YEAR: SignedDuration = SignedDuration::from_hours(365 * 24);

/// Gives each stream a line with two labels and a zone with one, which count in every period.
pub async fn fill(store: &EventStore, streams: u32) {
    let now = Timestamp::now();
    let (since, until) = ((now - YEAR).as_millisecond(), now.as_millisecond());
    let mut random = fastrand::Rng::with_seed(1);
    for stream in (0..streams).progress() {
        let stream: Arc<str> = stream.to_string().into();
        let mut changes = CountChanges::of_past(until);
        changes.for_span(&stream, since, until, |period, ms| {
            period.total("door", false, "").watched_ms = ms;
            period.total("till", true, "").watched_ms = ms;
            for (rule, is_zone, label) in [
                ("door", false, "person"),
                ("door", false, "car"),
                ("till", true, "person"),
            ] {
                let total = period.total(rule, is_zone, label);
                total.inward = random.u64(1..6);
                total.outward = random.u64(1..6);
                for _ in 0..total.outward * u64::from(is_zone) {
                    total.add_stay(60.0 * random.f64());
                }
            }
        });
        store.add_counts(changes);
        store.flush().await;
    }
}

/// Returns the rows of one stream's year by the hour, and the milliseconds until they were JSON.
pub async fn time_a_year(store: &EventStore) -> Result<(usize, f64)> {
    let until = Timestamp::now();
    let query = CountQuery {
        attributes: Default::default(),
        stream: Some("7".into()),
        rule: None,
        label: None,
        by: Interval::Hour,
        timezone: TimeZone::get("Europe/Berlin")?,
        since: until - YEAR,
        until,
    };
    let start = Instant::now();
    let rows = store.counts(query).await?.context("too many rows")?;
    std::hint::black_box(serde_json::to_vec(&rows)?);
    Ok((rows.len(), 1e3 * start.elapsed().as_secs_f64()))
}
