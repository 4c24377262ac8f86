//! Reads the tracks that are still whole out of a damaged store.
//!
//! The damaged file is first set aside under another name. It is deleted once its tracks have been
//! copied, since its pictures would otherwise outlive their age limit and any later mask.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension};
use uuid::Uuid;

use super::database::{Row, open_reader, region_of, wal_path};
use super::masks::CameraId;

pub fn damaged_path(path: &Path) -> PathBuf {
    path.with_file_name("damaged.db")
}

fn unless_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        result => result,
    }
}

/// Does nothing while an earlier file waits to be copied, since that is the more complete one.
pub fn set_aside(path: &Path) -> io::Result<()> {
    let damaged = damaged_path(path);
    if damaged.exists() {
        return Ok(());
    }
    unless_missing(fs::rename(wal_path(path), wal_path(&damaged)))?;
    unless_missing(fs::rename(path, damaged))
}

/// Deletes a database with its log and the log's index.
pub fn delete(path: &Path) -> io::Result<()> {
    let files = [path, &wal_path(path), &path.with_extension("db-shm")];
    let mut results = files.into_iter().map(fs::remove_file);
    results.try_for_each(unless_missing)
}

/// The readable tracks of the database at `path`, from the oldest.
pub fn rows(path: &Path) -> impl Iterator<Item = Row> {
    let database = open_reader(path).ok();
    let mut after = 0;
    // With this, SQLite also reads a file that is shorter than its header says.
    let database = database.filter(|database| {
        let pragma = database.pragma_update(None, "writable_schema", true);
        pragma.is_ok()
    });
    std::iter::from_fn(move || {
        let database = database.as_ref()?;
        loop {
            after = next_number(database, after)?;
            if let Ok(row) = read(database, after) {
                return Some(row);
            }
        }
    })
}

/// Steps over damaged pages, by a distance that doubles until a read succeeds.
fn next_number(database: &Connection, mut after: i64) -> Option<i64> {
    let next = "SELECT number FROM tracks WHERE number > ? ORDER BY number LIMIT 1";
    let mut select = database.prepare_cached(next).ok()?;
    let mut step: i64 = 1;
    loop {
        match select.query_row([after], |row| row.get(0)).optional() {
            Ok(Some(number)) if number > after => return Some(number),
            Ok(None) => return None,
            _ => after = after.checked_add(step)?,
        }
        step = step.checked_mul(2)?;
    }
}

fn read(database: &Connection, number: i64) -> rusqlite::Result<Row> {
    let mut select = database.prepare_cached(
        "SELECT * FROM tracks JOIN sources USING (source) JOIN vectors USING (number)
         JOIN thumbnails USING (number) WHERE number = ?",
    )?;
    select.query_row([number], |row| {
        Ok(Row {
            stream: row.get("stream")?,
            camera: CameraId(row.get("camera")?),
            label: row.get("label")?,
            model: row.get("model")?,
            dimensions: row.get::<_, u32>("dimensions")? as usize,
            masks: row.get("masks")?,
            time: row.get("time")?,
            stored: row.get("stored")?,
            uuid: Uuid::from_bytes(row.get("uuid")?),
            track: row.get::<_, i64>("track")? as u64,
            region: region_of(row.get("region")?),
            code: row.get("code")?,
            vector: row.get("vector")?,
            thumbnail: row.get("jpeg")?,
        })
    })
}
