//! The one thread that writes: events in groups, the sinks' cursors, retention and rebuilds.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError};
use tokio::sync::oneshot;
use tracing::{error, info, warn};

use super::buffer::Entry;
use super::database::{self, Database};
use super::folder::FolderLock;
use super::open_tracks::OpenTracks;
use super::recovery::{self, Cause};
use super::rows::{self, Summary, UsageChanges};
use super::{LogLimit, Retention, Shared, retention};
use crate::sync::lock;

/// The most events that one transaction adds.
const MAX_BATCH: usize = 1000;
/// The pause after a small commit, in which events gather for the next.
const COMMIT_INTERVAL: Duration = Duration::from_millis(20);
/// How often cursors are saved and retention is applied while nothing else happens.
const TICK: Duration = Duration::from_millis(500);
/// The longest time between commits. While tracks are open, it bounds the error of a crash's time.
const HEARTBEAT: Duration = Duration::from_secs(60);
const HEARTBEAT_WITH_OPEN_TRACKS: Duration = Duration::from_secs(5);
const MIN_BACKOFF: Duration = Duration::from_secs(1);

pub(super) struct Writer {
    database: Database,
    claim: FolderLock,
    open_tracks: OpenTracks,
    retention: Retention,
    shared: Arc<Shared>,
    /// Each is answered once the events up to its number are written.
    flushes: Vec<(i64, oneshot::Sender<()>)>,
    /// The version of the cursors that is on the disk.
    saved_cursors: Option<u64>,
    last_commit: Option<Instant>,
    /// Since when the store's files are no longer at their path.
    missing_since: Option<Instant>,
    /// Set while a group that met damage waits for its second and last attempt.
    is_retrying: bool,
    is_failing: bool,
    next_rebuild: Instant,
    next_migration: Instant,
    write_log: LogLimit,
    rebuild_log: LogLimit,
    retention_log: LogLimit,
    eviction_log: LogLimit,
}

impl Writer {
    pub fn new(
        database: Database,
        claim: FolderLock,
        open_tracks: OpenTracks,
        retention: Retention,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            database,
            claim,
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
            write_log: LogLimit::minutely(),
            rebuild_log: LogLimit::minutely(),
            retention_log: LogLimit::minutely(),
            eviction_log: LogLimit::hourly(),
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
            let count = self.write_group();
            let removed = self.apply_retention();
            if count == MAX_BATCH || removed > 0 {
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
        drop(self.claim);
    }

    fn rebuild_if_needed(&mut self) {
        let is_in_place = self.database.files.are_at(&self.database.path);
        let cause = if is_in_place && self.claim.is_held() {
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
        self.next_rebuild = Instant::now() + MIN_BACKOFF;
        if let Err(error) = rebuilt {
            self.next_rebuild = backoff_after(started);
            if self.rebuild_log.allows() {
                let cause = cause.describe(&self.database.path);
                error!("{cause}, and cannot be rebuilt: {error:#}");
            }
        }
    }

    fn rebuild(&mut self, cause: &Cause) -> Result<()> {
        self.claim.renew()?;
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

    /// Returns how many events there were.
    fn write_group(&mut self) -> usize {
        let group = lock(&self.shared.buffer).next_group(MAX_BATCH);
        let committed = self.commit(&group);
        let met_damage = committed.as_ref().is_err_and(|error| self.is_damage(error));
        self.is_retrying = met_damage && !self.is_retrying && Instant::now() >= self.next_rebuild;
        if self.is_retrying {
            return group.len();
        }

        if let Some(last) = group.last() {
            match committed {
                Ok(()) => self.count_stored(group.len() as u64),
                Err(error) => self.keep_unstored(&group, &error),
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
        group.len()
    }

    fn count_stored(&mut self, count: u64) {
        // While the store cannot be rebuilt, a commit to its deleted file outlasts no restart.
        if self.missing_since.is_some() && self.shared.watchdog.has_failed() {
            self.shared.metrics.unstored.inc_by(count);
            return;
        }
        self.shared.metrics.stored.inc_by(count);
        if std::mem::take(&mut self.is_failing) {
            info!("storing events again");
        }
    }

    fn keep_unstored(&mut self, group: &[Arc<Entry>], error: &anyhow::Error) {
        self.shared.metrics.unstored.inc_by(group.len() as u64);
        if self.write_log.allows() {
            self.is_failing = true;
            error!("cannot store events: {error}; they still go to the sinks that are up");
        }
        let displaced = lock(&self.shared.buffer).keep_unstored(group);
        let cursors = lock(&self.shared.cursors);
        for entry in displaced {
            cursors.count_dropped(entry.number, &entry.record.kind);
        }
    }

    /// Also asks for a rebuild if so.
    fn is_damage(&self, error: &anyhow::Error) -> bool {
        let error = error.downcast_ref();
        error.is_some_and(|error| self.shared.readers.report_if_damage(error))
    }

    /// A new sink's cursor goes to the disk no later than the first event that it needs.
    fn commit(&mut self, group: &[Arc<Entry>]) -> Result<()> {
        let clock = self.shared.clock.read();
        for entry in group {
            self.open_tracks
                .observe(&entry.record, entry.number, clock.now);
        }
        let (version, cursors) = {
            let cursors = lock(&self.shared.cursors);
            let has_changed = self.saved_cursors != Some(cursors.version());
            (cursors.version(), has_changed.then(|| cursors.to_saved()))
        };
        if group.is_empty() && cursors.is_none() && !self.is_heartbeat_due() {
            return Ok(());
        }
        self.migrate_if_needed()?;

        let written = lock(&self.shared.buffer).written();
        let last = group.last().map_or(written, |entry| entry.number);
        let transaction = self.database.connection.transaction()?;
        retention::restamp_newest(&transaction, clock.now)?;
        let mut usage = UsageChanges::default();
        for entry in group {
            rows::insert(
                &transaction,
                entry.number,
                clock.now,
                &entry.record,
                &mut usage,
            )?;
        }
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

    fn is_heartbeat_due(&self) -> bool {
        let interval = if self.open_tracks.is_empty() {
            HEARTBEAT
        } else {
            HEARTBEAT_WITH_OPEN_TRACKS
        };
        !self.flushes.is_empty() || self.last_commit.is_none_or(|at| at.elapsed() >= interval)
    }

    /// Done here and not at the start, which neither a large store nor a full disk may delay.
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
        self.next_migration = backoff_after(started);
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
        let clock = self.shared.clock.read();
        let through = if clock.spares_undelivered() {
            lock(&self.shared.cursors).delivered_to_all()
        } else {
            i64::MAX
        };
        let expired = retention::expire(connection, clock, self.retention.age, through)?;
        self.forget(&expired)?;

        let excess = (bytes as u64).saturating_sub(self.retention.bytes);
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
        self.forget(&evicted)?;
        Ok(expired.len() + evicted.len())
    }

    /// Brings the buffer and the cursors in line with a removal.
    fn forget(&self, removed: &[Summary]) -> Result<()> {
        if removed.is_empty() {
            return Ok(());
        }
        let numbers: HashSet<_> = removed.iter().map(|event| event.number).collect();
        lock(&self.shared.buffer).remove(&numbers);
        let cursors = lock(&self.shared.cursors);
        for event in removed {
            cursors.count_expired(event.number, &event.kind);
        }
        drop(cursors);
        let oldest = retention::oldest_number(&self.database.connection)?;
        lock(&self.shared.cursors).remove_expired_orphans(oldest.unwrap_or(i64::MAX));
        Ok(())
    }
}

/// When to repeat work that began at `started` and failed, so that it takes a tenth of the time at most.
fn backoff_after(started: Instant) -> Instant {
    Instant::now() + MIN_BACKOFF.max(10 * started.elapsed())
}
