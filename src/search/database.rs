//! The SQLite file of the search store: its schema, and the writing and loading of tracks.

use std::collections::HashMap;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rusqlite::{Connection, Error, ErrorCode, OpenFlags, OptionalExtension, params};
use uuid::Uuid;

use super::index::{Code, Entry, Index, SHARD_SIZE, split_code};
use super::masks::CameraId;
use crate::geometry::Rect;
use crate::store::{FileId, create_private_folder};

/// Kept in SQLite's `user_version`. It covers the meaning of `code`, which is turbovec's.
const FORMAT: i64 = 1;
/// How long a removed track may stay in the files, so that one checkpoint serves many removals.
const ERASE_DELAY: Duration = Duration::from_secs(5);

/// A *source* is what many tracks share. No track shows any part of its source's `masks`.
/// `time` is the view's own and `stored` the retention clock's, both in milliseconds since 1970.
/// Start-up reads only `tracks`, and a search only some rows of `vectors`.
///
/// With `auto_vacuum`, the file shrinks when tracks are removed.
const SCHEMA: &str = "
    PRAGMA page_size = 16384;
    PRAGMA auto_vacuum = FULL;
    BEGIN;
    CREATE TABLE sources (
        source INTEGER PRIMARY KEY, stream TEXT NOT NULL, label TEXT NOT NULL, model TEXT NOT NULL,
        dimensions INTEGER NOT NULL, masks TEXT NOT NULL, camera INTEGER NOT NULL,
        tracks INTEGER NOT NULL DEFAULT 0, bytes INTEGER NOT NULL DEFAULT 0);
    CREATE INDEX sources_by_name ON sources (stream, label);
    CREATE TABLE tracks (
        number INTEGER PRIMARY KEY AUTOINCREMENT, source INTEGER NOT NULL, time INTEGER NOT NULL,
        stored INTEGER NOT NULL, bytes INTEGER NOT NULL, uuid BLOB NOT NULL UNIQUE,
        track INTEGER NOT NULL, region BLOB NOT NULL, code BLOB NOT NULL);
    CREATE INDEX tracks_by_source ON tracks (source);
    CREATE INDEX tracks_by_age ON tracks (stored);
    CREATE TABLE vectors (number INTEGER PRIMARY KEY, vector BLOB NOT NULL);
    CREATE TABLE thumbnails (number INTEGER PRIMARY KEY, jpeg BLOB NOT NULL);
    CREATE TRIGGER track_added AFTER INSERT ON tracks BEGIN
        UPDATE sources SET tracks = tracks + 1, bytes = bytes + new.bytes WHERE source = new.source;
    END;
    CREATE TRIGGER track_removed AFTER DELETE ON tracks BEGIN
        UPDATE sources SET tracks = tracks - 1, bytes = bytes - old.bytes WHERE source = old.source;
        DELETE FROM sources WHERE source = old.source AND tracks = 0;
        DELETE FROM vectors WHERE number = old.number;
        DELETE FROM thumbnails WHERE number = old.number;
    END;
    PRAGMA user_version = 1;
    COMMIT;";

/// A commit survives a crash of the process. A power cut may undo the latest ones, which spares
/// the disk that the event store waits for. `secure_delete` overwrites what is removed.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 256;
    PRAGMA journal_size_limit = 8388608;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -16384;";

/// All that is stored of a track.
pub struct Row {
    pub stream: String,
    pub camera: CameraId,
    pub label: String,
    pub model: String,
    pub dimensions: usize,
    /// From [`super::masks::Masks::to_json`].
    pub masks: String,
    pub time: i64,
    pub stored: i64,
    pub uuid: Uuid,
    pub track: u64,
    pub region: Rect,
    pub code: Code,
    pub vector: Vec<u8>,
    pub thumbnail: Vec<u8>,
}

/// The writer's connection.
pub struct Database {
    pub connection: Connection,
    path: PathBuf,
    file: Option<FileId>,
    /// When the first track was removed that no checkpoint has erased yet.
    removed_at: Option<Instant>,
}

/// The path of the write-ahead log of the database at `path`.
pub fn wal_path(path: &Path) -> PathBuf {
    path.with_extension("db-wal")
}

pub fn open_reader(path: &Path) -> rusqlite::Result<Connection> {
    Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

/// Whether `error` shows that the file holds what sightd never wrote.
pub fn is_damage(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(Error::SqliteFailure(failure, _)) => matches!(
            failure.code,
            ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase
        ),
        Some(
            Error::InvalidColumnType(..)
            | Error::FromSqlConversionFailure(..)
            | Error::IntegralValueOutOfRange(..)
            | Error::Utf8Error(..),
        ) => true,
        _ => false,
    }
}

pub fn region_of(bytes: [u8; size_of::<Rect>()]) -> Rect {
    bytemuck::pod_read_unaligned(&bytes)
}

impl Database {
    /// Creates the file and its folder if they are missing.
    pub fn open(path: &Path) -> Result<Self> {
        if let Some(folder) = path.parent() {
            create_private_folder(folder)?;
        }
        let connection = Connection::open(path)?;
        let format: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        ensure!(
            (0..=FORMAT).contains(&format),
            "it has format {format}, and this sightd knows formats up to {FORMAT}; \
             run the release that wrote it, or delete it to start with an empty one"
        );
        if format == 0 {
            connection.execute_batch(SCHEMA)?;
        }
        connection.execute_batch(SETTINGS)?;
        Ok(Self {
            connection,
            path: path.to_owned(),
            file: FileId::at(path),
            // A crash may have come between a removal and its checkpoint.
            removed_at: Some(Instant::now()),
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// False once the file was deleted or replaced.
    pub fn is_in_place(&self) -> bool {
        FileId::at(&self.path) == self.file
    }

    /// The size of the file once its log has been written back.
    pub fn bytes(&self) -> Result<u64> {
        let size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size";
        let mut select = self.connection.prepare_cached(size)?;
        Ok(select.query_row([], |row| row.get::<_, i64>(0))? as u64)
    }

    /// Stores all of `rows` or none, and returns their numbers.
    pub fn insert(&mut self, rows: &[Row]) -> Result<Vec<i64>> {
        let transaction = self.connection.transaction()?;
        let numbers = rows.iter().map(|row| insert(&transaction, row));
        let numbers = numbers.collect::<Result<_>>()?;
        transaction.commit()?;
        Ok(numbers)
    }

    pub fn remove(&mut self, numbers: &[i64]) -> Result<()> {
        let transaction = self.connection.transaction()?;
        for number in numbers {
            let mut delete = transaction.prepare_cached("DELETE FROM tracks WHERE number = ?")?;
            delete.execute([number])?;
        }
        transaction.commit()?;
        self.removed_at.get_or_insert_with(Instant::now);
        Ok(())
    }

    /// Writes the log back and empties it, so that no removed track is left in either file.
    pub fn checkpoint(&mut self) -> Result<()> {
        let checkpoint = "PRAGMA wal_checkpoint(TRUNCATE)";
        let was_blocked: bool = self
            .connection
            .query_row(checkpoint, [], |row| row.get(0))?;
        self.removed_at = was_blocked.then(Instant::now);
        Ok(())
    }

    pub fn erase_removed_if_due(&mut self) -> Result<()> {
        if self
            .removed_at
            .is_some_and(|at| at.elapsed() >= ERASE_DELAY)
        {
            self.checkpoint()?;
        }
        Ok(())
    }

    /// Fills an empty `index` with the tracks of its model.
    pub fn load(&self, index: &mut Index) -> Result<()> {
        let mut groups = HashMap::new();
        let mut select = self.connection.prepare(
            "SELECT source, stream, label, dimensions FROM sources WHERE model = ? ORDER BY tracks DESC",
        )?;
        for source in select.query_map([index.model().to_owned()], |row| row.try_into())? {
            let (source, stream, label, dimensions): (i64, String, String, u32) = source?;
            if index.admit(dimensions as usize) {
                groups.insert(source, index.group(&stream, &label));
            }
        }
        let Some(dimensions) = index.dimensions() else {
            return Ok(());
        };

        let (mut entries, mut bits, mut scales) = (Vec::new(), Vec::new(), Vec::new());
        let all = "SELECT number, source, time, code FROM tracks";
        let mut select = self.connection.prepare(all)?;
        let mut rows = select.query([])?;
        while let Some(row) = rows.next()? {
            let code = row.get_ref(3)?.as_blob().ok();
            let code = code.and_then(|code| split_code(code, dimensions));
            let (Some(&group), Some(code)) = (groups.get(&row.get::<_, i64>(1)?), code) else {
                continue;
            };
            entries.push(Entry {
                number: row.get(0)?,
                time: row.get(2)?,
                group,
            });
            bits.extend_from_slice(code.0);
            scales.push(code.1);
            if entries.len() == SHARD_SIZE {
                index.load_shard(take(&mut entries), take(&mut bits), take(&mut scales))?;
            }
        }
        if !entries.is_empty() {
            index.load_shard(entries, bits, scales)?;
        }
        Ok(())
    }
}

/// A track that is stored already keeps its number and its age.
fn insert(database: &Connection, row: &Row) -> Result<i64> {
    let uuid = row.uuid.as_bytes();
    let earlier: Option<(i64, i64)> = database
        .prepare_cached("DELETE FROM tracks WHERE uuid = ? RETURNING number, stored")?
        .query_row([uuid], |row| row.try_into())
        .optional()?;
    let (number, stored) = earlier.unzip();
    let bytes = row.code.len() + row.vector.len() + row.thumbnail.len();
    let number = database
        .prepare_cached("INSERT INTO tracks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)")?
        .insert(params![
            number,
            source_of(database, row)?,
            row.time,
            stored.unwrap_or(row.stored),
            bytes as i64,
            uuid,
            row.track as i64,
            bytemuck::bytes_of(&row.region),
            row.code,
        ])?;
    database
        .prepare_cached("INSERT INTO vectors VALUES (?, ?)")?
        .execute(params![number, row.vector])?;
    database
        .prepare_cached("INSERT INTO thumbnails VALUES (?, ?)")?
        .execute(params![number, row.thumbnail])?;
    Ok(number)
}

fn source_of(database: &Connection, row: &Row) -> Result<i64> {
    let dimensions = row.dimensions as i64;
    let key = params![
        row.stream,
        row.label,
        row.model,
        dimensions,
        row.masks,
        row.camera.0
    ];
    let mut select = database.prepare_cached(
        "SELECT source FROM sources
         WHERE stream = ? AND label = ? AND model = ? AND dimensions = ? AND masks = ? AND camera = ?",
    )?;
    if let Some(source) = select.query_row(key, |row| row.get(0)).optional()? {
        return Ok(source);
    }
    let mut insert = database.prepare_cached(
        "INSERT INTO sources (stream, label, model, dimensions, masks, camera)
         VALUES (?, ?, ?, ?, ?, ?)",
    )?;
    Ok(insert.insert(key)?)
}
