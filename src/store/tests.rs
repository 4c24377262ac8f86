use std::time::Instant;

use rusqlite::Connection;
use tempfile::TempDir;

use super::*;
use crate::metrics::Metrics;

pub(super) const LARGE_LIMITS: Retention = Retention {
    age: Duration::from_secs(3600),
    bytes: 1 << 40,
};
pub(super) const EXPIRE_AT_ONCE: Retention = Retention {
    age: Duration::ZERO,
    ..LARGE_LIMITS
};
const TYPES: [&str; 2] = ["line_crossed", "zone_left"];

pub(super) fn open(folder: &TempDir, retention: Retention) -> (EventStore, Metrics) {
    let metrics = Metrics::new().unwrap();
    let store = EventStore::open(folder.path(), retention, metrics.store.clone());
    (store.unwrap(), metrics)
}

/// Waits for the writer thread to release the folder.
pub(super) async fn close(store: EventStore, folder: &TempDir) {
    store.flush().await;
    let shared = Arc::downgrade(&store.shared);
    drop(store);
    wait_until(|| shared.strong_count() == 0);
    // A child process of another test holds the lock too, between its fork and its exec.
    std::fs::remove_file(folder.path().join("lock")).unwrap();
}

pub(super) fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120));
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// An event whose time may repeat or precede earlier ones, as with several cameras.
pub(super) fn record(index: u32) -> EventRecord {
    let mut random = fastrand::Rng::with_seed(index.into());
    EventRecord {
        id: Uuid::from_u128(index.into()),
        stream: ["gate", "yard", "' OR 1 --"][random.usize(..3)].into(),
        kind: TYPES[index as usize % 2].into(),
        label: [None, Some("car"), Some("person")][random.usize(..3)].map(Arc::from),
        rule: None,
        direction: None,
        time: Timestamp::from_millisecond(random.i64(0..100)).unwrap(),
        json: format!("{index:250}"),
    }
}

async fn fill(store: &EventStore, indices: std::ops::Range<u32>) {
    for index in indices {
        store.submit(record(index));
    }
    store.flush().await;
}

fn is_behind(outbox: &Outbox) -> bool {
    outbox.position() < outbox.head()
}

async fn drain(outbox: &Outbox) -> Vec<u32> {
    let mut indices = Vec::new();
    while is_behind(outbox) {
        let batch = outbox.read_after(outbox.position()).await.unwrap();
        indices.extend(batch.events.iter().map(|(_, r)| r.id.as_u128() as u32));
        outbox.advance(batch.through);
    }
    indices
}

fn matches(query: &EventQuery, record: &EventRecord) -> bool {
    let has = |wanted: &Option<String>, value| wanted.is_none() || wanted.as_deref() == value;
    has(&query.stream, Some(&*record.stream))
        && has(&query.label, record.label.as_deref())
        && (query.types.is_empty() || query.types.contains(&record.kind.to_string()))
        && query.since.is_none_or(|since| record.time >= since)
        && query.until.is_none_or(|until| record.time < until)
}

#[tokio::test]
async fn the_pages_of_a_search_hold_each_match_once_and_the_newest_first() {
    let folder = TempDir::new().unwrap();
    let (store, _) = open(&folder, LARGE_LIMITS);
    fill(&store, 0..400).await;
    for choice in 0..32 {
        let (like, has) = (record(choice), |bit: u32| choice >> bit & 1 == 1);
        let mut query = EventQuery {
            stream: has(0).then(|| like.stream.to_string()),
            types: Vec::from_iter(has(1).then(|| like.kind.to_string())),
            label: has(2).then(|| "car".into()),
            since: has(3).then(|| Timestamp::from_millisecond(20).unwrap()),
            until: has(4).then(|| Timestamp::from_millisecond(70).unwrap()),
            limit: 7,
            ..EventQuery::default()
        };
        let mut expected: Vec<_> = (0..400).map(record).collect();
        expected.retain(|record| matches(&query, record));
        expected.sort_by_key(|record| std::cmp::Reverse((record.time, record.id)));
        let mut found = Vec::new();
        loop {
            let page = store.query(query.clone()).await.unwrap();
            assert!((1..=7).contains(&page.events.len()));
            query.before = page.events.last().map(|event| event.position);
            found.extend(page.events.into_iter().map(|event| (event.id, event.json)));
            if !page.has_more {
                break;
            }
        }
        let expected: Vec<_> = expected.into_iter().map(|r| (r.id, r.json)).collect();
        assert_eq!(found, expected, "{query:?}");
    }
}

#[test]
fn an_event_and_a_track_are_found_by_an_index() {
    let connection = rusqlite::Connection::open_in_memory().unwrap();
    database::create(&connection).unwrap();
    for (select, index) in [
        (query::SELECT_BY_ID.to_owned(), "events_by_id"),
        (query::select_by_track(), "events_by_track"),
    ] {
        let explain = connection.prepare(&format!("EXPLAIN QUERY PLAN {select}"));
        let mut explain = explain.unwrap();
        let mut steps = explain.raw_query();
        let step: String = steps.next().unwrap().unwrap().get("detail").unwrap();
        assert!(step.starts_with("SEARCH") && step.contains(index), "{step}");
    }
}

#[tokio::test]
async fn a_new_sink_starts_at_the_latest_event_and_a_cursor_is_kept_while_it_has_a_backlog() {
    let folder = TempDir::new().unwrap();
    let (store, metrics) = open(&folder, LARGE_LIMITS);
    let outbox =
        |store: &EventStore, sink| store.outbox(sink, TYPES.into(), metrics.sink(sink).counters());
    fill(&store, 0..5).await;
    let (quick, _) = (outbox(&store, "quick"), outbox(&store, "slow"));
    fill(&store, 5..1200).await;
    assert_eq!(drain(&quick).await, Vec::from_iter(5..1200));
    drop(quick);
    close(store, &folder).await;

    let (store, _) = open(&folder, LARGE_LIMITS);
    store.assign_cursors(&Default::default());
    fill(&store, 1200..1210).await;
    assert_eq!(
        drain(&outbox(&store, "slow")).await,
        Vec::from_iter(5..1210)
    );
    assert!(!is_behind(&outbox(&store, "quick")));
}

#[tokio::test]
async fn retention_bounds_the_size_and_counts_undelivered_events() {
    let folder = TempDir::new().unwrap();
    let bytes = 1 << 20;
    let (store, metrics) = open(
        &folder,
        Retention {
            bytes,
            ..LARGE_LIMITS
        },
    );
    let counters = metrics.sink("away").counters();
    let outbox = store.outbox("away", [TYPES[0]].into(), counters.clone());
    fill(&store, 0..8000).await;
    store.flush().await;
    wait_until(|| metrics.store.bytes.get() <= bytes as i64);
    let (left, expired) = (drain(&outbox).await, counters.expired.get() as u32);
    assert!(expired > 2000 && left.len() > 500, "{expired}");
    assert!(left.is_sorted());
    assert_eq!(left.len() as u32 + expired, 4000);
}

#[tokio::test]
async fn the_delivered_events_of_a_stream_that_is_ahead_of_the_cursor_do_not_count_as_expired() {
    let folder = TempDir::new().unwrap();
    let (store, metrics) = open(&folder, EXPIRE_AT_ONCE);
    let [ahead, behind] = ["ahead", "behind"].map(|sink| metrics.sink(sink).counters());
    let outbox = store.outbox("ahead", TYPES.into(), ahead.clone());
    let _behind = store.outbox("behind", TYPES.into(), behind.clone());
    outbox.advance_stream(&"gate".into(), 20);
    fill(&store, 0..40).await;
    // The sinks are counted in the order of their names.
    wait_until(|| behind.expired.get() == 40);
    let delivered = (0..20)
        .filter(|&index| &*record(index).stream == "gate")
        .count() as u64;
    assert!(delivered > 0);
    assert_eq!(ahead.expired.get(), 40 - delivered);
}

#[tokio::test]
async fn numbers_go_on_after_every_event_has_expired() {
    let folder = TempDir::new().unwrap();
    let (store, metrics) = open(&folder, EXPIRE_AT_ONCE);
    let counters = metrics.sink("a").counters();
    let outbox = store.outbox("a", TYPES.into(), counters.clone());
    fill(&store, 0..10).await;
    wait_until(|| counters.expired.get() == 10);
    assert!(drain(&outbox).await.is_empty());
    drop(outbox);
    close(store, &folder).await;

    let (store, _) = open(&folder, LARGE_LIMITS);
    fill(&store, 10..12).await;
    let outbox = store.outbox("a", TYPES.into(), counters);
    assert_eq!(drain(&outbox).await, [10, 11]);
}

#[tokio::test]
async fn unstored_events_reach_a_sink_in_their_turn() {
    let folder = TempDir::new().unwrap();
    let (store, metrics) = open(&folder, LARGE_LIMITS);
    let refusal = "CREATE TRIGGER refusal BEFORE INSERT ON events
                   WHEN new.number BETWEEN 301 AND 1000 BEGIN SELECT raise(FAIL, 'full'); END";
    let database = Connection::open(folder.path().join("events.db")).unwrap();
    database.execute_batch(refusal).unwrap();
    let outbox = store.outbox("a", TYPES.into(), metrics.sink("a").counters());
    for indices in [0..300, 300..1000, 1000..1600] {
        fill(&store, indices).await;
    }
    assert_eq!(drain(&outbox).await, Vec::from_iter(0..1600));
    assert_eq!(metrics.store.unstored.get(), 700);
}

#[tokio::test]
async fn a_store_in_use_or_of_a_later_format_is_refused() {
    let folder = TempDir::new().unwrap();
    let (store, metrics) = open(&folder, LARGE_LIMITS);
    let refusal = || {
        let opened = EventStore::open(folder.path(), LARGE_LIMITS, metrics.store.clone());
        format!("{:#}", opened.err().unwrap())
    };
    assert!(refusal().contains("another sightd is using"));
    close(store, &folder).await;
    let path = folder.path().join("events.db");
    Connection::open(&path)
        .unwrap()
        .pragma_update(None, "user_version", database::FORMAT + 1)
        .unwrap();
    assert!(refusal().contains("it has format 4"), "{}", refusal());
}
