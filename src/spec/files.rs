//! The files of a config, read into one tree in which every key knows its file and line.

use std::fmt::Display;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::errors::{ConfigErrors, Scope};
use super::table::Table;
use super::{Error, SECTIONS, explain, limits};
use crate::text;

/// The sections whose entries have names, and may be spread over several files.
const MERGED_SECTIONS: [&str; 3] = ["streams", "detectors", "sinks"];

/// Turns a position into a file and a line. Positions run on from each file into the next.
#[derive(Clone, Debug, Default)]
pub struct Files(Vec<File>);

#[derive(Clone, Debug)]
struct File {
    path: PathBuf,
    line_starts: Vec<usize>,
}

impl Files {
    /// Reads `main`, and then the `conf.d` beside it. It also returns the text of each file that
    /// could be read.
    pub fn read(main: &Path, mistakes: &mut ConfigErrors) -> Result<(Self, Vec<String>), Error> {
        let folder = main.with_file_name("conf.d");
        let others = list(&folder)
            .map_err(|error| Error::new(format!("cannot read {}: {error}", folder.display())))?;
        let text = text::read_argument(main, limits::BYTES).map_err(Error::new)?;
        let mut read = vec![(main.to_owned(), text)];
        let mut bytes = read[0].1.len();
        for path in others {
            match text::read(&path, limits::BYTES) {
                Ok(text) if (bytes + text.len()) as u64 > limits::BYTES => {
                    let (path, limit) = (path.display(), indicatif::BinaryBytes(limits::BYTES));
                    return Err(Error::new(format!(
                        "with {path}, the config is larger than the limit of {limit}"
                    )));
                }
                Ok(text) => {
                    bytes += text.len();
                    read.push((path, text));
                }
                Err(error) => {
                    let scope = Scope::of_file(&path, &error.ascii().unwrap_or_default());
                    mistakes.add(scope, Error::new(error));
                }
            }
        }
        let (mut files, mut texts, mut start) = (Vec::new(), Vec::new(), 0);
        for (path, text) in read {
            let breaks = text.match_indices('\n').map(|(at, _)| start + at + 1);
            let line_starts = [start].into_iter().chain(breaks).collect();
            // One more, so that the end of a file is not the start of the next.
            start += text.len() + 1;
            files.push(File { path, line_starts });
            texts.push(text);
        }
        Ok((Self(files), texts))
    }

    /// Joins the files that parse. It gives nothing if one that does not parse may hold more than
    /// streams, since the rest would then seem to have mistakes that it has not.
    pub fn parse<'a>(
        &'a self,
        texts: &'a [String],
        mistakes: &mut ConfigErrors,
    ) -> Option<DeTable<'a>> {
        let mut root = DeTable::new();
        let mut is_complete = true;
        for (index, (file, text)) in self.0.iter().zip(texts).enumerate() {
            let scope = || match index {
                0 => Scope::Config,
                _ => Scope::of_file(&file.path, text),
            };
            let start = file.line_starts[0];
            let table = match DeTable::parse(text) {
                Ok(table) => shift_table(table.into_inner(), start),
                Err(error) => {
                    let at = error.span().map_or(0, |span| span.start);
                    let problem = explain::syntax(error.message(), text, at);
                    is_complete &= scope() != Scope::Config;
                    mistakes.add(scope(), self.error(start + at, problem));
                    continue;
                }
            };
            // A misspelt section explains the errors that its absence causes, so it comes first.
            let mut sections = Table::root(self, table);
            if let Err(errors) = sections.read_all(check_sections) {
                let scope = scope();
                let is_set_aside = scope != Scope::Config;
                mistakes.add_all(&scope, errors);
                if is_set_aside {
                    continue;
                }
            }
            self.join(&mut root, sections.into_entries(), None, mistakes);
        }
        is_complete.then_some(root)
    }

    fn join<'a>(
        &self,
        into: &mut DeTable<'a>,
        from: DeTable<'a>,
        section: Option<&str>,
        mistakes: &mut ConfigErrors,
    ) {
        for (key, value) in from {
            let name: &str = key.get_ref();
            let Some(earlier) = into.get_mut(name) else {
                into.insert(key, value);
                continue;
            };
            let first = earlier.span().start;
            match (earlier.get_mut(), value.into_inner()) {
                (DeValue::Table(into), DeValue::Table(from))
                    if section.is_none() && MERGED_SECTIONS.contains(&name) =>
                {
                    self.join(into, from, Some(name), mistakes);
                }
                _ => {
                    let scope = match section {
                        Some("streams") => Scope::Stream(name.to_owned()),
                        _ => Scope::Config,
                    };
                    let name = explain::redacted(name);
                    let name = section.map_or(name.into(), |section| format!("{section}.{name}"));
                    let problem = format!("`{name}` is already in {}", self.place(first));
                    mistakes.add(scope, self.error(key.span().start, problem));
                }
            }
        }
    }

    /// Where a relative path that is written at `position` starts from.
    pub fn folder(&self, position: usize) -> &Path {
        self.file(position).path.parent().unwrap_or(Path::new(""))
    }

    pub fn error(&self, position: usize, problem: impl Display) -> Error {
        Error {
            message: format!("{}: {problem}", self.place(position)),
            position: Some(position),
        }
    }

    fn place(&self, position: usize) -> String {
        let file = self.file(position);
        let line = file.line_starts.partition_point(|&start| start <= position);
        format!("{}:{line}", file.path.display())
    }

    fn file(&self, position: usize) -> &File {
        let after = (self.0).partition_point(|file| file.line_starts[0] <= position);
        &self.0[after - 1]
    }
}

fn check_sections(mut file: Table) -> Result<(), Error> {
    for key in SECTIONS {
        file.table(key)?;
    }
    file.finish()
}

/// The `.toml` files of a folder that need not exist, without the hidden ones that editors leave.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = match folder.read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut paths = Vec::new();
    for entry in entries {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().to_lowercase();
        if name.ends_with(".toml") && !name.starts_with('.') {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn shift_table(table: DeTable<'_>, by: usize) -> DeTable<'_> {
    let entries = table.into_iter().map(|(key, value)| {
        let key = Spanned::new(shift(key.span(), by), key.into_inner());
        (key, shift_value(value, by))
    });
    entries.collect()
}

fn shift_value(value: Spanned<DeValue<'_>>, by: usize) -> Spanned<DeValue<'_>> {
    let span = shift(value.span(), by);
    let value = match value.into_inner() {
        DeValue::Table(table) => DeValue::Table(shift_table(table, by)),
        DeValue::Array(items) => {
            DeValue::Array(items.into_iter().map(|v| shift_value(v, by)).collect())
        }
        plain => plain,
    };
    Spanned::new(span, value)
}

fn shift(span: Range<usize>, by: usize) -> Range<usize> {
    span.start + by..span.end + by
}
