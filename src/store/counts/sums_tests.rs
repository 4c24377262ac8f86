//! The counts of several stores, added up.

use jiff::Timestamp;
use jiff::tz::TimeZone;
use tempfile::TempDir;

use super::*;
use crate::store::tests::{LARGE_LIMITS, open};

const HOUR_MS: i64 = 60 * MINUTE_MS;

/// The rows of an hour in which each node watched a zone from one second until another. In second
/// `s` of the hour, someone enters and someone ends a stay of `s` seconds. The occupancy is the minute.
async fn rows_of_nodes(watches: &[(i64, i64)]) -> Vec<CountRow> {
    let hour = (Timestamp::now().as_millisecond() / HOUR_MS - 2) * HOUR_MS;
    let query = CountQuery {
        stream: None,
        rule: None,
        label: Some("PERSON".into()),
        attributes: crate::attributes::AttributeFilter::default(),
        by: Interval::Hour,
        timezone: TimeZone::UTC,
        since: Timestamp::from_millisecond(hour).unwrap(),
        until: Timestamp::from_millisecond(hour + HOUR_MS).unwrap(),
    };
    let (mut stores, mut first_sums) = (Vec::new(), Vec::new());
    for &(from, to) in watches {
        let folder = TempDir::new().unwrap();
        let (store, _) = open(&folder, LARGE_LIMITS);
        let mut changes = CountChanges::default();
        for second in from..to {
            let start = hour + 1000 * second;
            changes.for_span(&"gate".into(), start, start + 1000, |period, ms| {
                let zone = period.total("till", true, "");
                zone.watched_ms += ms;
                zone.peak = second as u64 / 60;
                let people = period.total("till", true, "person");
                people.inward += 1;
                people.add_stay(second as f64);
            });
        }
        store.add_counts(changes);
        let sums = store.count_sums(query.clone(), Exclusions::new()).await;
        first_sums.push(sums.unwrap().unwrap());
        stores.push((store, folder));
    }
    let duplicates = CountSums::duplicates(&Vec::from_iter(&first_sums));
    let mut total = CountSums::default();
    for ((store, _), exclusions) in stores.iter().zip(duplicates) {
        let sums = store.count_sums(query.clone(), exclusions).await.unwrap();
        let sent = serde_json::to_string(&sums.unwrap()).unwrap();
        total.add(serde_json::from_str(&sent).unwrap());
    }
    query.rows(total).unwrap()
}

#[tokio::test]
async fn nodes_that_hand_over_or_overlap_count_as_one_node_would() {
    let alone = rows_of_nodes(&[(0, 1800)]).await;
    let [row] = &alone[..] else {
        panic!("{alone:?}");
    };
    assert_eq!(row.label.as_deref(), Some("person"));
    assert_eq!((row.inward, row.coverage), (1800, 0.5));
    assert_eq!(row.peak_occupancy, Some(29));
    assert_eq!(row.mean_stay_seconds, Some(899.5));
    assert!((row.p90_stay_seconds.unwrap() / 1619.0 - 1.0).abs() < 0.022);

    let handovers: &[_] = &[(0, 100), (100, 1715), (1715, 1800)];
    let partition: &[_] = &[(0, 1000), (130, 1800)];
    let partition_in_reverse: &[_] = &[(130, 1800), (0, 1000)];
    let three_at_once: &[_] = &[(70, 500), (0, 1800), (10, 1790)];
    for watches in [handovers, partition, partition_in_reverse, three_at_once] {
        assert_eq!(rows_of_nodes(watches).await, alone, "{watches:?}");
    }
}
