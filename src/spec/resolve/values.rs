//! Checks and conversions of single values that several tables have.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::spec::config::{DAY, MEGABYTE};
use crate::spec::{explain, limits};

pub fn within<T: PartialOrd + Display>(
    range: RangeInclusive<T>,
) -> impl Fn(T) -> Result<T, String> {
    move |value| {
        if range.contains(&value) {
            return Ok(value);
        }
        let (min, max) = (range.start(), range.end());
        Err(format!("expected from {min} to {max}, found {value}"))
    }
}

pub fn seconds(range: RangeInclusive<f64>) -> impl Fn(f64) -> Result<Duration, String> {
    let check = within(range);
    move |seconds| check(seconds).map(Duration::from_secs_f64)
}

pub fn days(days: f64) -> Result<Duration, String> {
    Ok(DAY.mul_f64(within(0.0001..=36500.0)(days)?))
}

/// Converts megabytes to bytes.
pub fn megabytes(megabytes: u64) -> Result<u64, String> {
    Ok(within(1..=1_000_000_000)(megabytes)? * MEGABYTE)
}

/// The path that is `written` in a file of `folder`.
pub fn path(folder: &Path, written: &Path) -> Result<PathBuf, String> {
    if written.as_os_str().is_empty() {
        return Err("the path is empty".into());
    }
    if written.starts_with("~") {
        return Err("only a shell knows `~`; write the whole path".into());
    }
    let whole = folder.join(written);
    // Paths are printed, and this one may hold a password.
    if explain::is_address(&written.to_string_lossy()) && !whole.exists() {
        return Err("expected the path of a file, found a URL".into());
    }
    Ok(whole)
}

/// Reads a text file of at most `limit` bytes.
pub fn read_text(path: &Path, limit: u64) -> Result<String, String> {
    crate::text::read(path, limit).map_err(|error| error.to_string())
}

pub fn check_printable(name: &str) -> Result<(), String> {
    if explain::is_printable(name) {
        return Ok(());
    }
    let max = limits::NAME;
    Err(format!(
        "a name has 1 to {max} visible characters, and is no URL"
    ))
}
