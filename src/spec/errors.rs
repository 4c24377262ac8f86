//! The mistakes of a config, and how much of it each one makes unusable.

use std::path::Path;

use super::{Error, SECTIONS, explain, is_plain, limits};

#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// The daemon cannot start.
    Config,
    Stream(String),
    /// A file of `conf.d` that was left out, with the names of the streams in it.
    File(Vec<String>),
}

impl Scope {
    /// Guesses from its headings what a file that cannot be used was meant to define. A file in which
    /// no stream is found stands for one with the file's name.
    pub fn of_file(path: &Path, text: &str) -> Self {
        let section_of = |word: &str| {
            let is_meant = |name: &&str| strsim::osa_distance(&word.to_lowercase(), name) <= 1;
            SECTIONS.into_iter().find(is_meant)
        };
        let mut streams = Vec::new();
        // The dotted key of the latest heading.
        let mut heading = Vec::new();
        for line in text.lines().map(str::trim) {
            let key = line.split(['=', ']', '#']).next().unwrap_or_default();
            let parts = key
                .split('.')
                .map(|part| part.trim_matches(['[', ' ', '"', '\'']));
            let mut parts: Vec<_> = parts.collect();
            if line.starts_with('[') && parts[0].starts_with(char::is_alphabetic) {
                heading.clone_from(&parts);
            } else if line.contains('=')
                && parts.iter().all(|part| !part.is_empty() && is_plain(part))
            {
                parts = [&heading[..], &parts].concat();
            } else {
                continue;
            }
            match section_of(parts[0]) {
                Some("streams") => streams.extend(parts.get(1).map(|&name| name.to_owned())),
                Some(_) => return Self::Config,
                None => {}
            }
        }
        streams.dedup();
        if streams.is_empty() {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let mut words = stem.split(|c: char| !c.is_alphabetic());
            if words.any(|word| section_of(word).is_some_and(|section| section != "streams")) {
                return Self::Config;
            }
            streams.push(stem.into_owned());
        }
        Self::File(streams)
    }
}

/// In the order in which they were found.
#[derive(Debug, Default)]
pub struct ConfigErrors(Vec<(Scope, Error)>);

impl ConfigErrors {
    pub(super) fn add(&mut self, scope: Scope, error: Error) {
        self.0.push((scope, error));
    }

    pub(super) fn add_all(&mut self, scope: &Scope, errors: Vec<Error>) {
        self.0
            .extend(errors.into_iter().map(|error| (scope.clone(), error)));
    }

    /// The value of a part of the config, or else `None`, with its mistakes added.
    pub(super) fn keep<T>(&mut self, scope: &Scope, read: Result<T, Vec<Error>>) -> Option<T> {
        read.map_err(|errors| self.add_all(scope, errors)).ok()
    }

    pub(super) fn scoped(&self) -> impl Iterator<Item = &(Scope, Error)> {
        self.0.iter()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Error> {
        self.0.iter().map(|(_, error)| error)
    }

    /// The first mistake that is not confined to streams.
    pub fn fatal(&self) -> Option<&Error> {
        let fatal = self.0.iter().find(|(scope, _)| *scope == Scope::Config);
        fatal.map(|(_, error)| error)
    }
}

/// A valid name under which to report a stream whose own name may be the mistake.
pub fn reported_name(name: &str) -> String {
    if name.is_empty() || name.contains('/') || explain::redacted(name) != name {
        return "unnamed".into();
    }
    let plain = name.replace(|c: char| !is_plain(c.encode_utf8(&mut [0; 4])), "_");
    plain.chars().take(limits::NAME).collect()
}
