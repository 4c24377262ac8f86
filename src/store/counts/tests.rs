use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;
use uuid::Uuid;

use super::*;
use crate::store::EventRecord;
use crate::store::tests::{EXPIRE_AT_ONCE, LARGE_LIMITS, close, open, record, wait_until};

fn event(time: Timestamp, fields: Value) -> EventRecord {
    let mut event = json!({
        "id": Uuid::now_v7(), "stream": "gate", "time": time, "clock": "arrival", "label": "person",
    });
    for (name, value) in fields.as_object().unwrap() {
        event[name.as_str()] = value.clone();
    }
    EventRecord::parse(&event.to_string()).unwrap()
}

fn crossing(time: Timestamp) -> EventRecord {
    event(
        time,
        json!({"type": "line_crossed", "line": "door", "direction": "in"}),
    )
}

async fn rows(store: &EventStore, by: Interval, timezone: &str) -> Vec<CountRow> {
    let query = CountQuery {
        attributes: Default::default(),
        stream: None,
        rule: None,
        label: None,
        by,
        timezone: TimeZone::get(timezone).unwrap(),
        since: Timestamp::UNIX_EPOCH,
        until: Timestamp::now() + SignedDuration::from_hours(1),
    };
    store.counts(query).await.unwrap().unwrap()
}

#[tokio::test]
async fn counts_outlast_their_events_and_merge_into_quarters_that_fit_every_time_zone() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder, EXPIRE_AT_ONCE);
    // One crossing every five minutes, from the start of the day on which Berlin's clocks went back.
    let start: Timestamp = "2024-10-26T22:00:00Z".parse().unwrap();
    for step in 0..12 * 26 {
        store.submit(crossing(start + SignedDuration::from_mins(5 * step)));
    }
    close(store, &folder).await;
    let (store, _) = open(&folder, EXPIRE_AT_ONCE);
    // Maintenance follows the first commit.
    store.flush().await;
    let quarters = rows(&store, Interval::Minute, "UTC").await;
    assert_eq!(quarters.len(), 4 * 26);
    assert_eq!(
        (&*quarters[0].end, quarters[0].inward),
        ("2024-10-26T22:15:00Z", 3)
    );
    assert!(
        store
            .query(Default::default())
            .await
            .unwrap()
            .events
            .is_empty()
    );

    let days = rows(&store, Interval::Day, "Europe/Berlin").await;
    let days: Vec<_> = days.iter().map(|row| (&*row.start, row.inward)).collect();
    assert_eq!(
        days,
        [
            ("2024-10-27T00:00:00+02:00", 12 * 25),
            ("2024-10-28T00:00:00+01:00", 12)
        ]
    );
    let hours = rows(&store, Interval::Hour, "Asia/Kathmandu").await;
    assert_eq!(
        (&*hours[0].start, hours[0].inward),
        ("2024-10-27T03:00:00+05:45", 3)
    );
    assert_eq!(hours[1].inward, 12);
}

#[tokio::test]
async fn a_zone_has_its_peak_and_its_whole_stays_and_an_outage_has_no_coverage() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder, LARGE_LIMITS);
    let now = Timestamp::now().as_millisecond();
    let start = now - now % MINUTE_MS - 10 * MINUTE_MS;
    let time = Timestamp::from_millisecond(start).unwrap();
    let left = |seconds: u32, reason: &str| json!({"type": "zone_left", "zone": "till", "occupancy": 3, "seconds": seconds, "reason": reason});
    for seconds in 1..=20 {
        store.submit(event(time, left(seconds, "left")));
    }
    store.submit(event(time, left(900, "outage")));
    store.submit(event(time, json!({"type": "alert", "zone": "till"})));
    let mut changes = CountChanges::default();
    for (from, to) in [(0, 90_000), (180_000, 240_000)] {
        changes.for_span(&"gate".into(), start + from, start + to, |period, ms| {
            period.total("till", true, "").watched_ms += ms;
        });
    }
    store.add_counts(changes);

    let rows = rows(&store, Interval::Minute, "UTC").await;
    let found: Vec<_> = rows
        .iter()
        .map(|r| (r.outward, r.coverage, r.peak_occupancy))
        .collect();
    assert_eq!(
        found,
        [
            (21, 1.0, Some(4)),
            (0, 0.5, Some(0)),
            (0, 0.0, None),
            (0, 1.0, Some(0))
        ]
    );
    assert_eq!(rows[0].mean_stay_seconds, Some(10.5));
    assert!((rows[0].p90_stay_seconds.unwrap() / 18.0 - 1.0).abs() < 0.022);
}

#[tokio::test]
async fn a_camera_with_a_wrong_clock_counts_at_the_servers_time() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder, LARGE_LIMITS);
    let fields = json!({"type": "zone_entered", "zone": "till", "clock": "camera"});
    store.submit(event(Timestamp::from_second(600).unwrap(), fields));
    let rows = rows(&store, Interval::Minute, "UTC").await;
    let start: Timestamp = rows[0].start.parse().unwrap();
    assert!(Timestamp::now().duration_since(start) < SignedDuration::from_mins(5));
}

#[tokio::test]
async fn counts_keep_to_their_own_limits_and_evict_no_event() {
    let folder = TempDir::new().unwrap();
    let megabyte = Retention {
        age: Duration::from_secs(150 * 24 * 3600),
        bytes: 1 << 20,
    };
    let (store, metrics) = open(&folder, megabyte);
    for index in 0..1000 {
        store.submit(record(index));
    }
    let now = Timestamp::now().as_millisecond();
    let mut changes = CountChanges::of_past(now);
    changes.for_span(
        &"gate".into(),
        now - 200 * 96 * QUARTER_MS,
        now,
        |period, _| {
            period
                .total(&"a long name".repeat(9), false, "person")
                .inward += 1;
        },
    );
    store.add_counts(changes);
    store.flush().await;
    wait_until(|| metrics.store.counts_bytes.get() > 3 << 20);
    close(store, &folder).await;

    for bytes in [u64::MAX, megabyte.bytes] {
        let (store, metrics) = open(&folder, megabyte);
        store.limit_counts(Retention { bytes, ..megabyte });
        store.flush().await;
        store.flush().await;
        wait_until(|| (1..=bytes).contains(&(metrics.store.counts_bytes.get() as u64)));
        let days = rows(&store, Interval::Day, "UTC").await.len();
        let expected = if bytes == u64::MAX { 150..=152 } else { 1..=8 };
        assert!(expected.contains(&days), "{days}");
        assert_eq!(metrics.store.counts_evicted.get() > 0, bytes != u64::MAX);
        let all = crate::store::EventQuery {
            limit: 1000,
            ..Default::default()
        };
        assert_eq!(store.query(all).await.unwrap().events.len(), 1000);
        close(store, &folder).await;
    }
}
