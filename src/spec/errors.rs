//! The errors of a config, and how much of it each one makes unusable.

use std::fmt::Display;
use std::path::Path;

use super::{Spec, explain, is_plain, is_plain_char, limits};

/// Bounds the work and the output for a table in which everything is wrong.
pub const MAX_ERRORS_PER_TABLE: usize = 32;

/// One line: the file, the line, the key, what is wrong and the likely fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{text}")]
pub struct Error {
    text: String,
    /// The key at fault, from its section on. It is empty if there is none.
    key: Vec<String>,
    problem: String,
}

impl Error {
    pub(super) fn new(message: impl Display) -> Self {
        let text = message.to_string();
        Self {
            problem: text.clone(),
            key: Vec::new(),
            text,
        }
    }

    /// Records the key and the problem that the text names.
    pub(super) fn about(self, key: &[&str], problem: impl Display) -> Self {
        Self {
            key: key.iter().map(|&part| part.to_owned()).collect(),
            problem: problem.to_string(),
            text: self.text,
        }
    }

    /// Says which key of its table is at fault, and leaves the text as it is.
    pub fn in_field(mut self, field: &[&str]) -> Self {
        self.key.truncate(2);
        self.key.extend(field.iter().map(|&part| part.to_owned()));
        self
    }

    /// The section and the name of the table at fault.
    pub fn table(&self) -> Option<(&str, &str)> {
        Some((self.key.first()?, self.key.get(1)?))
    }

    /// The key inside [`Self::table`].
    pub fn field(&self) -> &[String] {
        self.key.get(2..).unwrap_or_default()
    }

    /// What is wrong, without the file and the key.
    pub fn problem(&self) -> &str {
        &self.problem
    }

    pub fn without_location(&self) -> String {
        let key = Vec::from_iter(self.key.iter().map(String::as_str));
        explain::at_key(&key, &self.problem)
    }
}

/// What an error makes unusable.
#[derive(Clone, Debug, PartialEq)]
pub enum Scope {
    /// The daemon cannot start.
    Config,
    Stream(String),
    /// A file of `conf.d` that was left out, with the names of the streams in it.
    File(Vec<String>),
}

impl Scope {
    pub fn of_key(key: &[&str]) -> Self {
        match *key {
            ["streams", name, ..] => Self::Stream(name.to_owned()),
            _ => Self::Config,
        }
    }

    /// Guesses from its headings what a file that cannot be used was meant to define. A file in which
    /// no stream is found stands for one with the file's name.
    pub fn of_file(path: &Path, text: &str) -> Self {
        let section_of = |word: &str| {
            let is_meant = |name: &&str| strsim::osa_distance(&word.to_lowercase(), name) <= 1;
            Spec::SECTIONS.into_iter().find(is_meant)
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
            } else if let Some((_, value)) = line.split_once('=')
                && parts.iter().all(|part| !part.is_empty() && is_plain(part))
            {
                parts = [&heading[..], &parts].concat();
                // A section is a table, so `detectors = []` is a key of a stream without a heading.
                if parts.len() == 1 && !value.trim_start().starts_with('{') {
                    continue;
                }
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

/// The errors of one load, in the order in which they were found.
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

    pub(super) fn scoped(&self) -> impl Iterator<Item = &(Scope, Error)> {
        self.0.iter()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Error> {
        self.0.iter().map(|(_, error)| error)
    }

    /// The first error that is not confined to streams.
    pub fn fatal(&self) -> Option<&Error> {
        let fatal = self.0.iter().find(|(scope, _)| *scope == Scope::Config);
        fatal.map(|(_, error)| error)
    }
}

/// A valid name under which to report a stream whose own name may be the error.
pub fn reported_name(name: &str) -> String {
    if name.is_empty() || name.contains('/') || explain::redacted(name) != name {
        return "unnamed".into();
    }
    let plain = name.replace(|c| !is_plain_char(c), "_");
    plain.chars().take(limits::NAME).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_whose_heading_is_broken_or_missing_takes_down_only_its_file() {
        let scope = |text: &str| Scope::of_file(Path::new("conf.d/gate.toml"), text);
        for heading in ["", "# [streams.gate]", "streams.gate]", "(streams.gate)"] {
            let text = format!("{heading}\nurl = 'rtsp://gate.example'\ndetectors = ['people']\n");
            assert_eq!(scope(&text), Scope::File(vec!["gate".into()]), "{heading}");
        }
        for text in ["[detector.a]", "detectors.a.kind =", "server = { listen"] {
            assert_eq!(scope(text), Scope::Config, "{text}");
        }
    }
}
