//! The folder that holds a daemon's state.

use std::fs::{DirBuilder, File, TryLockError};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

/// The one that was `configured`, or else the systemd unit's, or else the user's.
pub fn state_folder(configured: Option<&Path>) -> Result<PathBuf> {
    let of_unit = || {
        let list = std::env::var_os("STATE_DIRECTORY")?;
        std::env::split_paths(&list).find(|path| path.is_absolute())
    };
    let of_user = || Some(dirs::state_dir()?.join("sightd"));
    (configured.map(Path::to_owned))
        .or_else(of_unit)
        .or_else(of_user)
        .context("this user has no home folder to keep events in; set `state_dir` in [server]")
}

/// The claim lasts while the file is open, and the kernel ends it with the process.
pub(super) fn claim(folder: &Path) -> Result<File> {
    let name = folder.display();
    // It will hold pictures of people.
    (DirBuilder::new().recursive(true).mode(0o700).create(folder))
        .with_context(|| format!("cannot create the state_dir {name}"))?;
    let file = File::create(folder.join("lock"))
        .with_context(|| format!("cannot write to the state_dir {name}"))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => bail!(
            "another sightd is using the state_dir {name}; \
             stop it, or give this one a `state_dir` of its own in [server]"
        ),
        Err(TryLockError::Error(error)) => bail!("cannot lock the state_dir {name}: {error}"),
    }
}
