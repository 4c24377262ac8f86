//! The files of the evidence folder: atomic writes, and retention by age and size.
//!
//! A file's modification time is its stamp on the retention clock, and an extended attribute names
//! its stream. Files without that attribute count together as one stream.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use prometheus::IntCounterVec;
use rustix::fs::XattrFlags;
use tracing::{error, warn};
use uuid::Uuid;

use super::Medium;
use crate::log_throttle::LogThrottle;
use crate::store::{ClockReading, FileId, Retention, create_private_folder};

/// The file that is being written.
const PARTIAL: &str = ".partial";
const STREAM_ATTRIBUTE: &str = "user.sightd.stream";
/// With less than this free on its disk, the evidence stops growing and leaves the rest to events.
const MIN_FREE_BYTES: u64 = 256 << 20;
/// The limit of files that one round of retention changes, so that new ones need not wait long.
const MAX_BATCH: usize = 100;

/// One file, with a hard link for each of its events.
struct StoredFile {
    medium: Medium,
    events: Vec<Uuid>,
    bytes: u64,
    stamp: i64,
}

#[derive(Default)]
struct StreamFiles {
    /// The oldest first. Never empty.
    items: VecDeque<StoredFile>,
    bytes: u64,
}

pub(super) struct EvidenceFiles {
    folder: PathBuf,
    /// The folder that `by_stream` describes, held open so that no other gets its inode.
    scanned: Option<File>,
    retention: Retention,
    by_stream: BTreeMap<String, StreamFiles>,
    bytes: u64,
    evicted: IntCounterVec,
    eviction_log: LogThrottle,
}

impl EvidenceFiles {
    pub fn open(folder: &Path, retention: Retention, evicted: IntCounterVec) -> io::Result<Self> {
        let mut files = Self {
            folder: folder.to_owned(),
            scanned: None,
            retention,
            by_stream: BTreeMap::new(),
            bytes: 0,
            evicted,
            eviction_log: LogThrottle::per_hour(),
        };
        files.scan()?;
        Ok(files)
    }

    /// Rebuilds the index from the folder. Files with other names are not sightd's, and are left
    /// alone.
    fn scan(&mut self) -> io::Result<()> {
        self.by_stream.clear();
        self.bytes = 0;
        self.scanned = None;
        self.scanned = match File::open(&self.folder) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            folder => Some(folder?),
        };
        remove(&self.folder.join(PARTIAL));
        let mut by_inode = HashMap::new();
        for entry in self.folder.read_dir()? {
            let entry = entry?;
            let path = entry.path();
            let Some((medium, event)) = Medium::of_path(&path) else {
                continue;
            };
            let file = entry.metadata()?;
            let (_, item) = by_inode.entry(file.ino()).or_insert_with(|| {
                let item = StoredFile {
                    medium,
                    events: Vec::new(),
                    bytes: file.len(),
                    stamp: file.mtime().saturating_mul(1000) + file.mtime_nsec() / 1_000_000,
                };
                (stream_of(&path), item)
            });
            item.events.push(event);
        }
        let mut items: Vec<_> = by_inode.into_values().collect();
        items.sort_by_key(|(_, item)| item.stamp);
        for (stream, item) in items {
            self.insert(&stream, item);
        }
        Ok(())
    }

    pub fn is_folder_replaced(&self) -> bool {
        self.scanned.as_ref().and_then(FileId::of) != FileId::at(&self.folder)
    }

    /// Scans the folder again after it was deleted or replaced.
    pub fn rescan(&mut self) {
        let folder = self.folder.display().to_string();
        if self.scanned.is_some() {
            error!("the evidence folder {folder} was deleted or replaced");
        }
        if let Err(error) = self.scan() {
            warn!("cannot read {folder}: {error}");
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add(
        &mut self,
        stream: &str,
        medium: Medium,
        events: Vec<Uuid>,
        now: i64,
        write: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        create_private_folder(&self.folder)?;
        if self.is_folder_replaced() {
            self.rescan();
        }
        let item = StoredFile {
            medium,
            events,
            bytes: 0,
            stamp: now,
        };
        let (partial, before) = (self.folder.join(PARTIAL), self.bytes);
        let added = self.write(&partial, stream, item, write);
        remove(&partial);
        let disk = rustix::fs::statvfs(&self.folder);
        if disk.is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < MIN_FREE_BYTES) {
            // Evicts back to the earlier size, but leaves room for one file even if the folder was
            // empty.
            let limit = before.max(self.bytes - before);
            while self.bytes > limit {
                self.evict("its disk is nearly full");
            }
        }
        added
    }

    /// Writes to `partial`, and gives the file its names only after it is synced.
    fn write(
        &mut self,
        partial: &Path,
        stream: &str,
        mut item: StoredFile,
        write: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        let file = File::create_new(partial)?;
        write(&file)?;
        // A file system without extended attributes still keeps the file.
        let _ = rustix::fs::fsetxattr(
            &file,
            STREAM_ATTRIBUTE,
            stream.as_bytes(),
            XattrFlags::empty(),
        );
        set_stamp(&file, item.stamp)?;
        file.sync_all()?;
        item.bytes = file.metadata()?.len();
        let paths: Vec<_> = item.paths(&self.folder).collect();
        let Some((first, others)) = paths.split_first() else {
            return Ok(());
        };
        fs::rename(partial, first)?;
        self.insert(stream, item);
        for path in others {
            fs::hard_link(first, path)?;
        }
        Ok(())
    }

    fn insert(&mut self, stream: &str, item: StoredFile) {
        self.bytes += item.bytes;
        let files = self.by_stream.entry(stream.to_owned()).or_default();
        files.bytes += item.bytes;
        let index = files.items.partition_point(|old| old.stamp <= item.stamp);
        files.items.insert(index, item);
    }

    /// Runs one round of retention, and returns whether there may be more to do.
    pub fn apply_retention(&mut self, clock: ClockReading) -> bool {
        let cutoff = clock.cutoff(self.retention.age);
        for _ in 0..MAX_BATCH {
            if let Some(item) = self.find_future(clock) {
                self.restamp(item, clock.now);
            } else if let Some(stream) = self.find_expired(cutoff) {
                self.remove_oldest(&stream);
            } else if self.bytes > self.retention.bytes {
                self.evict("it has reached `evidence_megabytes`");
            } else {
                return false;
            }
        }
        true
    }

    /// The stream and the index of the first file that is stamped in the future.
    fn find_future(&self, clock: ClockReading) -> Option<(String, usize)> {
        self.by_stream.iter().find_map(|(stream, files)| {
            let items = &files.items;
            let index = items.partition_point(|item| !clock.is_future(item.stamp));
            (index < items.len()).then(|| (stream.clone(), index))
        })
    }

    fn restamp(&mut self, (stream, index): (String, usize), now: i64) {
        let files = self.by_stream.get_mut(&stream);
        let Some(item) = files.and_then(|files| files.items.get_mut(index)) else {
            return;
        };
        item.stamp = now;
        // If this fails, the next start corrects the stamp again.
        if let Some(Ok(file)) = item.paths(&self.folder).next().map(File::open) {
            let _ = set_stamp(&file, now);
        }
    }

    fn find_expired(&self, cutoff: i64) -> Option<String> {
        let mut streams = self.by_stream.iter();
        let (stream, _) = streams.find(|(_, files)| files.items[0].stamp < cutoff)?;
        Some(stream.clone())
    }

    /// Removes the oldest file of the stream that holds the most bytes.
    fn evict(&mut self, cause: &str) {
        let largest = self.by_stream.iter().max_by_key(|(_, files)| files.bytes);
        let Some((stream, files)) = largest else {
            return;
        };
        let oldest = &files.items[0];
        let evicted = self.evicted.with_label_values(&[oldest.medium.name()]);
        evicted.inc_by(oldest.events.len() as u64);
        if self.eviction_log.allows() {
            warn!(
                stream,
                "removing the oldest evidence of the stream that holds the most, since {cause}"
            );
        }
        self.remove_oldest(&stream.clone());
    }

    fn remove_oldest(&mut self, stream: &str) {
        let Some(files) = self.by_stream.get_mut(stream) else {
            return;
        };
        if let Some(item) = files.items.pop_front() {
            files.bytes -= item.bytes;
            self.bytes -= item.bytes;
            for path in item.paths(&self.folder) {
                remove(&path);
            }
        }
        if files.items.is_empty() {
            self.by_stream.remove(stream);
        }
    }
}

impl StoredFile {
    fn paths(&self, folder: &Path) -> impl Iterator<Item = PathBuf> {
        let events = self.events.iter();
        events.map(move |&event| self.medium.path(folder, event))
    }
}

fn stream_of(path: &Path) -> String {
    let mut name = [0; 1024];
    let length = rustix::fs::getxattr(path, STREAM_ATTRIBUTE, &mut name[..]).unwrap_or(0);
    String::from_utf8_lossy(&name[..length]).into_owned()
}

fn set_stamp(file: &File, stamp: i64) -> Result<()> {
    Ok(file.set_modified(UNIX_EPOCH + Duration::from_millis(stamp.try_into()?))?)
}

fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        warn!("cannot remove {}: {error}", path.display());
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::metrics::Metrics;

    const NOW: i64 = 1_000_000_000;

    fn open(folder: &Path) -> EvidenceFiles {
        let retention = Retention {
            age: Duration::from_secs(3600),
            bytes: 350,
        };
        EvidenceFiles::open(folder, retention, Metrics::new().unwrap().evidence.evicted).unwrap()
    }

    fn add(files: &mut EvidenceFiles, stream: &str, events: &[u128], seconds_ago: i64) {
        let events = events.iter().copied().map(Uuid::from_u128).collect();
        let stamp = NOW - 1000 * seconds_ago;
        let write = |mut file: &File| Ok(file.write_all(&[0; 100])?);
        files
            .add(stream, Medium::Clip, events, stamp, write)
            .unwrap();
        files.apply_retention(ClockReading::at(NOW));
    }

    fn events(folder: &Path) -> Vec<u128> {
        let paths = folder.read_dir().unwrap().map(|e| e.unwrap().path());
        let events = paths.map(|path| Medium::of_path(&path).unwrap().1.as_u128());
        let mut events: Vec<_> = events.collect();
        events.sort();
        events
    }

    #[test]
    fn the_largest_stream_loses_its_oldest_and_a_shared_file_counts_once() {
        let folder = tempfile::tempdir().unwrap();
        let mut files = open(folder.path());
        add(&mut files, "quiet", &[0], 4000);
        add(&mut files, "quiet", &[1], 30);
        add(&mut files, "busy", &[2, 3, 4], 20);
        add(&mut files, "busy", &[5], 10);
        assert_eq!(events(folder.path()), [1, 2, 3, 4, 5]);

        let mut files = open(folder.path());
        assert_eq!(files.bytes(), 300);
        add(&mut files, "busy", &[6], 0);
        assert_eq!(events(folder.path()), [1, 5, 6]);
    }

    #[test]
    fn a_file_from_the_future_ages_from_when_it_is_found() {
        let folder = tempfile::tempdir().unwrap();
        add(&mut open(folder.path()), "gate", &[1], -1_000_000);
        assert_eq!(events(folder.path()), [1]);
        open(folder.path()).apply_retention(ClockReading::at(NOW + 3_601_000));
        assert!(events(folder.path()).is_empty());
    }

    #[test]
    fn neither_a_crash_nor_a_failure_leaves_a_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(PARTIAL), "half").unwrap();
        let mut files = open(folder.path());
        assert!(events(folder.path()).is_empty());
        let added = files.add("gate", Medium::Clip, vec![Uuid::nil()], NOW, |mut file| {
            file.write_all(b"half")?;
            assert!(!Medium::Clip.path(folder.path(), Uuid::nil()).exists());
            anyhow::bail!("the disk is full")
        });
        assert!(added.is_err() && events(folder.path()).is_empty());
    }
}
