//! The cache layout of the `huggingface_hub` library. Under `models--OWNER--NAME`:
//!
//! - `blobs/ETAG` is a file's content, and `snapshots/COMMIT/FILE` a link to it;
//! - `refs/BRANCH` holds a commit;
//! - `.no_exist/COMMIT/FILE` records that a commit has no such file.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const LOCK_POLL_INTERVAL: Duration = Duration::from_millis(100);

pub struct RepoCache {
    folder: PathBuf,
    locks: PathBuf,
}

impl RepoCache {
    pub fn new(cache: &Path, repo: &str) -> Self {
        let name = format!("models--{}", repo.replace('/', "--"));
        Self {
            folder: cache.join(&name),
            locks: cache.join(".locks").join(name),
        }
    }

    pub fn snapshot(&self, commit: &str) -> CommitFiles {
        CommitFiles {
            repo: self.folder.clone(),
            folder: self.folder.join("snapshots").join(commit),
            commit: commit.to_owned(),
        }
    }

    /// The snapshot that a branch or a tag had at the last download.
    pub fn snapshot_of_ref(&self, name: &str) -> Option<CommitFiles> {
        let commit = fs::read_to_string(self.folder.join("refs").join(name)).ok()?;
        is_hex(commit.trim()).then(|| self.snapshot(commit.trim()))
    }

    /// Waits for any other process that is downloading the same blob, unless that writes nothing
    /// for `timeout`.
    pub fn lock_blob(&self, name: &str, timeout: Duration) -> Result<Blob> {
        let path = self.locks.join(format!("{name}.lock"));
        let lock = create(&path)?;
        let mut written = None;
        let mut progressed_at = Instant::now();
        while let Err(error) = lock.try_lock() {
            if let TryLockError::Error(error) = error {
                return Err(error).with_context(|| format!("cannot lock {}", path.display()));
            }
            if written.is_none() {
                tracing::info!("waiting for another process that downloads the same file");
            }
            let bytes = self.blob_bytes();
            if written.replace(bytes) != Some(bytes) {
                progressed_at = Instant::now();
            }
            ensure!(
                progressed_at.elapsed() <= timeout,
                "another process holds {}, and has downloaded nothing for {timeout:?}",
                path.display()
            );
            std::thread::sleep(LOCK_POLL_INTERVAL);
        }
        Ok(Blob {
            path: self.folder.join("blobs").join(name),
            _lock: lock,
        })
    }

    /// The size of all blobs, partial ones included, whatever name another program gives those.
    fn blob_bytes(&self) -> u64 {
        let Ok(entries) = self.folder.join("blobs").read_dir() else {
            return 0;
        };
        entries
            .filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()))
            .sum()
    }
}

pub struct Blob {
    path: PathBuf,
    _lock: File,
}

impl Blob {
    pub fn exists(&self) -> bool {
        self.path.is_file()
    }

    /// An empty file to download into, which replaces what an interrupted download left.
    pub fn create(&self) -> Result<File> {
        create(&self.partial_path())
    }

    pub fn finish(&self, partial: File) -> io::Result<()> {
        partial.sync_all()?;
        fs::rename(self.partial_path(), &self.path)
    }

    fn partial_path(&self) -> PathBuf {
        self.path.with_extension("incomplete")
    }
}

/// The cached files of one commit.
pub struct CommitFiles {
    repo: PathBuf,
    folder: PathBuf,
    commit: String,
}

impl CommitFiles {
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn get(&self, file: &str) -> Option<PathBuf> {
        Some(self.folder.join(file)).filter(|path| path.is_file())
    }

    /// Whether the commit is known not to have `file`.
    pub fn is_absent(&self, file: &str) -> bool {
        self.absence_marker(file).exists()
    }

    pub fn link(&self, file: &str, blob: &str) -> Result<()> {
        // Another process has just linked it, or its link has outlived the blob until now.
        if self.get(file).is_some() {
            return Ok(());
        }
        let link = self.folder.join(file);
        create_parent(&link)?;
        let up = "../".repeat(file.split('/').count() + 1);
        std::os::unix::fs::symlink(format!("{up}blobs/{blob}"), &link)
            .with_context(|| format!("cannot create {}", link.display()))
    }

    /// Records what a later start needs in order to do without the Hub.
    pub fn record(&self, ref_name: Option<&str>, absent: &[&str]) -> Result<()> {
        for file in absent {
            create(&self.absence_marker(file))?;
        }
        if let Some(name) = ref_name {
            let path = self.repo.join("refs").join(name);
            create_parent(&path)?;
            fs::write(path, &self.commit)?;
        }
        Ok(())
    }

    fn absence_marker(&self, file: &str) -> PathBuf {
        self.repo.join(".no_exist").join(&self.commit).join(file)
    }
}

/// Commits and blobs are named in hexadecimal.
pub fn is_hex(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn create(path: &Path) -> Result<File> {
    create_parent(path)?;
    File::create(path).with_context(|| format!("cannot create {}", path.display()))
}

fn create_parent(path: &Path) -> Result<()> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_for_another_download_ends_if_that_one_stalls() {
        let folder = tempfile::tempdir().unwrap();
        let cache = RepoCache::new(folder.path(), "owner/name");
        let stalled = cache.lock_blob("ab", Duration::ZERO).unwrap();
        let error = cache.lock_blob("ab", LOCK_POLL_INTERVAL).err().unwrap();
        assert!(
            error.to_string().contains("another process holds"),
            "{error}"
        );
        drop(stalled);
        cache.lock_blob("ab", Duration::from_secs(60)).unwrap();
    }
}
