//! Rotates a file by size, and detects that another program, such as logrotate, has moved it.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use crate::store::FileId;

/// The file itself, then `.1`, `.2` and `.3`.
const GENERATIONS: u64 = 4;

/// Rotates the file at `path` if `more` bytes would take it past its share of `max_bytes`. A link,
/// a pipe or a device, such as /dev/stdout, is never rotated.
pub fn rotate_if_full(path: &Path, more: u64, max_bytes: u64) -> io::Result<()> {
    let is_full = |file: fs::Metadata| {
        file.is_file() && file.len() > 0 && file.len() + more > max_bytes / GENERATIONS
    };
    if path.symlink_metadata().is_ok_and(is_full) {
        for age in (1..GENERATIONS).rev() {
            match fs::rename(generation(path, age - 1), generation(path, age)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                renamed => renamed?,
            }
        }
    }
    Ok(())
}

pub fn older_generations(path: &Path) -> impl Iterator<Item = PathBuf> {
    (1..GENERATIONS).map(|age| generation(path, age))
}

fn generation(path: &Path, age: u64) -> PathBuf {
    match age {
        0 => path.to_owned(),
        _ => path.with_added_extension(age.to_string()),
    }
}

/// Whether `path` still names `file`.
pub fn is_at(file: &File, path: &Path) -> bool {
    FileId::of(file).is_some_and(|open| FileId::at(path) == Some(open))
}
