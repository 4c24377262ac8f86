//! The thread that owns the search store: it opens and repairs it, stores views, and removes
//! tracks. A failure only makes search unavailable until the next attempt.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use prometheus::IntCounter;
use tokio::sync::oneshot;
use tracing::{error, info, warn};

use super::database::{Database, Row, is_damage};
use super::index::{Entry, Index};
use super::masks::{Masks, unturned};
use super::retention::{self, MAX_BATCH};
use super::{Readiness, Setup, Shared, State, TrackView, salvage, vector};
use crate::backoff::ExponentialBackoff;
use crate::infer::unit_length;
use crate::log_throttle::LogThrottle;
use crate::store::RetentionClock;

const TICK: Duration = Duration::from_secs(1);
/// How long views may gather for one commit, each of which writes several whole pages.
const GATHER: Duration = Duration::from_millis(200);
const RETRY: ExponentialBackoff = ExponentialBackoff::new(TICK, Duration::from_secs(60));
/// The text model's memory is freed after this long without a search by text.
const TEXT_MODEL_IDLE: Duration = Duration::from_secs(1800);

pub enum Command {
    Store(Box<TrackView>),
    /// Answered once all earlier commands have been carried out.
    Flush(oneshot::Sender<()>),
    /// The setup has changed, or a search has found damage.
    Wake,
}

pub struct Writer {
    database: Option<Database>,
    shared: Arc<Shared>,
    clock: RetentionClock,
    /// The setup that the store and the index are in line with.
    applied: Option<Arc<Setup>>,
    failures: u32,
    retry_at: Instant,
    write_failure_log: LogThrottle,
    low_space_log: LogThrottle,
}

impl Writer {
    pub fn new(shared: Arc<Shared>, clock: RetentionClock) -> Self {
        Self {
            shared,
            clock,
            database: None,
            applied: None,
            failures: 0,
            retry_at: Instant::now(),
            write_failure_log: LogThrottle::per_minute(),
            low_space_log: LogThrottle::per_hour(),
        }
    }

    /// Returns when every sender has been dropped.
    pub fn run(mut self, commands: &Receiver<Command>) {
        let mut timeout = TICK;
        loop {
            let mut next = match commands.recv_timeout(timeout) {
                Err(RecvTimeoutError::Disconnected) => return,
                received => received.ok(),
            };
            let deadline = Instant::now() + GATHER.min(timeout);
            let mut views = Vec::new();
            let mut flush = None;
            while let Some(command) = next.take() {
                match command {
                    Command::Store(view) => {
                        views.push(*view);
                        if views.len() < MAX_BATCH {
                            next = commands.recv_deadline(deadline).ok();
                        }
                    }
                    Command::Flush(done) => flush = Some(done),
                    Command::Wake => {}
                }
            }
            let has_more = self.step(views);
            timeout = if has_more { Duration::ZERO } else { TICK };
            if let Some(done) = flush {
                let _ = done.send(());
            }
        }
    }

    /// Returns whether more tracks may be due for removal.
    fn step(&mut self, views: Vec<TrackView>) -> bool {
        let State { setup, readiness } = self.shared.state.borrow().clone();
        let Some(setup) = setup else {
            return false;
        };
        if let Some(model) = &setup.model {
            model.text.unload_if_idle(TEXT_MODEL_IDLE);
        }
        if self.shared.is_damaged.swap(false, Relaxed) {
            self.fail(&setup, "a search found it damaged", true);
        } else if self
            .database
            .as_ref()
            .is_some_and(|open| !open.is_in_place())
        {
            self.fail(&setup, "it was deleted or replaced", false);
        }
        let is_applied = self
            .applied
            .as_ref()
            .is_some_and(|applied| Arc::ptr_eq(applied, &setup));
        if !is_applied {
            // A reload ends the delay.
            if readiness != Readiness::Pending && Instant::now() < self.retry_at {
                self.count_dropped(views.len());
                return false;
            }
            if let Err(error) = self.apply(&setup) {
                self.count_dropped(views.len());
                self.fail(&setup, &format!("{error:#}"), is_damage(&error));
                return false;
            }
        }

        let stored = self.store(&setup, views);
        // Removal goes on after a failed write, which a full disk may have caused.
        let removed = self.remove_due(&setup);
        let has_more = matches!(removed, Ok(true));
        match stored.and(removed) {
            Ok(_) => {}
            Err(error) if is_damage(&error) => self.fail(&setup, &format!("{error:#}"), true),
            Err(error) if self.write_failure_log.allows() => {
                error!("cannot write to the search store: {error:#}");
            }
            Err(_) => {}
        }
        let tracks = self.shared.index().as_ref().map_or(0, Index::tracks);
        self.shared.metrics.tracks.set(tracks as i64);
        has_more
    }

    fn count_dropped(&self, views: usize) {
        self.shared.metrics.dropped_by_failure.inc_by(views as u64);
    }

    /// Closes the store, and has it opened again after a delay.
    fn fail(&mut self, setup: &Arc<Setup>, reason: &str, is_damaged: bool) {
        let path = self.shared.path.clone();
        let reason = format!("cannot use the search store {}: {reason}", path.display());
        if self.shared.report(setup, Readiness::Failed(reason.clone())) {
            error!("{reason}");
        }
        self.shared.metrics.up.set(0);
        self.shared.metrics.tracks.set(0);
        // This waits for the searches that still read the file.
        *self.shared.index_mut() = None;
        self.database = None;
        self.applied = None;
        if is_damaged && let Err(error) = salvage::set_aside(&path) {
            error!("cannot rename {}: {error}", path.display());
        }
        self.retry_at = Instant::now() + RETRY.delay(self.failures);
        self.failures = self.failures.saturating_add(1);
    }

    /// Searches wait for this, so none can show what a new mask hides.
    fn apply(&mut self, setup: &Arc<Setup>) -> Result<()> {
        if self.database.is_none() {
            self.open(setup)?;
        }
        self.apply_masks(setup)?;
        let wanted = setup.model.as_ref().map(|model| model.id.as_str());
        if self.shared.index().as_ref().map(Index::model) != wanted {
            *self.shared.index_mut() = None;
            if let Some((model, database)) = wanted.zip(self.database.as_ref()) {
                let mut index = Index::new(model.to_owned())?;
                database.load(&mut index)?;
                info!("search has {} tracks of the model {model}", index.tracks());
                self.shared.metrics.tracks.set(index.tracks() as i64);
                *self.shared.index_mut() = Some(index);
            }
        }
        if let Some(index) = self.shared.index_mut().as_mut() {
            for stream in setup.masks.unknown.difference(&index.withheld) {
                warn!("search leaves out the stream `{stream}` until its privacy masks are known");
            }
            index.withheld.clone_from(&setup.masks.unknown);
        }
        self.applied = Some(setup.clone());
        self.failures = 0;
        self.shared.metrics.up.set(1);
        self.shared.report(setup, Readiness::Ready);
        Ok(())
    }

    /// While search is off, only a store that exists is opened, so that its tracks still expire.
    fn open(&mut self, setup: &Setup) -> Result<()> {
        let path = self.shared.path.clone();
        let damaged = salvage::damaged_path(&path);
        if !damaged.exists() {
            if setup.model.is_some() || path.exists() {
                self.database = Some(Database::open(&path)?);
            }
            return Ok(());
        }

        // This is what an interrupted repair had copied.
        salvage::delete(&path)?;
        self.database = Some(Database::open(&path)?);
        let mut rows = salvage::rows(&damaged).peekable();
        let mut recovered = 0;
        while rows.peek().is_some() {
            let batch: Vec<Row> = rows.by_ref().take(MAX_BATCH).collect();
            recovered += self.database()?.insert(&batch)?.len();
            while self.remove_due(setup)? {}
        }
        drop(rows);
        self.database()?.checkpoint()?;
        salvage::delete(&damaged)?;
        self.shared.metrics.rebuilds.inc();
        warn!("rebuilt the damaged search store, and recovered {recovered} tracks");
        Ok(())
    }

    fn database(&mut self) -> Result<&mut Database> {
        self.database.as_mut().context("the store is not open")
    }

    fn apply_masks(&mut self, setup: &Setup) -> Result<()> {
        if self.database.is_none() {
            return Ok(());
        }
        let counter = self.shared.metrics.masked.clone();
        let (mut removed, mut has_new_mask) = (0, false);
        for source in retention::sources(self.database()?)? {
            let masks = setup.masks.covering(&source.stream, source.camera);
            let Some(area) = masks.added_since(&source.masks) else {
                continue;
            };
            let numbers = retention::touching(self.database()?, source.number, &area)?;
            for batch in numbers.chunks(MAX_BATCH) {
                self.remove(batch, &counter)?;
            }
            retention::set_masks(self.database()?, source.number, &source.masks.union(&masks))?;
            removed += numbers.len();
            has_new_mask = true;
        }
        // Even if no track was removed, the files may hold a view that a later one has replaced.
        if has_new_mask {
            self.database()?.checkpoint()?;
        }
        if removed > 0 {
            info!("removed {removed} tracks from search, which a new privacy mask touches");
        }
        Ok(())
    }

    fn store(&mut self, setup: &Setup, views: Vec<TrackView>) -> Result<()> {
        let views = self.admit(setup, views);
        if views.is_empty() {
            return Ok(());
        }
        let written = self.write(&views);
        match written {
            Ok(()) => self.shared.metrics.stored.inc_by(views.len() as u64),
            Err(_) => self.count_dropped(views.len()),
        }
        written
    }

    /// The latest view of each track, unless a reload has overtaken it or its embedding is unusable.
    fn admit(&self, setup: &Setup, views: Vec<TrackView>) -> Vec<TrackView> {
        if views.is_empty() {
            return views;
        }
        let metrics = &self.shared.metrics;
        let mut index = self.shared.index_mut();
        let mut tracks = HashSet::new();
        let mut admitted = Vec::new();
        for mut view in views.into_iter().rev() {
            let index = index
                .as_mut()
                .filter(|index| index.model() == view.model.as_str());
            let embedding = unit_length(std::mem::take(&mut view.embedding));
            let masks = setup.masks.covering(&view.stream, view.camera);
            let added = masks.added_since(&Masks::of(&view.picture));
            if added.is_some_and(|area| area.touches(unturned(view.region, view.picture.rotation)))
            {
                metrics.masked.inc();
            } else if let Some((index, embedding)) = index.zip(embedding)
                && index.admit(embedding.len())
            {
                if tracks.insert(view.subject.track_uuid) {
                    admitted.push(TrackView { embedding, ..view });
                }
            } else {
                metrics.dropped_as_unusable.inc();
            }
        }
        admitted.reverse();
        admitted
    }

    fn write(&mut self, views: &[TrackView]) -> Result<()> {
        const NO_INDEX: &str = "the index is not loaded";
        let vectors: Vec<&[f32]> = views.iter().map(|view| &view.embedding[..]).collect();
        let codes = self
            .shared
            .index()
            .as_ref()
            .context(NO_INDEX)?
            .encode(&vectors)?;
        let stored = self.clock.read().now;
        let row = |(view, code): (&TrackView, _)| Row {
            stream: view.stream.to_string(),
            camera: view.camera,
            label: view.subject.label.to_string(),
            model: view.model.to_string(),
            dimensions: view.embedding.len(),
            masks: Masks::of(&view.picture).to_json(),
            time: view.time.as_millisecond(),
            stored,
            uuid: view.subject.track_uuid,
            track: view.subject.track,
            region: unturned(view.region, view.picture.rotation),
            code,
            vector: vector::to_bytes(&view.embedding),
            thumbnail: view.thumbnail.clone(),
        };
        let rows: Vec<Row> = views.iter().zip(codes).map(row).collect();
        let numbers = self.database()?.insert(&rows)?;

        let mut index = self.shared.index_mut();
        let index = index.as_mut().context(NO_INDEX)?;
        let entry = |(row, number): (&Row, i64)| Entry {
            number,
            time: row.time,
            group: index.group(&row.stream, &row.label),
        };
        let entries: Vec<Entry> = rows.iter().zip(numbers).map(entry).collect();
        index.insert(&entries, &vectors)
    }

    /// Removes about one batch of tracks that are too old or do not fit. Returns whether more may
    /// be due.
    fn remove_due(&mut self, setup: &Setup) -> Result<bool> {
        let Some(database) = &self.database else {
            return Ok(false);
        };
        let metrics = self.shared.metrics.clone();
        let limits = setup.retention;
        let budget = retention::budget(database.path(), limits.bytes)?;
        let expired = retention::expired(database, self.clock.read(), limits.age)?;
        self.remove(&expired, &metrics.expired)?;

        let mut evicted = 0;
        // Twice what one commit stores, so that eviction keeps up with any rate of views.
        while evicted < 2 * MAX_BATCH {
            let bytes = self.database()?.bytes()?;
            metrics.bytes.set(bytes as i64);
            if bytes <= budget {
                break;
            }
            let numbers = retention::evictable(self.database()?, bytes - budget)?;
            if numbers.is_empty() {
                break;
            }
            if budget < limits.bytes && self.low_space_log.allows() {
                warn!("the disk is nearly full, so search removes its oldest tracks");
            }
            self.remove(&numbers, &metrics.evicted)?;
            evicted += numbers.len();
        }
        self.database()?.erase_removed_if_due()?;
        Ok(expired.len() == MAX_BATCH || evicted >= 2 * MAX_BATCH)
    }

    fn remove(&mut self, numbers: &[i64], counter: &IntCounter) -> Result<()> {
        if numbers.is_empty() {
            return Ok(());
        }
        self.database()?.remove(numbers)?;
        if let Some(index) = self.shared.index_mut().as_mut() {
            for &number in numbers {
                index.remove(number);
            }
        }
        counter.inc_by(numbers.len() as u64);
        Ok(())
    }
}
