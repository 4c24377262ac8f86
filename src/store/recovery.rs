//! Builds a new store from what can be read of a damaged or deleted one.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use anyhow::{Context, Result};
use rusqlite::types::Value::{self, Blob, Integer, Null, Text};
use rusqlite::{Connection, params_from_iter};
use tracing::error;

use super::EventRecord;
use super::clock::SavedClock;
use super::database::{self, Opened};
use super::pages::{DatabaseFiles, with_suffix};
use super::rows::{self, UsageChanges};
use crate::metrics::StoreMetrics;

/// The suffixes of the new store while it is written, and once it is complete.
const PARTIAL: &str = ".partial";
const COMPLETE: &str = ".rebuilt";
/// A database is set aside with its WAL.
const PARTS: [&str; 2] = ["", "-wal"];

pub(super) enum Cause {
    /// Holds the text of the error that revealed the damage.
    Damaged(String),
    /// The store's files were deleted, or others have taken their names.
    Replaced,
}

impl Cause {
    /// The label of the metric, and part of the name of a file that is set aside.
    fn name(&self) -> &'static str {
        match self {
            Self::Damaged(_) => "damaged",
            Self::Replaced => "replaced",
        }
    }

    pub fn describe(&self, path: &Path) -> String {
        let path = path.display();
        match self {
            Self::Damaged(error) => format!("the event store {path} is damaged ({error})"),
            Self::Replaced => format!("the event store {path} was deleted or replaced"),
        }
    }
}

/// Opens the store at `path`, and rebuilds it first if that meets damage.
pub(super) fn open(path: &Path, metrics: &StoreMetrics) -> Result<Opened> {
    remove(&with_suffix(path, PARTIAL))?;
    if !path.exists() && with_suffix(path, COMPLETE).exists() {
        // The process ended between setting the old store aside and putting the new one in place.
        install(path, "damaged")?;
    }
    let error = match database::open(path) {
        Err(error) if error.downcast_ref().is_some_and(database::is_damage) => error,
        opened => return opened,
    };
    let cause = Cause::Damaged(error.to_string());
    let mut opened = rebuild(&DatabaseFiles::open(path)?, path, None, &cause, metrics)
        .with_context(|| format!("it is damaged ({error}), and cannot be rebuilt"))?;
    opened.saved.cursors.take_if(|cursors| cursors.is_empty());
    Ok(opened)
}

/// Copies what can be read of `source` to a new store at `path`, and sets aside whatever was there.
pub(super) fn rebuild(
    source: &DatabaseFiles,
    path: &Path,
    identity: Option<&str>,
    cause: &Cause,
    metrics: &StoreMetrics,
) -> Result<Opened> {
    if path.exists() {
        // The oldest set-aside file goes first, so that its space is free for the copy.
        for part in PARTS {
            remove(&with_suffix(path, &format!(".{}-2{part}", cause.name())))?;
        }
    }
    let partial = with_suffix(path, PARTIAL);
    remove(&partial)?;
    let counts = match copy(source, &partial, identity) {
        Ok(counts) => counts,
        Err(error) => {
            remove(&partial)?;
            return Err(error);
        }
    };
    fs::rename(&partial, with_suffix(path, COMPLETE))?;
    let kept = if path.exists() {
        format!(
            "; the file that was there is now {}.{}-1",
            database::FILE,
            cause.name()
        )
    } else {
        String::new()
    };
    install(path, cause.name())?;
    let opened = database::open(path)?;

    let lost = counts.expected.map(|all| (all - counts.copied).max(0));
    error!(
        lost,
        "{}; {} events were carried over to a new one{kept}",
        cause.describe(path),
        counts.copied
    );
    metrics.rebuilds.with_label_values(&[cause.name()]).inc();
    Ok(opened)
}

/// Puts the complete new store in place. For each `cause`, the latest two files are kept.
fn install(path: &Path, cause: &str) -> io::Result<()> {
    let aside = |age: u8, part: &str| with_suffix(path, &format!(".{cause}-{age}{part}"));
    if path.exists() {
        for part in PARTS {
            ignore_missing(fs::rename(aside(1, part), aside(2, part)))?;
        }
    }
    for part in PARTS {
        ignore_missing(fs::rename(with_suffix(path, part), aside(1, part)))?;
    }
    remove(&with_suffix(path, "-shm"))?;
    fs::rename(with_suffix(path, COMPLETE), path)?;
    path.parent()
        .map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}

fn remove(path: &Path) -> io::Result<()> {
    ignore_missing(fs::remove_file(path))
}

fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

#[derive(Default)]
struct Counts {
    copied: i64,
    /// How many events the old store had, if its table `usage` could be read.
    expected: Option<i64>,
}

fn copy(source: &DatabaseFiles, target: &Path, identity: Option<&str>) -> Result<Counts> {
    let mut connection = Connection::open(target)?;
    // The file is of no use until it is complete, so it needs no journal.
    connection.execute_batch("PRAGMA journal_mode = OFF; PRAGMA cache_size = -16384")?;
    database::create(&connection)?;
    let transaction = connection.transaction()?;
    let (mut counts, mut usage) = (Counts::default(), UsageChanges::default());
    for (rowid, values) in source.records()? {
        copy_record(&transaction, rowid, &values, &mut counts, &mut usage)?;
    }
    usage.save(&transaction)?;
    super::attributes::restore(&transaction)?;
    super::counts::measure(&transaction)?;
    if let Some(identity) = identity {
        transaction.execute("UPDATE identity SET value = ?", [identity])?;
    }
    transaction.commit()?;
    File::open(target)?.sync_all()?;
    Ok(counts)
}

/// A page does not say which table it belongs to, so the types of a record's values decide.
/// Topics, indexes and usage are rebuilt from the events.
fn copy_record(
    target: &Connection,
    rowid: Option<i64>,
    values: &[Value],
    counts: &mut Counts,
    usage: &mut UsageChanges,
) -> rusqlite::Result<()> {
    let insert = match (rowid, values) {
        (
            Some(number),
            [
                Null,
                Integer(_),
                Integer(_),
                Integer(stored),
                Blob(_),
                Text(json),
                ..,
            ],
        ) => {
            // The JSON has all that the other columns have, and parsing it shows that it is whole.
            if let Some(record) = EventRecord::parse(json) {
                rows::insert(target, number, *stored, &record, usage)?;
                counts.copied += 1;
            }
            return Ok(());
        }
        (
            Some(1),
            &[
                Integer(confirmed),
                Integer(skew),
                Integer(grace_until),
                Integer(alive),
            ],
        ) => {
            let clock = SavedClock {
                confirmed,
                skew,
                grace_until,
            };
            return database::save_clock(target, clock, alive);
        }
        (None, [Text(_), Integer(events), Integer(_)]) => {
            counts.expected = Some(events.saturating_add(counts.expected.unwrap_or(0)));
            return Ok(());
        }
        (Some(1), [Text(_)]) => "UPDATE identity SET value = ?",
        (None, [Text(_), Integer(_)]) => "REPLACE INTO places VALUES (?, ?)",
        (None, [Text(_), Text(_)]) => "REPLACE INTO open_tracks VALUES (?, ?)",
        (None, [Text(_), Text(_) | Null, Integer(_) | Null]) => {
            "REPLACE INTO destinations VALUES (?, ?, ?, NULL)"
        }
        (None, [Text(_), Text(_) | Null, Integer(_) | Null, Text(_) | Null]) => {
            "REPLACE INTO destinations VALUES (?, ?, ?, ?)"
        }
        (None, [Text(_), Text(_), Blob(id), Integer(_)]) if id.len() == 16 => {
            "REPLACE INTO cooldowns VALUES (?, ?, ?, ?)"
        }
        (None, [Text(_), Integer(_), Integer(_), Blob(_)]) => {
            "REPLACE INTO counts VALUES (?, ?, ?, ?)"
        }
        (None, [Blob(_), Integer(_), Integer(_)]) => "REPLACE INTO incidents VALUES (?, ?, ?)",
        _ => return Ok(()),
    };
    target.execute(insert, params_from_iter(values))?;
    Ok(())
}
