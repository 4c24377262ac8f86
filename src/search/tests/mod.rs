//! A search store in a temporary folder, and tracks to fill it with.

mod bounds;
mod privacy;
mod queries;
mod recovery;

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
