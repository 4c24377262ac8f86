//! The SQL schema, its migration, and the opening of the database.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use jiff::Timestamp;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, Error, ErrorCode, OpenFlags, OptionalExtension, params};

use super::alerts::{self, Cooldowns};
use super::clock::SavedClock;
use super::cursors::SavedCursor;
use super::pages::DatabaseFiles;
use super::{counts, rows};

pub(super) const FILE: &str = "events.db";
/// Kept in SQLite's `user_version`.
pub(super) const FORMAT: i64 = 3;

/// A topic is one combination of the fields that a search filters by, so one index serves every
/// search. `time` is the event's own and `stored` the retention clock's, both in milliseconds since
/// 1970. `places` holds the sinks' cursors.
///
/// Recovery tells the tables apart by the types of their columns: see `recovery::copy_record`.
const FORMAT_1: &str = "
    CREATE TABLE identity (value TEXT NOT NULL);
    INSERT INTO identity VALUES (hex(randomblob(16)));
    CREATE TABLE topics (
        topic INTEGER PRIMARY KEY, stream TEXT NOT NULL, type TEXT NOT NULL, label TEXT);
    CREATE INDEX topics_by_name ON topics (stream, type, label);
    CREATE TABLE events (
        number INTEGER PRIMARY KEY, topic INTEGER NOT NULL, time INTEGER NOT NULL,
        stored INTEGER NOT NULL, id BLOB NOT NULL, json TEXT NOT NULL);
    CREATE INDEX events_by_topic ON events (topic, time);
    CREATE TABLE places (sink TEXT PRIMARY KEY, number INTEGER NOT NULL) WITHOUT ROWID;";

/// Format 2 only adds small tables, so a store can be read before its migration.
const ADDED_IN_FORMAT_2: &str = "
    CREATE TABLE destinations (
        sink TEXT PRIMARY KEY, digest TEXT, orphaned_at INTEGER) WITHOUT ROWID;
    CREATE TABLE usage (
        stream TEXT PRIMARY KEY, events INTEGER NOT NULL, bytes INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE clock (
        confirmed INTEGER NOT NULL, skew INTEGER NOT NULL, grace_until INTEGER NOT NULL,
        last_alive INTEGER NOT NULL);
    CREATE TABLE open_tracks (track TEXT PRIMARY KEY, state TEXT NOT NULL) WITHOUT ROWID;
    PRAGMA user_version = 2;";

/// Format 3 rewrites no event, so its migration needs disk space only for the counts and an index.
/// The topics of earlier events have no `rule` and no `direction`, and a search reads those from the
/// events themselves.
const TABLES_OF_FORMAT_3: &str = "
    ALTER TABLE topics ADD COLUMN rule TEXT;
    ALTER TABLE topics ADD COLUMN direction TEXT;
    ALTER TABLE events ADD COLUMN attributes TEXT;
    CREATE INDEX events_with_attributes ON events (topic, time, number, attributes)
        WHERE attributes IS NOT NULL;
    DROP INDEX topics_by_name;
    CREATE INDEX topics_by_name ON topics (stream, type, label, rule, direction);
    ALTER TABLE destinations ADD COLUMN former_names TEXT;
    CREATE TABLE cooldowns (
        alert TEXT, stream TEXT, incident BLOB NOT NULL, began INTEGER NOT NULL,
        PRIMARY KEY (alert, stream)) WITHOUT ROWID;
    CREATE TABLE incidents (
        id BLOB PRIMARY KEY, events INTEGER NOT NULL, latest INTEGER NOT NULL) WITHOUT ROWID;
    CREATE TABLE counts (
        stream TEXT, length INTEGER, start INTEGER, totals BLOB NOT NULL,
        PRIMARY KEY (stream, length, start)) WITHOUT ROWID;
    CREATE TABLE counts_size (bytes INTEGER NOT NULL);
    INSERT INTO counts_size VALUES (0);
    PRAGMA user_version = 3;";

/// An event's `track_uuid`. A statement uses the index of tracks only if it has this very expression.
/// It is a blob, since recovery would take an entry of text and a row's number for a sink's cursor.
/// With `->>` in its schema, a user's SQLite before 3.38 could not open the file.
pub(super) const TRACK: &str =
    "CAST(iif(json_valid(json), json_extract(json, '$.track_uuid'), NULL) AS BLOB)";

fn added_in_format_3() -> String {
    format!(
        "{TABLES_OF_FORMAT_3}
         CREATE INDEX events_by_id ON events (id);
         CREATE INDEX events_by_track ON events ({TRACK}) WHERE {TRACK} IS NOT NULL;"
    )
}

/// A commit is durable when it returns, so that a power cut loses no committed event.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA cache_size = -16384;";

/// The writer's side of an open store.
pub(super) struct Database {
    pub connection: Connection,
    /// Dropped after the connection, since closing a file ends the process's locks on it.
    pub files: DatabaseFiles,
    pub path: PathBuf,
    pub needs_migration: bool,
}

/// All that the store holds besides events.
pub(super) struct Saved {
    pub identity: String,
    pub head: i64,
    /// `None` if damage destroyed the cursors.
    pub cursors: Option<BTreeMap<String, SavedCursor>>,
    pub clock: SavedClock,
    /// The retention clock's time at the latest commit.
    pub last_alive: i64,
    pub open_tracks: Vec<(String, String)>,
    pub cooldowns: Cooldowns,
}

pub(super) struct Opened {
    pub database: Database,
    pub readers: [Connection; 2],
    pub saved: Saved,
}

/// Writes nothing to an existing store, so that a full disk does not prevent the start.
pub(super) fn open(path: &Path) -> Result<Opened> {
    open_with(path, "unix").or_else(|error| {
        match error.downcast_ref().and_then(Error::sqlite_error_code) {
            // This VFS needs no file for the WAL's index, but locks other programs out.
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => open_with(path, "unix-excl"),
            _ => Err(error),
        }
    })
}

fn open_with(path: &Path, vfs: &str) -> Result<Opened> {
    let connect = || Connection::open_with_flags_and_vfs(path, OpenFlags::default(), vfs);
    let connection = connect()?;
    // A file that turns out to be damaged is left as it is, with its WAL.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    let format = format_of(&connection)?;
    ensure!(
        (0..=FORMAT).contains(&format),
        "it has format {format}, and this sightd knows formats up to {FORMAT}; \
         run the release that wrote it, or move it away to start with an empty one"
    );
    if format == 0 {
        create(&connection)?;
    }
    connection.execute_batch(SETTINGS)?;
    let needs_migration = (1..FORMAT).contains(&format);
    let saved = load(&connection)?;
    let readers = [connect()?, connect()?];
    for reader in &readers {
        // The first read opens the WAL by its name, which another file may have later.
        format_of(reader)?;
    }
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    let database = Database {
        connection,
        files: DatabaseFiles::open(path)?,
        path: path.to_owned(),
        needs_migration,
    };
    Ok(Opened {
        database,
        readers,
        saved,
    })
}

fn format_of(connection: &Connection) -> rusqlite::Result<i64> {
    connection.query_row("PRAGMA user_version", [], |row| row.get(0))
}

pub(super) fn create(connection: &Connection) -> rusqlite::Result<()> {
    connection.execute_batch(&format!(
        "PRAGMA auto_vacuum = FULL; BEGIN; {FORMAT_1} {ADDED_IN_FORMAT_2} {} COMMIT;",
        added_in_format_3()
    ))
}

/// Migrates an earlier format in one transaction, so that a crash leaves the store as it was.
pub(super) fn migrate(connection: &mut Connection) -> rusqlite::Result<()> {
    let transaction = connection.transaction()?;
    if format_of(&transaction)? == 1 {
        transaction.execute_batch(ADDED_IN_FORMAT_2)?;
        rows::measure_usage(&transaction)?;
    }
    transaction.execute_batch(&added_in_format_3())?;
    counts::backfill(&transaction)?;
    transaction.commit()
}

/// Closes a connection without a checkpoint, which would delete the WAL of the file's successor.
pub(super) fn abandon(connection: Connection) {
    let _ = connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true);
}

/// Whether `error` shows a corrupt file. SQLite checks the structure of a page but not the values
/// in it, so a value of the wrong type counts too.
pub(super) fn is_damage(error: &Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt)
    ) || matches!(
        error,
        Error::FromSqlConversionFailure(..)
            | Error::InvalidColumnType(..)
            | Error::Utf8Error(..)
            | Error::QueryReturnedNoRows
    )
}

fn load(connection: &Connection) -> rusqlite::Result<Saved> {
    let format = format_of(connection)?;
    let mut cursors = BTreeMap::<String, SavedCursor>::new();
    for (sink, number) in select_all(connection, "SELECT sink, number FROM places")? {
        cursors.entry(sink).or_default().number = number;
    }
    let now = Timestamp::now().as_millisecond();
    let newest = "SELECT number, stored FROM events ORDER BY number DESC LIMIT 1";
    let newest = select_all::<(i64, i64)>(connection, newest)?.pop();
    let (latest, stamp) = newest.unwrap_or((0, now));
    // Without a saved clock, the time since the newest event is downtime.
    let mut clock = SavedClock {
        confirmed: stamp.min(now),
        ..SavedClock::default()
    };
    let mut last_alive = 0;
    let mut open_tracks = Vec::new();
    if format >= 2 {
        let destinations = select_all::<(String, _, _)>(connection, "SELECT * FROM destinations")?;
        for (sink, destination, orphaned_at) in destinations {
            let cursor = cursors.entry(sink).or_default();
            cursor.destination = destination;
            cursor.orphaned_at = orphaned_at;
        }
        let saved = connection.query_row("SELECT * FROM clock", [], |row| row.try_into());
        if let Some((confirmed, skew, grace_until, alive)) = saved.optional()? {
            clock = SavedClock {
                confirmed,
                skew,
                grace_until,
            };
            last_alive = alive;
        }
        open_tracks = select_all(connection, "SELECT * FROM open_tracks")?;
    }
    let mut cooldowns = Cooldowns::new();
    if format >= 3 {
        cooldowns = alerts::load_cooldowns(connection)?;
        let renamed = "SELECT sink, former_names FROM destinations WHERE former_names NOT NULL";
        for (sink, names) in select_all::<(String, String)>(connection, renamed)? {
            let names = serde_json::from_str(&names).unwrap_or_default();
            cursors.entry(sink).or_default().former_names = names;
        }
    }
    // A sink is past the latest row if later events were unstored, or all have expired.
    let numbers = cursors.values().map(|cursor| cursor.number);
    Ok(Saved {
        identity: connection.query_row("SELECT value FROM identity", [], |row| row.get(0))?,
        head: numbers.fold(latest, i64::max),
        cursors: Some(cursors),
        clock,
        last_alive,
        open_tracks,
        cooldowns,
    })
}

pub(super) fn select_all<T>(connection: &Connection, sql: &str) -> rusqlite::Result<Vec<T>>
where
    T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = Error>,
{
    let mut select = connection.prepare_cached(sql)?;
    select.query_map([], |row| T::try_from(row))?.collect()
}

pub(super) fn save_cursors(
    connection: &Connection,
    cursors: &[(String, SavedCursor)],
) -> rusqlite::Result<()> {
    connection.execute_batch("DELETE FROM places; DELETE FROM destinations")?;
    for (sink, cursor) in cursors {
        connection.execute(
            "INSERT INTO places VALUES (?, ?)",
            params![sink, cursor.number],
        )?;
        let former_names = serde_json::json!(cursor.former_names).to_string();
        connection.execute(
            "INSERT INTO destinations VALUES (?, ?, ?, ?)",
            params![sink, cursor.destination, cursor.orphaned_at, former_names],
        )?;
    }
    Ok(())
}

pub(super) fn save_clock(
    connection: &Connection,
    clock: SavedClock,
    last_alive: i64,
) -> rusqlite::Result<()> {
    let mut replace = connection.prepare_cached(
        "REPLACE INTO clock (rowid, confirmed, skew, grace_until, last_alive)
         VALUES (1, ?, ?, ?, ?)",
    )?;
    replace.execute([clock.confirmed, clock.skew, clock.grace_until, last_alive])?;
    Ok(())
}
