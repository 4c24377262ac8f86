//! Takes a table apart key by key. A key that nothing asked for is an error.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::files::Files;
use super::{Error, explain, limits};

/// One value, which knows its key and where it was written.
#[derive(Clone)]
pub struct Entry<'a> {
    files: &'a Files,
    /// The whole dotted key.
    key: String,
    value: Spanned<DeValue<'a>>,
}

impl<'a> Entry<'a> {
    pub fn position(&self) -> usize {
        self.value.span().start
    }

    pub fn error(&self, problem: impl Display) -> Error {
        (self.files).error(self.position(), format_args!("{}: {problem}", self.key))
    }

    /// Where a relative path in this value starts from.
    pub fn folder(&self) -> &'a Path {
        self.files.folder(self.position())
    }

    pub fn get<T: DeserializeOwned>(&self) -> Result<T, Error> {
        T::deserialize(ValueDeserializer::from(self.value.clone())).map_err(|error| {
            let position = error.span().map_or(self.position(), |span| span.start);
            let problem = explain::value(error.message());
            (self.files).error(position, format_args!("{}: {problem}", self.key))
        })
    }

    pub fn within<T>(&self, range: RangeInclusive<T>) -> Result<T, Error>
    where
        T: DeserializeOwned + PartialOrd + Display,
    {
        let (value, least, most) = (self.get()?, range.start(), range.end());
        if !range.contains(&value) {
            return Err(self.error(format_args!(
                "expected from {least} to {most}, found {value}"
            )));
        }
        Ok(value)
    }

    pub fn seconds(&self, range: RangeInclusive<f64>) -> Result<Duration, Error> {
        self.within(range).map(Duration::from_secs_f64)
    }

    /// The value that stands beside the word that was written.
    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T, Error> {
        let word: String = self.get()?;
        let chosen = choices.iter().find(|(name, _)| *name == word);
        let names = choices.iter().map(|(name, _)| *name);
        (chosen.map(|&(_, value)| value))
            .ok_or_else(|| self.error(explain::unknown("choice", &word, names)))
    }

    pub fn path(&self) -> Result<PathBuf, Error> {
        let path: PathBuf = self.get()?;
        if path.as_os_str().is_empty() {
            return Err(self.error("the path is empty"));
        }
        if path.starts_with("~") {
            return Err(self.error("only a shell knows `~`; write the whole path"));
        }
        let whole = self.folder().join(&path);
        // Paths are printed, and this one may hold a password.
        if explain::is_address(&path.to_string_lossy()) && !whole.exists() {
            return Err(self.error("expected the path of a file, found a URL"));
        }
        Ok(whole)
    }

    pub fn into_table(mut self) -> Result<Table<'a>, Error> {
        let entries = match self.value.get_mut() {
            DeValue::Table(entries) => std::mem::take(entries),
            DeValue::Array(_) => {
                return Err(self.error("expected a table, found a list; use single [brackets]"));
            }
            _ => return Err(self.error(format_args!("expected a table, [{}]", self.key))),
        };
        Ok(Table {
            position: self.position(),
            prefix: self.key + ".",
            ..Table::root(self.files, entries)
        })
    }
}

#[derive(Clone)]
pub struct Table<'a> {
    files: &'a Files,
    /// What comes before each of its keys in a dotted key.
    prefix: String,
    position: usize,
    entries: DeTable<'a>,
    asked: Vec<&'static str>,
}

impl<'a> Table<'a> {
    pub fn root(files: &'a Files, entries: DeTable<'a>) -> Self {
        Self {
            files,
            prefix: String::new(),
            position: 0,
            entries,
            asked: Vec::new(),
        }
    }

    pub fn error(&self, problem: impl Display) -> Error {
        let name = self.prefix.trim_end_matches('.');
        (self.files).error(self.position, format_args!("{name}: {problem}"))
    }

    pub fn into_entries(self) -> DeTable<'a> {
        self.entries
    }

    pub fn has(&self, key: &str) -> bool {
        self.entries.contains_key(key)
    }

    pub fn take(&mut self, key: &'static str) -> Option<Entry<'a>> {
        self.asked.push(key);
        let value = self.entries.remove(key)?;
        Some(self.entry(key, value))
    }

    pub fn require(&mut self, key: &'static str) -> Result<Entry<'a>, Error> {
        self.take(key).ok_or_else(|| {
            let is_slip = |found: &str| explain::nearest(found, [key].into_iter()).is_some();
            match self.entries.keys().find(|found| is_slip(found.get_ref())) {
                Some(slip) => self.unknown_key(slip.get_ref(), slip.span().start),
                None => self.error(format_args!("`{key}` is missing")),
            }
        })
    }

    /// What `read` makes of `key`, if it is there.
    pub fn optional<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&Entry<'a>) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        self.take(key).as_ref().map(read).transpose()
    }

    /// Overwrites `target`, which holds the default, if `key` is there.
    pub fn set<T>(
        &mut self,
        key: &'static str,
        target: &mut T,
        read: impl FnOnce(&Entry<'a>) -> Result<T, Error>,
    ) -> Result<(), Error> {
        if let Some(value) = self.optional(key, read)? {
            *target = value;
        }
        Ok(())
    }

    /// The table at `key`, or an empty one.
    pub fn table(&mut self, key: &'static str) -> Result<Self, Error> {
        let empty = Spanned::new(self.position..self.position, DeValue::Table(DeTable::new()));
        let entry = self.take(key).unwrap_or_else(|| self.entry(key, empty));
        entry.into_table()
    }

    /// Reads a table of at most `limit` things to which the user gives names.
    pub fn named<T>(
        &mut self,
        key: &'static str,
        limit: usize,
        mut read: impl FnMut(&str, Entry<'a>) -> Result<T, Error>,
    ) -> Result<BTreeMap<String, T>, Error> {
        let mut things = BTreeMap::new();
        for (name, entry) in self.entries_of(key, limit)? {
            let thing = read(&name, entry?)?;
            things.insert(name, thing);
        }
        Ok(things)
    }

    /// The entries that [`Self::named`] reads, each of which may have a mistake of its own.
    pub fn entries_of(
        &mut self,
        key: &'static str,
        limit: usize,
    ) -> Result<BTreeMap<String, Result<Entry<'a>, Error>>, Error> {
        let mut table = self.table(key)?;
        let count = table.entries.len();
        if count > limit {
            return Err(table.error(format_args!("there are {count}, and the limit is {limit}")));
        }
        let entries = std::mem::take(&mut table.entries).into_iter();
        let entries = entries.map(|(name, value)| {
            let name = name.into_inner().into_owned();
            let entry = table.named_entry(&name, value);
            (name, entry)
        });
        Ok(entries.collect())
    }

    fn named_entry(&self, name: &str, value: Spanned<DeValue<'a>>) -> Result<Entry<'a>, Error> {
        let is_odd = name.contains(char::is_control) || name.contains("://");
        if is_odd || !(1..=limits::NAME).contains(&name.chars().count()) {
            let most = limits::NAME;
            let problem = format!("a name has 1 to {most} visible characters, and is no URL");
            return Err(self.files.error(value.span().start, problem));
        }
        let entry = self.entry(name, value);
        if !entry.value.get_ref().is_table() {
            let example = format!("[{}NAME]", self.prefix);
            return Err(entry.error(format_args!("expected under a heading such as {example}")));
        }
        Ok(entry)
    }

    /// Finds every mistake with a reader that stops at the first: it removes the key at fault from
    /// this table, and reads again.
    pub fn read_all<T>(
        &mut self,
        read: impl Fn(Self) -> Result<T, Error>,
    ) -> Result<T, Vec<Error>> {
        const MAX_ERRORS: usize = 32;
        let mut errors = Vec::new();
        // The tables that have lost a key. An error about one as a whole follows from that.
        let mut reduced = Vec::new();
        while errors.len() < MAX_ERRORS {
            let error = match read(self.clone()) {
                Ok(value) if errors.is_empty() => return Ok(value),
                Ok(_) => break,
                Err(error) => error,
            };
            let position = error.position;
            let is_root = self.prefix.is_empty();
            if is_root || !position.is_some_and(|position| reduced.contains(&position)) {
                errors.push(error);
            }
            match position.and_then(|at| remove_at(&mut self.entries, self.position, at)) {
                Some(table) => reduced.push(table),
                None => break,
            }
        }
        Err(errors)
    }

    /// Fills in what this table leaves out, in its inner tables too, but for the keys in `except`.
    pub fn inherit(&mut self, defaults: &Self, except: &[&str]) {
        fill(&mut self.entries, &defaults.entries, except);
    }

    /// Refuses the first key that is left.
    pub fn finish(self) -> Result<(), Error> {
        match self.entries.keys().min_by_key(|key| key.span().start) {
            Some(key) => Err(self.unknown_key(key.get_ref(), key.span().start)),
            None => Ok(()),
        }
    }

    fn unknown_key(&self, key: &str, position: usize) -> Error {
        let problem = explain::unknown("key", key, self.asked.iter().copied());
        match self.prefix.strip_suffix('.') {
            Some(name) => (self.files).error(position, format_args!("{name}: {problem}")),
            None => self.files.error(position, problem),
        }
    }

    fn entry(&self, key: &str, value: Spanned<DeValue<'a>>) -> Entry<'a> {
        Entry {
            files: self.files,
            key: format!("{}{}", self.prefix, explain::redacted(key)),
            value,
        }
    }
}

/// Removes the innermost key that covers `position`, and returns the position of its table.
fn remove_at(entries: &mut DeTable, table: usize, position: usize) -> Option<usize> {
    let mut found = None;
    for (key, value) in entries.iter_mut() {
        let span = value.span();
        if let DeValue::Table(inner) = value.get_mut()
            && let Some(reduced) = remove_at(inner, span.start, position)
        {
            return Some(reduced);
        }
        if key.span().contains(&position) || span.contains(&position) {
            found = Some(key.get_ref().to_string());
        }
    }
    entries.remove(found?.as_str());
    Some(table)
}

fn fill<'a>(table: &mut DeTable<'a>, defaults: &DeTable<'a>, except: &[&str]) {
    for (key, default) in defaults {
        let name: &str = key.get_ref();
        match (table.get_mut(name).map(Spanned::get_mut), default.get_ref()) {
            (Some(DeValue::Table(own)), DeValue::Table(default)) => fill(own, default, &[]),
            (None, _) if !except.contains(&name) => {
                drop(table.insert(key.clone(), default.clone()))
            }
            _ => {}
        }
    }
}
