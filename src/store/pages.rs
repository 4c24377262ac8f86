//! Reads the records of a SQLite file page by page, as <https://sqlite.org/fileformat2.html> defines them.
//!
//! SQL reaches a row only through the schema and the pages above it, so one bad page can hide a whole
//! table. This needs neither. The store has `auto_vacuum = FULL`, so it has no free pages with old rows.

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rusqlite::types::Value;

use super::FileId;

/// SQLite's default, which the store has always had.
const PAGE: usize = 4096;
const WAL_HEADER: usize = 32;
const FRAME_HEADER: usize = 24;
const INDEX_INTERIOR: u8 = 2;
const INDEX_LEAF: u8 = 10;
const TABLE_LEAF: u8 = 13;
/// A record that claims to be larger is damaged.
const MAX_RECORD: usize = 16 << 20;

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

/// A database and its WAL, which stay readable after they are deleted.
pub(super) struct DatabaseFiles {
    main: File,
    wal: Option<File>,
}

impl DatabaseFiles {
    pub fn open(path: &Path) -> io::Result<Self> {
        let wal = match File::open(with_suffix(path, "-wal")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            wal => Some(wal?),
        };
        Ok(Self {
            main: File::open(path)?,
            wal,
        })
    }

    pub fn are_at(&self, path: &Path) -> bool {
        let wal = self.wal.as_ref().and_then(FileId::of);
        FileId::of(&self.main) == FileId::at(path) && wal == FileId::at(&with_suffix(path, "-wal"))
    }

    /// Every record that can be read, with its rowid if its table has rowids.
    pub fn records(&self) -> io::Result<impl Iterator<Item = (Option<i64>, Vec<Value>)>> {
        let pages = Pages::new(self)?;
        // Page 1 holds the schema.
        Ok((2..=pages.count).flat_map(move |number| pages.records(number)))
    }
}

/// The database as of its latest commit.
struct Pages<'a> {
    main: &'a File,
    /// The pages whose latest version is in the WAL, and their offsets there.
    in_wal: HashMap<u32, (&'a File, u64)>,
    count: u32,
}

impl<'a> Pages<'a> {
    fn new(files: &'a DatabaseFiles) -> io::Result<Self> {
        let mut pages = Self {
            main: &files.main,
            in_wal: HashMap::new(),
            count: (files.main.metadata()?.len() / PAGE as u64) as u32,
        };
        let mut header = [0; WAL_HEADER];
        let Some(wal) = &files.wal else {
            return Ok(pages);
        };
        if wal.read_exact_at(&mut header, 0).is_err() {
            return Ok(pages);
        }
        let frames = (wal.metadata()?.len() as usize - WAL_HEADER) / (FRAME_HEADER + PAGE);
        let max_pages = pages.count.saturating_add(frames as u32);
        let mut uncommitted = Vec::new();
        for index in 0..frames {
            let offset = (WAL_HEADER + index * (FRAME_HEADER + PAGE)) as u64;
            let mut frame = [0; FRAME_HEADER];
            // A frame with another salt is left over from before the latest checkpoint.
            if wal.read_exact_at(&mut frame, offset).is_err() || frame[8..16] != header[16..24] {
                continue;
            }
            let number = big_endian(&frame[..4]) as u32;
            uncommitted.push((number, (wal, offset + FRAME_HEADER as u64)));
            let size_after_commit = big_endian(&frame[4..8]) as u32;
            if size_after_commit > 0 {
                pages.in_wal.extend(uncommitted.drain(..));
                pages.count = size_after_commit.min(max_pages);
            }
        }
        Ok(pages)
    }

    fn read(&self, number: u32) -> Option<Vec<u8>> {
        let in_main = (self.main, u64::from(number.checked_sub(1)?) * PAGE as u64);
        let (file, offset) = self.in_wal.get(&number).copied().unwrap_or(in_main);
        let mut page = vec![0; PAGE];
        file.read_exact_at(&mut page, offset).ok()?;
        Some(page)
    }

    fn records(&self, number: u32) -> Vec<(Option<i64>, Vec<Value>)> {
        let Some(page) = self.read(number) else {
            return Vec::new();
        };
        let (header, child_pointer) = match page[0] {
            TABLE_LEAF | INDEX_LEAF => (8, 0),
            INDEX_INTERIOR => (12, 4),
            _ => return Vec::new(),
        };
        let count = big_endian(&page[3..5]) as usize;
        let offsets = page[header..].chunks_exact(2).take(count);
        offsets
            .filter_map(|offset| page.get(big_endian(offset) as usize + child_pointer..))
            .filter_map(|cell| self.record(cell, page[0] == TABLE_LEAF))
            .collect()
    }

    fn record(&self, mut cell: &[u8], has_rowid: bool) -> Option<(Option<i64>, Vec<Value>)> {
        let size = varint(&mut cell)? as usize;
        if size > MAX_RECORD {
            return None;
        }
        let (rowid, max_local) = if has_rowid {
            (Some(varint(&mut cell)? as i64), PAGE - 35)
        } else {
            (None, (PAGE - 12) * 64 / 255 - 23)
        };
        if size <= max_local {
            return Some((rowid, values(cell.get(..size)?)?));
        }

        let min_local = (PAGE - 12) * 32 / 255 - 23;
        let local = min_local + (size - min_local) % (PAGE - 4);
        let local = if local <= max_local { local } else { min_local };
        let mut payload = cell.split_off(..local)?.to_vec();
        let mut next = big_endian(cell.get(..4)?);
        while payload.len() < size {
            let overflow = self.read(next as u32)?;
            next = big_endian(&overflow[..4]);
            payload.extend(&overflow[4..]);
        }
        Some((rowid, values(&payload[..size])?))
    }
}

/// None for a damaged record, and for one with a float, which no table of the store has.
fn values(record: &[u8]) -> Option<Vec<Value>> {
    let mut rest = record;
    let header_size = varint(&mut rest)? as usize;
    let mut types = record.get(record.len() - rest.len()..header_size)?;
    let mut body = &record[header_size..];
    let mut values = Vec::new();
    while !types.is_empty() {
        values.push(match varint(&mut types)? as usize {
            0 => Value::Null,
            code @ 1..=6 => {
                let size = [1, 2, 3, 4, 6, 8][code - 1];
                let unused_bits = 64 - 8 * size;
                let bits = big_endian(body.split_off(..size)?) << unused_bits;
                Value::Integer(bits as i64 >> unused_bits)
            }
            8 => Value::Integer(0),
            9 => Value::Integer(1),
            code @ 12.. => {
                let bytes = body.split_off(..(code - 12) / 2)?.to_vec();
                if code.is_multiple_of(2) {
                    Value::Blob(bytes)
                } else {
                    Value::Text(String::from_utf8(bytes).ok()?)
                }
            }
            _ => return None,
        });
    }
    body.is_empty().then_some(values)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let mut value = 0;
    for _ in 0..8 {
        let byte = *bytes.split_off_first()?;
        value = value << 7 | u64::from(byte & 0x7f);
        if byte < 0x80 {
            return Some(value);
        }
    }
    Some(value << 8 | u64::from(*bytes.split_off_first()?))
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use rusqlite::Connection;

    use super::*;

    #[test]
    fn the_records_are_those_that_sql_finds_and_no_damage_causes_a_panic() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        let database = Connection::open(&path).unwrap();
        let schema = "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;
            PRAGMA synchronous = OFF; PRAGMA wal_autocheckpoint = 100;
            CREATE TABLE plain (number, text);
            CREATE TABLE keyed (number PRIMARY KEY, text) WITHOUT ROWID";
        database.execute_batch(schema).unwrap();
        let mut random = fastrand::Rng::with_seed(1);
        let mut expected = Vec::new();
        for index in 0..128 {
            let number = (random.i64(..) >> (index % 56)) / 128 * 128 + index;
            let text = "x".repeat(random.usize(..10_000) >> (index % 4));
            for table in ["plain", "keyed"] {
                let insert = format!("INSERT INTO {table} VALUES (?, ?)");
                database.execute(&insert, (number, &text)).unwrap();
                if index % 3 == 0 {
                    let delete = format!("DELETE FROM {table} WHERE number = ?");
                    database.execute(&delete, [number]).unwrap();
                } else {
                    expected.push((number, text.clone()));
                }
            }
        }

        let files = DatabaseFiles::open(&path).unwrap();
        let mut found = Vec::new();
        for (_, values) in files.records().unwrap() {
            if let [Value::Integer(number), Value::Text(text)] = &values[..] {
                found.push((*number, text.clone()));
            }
        }
        found.sort();
        expected.sort();
        assert!(found == expected, "{} of {}", found.len(), expected.len());

        drop(database);
        let mut bytes = std::fs::read(&path).unwrap();
        for _ in 0..20 {
            for _ in 0..bytes.len() / 200 {
                let index = random.usize(..bytes.len());
                bytes[index] = random.u8(..);
            }
            std::fs::write(&path, &bytes).unwrap();
            assert!(files.records().unwrap().count() < 2 * expected.len());
        }
    }
}
