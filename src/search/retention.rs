//! Chooses the tracks that must go: for their age, for lack of room, or for a new privacy mask.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use rusqlite::{OptionalExtension, params};

use super::database::{Database, region_of, wal_path};
use super::masks::{CameraId, MaskedArea, Masks};
use crate::store::ClockReading;

/// The most tracks that one transaction removes, which bounds the write-ahead log.
pub const MAX_BATCH: usize = 256;
/// The disk space that search leaves free, or a tenth of a smaller disk.
const RESERVE_BYTES: u64 = 1_000_000_000;

/// The size up to which the store may grow. It falls as other files fill the disk, so that search
/// gives its space up before an event or a clip finds none.
pub fn budget(path: &Path, limit: u64) -> Result<u64> {
    let disk = rustix::fs::statvfs(path)?;
    let size = |path: &Path| path.metadata().map_or(0, |metadata| metadata.len());
    let available = size(path) + size(&wal_path(path)) + disk.f_bavail * disk.f_frsize;
    let reserve = RESERVE_BYTES.min(disk.f_blocks * disk.f_frsize / 10);
    Ok(limit.min(available.saturating_sub(reserve)))
}

/// The oldest tracks that are older than `age`. Those that a clock stamped while it was ahead start
/// to age now.
pub fn expired(database: &Database, clock: ClockReading, age: Duration) -> Result<Vec<i64>> {
    let (database, batch) = (&database.connection, MAX_BATCH as i64);
    let mut latest = database.prepare_cached("SELECT max(stored) FROM tracks")?;
    let latest: Option<i64> = latest.query_row([], |row| row.get(0))?;
    if latest.is_some_and(|stored| clock.is_future(stored)) {
        let restamp = "UPDATE tracks SET stored = ?1 WHERE number IN
            (SELECT number FROM tracks WHERE stored > ?1 ORDER BY stored DESC LIMIT ?2)";
        database.execute(restamp, [clock.now, batch])?;
    }
    let mut oldest = database
        .prepare_cached("SELECT number FROM tracks WHERE stored < ? ORDER BY stored LIMIT ?")?;
    let numbers = oldest.query_map([clock.cutoff(age), batch], |row| row.get(0))?;
    Ok(numbers.collect::<Result<_, _>>()?)
}

/// Up to about `excess` bytes of the oldest tracks of the stream that holds the most.
pub fn evictable(database: &Database, excess: u64) -> Result<Vec<i64>> {
    let database = &database.connection;
    let mut largest = database.prepare_cached(
        "SELECT stream, sum(tracks), sum(bytes) FROM sources GROUP BY stream ORDER BY 3 DESC LIMIT 1",
    )?;
    let largest = largest.query_row([], |row| <(String, i64, i64)>::try_from(row));
    let Some((stream, tracks, bytes)) = largest.optional()? else {
        return Ok(Vec::new());
    };
    // At most a tenth at once, so that streams of about the same size lose about the same.
    let wanted = excess as i64 / (bytes / tracks.max(1)).max(1);
    let count = wanted.min(tracks / 10).clamp(1, MAX_BATCH as i64);
    let mut oldest = database.prepare_cached(
        "SELECT number FROM tracks INDEXED BY tracks_by_source
         WHERE source IN (SELECT source FROM sources WHERE stream = ?) ORDER BY number LIMIT ?",
    )?;
    let numbers = oldest.query_map(params![stream, count], |row| row.get(0))?;
    Ok(numbers.collect::<Result<_, _>>()?)
}

/// A row of `sources`, as far as masks concern it.
pub struct TrackSource {
    pub number: i64,
    pub stream: String,
    pub camera: CameraId,
    /// The masks that its tracks are known to respect.
    pub masks: Masks,
}

pub fn sources(database: &Database) -> Result<Vec<TrackSource>> {
    let sources = "SELECT source, stream, camera, masks FROM sources";
    let mut select = database.connection.prepare_cached(sources)?;
    let sources = select.query_map([], |row| {
        Ok(TrackSource {
            number: row.get(0)?,
            stream: row.get(1)?,
            camera: CameraId(row.get(2)?),
            masks: Masks::from_json(&row.get::<_, String>(3)?),
        })
    })?;
    Ok(sources.collect::<Result<_, _>>()?)
}

/// The tracks of `source` whose view shows a part of `area`.
pub fn touching(database: &Database, source: i64, area: &MaskedArea) -> Result<Vec<i64>> {
    let tracks = "SELECT number, region FROM tracks WHERE source = ?";
    let mut select = database.connection.prepare_cached(tracks)?;
    let mut numbers = Vec::new();
    for track in select.query_map([source], |row| row.try_into())? {
        let (number, region) = track?;
        if area.touches(region_of(region)) {
            numbers.push(number);
        }
    }
    Ok(numbers)
}

pub fn set_masks(database: &Database, source: i64, masks: &Masks) -> Result<()> {
    let update = "UPDATE sources SET masks = ? WHERE source = ?";
    let values = params![masks.to_json(), source];
    database.connection.execute(update, values)?;
    Ok(())
}
