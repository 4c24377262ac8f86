//! Where each key was written, so that an error can name its file and line.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::path::Path;
use std::sync::Arc;

use toml::de::DeTable;

use super::{Error, explain};

#[derive(Clone, Debug)]
pub struct Location {
    pub file: Arc<Path>,
    /// `None` for a table that came through the API, which `file` then describes.
    pub line: Option<usize>,
}

impl Location {
    pub fn api() -> Self {
        Self {
            file: Path::new("the API").into(),
            line: None,
        }
    }

    /// Of a table of a `file` to which the API has added keys.
    pub fn api_over(file: &Self) -> Self {
        Self {
            file: Path::new(&format!("{file} and the API")).into(),
            line: None,
        }
    }

    /// An error about `key`, which is written here. The key of a file's root is empty.
    pub fn error(&self, key: &[&str], problem: impl Display) -> Error {
        let problem = problem.to_string();
        Error::new(format_args!("{self}: {}", explain::at_key(key, &problem))).about(key, problem)
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        self.line.map_or(Ok(()), |line| write!(f, ":{line}"))
    }
}

/// Where each section, stream, detector and sink was defined. It outlives the loading, for errors
/// that show only when a model is loaded or a kernel compiled.
#[derive(Clone, Debug, Default)]
pub struct KeyLocations(HashMap<String, Location>);

impl KeyLocations {
    pub fn error(&self, section: &str, name: &str, problem: impl Display) -> Error {
        match self.get(&[section, name]) {
            Some(location) => location.error(&[section, name], format_args!("{problem:#}")),
            None => Error::new(format_args!("{section}.{name}: {problem:#}"))
                .about(&[section, name], format_args!("{problem:#}")),
        }
    }

    pub(super) fn get(&self, key: &[&str]) -> Option<&Location> {
        self.0.get(&key.join("."))
    }

    pub(super) fn insert(&mut self, key: &[&str], location: Location) {
        self.0.insert(key.join("."), location);
    }

    /// The names that are defined in `section`, including those of tables with errors.
    pub(super) fn names(&self, section: &str) -> impl Iterator<Item = &str> {
        let keys = self.0.keys();
        keys.filter_map(move |key| key.strip_prefix(section)?.strip_prefix('.'))
    }
}

/// The byte offset at which each line of a file starts.
pub struct LineStarts(Vec<usize>);

impl LineStarts {
    pub fn of(text: &str) -> Self {
        let after_breaks = text.match_indices('\n').map(|(at, _)| at + 1);
        Self(std::iter::once(0).chain(after_breaks).collect())
    }

    /// The number, from 1, of the line that holds the byte at `offset`.
    pub fn line(&self, offset: usize) -> usize {
        self.0.partition_point(|&start| start <= offset)
    }
}

/// The line of every key of a table and of its inner tables, sorted by name.
#[derive(Default)]
pub struct KeyLines(Box<[KeyLine]>);

struct KeyLine {
    name: Box<str>,
    line: usize,
    inner: KeyLines,
}

impl KeyLines {
    pub fn of(table: &DeTable, starts: &LineStarts) -> Self {
        let keys = table.iter().map(|(name, value)| {
            let inner = value.get_ref().as_table();
            KeyLine {
                name: Box::from(&**name.get_ref()),
                line: starts.line(value.span().start),
                inner: inner.map_or_else(Self::default, |inner| Self::of(inner, starts)),
            }
        });
        let mut keys: Box<[KeyLine]> = keys.collect();
        keys.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Self(keys)
    }

    /// The line of `key`, or else of the nearest table around it.
    pub fn line(&self, key: &[&str]) -> Option<usize> {
        let (first, rest) = key.split_first()?;
        let index = self.0.binary_search_by_key(first, |key| &key.name).ok()?;
        let found = &self.0[index];
        Some(found.inner.line(rest).unwrap_or(found.line))
    }
}
