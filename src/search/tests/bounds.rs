//! The bounds of age and size.

use super::*;

#[tokio::test]
async fn at_its_size_the_busiest_stream_loses_its_oldest_tracks() {
    let rig = Rig::with([view(1), view(2)]).await;
    let small = Retention {
        bytes: 600_000,
        ..LARGE
    };
    rig.configure(Some("a"), small, &[]).await;
    rig.store((0..1000).map(|index| view(3 * index))).await;
    let kept = rig.all().await;
    assert!((50..200).contains(&kept.len()), "{}", kept.len());
    let newest = (1002 - kept.len() as u64..1000).map(|index| 3 * index);
    assert_eq!(kept, Vec::from_iter([1, 2].into_iter().chain(newest)));
    assert_eq!(rig.metrics.evicted.get(), 1002 - kept.len() as u64);
    wait_until(|| !rig.files_hold(b"picture 00003")).await;
    // The file shrinks at the next checkpoint.
    wait_until(|| rig.path().metadata().unwrap().len() <= small.bytes).await;
}

#[tokio::test]
async fn tracks_expire_even_while_search_is_off() {
    let mut rig = Rig::new();
    rig.configure(None, LARGE, &[]).await;
    assert!(!rig.path().parent().unwrap().exists());
    rig.configure(Some("a"), LARGE, &[]).await;
    rig.store((0..600).map(view)).await;

    rig.restart().await;
    let at_once = Retention {
        age: Duration::ZERO,
        ..LARGE
    };
    rig.configure(None, at_once, &[]).await;
    assert!(matches!(
        rig.search.nearest(like(0, 1)).await,
        Err(SearchError::Off)
    ));
    wait_until(|| rig.metrics.expired.get() == 600).await;
    rig.configure(Some("a"), LARGE, &[]).await;
    assert!(rig.all().await.is_empty());
}

#[tokio::test]
async fn a_stamp_in_the_future_does_not_keep_a_track_for_ever() {
    let mut rig = Rig::with((0..3).map(view)).await;
    rig.restart().await;
    let database = Database::open(rig.path()).unwrap();
    let expired = |now| retention::expired(&database, ClockReading::at(now), LARGE.age).unwrap();
    assert!(expired(0).is_empty() && expired(3_599_000).is_empty());
    assert_eq!(expired(3_601_000).len(), 3);
}

#[tokio::test]
async fn a_stamp_in_the_future_does_not_keep_the_tracks_after_it() {
    let mut rig = Rig::with((0..3).map(view)).await;
    rig.restart().await;
    let database = Database::open(rig.path()).unwrap();
    let stamps = "UPDATE tracks SET stored = iif(number = 1, 9000000, number)";
    database.connection.execute(stamps, []).unwrap();
    let expired = retention::expired(&database, ClockReading::at(3_700_000), LARGE.age);
    assert_eq!(expired.unwrap(), [2, 3]);
}
