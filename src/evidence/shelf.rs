//! The files of the evidence folder: each appears whole, and the oldest go when it is time.

use std::collections::{HashMap, VecDeque};
use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use tracing::warn;
use uuid::Uuid;

use super::Medium;
use crate::store::Retention;

/// The file that is being written.
const PARTIAL: &str = ".partial";
/// With less than this free on its disk, the evidence stops growing and leaves the rest to events.
const RESERVE: u64 = 256 << 20;

/// One file, under the name of each of its events.
struct Item {
    medium: Medium,
    events: Vec<Uuid>,
    bytes: u64,
    written: SystemTime,
}

impl Item {
    fn new(medium: Medium, file: &Metadata) -> Self {
        Self {
            medium,
            events: Vec::new(),
            bytes: file.len(),
            written: file.modified().unwrap_or_else(|_| SystemTime::now()),
        }
    }
}

pub(super) struct Shelf {
    folder: PathBuf,
    retention: Retention,
    /// The oldest first.
    items: VecDeque<Item>,
    bytes: u64,
}

impl Shelf {
    /// Files of other names are not sightd's, and are left alone.
    pub fn open(folder: &Path, retention: Retention) -> io::Result<Self> {
        remove(&folder.join(PARTIAL));
        let entries = match folder.read_dir() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            entries => Some(entries?),
        };
        let mut by_inode = HashMap::new();
        for entry in entries.into_iter().flatten() {
            let entry = entry?;
            if let Some((medium, event)) = Medium::of_path(&entry.path()) {
                let file = entry.metadata()?;
                let item = by_inode.entry(file.ino());
                (item.or_insert_with(|| Item::new(medium, &file)).events).push(event);
            }
        }
        let mut items: Vec<_> = by_inode.into_values().collect();
        items.sort_by_key(|item| item.written);
        Ok(Self {
            folder: folder.to_owned(),
            retention,
            bytes: items.iter().map(|item| item.bytes).sum(),
            items: items.into(),
        })
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn add(
        &mut self,
        medium: Medium,
        events: Vec<Uuid>,
        write: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        fs::create_dir_all(&self.folder)?;
        let (partial, before) = (self.folder.join(PARTIAL), self.bytes);
        let added = self.write(&partial, medium, events, write);
        remove(&partial);
        let disk = rustix::fs::statvfs(&self.folder);
        if disk.is_ok_and(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) < RESERVE) {
            self.remove_oldest_while(|shelf, _| shelf.bytes > before && shelf.items.len() > 1);
        }
        added
    }

    /// The file gets its names only once all of it is on the disk.
    fn write(
        &mut self,
        partial: &Path,
        medium: Medium,
        events: Vec<Uuid>,
        write: impl FnOnce(&File) -> Result<()>,
    ) -> Result<()> {
        let file = File::create_new(partial)?;
        write(&file)?;
        file.sync_data()?;
        let mut item = Item::new(medium, &file.metadata()?);
        let mut paths = events.iter().map(|&event| medium.path(&self.folder, event));
        let Some(first) = paths.next() else {
            return Ok(());
        };
        fs::rename(partial, &first)?;
        let linked = paths.try_for_each(|path| fs::hard_link(&first, path));
        item.events = events;
        self.bytes += item.bytes;
        self.items.push_back(item);
        Ok(linked?)
    }

    pub fn expire(&mut self) {
        let Retention { age, bytes } = self.retention;
        self.remove_oldest_while(|shelf, oldest| {
            shelf.bytes > bytes || oldest.written.elapsed().is_ok_and(|passed| passed > age)
        });
    }

    fn remove_oldest_while(&mut self, is_due: impl Fn(&Self, &Item) -> bool) {
        while self.items.front().is_some_and(|item| is_due(self, item))
            && let Some(item) = self.items.pop_front()
        {
            self.bytes -= item.bytes;
            for event in item.events {
                remove(&item.medium.path(&self.folder, event));
            }
        }
    }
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
    use std::time::Duration;

    use super::*;

    const RETENTION: Retention = Retention {
        age: Duration::from_secs(3600),
        bytes: 250,
    };

    fn add(shelf: &mut Shelf, events: &[u128], seconds_ago: u64) {
        let events = events.iter().copied().map(Uuid::from_u128).collect();
        let added = shelf.add(Medium::Clip, events, |mut file| {
            file.write_all(&[0; 100])?;
            Ok(file.set_modified(SystemTime::now() - Duration::from_secs(seconds_ago))?)
        });
        added.unwrap();
        shelf.expire();
    }

    fn events(folder: &Path) -> Vec<u128> {
        let paths = folder.read_dir().unwrap().map(|e| e.unwrap().path());
        let events = paths.map(|path| Medium::of_path(&path).unwrap().1.as_u128());
        let mut events: Vec<_> = events.collect();
        events.sort();
        events
    }

    #[test]
    fn the_oldest_go_by_age_and_size_and_a_shared_file_counts_once() {
        let folder = tempfile::tempdir().unwrap();
        let mut shelf = Shelf::open(folder.path(), RETENTION).unwrap();
        add(&mut shelf, &[1], 4000);
        assert!(events(folder.path()).is_empty());
        add(&mut shelf, &[2, 3, 4], 20);
        add(&mut shelf, &[5], 10);
        assert_eq!(events(folder.path()), [2, 3, 4, 5]);

        let mut shelf = Shelf::open(folder.path(), RETENTION).unwrap();
        assert_eq!(shelf.bytes(), 200);
        add(&mut shelf, &[6], 0);
        assert_eq!(events(folder.path()), [5, 6]);
    }

    #[test]
    fn neither_a_crash_nor_a_failure_leaves_a_file() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(PARTIAL), "half").unwrap();
        let mut shelf = Shelf::open(folder.path(), RETENTION).unwrap();
        assert!(events(folder.path()).is_empty());
        let added = shelf.add(Medium::Clip, vec![Uuid::nil()], |mut file| {
            file.write_all(b"half")?;
            assert!(!Medium::Clip.path(folder.path(), Uuid::nil()).exists());
            anyhow::bail!("the disk is full")
        });
        assert!(added.is_err() && events(folder.path()).is_empty());
    }
}
