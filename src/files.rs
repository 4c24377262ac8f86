//! Permissions for files that record what the cameras saw: the owner's group may read them, and
//! other users may not, whatever the umask.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::Path;

use tracing::warn;

pub const FILE_MODE: u32 = 0o640;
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

/// Replaces the file `name` of `folder` with one that only its owner may read. After a crash or a
/// power cut, the file is either the old one or the new one.
pub fn replace_private(folder: &Path, name: &str, content: &[u8]) -> io::Result<()> {
    let draft = folder.join(format!("{name}.new"));
    let mut options = File::options();
    let mut file = options
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(&draft)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(draft, folder.join(name))?;
    File::open(folder)?.sync_all()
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
