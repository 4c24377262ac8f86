//! The writer thread: group commits of events and cursors, retention, migration and rebuilds.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tracing::{error, info, warn};

use super::buffer::Entry;
use super::database::{self, Database};
use super::folder::FolderLock;
use super::open_tracks::OpenTracks;
use super::recovery::{self, Cause};
use super::rows::{self, Summary, UsageChanges};
use super::{CountChanges, Retention, Shared, alerts, attributes, counts, retention};
use crate::log_throttle::LogThrottle;
use crate::sync::lock;

/// The limit of events that one transaction adds.
const MAX_BATCH: usize = 1000;
/// The pause after a commit that was not full, in which events accumulate for the next.
const COMMIT_INTERVAL: Duration = Duration::from_millis(20);
/// How often cursors are saved and retention is applied while nothing else happens.
const TICK: Duration = Duration::from_millis(500);
/// The longest time between commits. While tracks are open, it bounds the error of a crash's time.
const HEARTBEAT: Duration = Duration::from_secs(60);
const HEARTBEAT_WITH_OPEN_TRACKS: Duration = Duration::from_secs(5);
/// How often the watched time is saved. It changes a row of every stream.
const WATCHED_TIME_INTERVAL: Duration = Duration::from_secs(10);
/// How often old counts are merged and removed.
const COUNTS_INTERVAL: Duration = Duration::from_secs(60);
const MIN_RETRY_DELAY: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    database: Database,
    folder_lock: FolderLock,
    open_tracks: OpenTracks,
    retention: Retention,
    shared: Arc<Shared>,
    /// Pending flushes. Each completes once the events up to its number are written.
    flushes: Vec<(i64, oneshot::Sender<()>)>,
    /// The version of the cursors that is on the disk.
    saved_cursors: Option<u64>,
    last_commit: Option<Instant>,
    /// Since when the store's files are no longer at their path.
    missing_since: Option<Instant>,
    /// Set while a batch that met damage waits for its second and last attempt.
    is_retrying: bool,
    is_failing: bool,
    next_rebuild: Instant,
    next_migration: Instant,
    next_watched_time: Instant,
    /// When the counts are next maintained, unless their limits change from these.
    next_counts: (Instant, Option<Retention>),
    write_log: LogThrottle,
    rebuild_log: LogThrottle,
    retention_log: LogThrottle,
    eviction_log: LogThrottle,
}

impl Writer {
    pub fn new(
        database: Database,
        folder_lock: FolderLock,
        open_tracks: OpenTracks,
        retention: Retention,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            database,
            folder_lock,
            open_tracks,
            retention,
            shared,
            flushes: Vec::new(),
            saved_cursors: None,
            last_commit: None,
            missing_since: None,
            is_retrying: false,
            is_failing: false,
            next_rebuild: Instant::now(),
            next_migration: Instant::now(),
            next_watched_time: Instant::now(),
            next_counts: (Instant::now(), None),
            write_log: LogThrottle::per_minute(),
            rebuild_log: LogThrottle::per_minute(),
            retention_log: LogThrottle::per_minute(),
            eviction_log: LogThrottle::per_hour(),
        }
    }

    pub fn run(mut self, wakeups: &Receiver<()>) {
        loop {
            self.shared.watchdog.heartbeat();
            let requested = std::mem::take(&mut *lock(&self.shared.flushes));
            let latest = lock(&self.shared.buffer).latest();
            self.flushes
                .extend(requested.into_iter().map(|done| (latest, done)));

            self.rebuild_if_needed();
            let count = self.write_batch();
            let removed = self.apply_retention();
            let has_more_counts = self.maintain_counts();
            if count >= MAX_BATCH || removed > 0 || has_more_counts {
                continue;
            }
            if count > 0 {
                std::thread::sleep(COMMIT_INTERVAL);
            }
            match wakeups.recv_timeout(TICK) {
                Ok(()) => {}
                // The page cache is for bursts, and a failure to free it harms nothing.
                Err(RecvTimeoutError::Timeout) => {
                    let _ = self.database.connection.release_memory();
                }
                Err(RecvTimeoutError::Disconnected) => break,
            }
        }
        // The folder is released only after the database is closed.
        drop(self.database);
        drop(self.folder_lock);
    }

    fn rebuild_if_needed(&mut self) {
        let is_in_place = self.database.files.are_at(&self.database.path);
        let cause = if is_in_place && self.folder_lock.is_held() {
            self.missing_since = None;
            self.shared.readers.damage().map(Cause::Damaged)
        } else {
            // A program that is still deleting or restoring the folder gets time to finish.
            let since = self.missing_since.get_or_insert_with(Instant::now);
            if since.elapsed() < TICK && self.flushes.is_empty() {
                return;
            }
            Some(Cause::Replaced)
        };
        let Some(cause) = cause else {
            self.shared.watchdog.set_failed(false);
            return;
        };
        let started = Instant::now();
        if started < self.next_rebuild && !self.is_retrying {
            return;
        }
        let watchdog = self.shared.watchdog.clone();
        let rebuilt = watchdog.long_task(|| self.rebuild(&cause));
        watchdog.set_failed(rebuilt.is_err());
        self.next_rebuild = Instant::now() + MIN_RETRY_DELAY;
        if let Err(error) = rebuilt {
            self.next_rebuild = next_retry(started);
            if self.rebuild_log.allows() {
                let cause = cause.describe(&self.database.path);
                error!("{cause}, and cannot be rebuilt: {error:#}");
            }
        }
    }

    fn rebuild(&mut self, cause: &Cause) -> Result<()> {
        self.folder_lock.renew()?;
        let Database { files, path, .. } = &self.database;
        // If only the lock file was gone, the store itself is whole.
        if matches!(cause, Cause::Damaged(_)) || !files.are_at(path) {
            let identity = Some(self.shared.identity.as_str());
            let opened = recovery::rebuild(files, path, identity, cause, &self.shared.metrics)?;
            self.shared.readers.replace(opened.readers);
            let old = std::mem::replace(&mut self.database, opened.database);
            database::abandon(old.connection);
            self.saved_cursors = None;
            self.open_tracks.mark_all_changed();
        }
        self.missing_since = None;
        Ok(())
    }

    /// Commits the next batch, and returns its number of events.
    fn write_batch(&mut self) -> usize {
        let batch = lock(&self.shared.buffer).next_batch(MAX_BATCH);
        let committed = self.commit(&batch);
        let met_damage = committed.as_ref().is_err_and(|error| self.is_damage(error));
        self.is_retrying = met_damage && !self.is_retrying && Instant::now() >= self.next_rebuild;
        if self.is_retrying {
            return batch.len();
        }

        if let Some(last) = batch.last() {
            match committed {
                Ok(()) => self.count_stored(batch.len() as u64),
                Err(error) => self.keep_unstored(&batch, &error),
            }
            self.shared.release(last.number);
            lock(&self.shared.buffer).mark_written(last.number);
        }
        let mut buffer = lock(&self.shared.buffer);
        buffer.trim(lock(&self.shared.cursors).delivered_to_all());
        let written = buffer.written();
        for (_, done) in self.flushes.extract_if(.., |(last, _)| *last <= written) {
            let _ = done.send(());
        }
        batch.len()
    }

    fn count_stored(&mut self, count: u64) {
        // While the store cannot be rebuilt, a commit goes to its deleted file and is lost at a
        // restart.
        if self.missing_since.is_some() && self.shared.watchdog.has_failed() {
            self.shared.metrics.unstored.inc_by(count);
            return;
        }
        self.shared.metrics.stored.inc_by(count);
        if std::mem::take(&mut self.is_failing) {
            info!("storing events again");
        }
    }

    fn keep_unstored(&mut self, batch: &[Arc<Entry>], error: &anyhow::Error) {
        self.shared.metrics.unstored.inc_by(batch.len() as u64);
        if self.write_log.allows() {
            self.is_failing = true;
            error!("cannot store events: {error}; they still go to the sinks that are up");
        }
        let displaced = lock(&self.shared.buffer).keep_unstored(batch);
        let cursors = lock(&self.shared.cursors);
        for entry in displaced {
            cursors.count_dropped(entry.number, &entry.record);
        }
    }

    /// Whether `error` shows a damaged database. If so, this also requests a rebuild.
    fn is_damage(&self, error: &anyhow::Error) -> bool {
        let error = error.downcast_ref();
        error.is_some_and(|error| self.shared.readers.report_if_damage(error))
    }

    /// A new sink's cursor goes to the disk no later than the first event that it needs.
    fn commit(&mut self, batch: &[Arc<Entry>]) -> Result<()> {
        let clock = self.shared.clock.read();
        for entry in batch {
            self.open_tracks
                .observe(&entry.record, entry.number, clock.now);
        }
        let (version, cursors) = {
            let cursors = lock(&self.shared.cursors);
            let has_changed = self.saved_cursors != Some(cursors.version());
            (cursors.version(), has_changed.then(|| cursors.to_saved()))
        };
        let follow_ups = std::mem::take(&mut *lock(&self.shared.follow_ups));
        let mut count_changes = self.take_count_changes();
        if batch.is_empty()
            && count_changes.is_empty()
            && cursors.is_none()
            && follow_ups.is_empty()
            && !self.is_heartbeat_due()
        {
            return Ok(());
        }
        self.migrate_if_needed()?;

        let written = lock(&self.shared.buffer).written();
        let last = batch.last().map_or(written, |entry| entry.number);
        let transaction = self.database.connection.transaction()?;
        retention::restamp_newest(&transaction, clock.now)?;
        let mut usage = UsageChanges::default();
        let now = Timestamp::now().as_millisecond();
        for entry in batch {
            rows::insert(
                &transaction,
                entry.number,
                clock.now,
                &entry.record,
                &mut usage,
            )?;
            alerts::save_cooldown(&transaction, &entry.record)?;
            count_changes.add_event(&entry.record, now, 0);
            if &*entry.record.kind == attributes::TRACK_UPDATED {
                let json = &entry.record.json;
                attributes::refile(&transaction, entry.number, json, &mut count_changes)?;
            }
        }
        counts::save(&transaction, &mut count_changes)?;
        alerts::save_follow_ups(&transaction, &follow_ups, clock.cutoff(self.retention.age))?;
        usage.save(&transaction)?;
        self.open_tracks.save(&transaction)?;
        let last_alive = self.open_tracks.last_alive(last, clock.now);
        database::save_clock(&transaction, clock.saved, last_alive)?;
        if let Some(cursors) = cursors {
            database::save_cursors(&transaction, &cursors)?;
        }
        transaction.commit()?;
        self.open_tracks.mark_saved();
        self.saved_cursors = Some(version);
        self.last_commit = Some(Instant::now());
        Ok(())
    }

    fn take_count_changes(&mut self) -> CountChanges {
        if self.flushes.is_empty() && Instant::now() < self.next_watched_time {
            return CountChanges::default();
        }
        self.next_watched_time = Instant::now() + WATCHED_TIME_INTERVAL;
        std::mem::take(&mut *lock(&self.shared.count_changes))
    }

    /// Returns whether there is more to do at once.
    fn maintain_counts(&mut self) -> bool {
        let retention = *lock(&self.shared.count_retention);
        let is_due = Instant::now() >= self.next_counts.0 || retention != self.next_counts.1;
        if self.database.needs_migration || !is_due {
            return false;
        }
        let clock = self.shared.clock.read();
        let maintained = counts::maintain(&mut self.database.connection, clock, retention);
        let (evicted, has_more) = maintained.unwrap_or_else(|error| {
            if !self.shared.readers.report_if_damage(&error) && self.retention_log.allows() {
                warn!("cannot merge or remove old counts: {error}");
            }
            (0, false)
        });
        self.shared.metrics.counts_evicted.inc_by(evicted as u64);
        if evicted > 0 && self.eviction_log.allows() {
            warn!("the counts have reached `counts_megabytes`; removing their oldest day");
        }
        let pause = if has_more {
            Duration::ZERO
        } else {
            COUNTS_INTERVAL
        };
        self.next_counts = (Instant::now() + pause, retention);
        has_more
    }

    fn is_heartbeat_due(&self) -> bool {
        let interval = if self.open_tracks.is_empty() {
            HEARTBEAT
        } else {
            HEARTBEAT_WITH_OPEN_TRACKS
        };
        !self.flushes.is_empty() || self.last_commit.is_none_or(|at| at.elapsed() >= interval)
    }

    /// Migration runs on this thread, so that neither a large store nor a full disk delays the
    /// start.
    fn migrate_if_needed(&mut self) -> Result<()> {
        if !self.database.needs_migration {
            return Ok(());
        }
        let started = Instant::now();
        ensure!(
            started >= self.next_migration,
            "the store could not be migrated to format {}",
            database::FORMAT
        );
        let migrate = || database::migrate(&mut self.database.connection);
        let migrated = self.shared.watchdog.long_task(migrate);
        self.next_migration = next_retry(started);
        migrated?;
        self.database.needs_migration = false;
        info!("migrated the event store to format {}", database::FORMAT);
        Ok(())
    }

    /// Returns how many events were removed.
    fn apply_retention(&mut self) -> usize {
        self.remove_due_events().unwrap_or_else(|error| {
            if !self.is_damage(&error) && self.retention_log.allows() {
                warn!("cannot remove old events: {error}");
            }
            0
        })
    }

    fn remove_due_events(&mut self) -> Result<usize> {
        let connection = &mut self.database.connection;
        let bytes = retention::file_size(connection)?;
        self.shared.metrics.bytes.set(bytes);
        if self.database.needs_migration {
            return Ok(0);
        }
        let counts_bytes = counts::bytes(connection)?;
        self.shared.metrics.counts_bytes.set(counts_bytes);
        let clock = self.shared.clock.read();
        let through = if clock.spares_undelivered() {
            lock(&self.shared.cursors).delivered_to_all()
        } else {
            i64::MAX
        };
        let expired = retention::expire(connection, clock, self.retention.age, through)?;
        self.apply_removal(&expired)?;

        let excess = ((bytes - counts_bytes).max(0) as u64).saturating_sub(self.retention.bytes);
        if excess == 0 || expired.len() == retention::MAX_BATCH {
            return Ok(expired.len());
        }
        let evicted = retention::evict(&mut self.database.connection, excess as i64)?;
        self.shared.metrics.evicted.inc_by(evicted.len() as u64);
        if let Some(first) = evicted.first()
            && self.eviction_log.allows()
        {
            warn!(
                "the event store has reached `events_megabytes`; removing the oldest events of \
                 the stream that holds the most, now `{}`",
                first.stream
            );
        }
        self.apply_removal(&evicted)?;
        Ok(expired.len() + evicted.len())
    }

    /// Updates the buffer and the cursors after retention has removed events.
    fn apply_removal(&self, removed: &[Summary]) -> Result<()> {
        if removed.is_empty() {
            return Ok(());
        }
        let numbers: HashSet<_> = removed.iter().map(|event| event.number).collect();
        lock(&self.shared.buffer).remove(&numbers);
        let cursors = lock(&self.shared.cursors);
        for event in removed {
            cursors.count_expired(event);
        }
        drop(cursors);
        let oldest = retention::oldest_number(&self.database.connection)?;
        lock(&self.shared.cursors).remove_expired_orphans(oldest.unwrap_or(i64::MAX));
        Ok(())
    }
}

/// When to retry work that began at `started` and failed, so that retries take at most a tenth of
/// the writer's time.
fn next_retry(started: Instant) -> Instant {
    Instant::now() + MIN_RETRY_DELAY.max(10 * started.elapsed())
}
