//! Search of past tracks by text or by example.
//!
//! Each track has one embedding and one thumbnail, in a SQLite file of their own. `writer` is the
//! only thread that changes it, and keeps the `index` in memory in step. A `query` scans the index,
//! and ranks its candidates by the embeddings in the file. docs/internals/search.md has the design.

mod database;
mod index;
mod masks;
mod query;
mod retention;
mod salvage;
mod settings;
#[cfg(test)]
mod tests;
mod vector;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::Duration;

use crossbeam_channel::{Sender, TrySendError};
use jiff::Timestamp;
use rusqlite::Connection;
use tokio::sync::{Semaphore, oneshot, watch};
use tokio::time::timeout;
use uuid::Uuid;

use crate::frame::PictureSettings;
use crate::geometry::Rect;
use crate::infer::{EmbeddingId, TextError, TextModel, unit_length};
use crate::message::Subject;
use crate::metrics::SearchMetrics;
use crate::model::network::ModelSource;
use crate::store::{Retention, RetentionClock};
use index::Index;
pub use masks::{CameraId, StreamMasks};
pub use query::{Embedding, Filter, Match, Query};
pub use settings::SearchSettings;
use writer::{Command, Writer};

/// The longest side of a thumbnail, in pixels.
pub const THUMBNAIL_SIDE: u32 = 192;
/// The views that may wait for the writer: about 35 MB.
pub const QUEUE_LENGTH: usize = 4096;
/// How many searches run at once. As many texts may be embedded, and as many thumbnails read.
const CONCURRENCY: usize = 4;
/// How long a request waits for the store to be ready, and then for its turn.
const WAIT_TIMEOUT: Duration = Duration::from_secs(5);
const READ_TIMEOUT: Duration = Duration::from_secs(30);

/// What search keeps of a track.
pub struct TrackView {
    pub stream: Arc<str>,
    pub camera: CameraId,
    pub subject: Subject,
    /// Of the view's frame.
    pub time: Timestamp,
    /// All that the thumbnail and the embedding show, in fractions of the picture.
    pub region: Rect,
    /// The settings under which the view was cut.
    pub picture: PictureSettings,
    pub model: EmbeddingId,
    pub embedding: Vec<f32>,
    /// A JPEG.
    pub thumbnail: Vec<u8>,
}

#[derive(Clone)]
pub struct SearchModel {
    pub id: EmbeddingId,
    source: ModelSource,
    text: Arc<TextModel>,
}

impl SearchModel {
    /// The text model is not loaded until a text is embedded.
    pub fn new(id: EmbeddingId, source: ModelSource) -> Self {
        let text = Arc::new(TextModel::new(source.clone()));
        Self { id, source, text }
    }
}

impl PartialEq for SearchModel {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id && self.source == other.source
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SearchError {
    #[error("search is off; turn it on with `enabled = true` in [search]")]
    Off,
    #[error(
        "the query is of the model {given} and this search uses {own}; \
         embeddings of different models cannot be compared"
    )]
    OtherModel { given: String, own: String },
    #[error("too many searches are running; try again")]
    Busy,
    #[error("{0}")]
    Unavailable(String),
    #[error(transparent)]
    Text(#[from] TextError),
}

/// What a config asks of the store.
#[derive(PartialEq)]
struct Setup {
    model: Option<SearchModel>,
    unavailable: Option<String>,
    retention: Retention,
    masks: StreamMasks,
}

#[derive(Clone, Default, PartialEq)]
enum Readiness {
    #[default]
    Pending,
    Ready,
    Failed(String),
}

#[derive(Clone, Default)]
struct State {
    /// `None` until the first config is applied.
    setup: Option<Arc<Setup>>,
    /// Of the store, for `setup`.
    readiness: Readiness,
}

struct Shared {
    path: PathBuf,
    state: watch::Sender<State>,
    /// Whoever reads the file holds the read lock, so that the writer never replaces it meanwhile.
    index: RwLock<Option<Index>>,
    /// Set by a reader, for the writer to repair the file.
    is_damaged: AtomicBool,
    metrics: SearchMetrics,
}

impl Shared {
    fn index(&self) -> RwLockReadGuard<'_, Option<Index>> {
        self.index.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn index_mut(&self) -> RwLockWriteGuard<'_, Option<Index>> {
        self.index.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Sets the readiness, unless a later setup has replaced `setup`. Returns whether it changed.
    fn report(&self, setup: &Arc<Setup>, readiness: Readiness) -> bool {
        self.state.send_if_modified(|state| {
            let is_current = state
                .setup
                .as_ref()
                .is_some_and(|now| Arc::ptr_eq(now, setup));
            let changes = is_current && state.readiness != readiness;
            if changes {
                state.readiness = readiness;
            }
            changes
        })
    }
}

/// A handle to the search store. Its thread ends when the last clone is dropped.
#[derive(Clone)]
pub struct Search {
    commands: Sender<Command>,
    shared: Arc<Shared>,
    texts: Arc<Semaphore>,
    scans: Arc<Semaphore>,
    lookups: Arc<Semaphore>,
}

impl Search {
    /// Touches no file until [`Self::configure`], and then only on its own thread.
    pub fn start(
        state_folder: &Path,
        clock: RetentionClock,
        metrics: SearchMetrics,
    ) -> std::io::Result<Self> {
        let shared = Arc::new(Shared {
            // SQLite would take a relative path that starts with `file:` for a URI.
            path: std::path::absolute(state_folder)?.join("search/tracks.db"),
            state: watch::Sender::default(),
            index: RwLock::default(),
            is_damaged: AtomicBool::new(false),
            metrics,
        });
        let (commands, received) = crossbeam_channel::bounded(QUEUE_LENGTH);
        let writer = Writer::new(shared.clone(), clock);
        let thread = std::thread::Builder::new().name("search".into());
        thread.spawn(move || writer.run(&received))?;
        let turns = || Arc::new(Semaphore::new(CONCURRENCY));
        Ok(Self {
            commands,
            shared,
            texts: turns(),
            scans: turns(),
            lookups: turns(),
        })
    }

    /// Takes effect for every later search. Without a `model`, search is off.
    pub fn configure(
        &self,
        model: Option<SearchModel>,
        settings: &SearchSettings,
        masks: StreamMasks,
    ) {
        // An unchanged model keeps its text model, which may be loaded.
        let running = self.model().ok();
        let model = model.map(|model| running.filter(|old| *old == model).unwrap_or(model));
        let setup = Some(Arc::new(Setup {
            model,
            unavailable: settings.unavailable.clone(),
            retention: settings.retention,
            masks,
        }));
        self.shared.state.send_if_modified(|state| {
            // A store that has failed is tried again at once.
            let changes = state.setup != setup || matches!(state.readiness, Readiness::Failed(_));
            if changes {
                state.setup = setup;
                state.readiness = Readiness::Pending;
            }
            changes
        });
        self.wake_writer();
    }

    fn wake_writer(&self) {
        // A writer whose queue is full is awake.
        let _ = self.commands.try_send(Command::Wake);
    }

    /// Queues a view, which replaces any earlier one of its track. Never blocks.
    pub fn submit(&self, view: TrackView) {
        if self
            .commands
            .try_send(Command::Store(Box::new(view)))
            .is_err()
        {
            self.shared.metrics.dropped_by_overflow.inc();
        }
    }

    /// Waits until the views submitted so far have been written.
    pub async fn flush(&self) {
        let (done, flushed) = oneshot::channel();
        let mut command = Command::Flush(done);
        while let Err(TrySendError::Full(returned)) = self.commands.try_send(command) {
            command = returned;
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let _ = flushed.await;
    }

    /// The store's file.
    pub fn path(&self) -> &Path {
        &self.shared.path
    }

    pub fn is_ready(&self) -> bool {
        self.model().is_ok() && self.shared.state.borrow().readiness == Readiness::Ready
    }

    /// How many tracks a search can find.
    pub fn tracks(&self) -> u64 {
        self.shared.metrics.tracks.get() as u64
    }

    /// Fails while search is off, sightd is starting, or the model is unavailable.
    fn setup(&self) -> Result<(Arc<Setup>, SearchModel), SearchError> {
        let starting = || SearchError::Unavailable("sightd is starting; try again".into());
        let setup = self
            .shared
            .state
            .borrow()
            .setup
            .clone()
            .ok_or_else(starting)?;
        if let Some(cause) = &setup.unavailable {
            return Err(SearchError::Unavailable(cause.clone()));
        }
        let model = setup.model.clone().ok_or(SearchError::Off)?;
        Ok((setup, model))
    }

    pub fn model(&self) -> Result<SearchModel, SearchError> {
        Ok(self.setup()?.1)
    }

    /// How long tracks are kept.
    pub fn max_age(&self) -> Result<Duration, SearchError> {
        Ok(self.setup()?.0.retention.age)
    }

    /// The first call loads the text model.
    pub async fn embed(&self, text: String) -> Result<Embedding, SearchError> {
        let model = self.model()?;
        let embed = move || {
            Ok(Embedding {
                vector: model.text.embed(&text)?,
                model: model.id.to_string(),
            })
        };
        in_turn(&self.texts, embed).await
    }

    /// The tracks that are most like the query, from the best.
    pub async fn nearest(&self, mut query: Query) -> Result<Vec<Match>, SearchError> {
        let _timer = self.shared.metrics.seconds.start_timer();
        let search = move |index: &Index, database: &Connection| {
            let Embedding { model, vector } = &mut query.embedding;
            let has_length = index
                .dimensions()
                .is_none_or(|length| length == vector.len());
            if *model != index.model() || !has_length {
                let (given, own) = (model.clone(), index.model().to_owned());
                return Ok(Err(SearchError::OtherModel { given, own }));
            }
            // A query without a direction is like nothing.
            let Some(unit) = unit_length(std::mem::take(vector)) else {
                return Ok(Ok(Vec::new()));
            };
            *vector = unit;
            query.run(index, database).map(Ok)
        };
        self.read(&self.scans, search).await?
    }

    pub async fn embedding_of(&self, track: Uuid) -> Result<Option<Embedding>, SearchError> {
        let read =
            move |index: &Index, database: &Connection| query::embedding_of(index, database, track);
        self.read(&self.lookups, read).await
    }

    pub async fn thumbnail_of(&self, track: Uuid) -> Result<Option<Vec<u8>>, SearchError> {
        let read =
            move |index: &Index, database: &Connection| query::thumbnail_of(index, database, track);
        self.read(&self.lookups, read).await
    }

    async fn read<T: Send + 'static>(
        &self,
        turns: &Arc<Semaphore>,
        read: impl FnOnce(&Index, &Connection) -> anyhow::Result<T> + Send + 'static,
    ) -> Result<T, SearchError> {
        let loading = || SearchError::Unavailable("search is loading its index; try again".into());
        self.model()?;
        let mut state = self.shared.state.subscribe();
        let settled = state.wait_for(|state| state.readiness != Readiness::Pending);
        let _ = timeout(WAIT_TIMEOUT, settled).await;
        let readiness = state.borrow().readiness.clone();
        match readiness {
            Readiness::Pending => return Err(loading()),
            Readiness::Failed(reason) => return Err(SearchError::Unavailable(reason)),
            Readiness::Ready => {}
        }

        let search = self.clone();
        let work = move || {
            let index = search.shared.index();
            let index = index.as_ref().ok_or_else(loading)?;
            let database = database::open_reader(&search.shared.path).map_err(anyhow::Error::from);
            database
                .and_then(|database| read(index, &database))
                .map_err(|error| {
                    if database::is_damage(&error) {
                        search.shared.is_damaged.store(true, Relaxed);
                        search.wake_writer();
                    }
                    SearchError::Unavailable(format!("cannot read the search store: {error:#}"))
                })
        };
        let stalled = |_| SearchError::Unavailable("the search store does not respond".into());
        timeout(READ_TIMEOUT, in_turn(turns, work))
            .await
            .map_err(stalled)?
    }
}

/// Runs blocking `work` with one of `turns`, which it keeps even if the caller gives up.
async fn in_turn<T: Send + 'static>(
    turns: &Arc<Semaphore>,
    work: impl FnOnce() -> Result<T, SearchError> + Send + 'static,
) -> Result<T, SearchError> {
    let Ok(Ok(turn)) = timeout(WAIT_TIMEOUT, turns.clone().acquire_owned()).await else {
        return Err(SearchError::Busy);
    };
    let done = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        work()
    });
    done.await
        .map_err(|error| SearchError::Unavailable(error.to_string()))?
}
