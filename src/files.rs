//! Permissions for files that record what the cameras saw: the owner's group may read them, and
//! other users may not, whatever the umask.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tracing::warn;

const FILE_MODE: u32 = 0o640;
const FOLDER_MODE: u32 = 0o750;
const OTHERS: u32 = 0o007;

/// Opens `path` with `options`, and restricts it whether it is new or not.
pub fn open_restricted(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options.mode(FILE_MODE).open(path)?;
    restrict(path);
    Ok(file)
}

/// Like [`File::create`].
pub fn create_restricted(path: &Path) -> io::Result<File> {
    open_restricted(
        path,
        File::options().write(true).create(true).truncate(true),
    )
}

/// Creates `path` and its missing parents. Folders that exist keep their permissions.
pub fn create_restricted_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(FOLDER_MODE)
        .create(path)
}

/// Removes other users' permissions from a regular file. A symbolic link, a pipe or a device, such
/// as /dev/stdout, is left unchanged.
pub fn restrict(path: &Path) {
    let Ok(metadata) = path.symlink_metadata() else {
        return;
    };
    let mode = metadata.permissions().mode();
    if metadata.is_file()
        && mode & OTHERS != 0
        && let Err(error) = fs::set_permissions(path, Permissions::from_mode(mode & !OTHERS))
    {
        warn!("every user can still read {}: {error}", path.display());
    }
}
