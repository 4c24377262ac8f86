//! Searches, the index, and what is stored.

use super::*;

#[tokio::test]
async fn a_search_finds_what_an_exact_one_does_within_its_filter_also_after_a_restart() {
    let mut rig = Rig::with((0..3000).map(view)).await;
    let narrow = Filter {
        streams: vec![STREAMS[2].into(), "unknown".into()],
        labels: vec!["CAR".into()],
        since: Some(second(101)),
        until: Some(second(173)),
    };
    let cases = [
        (Filter::default(), Vec::from_iter(0..3000)),
        (narrow, Vec::from_iter((101..173).step_by(6))),
    ];
    for _ in 0..2 {
        for (filter, allowed) in &cases {
            for example in [5, 107, 5000] {
                let mut exact = allowed.clone();
                exact.retain(|&track| track != example);
                let score = |track: &u64| cosine(&vector(example), &vector(*track));
                exact.sort_by_cached_key(|track| (-1e7 * score(track)) as i64);
                exact.truncate(15);
                let query = Query {
                    filter: filter.clone(),
                    except: Some(uuid(example)),
                    ..like(example, 15)
                };
                let found = rig.search.nearest(query).await.unwrap();
                assert_eq!(found.len(), exact.len());
                for (found, exact) in found.iter().zip(&exact) {
                    assert!(allowed.contains(&found.track));
                    assert!((found.score - score(&found.track)).abs() < 3e-4);
                    assert!((found.score - score(exact)).abs() < 3e-4);
                }
            }
        }
        rig.restart().await;
        rig.configure(Some("a"), LARGE, &[]).await;
    }
}

#[test]
fn the_index_spans_shards_and_reuses_the_room_of_removed_tracks() {
    let mut index = Index::new("a".into()).unwrap();
    assert!(index.admit(DIMENSIONS) && !index.admit(DIMENSIONS + 1));
    let group = index.group("gate", "person");
    let insert = |index: &mut Index, numbers: std::ops::Range<i64>| {
        let entry = |number| Entry {
            number,
            time: 0,
            group,
        };
        let entries: Vec<_> = numbers.clone().map(entry).collect();
        let vectors: Vec<_> = numbers.map(|number| vector(number as u64)).collect();
        let vectors: Vec<_> = vectors.iter().map(Vec::as_slice).collect();
        index.insert(&entries, &vectors).unwrap();
    };
    let count = SHARD_SIZE as i64 + 500;
    insert(&mut index, 0..count);
    (0..1000).for_each(|number| index.remove(number));
    insert(&mut index, count - 10..count + 600);
    assert_eq!(index.tracks(), SHARD_SIZE + 100);

    for number in [7, 1000, count - 600, count - 5, count + 599] {
        let found = index.candidates(&vector(number as u64), &Filter::default(), 1000);
        let found = found.unwrap();
        assert_eq!(found.len(), 1000);
        assert!(found.iter().all(|one| one.number >= 1000));
        assert_eq!(found[0].number == number, number >= 1000);
    }
}

/// Stored codes are of no use to a turbovec that encodes differently. If this fails after an
/// upgrade, the store needs a new format whose migration encodes its `vectors` again.
#[test]
fn the_codes_are_those_of_the_stored_format() {
    let mut index = Index::new("a".into()).unwrap();
    assert!(index.admit(16));
    let ramp = unit_length((0..16).map(|at| at as f32 - 5.0).collect()).unwrap();
    let code = index.encode(&[&ramp]).unwrap().remove(0);
    let (bits, scale) = index::split_code(&code, 16).unwrap();
    assert_eq!(bits, [161, 174, 136, 45, 51, 195, 103, 84]);
    assert!((scale - 0.985).abs() < 1e-3, "{scale}");
}

#[tokio::test]
async fn a_later_view_replaces_its_tracks_earlier_one() {
    let better = |embedding| TrackView {
        embedding: vector(embedding),
        thumbnail: vec![embedding as u8],
        ..view(1)
    };
    let rig = Rig::with((0..5).map(view)).await;
    rig.store([better(70), better(71)]).await;
    assert_eq!(rig.all().await, [0, 1, 2, 3, 4]);
    let best = &rig.search.nearest(like(71, 1)).await.unwrap()[0];
    assert!(best.track_uuid == uuid(1) && best.score > 0.999);
    assert_eq!(
        rig.search.thumbnail_of(uuid(1)).await.unwrap().unwrap(),
        [71]
    );
    assert_eq!(rig.search.thumbnail_of(uuid(9)).await.unwrap(), None);
}

#[tokio::test]
async fn unusable_embeddings_and_a_full_queue_are_counted() {
    let rig = Rig::with([view(0)]).await;
    let unusable = [
        vec![],
        vec![0.0; DIMENSIONS],
        vec![f32::NAN; DIMENSIONS],
        vec![1.0; 8],
    ];
    rig.store(unusable.map(|embedding| TrackView {
        embedding,
        ..view(1)
    }))
    .await;
    assert_eq!(rig.metrics.dropped_as_unusable.get(), 4);
    assert_eq!(rig.all().await, [0]);

    // The writer waits for this lock, as it would for a frozen disk.
    let index = rig.search.shared.index_mut();
    (0..QUEUE_LENGTH + 1000).for_each(|_| rig.search.submit(view(1)));
    assert!(rig.metrics.dropped_by_overflow.get() >= 1000 - retention::MAX_BATCH as u64);
    drop(index);
}

#[tokio::test]
async fn embeddings_of_different_models_are_never_compared() {
    let rig = Rig::with((0..3).map(view)).await;
    rig.configure(Some("b"), LARGE, &[]).await;
    let of_b = TrackView {
        model: "b".to_owned().into(),
        ..view(3)
    };
    rig.store([of_b, view(4)]).await;
    let mut query = like(0, 10);
    query.embedding = rig.search.embedding_of(uuid(0)).await.unwrap().unwrap();
    let refused = rig.search.nearest(query.clone()).await;
    assert!(matches!(refused, Err(SearchError::OtherModel { .. })));
    query.embedding.model = "b".into();
    assert_eq!(rig.find(query).await, [3]);

    rig.configure(Some("a"), LARGE, &[]).await;
    assert_eq!(rig.all().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_search_that_gets_no_turn_is_refused() {
    let rig = Rig::with([view(0)]).await;
    let turns = rig.search.scans.acquire_many(CONCURRENCY as u32).await;
    assert!(matches!(
        rig.search.nearest(like(0, 1)).await,
        Err(SearchError::Busy)
    ));
    drop(turns);
    assert_eq!(rig.all().await, [0]);
}
