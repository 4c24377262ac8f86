//! Deserialises TOML files into [`Spec`]s, and reports every error on the way.
//!
//! Serde stops at its first error. So each section, stream, detector and sink is deserialised on
//! its own, and after an error the key at fault is removed and the table is deserialised again.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::errors::{ConfigErrors, Error, MAX_ERRORS_PER_TABLE, Scope};
use super::files::TextFile;
use super::locations::{KeyLines, KeyLocations, LineStarts, Location};
use super::types::{DetectorSpec, SinkSpec, Spec};
use super::{explain, limits};

type Value<'t> = Spanned<DeValue<'t>>;

/// The sections that hold named tables, which may be spread over several files, and their limits.
const NAMED_SECTIONS: [(&str, usize); 5] = [
    ("detectors", limits::DETECTORS),
    ("classifiers", limits::CLASSIFIERS),
    ("streams", limits::STREAMS),
    ("sinks", limits::SINKS),
    ("alerts", limits::ALERTS),
];

/// A file that is valid TOML.
pub struct SpecFile {
    /// Without the keys and tables that did not deserialise.
    pub spec: Spec,
    pub(super) path: Arc<Path>,
    /// `None` for the API.
    lines: Option<KeyLines>,
    /// The tables from which a key was removed because of an error.
    incomplete: BTreeSet<Vec<String>>,
}

impl SpecFile {
    /// Stands for the API when one of its tables is resolved.
    pub fn of_api(folder: &Path) -> Self {
        Self {
            spec: Spec::default(),
            path: folder.join("api").into(),
            lines: None,
            incomplete: BTreeSet::new(),
        }
    }

    /// Where the file's relative paths start.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(Path::new(""))
    }

    pub fn error(&self, key: &[&str], problem: impl Display) -> Error {
        self.location(key).error(key, problem)
    }

    /// Whether a key of the table `key` was removed.
    pub fn is_incomplete(&self, key: &[&str]) -> bool {
        self.incomplete.contains(&owned(key))
    }

    /// Whether a key of the table `key`, or of a table inside it, was removed.
    pub fn has_errors_in(&self, key: &[&str]) -> bool {
        let key = owned(key);
        let next = self.incomplete.range::<Vec<_>, _>(&key..).next();
        next.is_some_and(|table| table.starts_with(&key))
    }

    fn location(&self, key: &[&str]) -> Location {
        let Some(lines) = &self.lines else {
            return Location::api();
        };
        Location {
            file: self.path.clone(),
            line: lines.line(key).or(Some(1)),
        }
    }
}

/// What the files so far have defined.
#[derive(Default)]
struct Defined {
    locations: KeyLocations,
    /// The number of tables in each of [`NAMED_SECTIONS`].
    counts: BTreeMap<&'static str, usize>,
}

impl Defined {
    fn count(&self, section: &str) -> usize {
        self.counts.get(section).copied().unwrap_or(0)
    }
}

/// Parses the main file, which comes first, and those of `conf.d`.
///
/// It returns `None` if a file that is not TOML may define more than streams, because the other
/// files would then seem to have errors that they do not have.
pub fn parse(
    texts: Vec<TextFile>,
    errors: &mut ConfigErrors,
) -> Option<(Vec<SpecFile>, KeyLocations)> {
    let mut defined = Defined::default();
    let mut files = Vec::with_capacity(texts.len());
    let mut is_complete = true;
    for (index, TextFile { path, text }) in texts.into_iter().enumerate() {
        let path: Arc<Path> = path.into();
        let starts = LineStarts::of(&text);
        let file_scope = || match index {
            0 => Scope::Config,
            _ => Scope::of_file(&path, &text),
        };
        let mut root = match DeTable::parse(&text) {
            Ok(root) => root.into_inner(),
            Err(error) => {
                let offset = error.span().map_or(0, |span| span.start);
                let (file, line) = (path.clone(), Some(starts.line(offset)));
                let problem = explain::syntax(error.message(), &text, offset);
                let scope = file_scope();
                is_complete &= scope != Scope::Config;
                errors.add(scope, Location { file, line }.error(&[], problem));
                continue;
            }
        };
        let file = SpecFile {
            spec: Spec::default(),
            path: path.clone(),
            lines: Some(KeyLines::of(&root, &starts)),
            incomplete: BTreeSet::new(),
        };
        let section_errors = remove_invalid_sections(&file, &mut root);
        if !section_errors.is_empty() {
            let scope = file_scope();
            errors.add_all(&scope, section_errors);
            if scope != Scope::Config {
                continue;
            }
        }
        let parser = Parser {
            file,
            starts,
            defined: &mut defined,
            errors,
        };
        files.push(parser.parse(root));
    }
    for (section, limit) in NAMED_SECTIONS {
        if let Err(problem) = limits::check_count(defined.count(section), limit)
            && let Some(location) = defined.locations.get(&[section])
        {
            errors.add(Scope::Config, location.error(&[section], problem));
        }
    }
    is_complete.then_some((files, defined.locations))
}

/// Removes the sections that are unknown or are not tables, and returns an error for each.
fn remove_invalid_sections(file: &SpecFile, root: &mut DeTable) -> Vec<Error> {
    let mut errors = Vec::new();
    for (key, value) in std::mem::take(root) {
        let name: &str = key.get_ref();
        let error = if !Spec::SECTIONS.contains(&name) {
            let problem = explain::unknown("key", name, Spec::SECTIONS);
            file.location(&[name]).error(&[], problem)
        } else if !value.get_ref().is_table() {
            file.error(&[name], explain::not_a_table(&[name], value.get_ref()))
        } else {
            root.insert(key, value);
            continue;
        };
        errors.push(error);
        if errors.len() == MAX_ERRORS_PER_TABLE {
            break;
        }
    }
    errors
}

/// The `kind` of a [`DetectorSpec`]. Serde buffers an internally tagged enum, which loses the lines
/// of its keys, so the tag is deserialised first and then the variant's own type.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum DetectorKind {
    Onnx,
    Cascade,
    Motion,
}

/// The `kind` of a [`SinkSpec`], for the same reason as [`DetectorKind`].
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum SinkKind {
    Jsonl,
    Mqtt,
    Webhook,
    Nats,
}

/// Deserialises one file.
struct Parser<'a> {
    file: SpecFile,
    starts: LineStarts,
    defined: &'a mut Defined,
    errors: &'a mut ConfigErrors,
}

impl Parser<'_> {
    fn parse(mut self, mut root: DeTable) -> SpecFile {
        let [detectors, classifiers, streams, sinks, alerts] = NAMED_SECTIONS;
        self.file.spec = Spec {
            storage: self.section(&mut root, "storage"),
            server: self.section(&mut root, "server"),
            compute: self.section(&mut root, "compute"),
            fleet: self.section(&mut root, "fleet"),
            search: self.section(&mut root, "search"),
            detectors: self.named_tables(&mut root, detectors, Self::detector),
            classifiers: self.named_tables(&mut root, classifiers, Self::deserialize),
            defaults: self.section(&mut root, "defaults"),
            streams: self.named_tables(&mut root, streams, Self::deserialize),
            sinks: self.named_tables(&mut root, sinks, Self::sink),
            alerts: self.named_tables(&mut root, alerts, Self::deserialize),
        };
        self.file
    }

    fn section<T: DeserializeOwned>(&mut self, root: &mut DeTable, name: &str) -> Option<T> {
        let table = root.remove(name)?;
        if !self.define(&[name]) {
            return None;
        }
        self.deserialize(&[name], table)
    }

    fn named_tables<'t, T>(
        &mut self,
        root: &mut DeTable<'t>,
        (section, limit): (&'static str, usize),
        deserialize: impl Fn(&mut Self, &[&str], Value<'t>) -> Option<T>,
    ) -> BTreeMap<String, T> {
        let mut specs = BTreeMap::new();
        let Some(DeValue::Table(tables)) = root.remove(section).map(Spanned::into_inner) else {
            return specs;
        };
        if self.defined.locations.get(&[section]).is_none() {
            self.define(&[section]);
        }
        // Past the limit, tables are only counted.
        *self.defined.counts.entry(section).or_default() += tables.len();
        if self.defined.count(section) > limit {
            return specs;
        }
        for (name, table) in tables {
            let name = name.into_inner();
            let key = [section, &name];
            if !self.define(&key) {
                continue;
            }
            if !table.get_ref().is_table() {
                self.report(&key, explain::needs_heading(&[section]));
            } else if let Some(spec) = deserialize(self, &key, table) {
                specs.insert(name.into_owned(), spec);
            }
        }
        specs
    }

    /// Records where the table `key` is. If an earlier file has it, it reports that and returns false.
    fn define(&mut self, key: &[&str]) -> bool {
        let location = self.file.location(key);
        if let Some(first) = self.defined.locations.get(key) {
            let problem = format!("`{}` is already in {first}", explain::dotted(key));
            let error = location.error(&[], problem);
            self.errors.add(Scope::of_key(key), error);
            return false;
        }
        self.defined.locations.insert(key, location);
        true
    }

    fn detector(&mut self, key: &[&str], mut table: Value) -> Option<DetectorSpec> {
        match self.take_kind(key, &mut table)? {
            DetectorKind::Onnx => self.deserialize(key, table).map(DetectorSpec::Onnx),
            DetectorKind::Cascade => self.deserialize(key, table).map(DetectorSpec::Cascade),
            DetectorKind::Motion => self.deserialize(key, table).map(DetectorSpec::Motion),
        }
    }

    fn sink(&mut self, key: &[&str], mut table: Value) -> Option<SinkSpec> {
        match self.take_kind(key, &mut table)? {
            SinkKind::Jsonl => self.deserialize(key, table).map(SinkSpec::Jsonl),
            SinkKind::Mqtt => self.deserialize(key, table).map(SinkSpec::Mqtt),
            SinkKind::Webhook => self.deserialize(key, table).map(SinkSpec::Webhook),
            SinkKind::Nats => self.deserialize(key, table).map(SinkSpec::Nats),
        }
    }

    fn take_kind<K: DeserializeOwned>(&mut self, key: &[&str], table: &mut Value) -> Option<K> {
        let DeValue::Table(table) = table.get_mut() else {
            return None;
        };
        let Some(kind) = table.remove("kind") else {
            let is_typo = |found: &str| explain::nearest(found, ["kind"].into_iter()).is_some();
            match table.keys().find(|found| is_typo(found.get_ref())) {
                Some(typo) => {
                    let problem = explain::unknown("key", typo.get_ref(), ["kind"]);
                    self.report_at(typo.span().start, key, problem);
                }
                None => self.report(key, explain::missing("kind")),
            }
            return None;
        };
        match K::deserialize(ValueDeserializer::from(kind)) {
            Ok(kind) => Some(kind),
            Err(error) => {
                self.report(&[key, &["kind"]].concat(), explain::value(error.message()));
                None
            }
        }
    }

    /// What is left of the table `key` once the keys with errors have been reported and removed.
    fn deserialize<T: DeserializeOwned>(&mut self, key: &[&str], mut table: Value) -> Option<T> {
        for _ in 0..MAX_ERRORS_PER_TABLE {
            match T::deserialize(ValueDeserializer::from(table.clone())) {
                Ok(spec) => return Some(spec),
                Err(error) if self.remove_cause(key, &mut table, &error) => {}
                Err(_) => break,
            }
        }
        None
    }

    /// Reports `error`, and removes its cause from the table `key`. It returns false if the cause is
    /// the table as a whole.
    fn remove_cause(&mut self, key: &[&str], table: &mut Value, error: &toml::de::Error) -> bool {
        let span = error.span().unwrap_or(table.span());
        let mut problem = explain::value(error.message());
        let Some((inner_key, value)) = remove_at(table.get_mut(), &span) else {
            // A required key that was misspelt or invalid has had its error, and is now missing.
            if !self.file.is_incomplete(key) {
                self.report(key, problem);
            }
            return false;
        };
        let inner_key: Vec<&str> = inner_key.iter().map(String::as_str).collect();
        let whole_key = [key, &inner_key].concat();
        let parent = &whole_key[..whole_key.len() - 1];
        self.file.incomplete.insert(owned(parent));
        if error.message().starts_with("unknown field") {
            self.report_at(span.start, parent, problem);
            return true;
        }
        // Serde tries a list as the fields of a struct, so its own message would mislead.
        match inner_key[..] {
            ["lines" | "zones" | "ignore" | "masks" | "flow"] => {
                problem = explain::not_a_table(&whole_key, &value);
            }
            ["lines" | "zones" | "ignore" | "masks", _] => problem = explain::needs_heading(parent),
            _ => {}
        }
        self.report_at(span.start, &whole_key, problem);
        true
    }

    fn report(&mut self, key: &[&str], problem: String) {
        let error = self.file.error(key, problem);
        self.errors.add(Scope::of_key(key), error);
    }

    fn report_at(&mut self, offset: usize, key: &[&str], problem: String) {
        let location = Location {
            file: self.file.path.clone(),
            line: Some(self.starts.line(offset)),
        };
        let error = location.error(key, problem);
        self.errors.add(Scope::of_key(key), error);
    }
}

/// Removes the key whose name or value is at `span`, and returns its path from `table` and its value.
fn remove_at<'t>(
    table: &mut DeValue<'t>,
    span: &Range<usize>,
) -> Option<(Vec<String>, DeValue<'t>)> {
    let DeValue::Table(table) = table else {
        return None;
    };
    let mut found = None;
    for (name, value) in table.iter_mut() {
        let is_in_list = value.get_ref().is_array() && value.span().contains(&span.start);
        if name.span() == *span || value.span() == *span || is_in_list {
            found = Some(name.get_ref().to_string());
            break;
        }
        if let Some((mut key, value)) = remove_at(value.get_mut(), span) {
            key.insert(0, name.get_ref().to_string());
            return Some((key, value));
        }
    }
    let name = found?;
    let value = table.remove(name.as_str())?;
    Some((vec![name], value.into_inner()))
}

fn owned(key: &[&str]) -> Vec<String> {
    key.iter().map(|&part| part.to_owned()).collect()
}
