//! The format of the store, and the opening of it.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use rusqlite::{Connection, ErrorCode, OpenFlags};

/// Kept in SQLite's `user_version`.
pub(super) const FORMAT: i64 = 1;

/// A topic is one combination of what a search can choose by, so one index serves every search.
/// `time` is the event's own and `stored` the server's, both in milliseconds since 1970.
const SCHEMA: &str = "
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

/// A commit is on the disk when it returns, so that not even a power cut takes back an event.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA cache_size = -16384;";

pub(super) struct Opened {
    pub writer: Connection,
    pub searches: Connection,
    pub deliveries: Connection,
    pub identity: String,
    pub head: i64,
    pub places: BTreeMap<String, i64>,
}

/// Writes nothing to a store that exists, so that a full disk is no reason not to start.
pub(super) fn open(path: &Path) -> Result<Opened> {
    // SQLite would take a relative path that starts with `file:` for a URI.
    let path = std::path::absolute(path)?;
    open_with(&path, "unix").or_else(|error| {
        match error
            .downcast_ref()
            .and_then(rusqlite::Error::sqlite_error_code)
        {
            // This way needs no file for the log's index, but shuts other programs out.
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => open_with(&path, "unix-excl"),
            Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => {
                bail!("it is damaged ({error}); move it away to start with an empty one")
            }
            _ => Err(error),
        }
    })
}

fn open_with(path: &Path, vfs: &str) -> Result<Opened> {
    let connect = || Connection::open_with_flags_and_vfs(path, OpenFlags::default(), vfs);
    let writer = connect()?;
    let format: i64 = writer.query_row("PRAGMA user_version", [], |row| row.get(0))?;
    ensure!(
        format == 0 || format == FORMAT,
        "it has format {format}, and this sightd knows format {FORMAT}; \
         run the release that wrote it, or move it away to start with an empty one"
    );
    if format == 0 {
        writer.execute_batch(&format!(
            "PRAGMA auto_vacuum = FULL; BEGIN; {SCHEMA} PRAGMA user_version = {FORMAT}; COMMIT;"
        ))?;
    }
    writer.execute_batch(SETTINGS)?;
    let places: BTreeMap<String, i64> = writer
        .prepare("SELECT sink, number FROM places")?
        .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<Result<_, _>>()?;
    let latest = "SELECT ifnull(max(number), 0) FROM events";
    let latest = writer.query_row(latest, [], |row| row.get(0))?;
    Ok(Opened {
        searches: connect()?,
        deliveries: connect()?,
        identity: writer.query_row("SELECT value FROM identity", [], |row| row.get(0))?,
        // A sink is past the latest row if later events were unstored, or all have expired.
        head: places.values().copied().fold(latest, i64::max),
        places,
        writer,
    })
}
