//! Events and counts follow the latest attributes of their track.

use jiff::SignedDuration;
use jiff::tz::TimeZone;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::tests::{LARGE_LIMITS, close, open};
use super::*;

/// Submits an event of `track`, whose colour is so far known as `colour`.
fn submit(store: &EventStore, track: u128, kind: &str, colour: Option<&str>) {
    let mut event = json!({
        "id": Uuid::now_v7(), "stream": "gate", "time": Timestamp::now(), "clock": "arrival",
        "frame": 1, "type": kind, "track_uuid": Uuid::from_u128(track), "label": "car",
    });
    if kind.starts_with("zone_") {
        event["zone"] = "bay".into();
    }
    if kind == "zone_left" {
        event["seconds"] = Value::from(track as f64);
    }
    if let Some(colour) = colour {
        event["attributes"] = json!({ "colour": colour });
    }
    store.submit(EventRecord::parse(&event.to_string()).unwrap());
}

/// The entries, the exits and the mean stay that `filter` selects. The events must agree.
async fn totals(store: &EventStore, filter: &str) -> (u64, u64, Option<f64>) {
    let rows = store.counts(CountQuery {
        stream: None,
        rule: None,
        label: None,
        attributes: filter.parse().unwrap(),
        by: Interval::Day,
        timezone: TimeZone::UTC,
        since: Timestamp::now() - SignedDuration::from_hours(1),
        until: Timestamp::now() + SignedDuration::from_hours(1),
    });
    let rows = rows.await.unwrap().unwrap();
    let inward = rows.iter().map(|row| row.inward).sum();
    let outward = rows.iter().map(|row| row.outward).sum();
    for (kind, count) in [("zone_entered", inward), ("zone_left", outward)] {
        let page = store.query(EventQuery {
            types: vec![kind.into()],
            attributes: filter.parse().unwrap(),
            ..EventQuery::default()
        });
        assert_eq!(page.await.unwrap().events.len() as u64, count, "{filter}");
    }
    (
        inward,
        outward,
        rows.iter().find_map(|row| row.mean_stay_seconds),
    )
}

#[tokio::test]
async fn earlier_events_move_with_each_new_answer() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder, LARGE_LIMITS);
    submit(&store, 10, "zone_entered", None);
    submit(&store, 20, "zone_entered", Some("red"));
    submit(&store, 30, "zone_entered", None);
    assert_eq!(totals(&store, "colour:red").await, (1, 0, None));

    submit(&store, 10, "track_updated", Some("red"));
    submit(&store, 10, "zone_left", Some("red"));
    submit(&store, 20, "zone_left", Some("red"));
    assert_eq!(totals(&store, "colour:red").await, (2, 2, Some(15.0)));

    submit(&store, 10, "track_updated", Some("green"));
    submit(&store, 10, "track_updated", Some("blue"));
    assert_eq!(totals(&store, "colour:red").await, (1, 1, Some(20.0)));
    assert_eq!(totals(&store, "colour:green").await, (0, 0, None));
    assert_eq!(totals(&store, "colour:blue").await, (1, 1, Some(10.0)));

    submit(&store, 20, "track_updated", None);
    assert_eq!(
        totals(&store, "colour:red,colour:blue").await,
        (1, 1, Some(10.0))
    );
    assert_eq!(totals(&store, "").await, (3, 2, Some(15.0)));
}

#[tokio::test]
async fn the_exit_that_follows_a_crash_has_the_latest_attributes() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder, LARGE_LIMITS);
    submit(&store, 1, "zone_entered", None);
    submit(&store, 1, "track_updated", Some("red"));
    close(store, &folder).await;
    let (store, _) = open(&folder, LARGE_LIMITS);
    assert_eq!(totals(&store, "colour:red").await, (1, 1, None));
}

#[test]
fn a_rebuilt_store_gets_the_latest_attributes_back() {
    let database = rusqlite::Connection::open_in_memory().unwrap();
    database::create(&database).unwrap();
    let kinds = ["track_started", "track_updated", "track_updated"];
    // Recovery meets the rows in any order.
    for (number, colour) in [(3, Some("blue")), (1, None), (2, Some("red"))] {
        let event = json!({
            "id": Uuid::now_v7(), "stream": "gate", "time": Timestamp::now(),
            "type": kinds[number - 1], "track_uuid": Uuid::max(),
            "attributes": colour.map(|colour| json!({ "colour": colour })),
        });
        let record = EventRecord::parse(&event.to_string()).unwrap();
        rows::insert(
            &database,
            number as i64,
            0,
            &record,
            &mut Default::default(),
        )
        .unwrap();
    }
    attributes::restore(&database).unwrap();
    let blue = r#"SELECT count(*) FROM events WHERE attributes = '{"colour":"blue"}'"#;
    assert_eq!(database.query_row(blue, [], |row| row.get(0)), Ok(3));
}
