//! The daemon's state folder: where it is, its permissions, and its lock.

use std::fs::{self, DirBuilder, File, Metadata, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// Only the owner has access, since the folder holds images of people.
const PRIVATE: u32 = 0o700;
const LOCK_FILE: &str = "lock";
/// The config and the state folder of the systemd unit.
pub const SYSTEM_CONFIG: &str = "/etc/sightd/sightd.toml";
pub const SYSTEM_STATE_FOLDER: &str = "/var/lib/sightd";

/// The `configured` state folder, or else that of the systemd unit, or else the user's.
pub fn state_folder(configured: Option<&Path>) -> Result<PathBuf> {
    let of_unit = || {
        let list = std::env::var_os("STATE_DIRECTORY")?;
        std::env::split_paths(&list).find(|path| path.is_absolute())
    };
    let of_user = || Some(dirs::state_dir()?.join("sightd"));
    configured
        .map(Path::to_owned)
        .or_else(of_unit)
        .or_else(of_user)
        .context("this user has no home folder to keep events in; set `state_dir` in [server]")
}

/// The state folder of the daemon that runs `config`, for a command. Unlike that daemon, a command
/// gets no folder from systemd.
pub fn state_folder_of(config: &Path, configured: Option<&Path>) -> Result<PathBuf> {
    let of_unit = Path::new(SYSTEM_STATE_FOLDER);
    let is_of_unit = of_unit.is_dir()
        && FileId::at(config).is_some_and(|id| FileId::at(Path::new(SYSTEM_CONFIG)) == Some(id));
    state_folder(configured.or(is_of_unit.then_some(of_unit)))
}

pub fn create_private_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(PRIVATE)
        .create(folder)
}

/// Distinguishes a file from any other that later has its name, for as long as it is held open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl FileId {
    pub fn of(file: &File) -> Option<Self> {
        file.metadata().ok().map(Self::new)
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.metadata().ok().map(Self::new)
    }

    fn new(metadata: Metadata) -> Self {
        Self {
            device: metadata.dev(),
            inode: metadata.ino(),
        }
    }
}

/// An exclusive lock on the state folder. The kernel releases it when the process ends.
pub(super) struct FolderLock {
    folder: PathBuf,
    lock: File,
}

impl FolderLock {
    pub fn new(folder: &Path) -> Result<Self> {
        let name = folder.display();
        create_private_folder(folder)
            .with_context(|| format!("cannot create the state_dir {name}"))?;
        let lock = File::create(folder.join(LOCK_FILE))
            .with_context(|| format!("cannot write to the state_dir {name}"))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self {
                folder: folder.to_owned(),
                lock,
            }),
            Err(TryLockError::WouldBlock) => bail!(
                "another sightd is using the state_dir {name}; \
                 stop it, or give this one a `state_dir` of its own in [server]"
            ),
            Err(TryLockError::Error(error)) => bail!("cannot lock the state_dir {name}: {error}"),
        }
    }

    pub fn is_held(&self) -> bool {
        FileId::of(&self.lock) == FileId::at(&self.folder.join(LOCK_FILE))
    }

    /// Locks the folder again if it was deleted or replaced.
    pub fn renew(&mut self) -> Result<()> {
        if !self.is_held() {
            *self = Self::new(&self.folder)?;
            // Only the owner of a folder may change its mode, and another user may have made this one.
            let _ = fs::set_permissions(&self.folder, Permissions::from_mode(PRIVATE));
        }
        Ok(())
    }
}
