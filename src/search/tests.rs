use std::fs;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use tempfile::TempDir;

use super::database::Database;
use super::index::{Entry, SHARD_SIZE};
use super::*;
use crate::frame::{Orientation, PrivacyMask};
use crate::geometry::Vec2;
use crate::infer::cosine;
use crate::metrics::Metrics;
use crate::store::{ClockReading, EventStore};

/// Not a multiple of 8, which the index has to pad.
const DIMENSIONS: usize = 44;
const STREAMS: [&str; 3] = ["gate", "yard", "' OR 1 --"];
const LABELS: [&str; 2] = ["person", "car"];
const LARGE: Retention = Retention {
    age: Duration::from_secs(3600),
    bytes: 1 << 40,
};

struct Rig {
    search: Search,
    metrics: SearchMetrics,
    events: EventStore,
    folder: TempDir,
}

impl Rig {
    fn new() -> Self {
        let (folder, metrics) = (TempDir::new().unwrap(), Metrics::new().unwrap());
        let events = EventStore::open(folder.path(), LARGE, metrics.store.clone()).unwrap();
        let search = Search::start(folder.path(), events.clock(), metrics.search.clone());
        Self {
            search: search.unwrap(),
            metrics: metrics.search.clone(),
            events,
            folder,
        }
    }

    async fn with(views: impl IntoIterator<Item = TrackView>) -> Self {
        let rig = Self::new();
        rig.configure(Some("a"), LARGE, &[]).await;
        rig.store(views).await;
        rig
    }

    /// `masks` are those of the stream `gate`.
    async fn configure(&self, model: Option<&str>, retention: Retention, masks: &[Rect]) {
        let mut streams = StreamMasks::default();
        streams.insert(STREAMS[0], Some(CameraId(0)), &masked(masks));
        self.apply(model, retention, streams).await;
    }

    async fn apply(&self, model: Option<&str>, retention: Retention, masks: StreamMasks) {
        let model = model
            .map(|id| SearchModel::new(id.to_owned().into(), ModelSource::default_embedding()));
        let settings = SearchSettings {
            retention,
            ..SearchSettings::default()
        };
        self.search.configure(model, &settings, masks);
        self.search.flush().await;
    }

    async fn store(&self, views: impl IntoIterator<Item = TrackView>) {
        views.into_iter().for_each(|view| self.search.submit(view));
        self.search.flush().await;
    }

    /// Closes the store, and leaves a handle that has no config yet.
    async fn restart(&mut self) {
        let shared = Arc::downgrade(&self.search.shared);
        let new = Search::start(
            self.folder.path(),
            self.events.clock(),
            self.metrics.clone(),
        );
        self.search = new.unwrap();
        wait_until(|| shared.strong_count() == 0).await;
    }

    fn path(&self) -> &Path {
        self.search.path()
    }

    async fn find(&self, query: Query) -> Vec<u64> {
        let matches = self.search.nearest(query).await.unwrap();
        matches.iter().map(|one| one.track).collect()
    }

    async fn all(&self) -> Vec<u64> {
        let mut tracks = self.find(like(0, Query::MAX_LIMIT)).await;
        tracks.sort_unstable();
        tracks
    }

    fn files_hold(&self, bytes: &[u8]) -> bool {
        let files = fs::read_dir(self.path().parent().unwrap()).unwrap();
        let mut contents = files.map(|file| fs::read(file.unwrap().path()).unwrap());
        contents.any(|content| memchr::memmem::find(&content, bytes).is_some())
    }
}

async fn wait_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(120));
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

fn masked(masks: &[Rect]) -> PictureSettings {
    let mask = |rect: &Rect| {
        let (left, top, right, bottom) = (rect.x, rect.y, rect.right(), rect.bottom());
        let corners = [(left, top), (right, top), (right, bottom), (left, bottom)];
        PrivacyMask {
            name: "window".into(),
            points: corners.map(|(x, y)| Vec2::new(x, y)).into(),
        }
    };
    PictureSettings {
        masks: masks.iter().map(mask).collect(),
        ..PictureSettings::default()
    }
}

fn vector(track: u64) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(track);
    unit_length((0..DIMENSIONS).map(|_| random.f32() - 0.3).collect()).unwrap()
}

fn uuid(track: u64) -> Uuid {
    Uuid::from_u128(track.into())
}

fn second(second: u64) -> Timestamp {
    Timestamp::from_second(second as i64).unwrap()
}

fn view(track: u64) -> TrackView {
    TrackView {
        stream: STREAMS[track as usize % 3].into(),
        camera: CameraId(track as i64 % 3),
        subject: Subject {
            track,
            track_uuid: uuid(track),
            label: LABELS[track as usize % 2].into(),
        },
        time: second(track),
        region: Rect::new(0.1, 0.1, 0.2, 0.2),
        picture: PictureSettings::default(),
        model: "a".to_owned().into(),
        embedding: vector(track),
        thumbnail: format!("picture {track:05} ").repeat(200).into(),
    }
}

fn like(track: u64, limit: usize) -> Query {
    Query {
        embedding: Embedding {
            model: "a".into(),
            vector: vector(track),
        },
        filter: Filter::default(),
        except: None,
        limit,
    }
}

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

#[tokio::test]
async fn a_new_mask_removes_the_tracks_that_show_a_part_of_it() {
    let (top_left, elsewhere) = (Rect::new(0.1, 0.1, 0.2, 0.2), Rect::new(0.6, 0.1, 0.2, 0.2));
    let mask = [Rect::new(0.0, 0.0, 0.15, 0.15)];
    let at = |track, region, rotation| TrackView {
        region,
        picture: PictureSettings {
            rotation,
            masks: Vec::new(),
        },
        ..view(track)
    };
    let mut rig = Rig::with([
        at(0, top_left, Orientation::UPRIGHT),
        at(3, elsewhere, Orientation::UPRIGHT),
        // A turn by 90 degrees shows the top left at the top right.
        at(6, Rect::new(0.7, 0.1, 0.2, 0.2), Orientation::TURN_90),
        at(9, top_left, Orientation::TURN_90),
        // Of another stream.
        at(1, top_left, Orientation::UPRIGHT),
    ])
    .await;
    assert!(rig.files_hold(b"picture 00000"));
    rig.configure(Some("a"), LARGE, &mask).await;
    assert_eq!(rig.all().await, [1, 3, 9]);
    assert!(!rig.files_hold(b"picture 00000") && !rig.files_hold(b"picture 00006"));

    let cut_with_the_mask = TrackView {
        picture: masked(&mask),
        ..view(12)
    };
    rig.store([cut_with_the_mask, at(15, top_left, Orientation::UPRIGHT)])
        .await;
    assert_eq!(rig.all().await, [1, 3, 9, 12]);

    rig.restart().await;
    rig.configure(None, LARGE, &[mask[0], elsewhere]).await;
    rig.configure(Some("a"), LARGE, &[]).await;
    assert_eq!(rig.all().await, [1, 9, 12]);
    assert_eq!(rig.metrics.masked.get(), 4);
}

#[tokio::test]
async fn a_mask_covers_the_tracks_that_its_camera_saw_under_another_name() {
    let rig = Rig::with((0..3).map(view)).await;
    let (open, covered) = (masked(&[]), masked(&[view(0).region]));
    let mut masks = StreamMasks::default();
    masks.insert("renamed gate", Some(CameraId(0)), &covered);
    // Two streams of one camera each have their own masks.
    masks.insert(STREAMS[1], Some(CameraId(1)), &open);
    masks.insert("public yard", Some(CameraId(1)), &covered);
    // Another camera has taken this name.
    masks.insert(STREAMS[2], Some(CameraId(7)), &open);
    masks.insert("moved", Some(CameraId(2)), &covered);
    rig.apply(Some("a"), LARGE, masks).await;
    assert_eq!(rig.all().await, [1]);

    // These were on their way during the reload.
    rig.store((3..6).map(view)).await;
    assert_eq!(rig.all().await, [1, 4]);
}

#[tokio::test]
async fn tracks_are_withheld_while_their_streams_masks_are_unknown() {
    let rig = Rig::with((0..3).map(view)).await;
    let mut masks = StreamMasks::default();
    masks.unknown.insert(STREAMS[0].to_owned());
    rig.apply(Some("a"), LARGE, masks).await;
    assert_eq!(rig.all().await, [1, 2]);
    assert!(rig.search.thumbnail_of(uuid(0)).await.unwrap().is_none());
    assert!(rig.search.embedding_of(uuid(0)).await.unwrap().is_none());

    rig.configure(Some("a"), LARGE, &[]).await;
    assert_eq!(rig.all().await, [0, 1, 2]);
}

#[tokio::test]
async fn a_new_mask_erases_a_view_that_was_replaced() {
    let rig = Rig::with([view(0)]).await;
    let later = TrackView {
        region: Rect::new(0.6, 0.6, 0.2, 0.2),
        thumbnail: vec![1],
        ..view(0)
    };
    rig.store([later]).await;
    rig.configure(Some("a"), LARGE, &[view(0).region]).await;
    assert_eq!(rig.all().await, [0]);
    assert!(!rig.files_hold(b"picture 00000"));
}

#[tokio::test]
async fn damage_costs_only_the_tracks_on_the_damaged_pages() {
    let mut rig = Rig::with((0..2000).map(view)).await;
    rig.restart().await;
    let pages =
        "SELECT pageno FROM dbstat WHERE name = 'tracks' AND pagetype = 'leaf' LIMIT 1 OFFSET 3";
    let database = Connection::open(rig.path()).unwrap();
    let page: u32 = database.query_row(pages, [], |row| row.get(0)).unwrap();
    drop(database);
    let file = fs::File::options().write(true).open(rig.path()).unwrap();
    file.write_all_at(&[0xab; 16384], u64::from(page - 1) * 16384)
        .unwrap();

    rig.configure(Some("a"), LARGE, &[]).await;
    wait_until(|| rig.search.is_ready()).await;
    assert!((1500..2000).contains(&rig.search.tracks()));
    assert_eq!(rig.metrics.rebuilds.get(), 1);
    for track in [0, 1999] {
        assert_eq!(rig.find(like(track, 1)).await, [track]);
        let thumbnail = rig.search.thumbnail_of(uuid(track)).await.unwrap();
        assert_eq!(thumbnail.unwrap(), view(track).thumbnail);
    }
    assert!(!salvage::damaged_path(rig.path()).exists());
}

#[tokio::test]
async fn a_store_that_is_garbage_or_deleted_starts_empty() {
    let mut rig = Rig::with([view(0)]).await;
    rig.restart().await;
    fs::write(rig.path(), [7; 50_000]).unwrap();
    rig.configure(Some("a"), LARGE, &[]).await;
    wait_until(|| rig.search.is_ready()).await;
    rig.store([view(1)]).await;
    assert_eq!(rig.all().await, [1]);

    fs::remove_dir_all(rig.path().parent().unwrap()).unwrap();
    wait_until(|| rig.search.tracks() == 0 && rig.search.is_ready()).await;
    rig.store([view(2)]).await;
    assert_eq!(rig.all().await, [2]);
}

#[tokio::test]
async fn a_store_of_a_later_format_is_refused_and_left_unchanged() {
    let mut rig = Rig::with([view(0)]).await;
    rig.restart().await;
    let database = Connection::open(rig.path()).unwrap();
    database.pragma_update(None, "user_version", 99).unwrap();
    drop(database);
    let before = fs::read(rig.path()).unwrap();

    rig.configure(Some("a"), LARGE, &[]).await;
    rig.store([view(1)]).await;
    let refusal = rig.search.nearest(like(0, 1)).await.unwrap_err();
    assert!(refusal.to_string().contains("format 99"), "{refusal}");
    assert_eq!(
        (rig.metrics.up.get(), rig.metrics.dropped_by_failure.get()),
        (0, 1)
    );
    assert!(fs::read(rig.path()).unwrap() == before);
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
