//! The path of a model.

use std::path::{Path, PathBuf};

use super::values;
use crate::spec::explain;

/// Reading a pipe or a device can block for ever.
pub fn refuse_special_file(path: &Path) -> Result<(), String> {
    if path.exists() && !path.is_file() && !path.is_dir() {
        return Err(format!("{} is not a regular file", path.display()));
    }
    Ok(())
}

/// The path of a model that exists. The error suggests a similar name in the same folder, or among
/// those that are `built_in`.
pub fn existing(
    folder: &Path,
    written: &Path,
    built_in: impl IntoIterator<Item = &'static str>,
) -> Result<PathBuf, String> {
    let path = values::path(folder, written)?;
    let Err(error) = path.metadata() else {
        refuse_special_file(&path)?;
        return Ok(path);
    };
    let neighbours = path.with_file_name(".").read_dir().into_iter().flatten();
    let mut names: Vec<_> = neighbours
        .filter_map(|entry| entry.ok()?.file_name().into_string().ok())
        .collect();
    names.extend(built_in.into_iter().map(String::from));
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let fix = match explain::nearest(&name, names.iter().map(String::as_str)) {
        Some(meant) if meant != name => format!("did you mean `{meant}`?"),
        _ => "a relative path starts from this file's folder".into(),
    };
    Err(format!("cannot find {}: {error}; {fix}", path.display()))
}
