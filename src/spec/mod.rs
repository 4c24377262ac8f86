//! The config file and its `conf.d`, read strictly into the settings of the modules below.
//!
//! docs/reference/configuration.md describes every key.

mod access;
mod change;
mod detector;
mod endpoint;
mod errors;
mod explain;
mod files;
mod fleet;
pub mod limits;
mod service;
mod sink;
mod source;
mod storage;
mod stream;
mod table;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use crate::analysis::settings::DetectorSettings;
use crate::engine::EngineSettings;
use crate::fleet::{CameraList, FleetSettings};
use crate::object::Label;
use crate::publish::SinkSettings;
pub use access::Access;
pub use change::StreamChange;
pub use detector::model_files;
pub use errors::ConfigErrors;
use errors::Scope;
use files::Files;
pub use service::ServerSettings;
pub use storage::StorageSettings;
pub use stream::StreamConfig;
use table::{Entry, Table};

/// The detector that is there without being defined, for streams that name none.
pub const MOTION: &str = "motion";

const SECTIONS: [&str; 8] = [
    "server",
    "storage",
    "compute",
    "fleet",
    "defaults",
    "detectors",
    "streams",
    "sinks",
];

/// One line: the file, the line, the key, what is wrong and the likely mend.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    position: Option<usize>,
}

impl Error {
    fn new(message: impl Display) -> Self {
        Self {
            message: message.to_string(),
            position: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Config {
    pub server: ServerSettings,
    pub storage: StorageSettings,
    pub access: Access,
    pub compute: EngineSettings,
    pub fleet: Option<FleetSettings>,
    pub detectors: BTreeMap<String, DetectorSettings>,
    pub streams: BTreeMap<String, StreamConfig>,
    pub sinks: BTreeMap<String, SinkSettings>,
    pub locations: KeyLocations,
}

/// Whether to open password files, which someone who only analyses a recording may not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretFiles {
    Read,
    Skip,
}

/// Where each stream, detector and sink was written, for faults that show only once it is tried.
#[derive(Clone, Debug, Default)]
pub struct KeyLocations {
    files: Files,
    positions: HashMap<String, usize>,
}

impl KeyLocations {
    pub fn error(&self, section: &str, name: &str, problem: impl Display) -> Error {
        let key = format!("{section}.{name}");
        let problem = format!("{key}: {problem:#}");
        match self.positions.get(&key) {
            Some(&position) => self.files.error(position, problem),
            None => Error::new(problem),
        }
    }

    /// Reads each named table of `section`, and notes its place. One with a mistake gives `None`.
    fn read<'a, T>(
        &mut self,
        root: &mut Table<'a>,
        section: &'static str,
        limit: usize,
        mistakes: &mut ConfigErrors,
        read: impl Fn(Table<'a>) -> Result<T, Error>,
    ) -> BTreeMap<String, Option<T>> {
        let entries = root.entries_of(section, limit).map_err(|error| vec![error]);
        let mut values = BTreeMap::new();
        for (name, entry) in mistakes.keep(&Scope::Config, entries).unwrap_or_default() {
            let table = entry.and_then(|entry| {
                self.positions
                    .insert(format!("{section}.{name}"), entry.position());
                check_name(&name, &entry)?;
                entry.into_table()
            });
            let scope = match section {
                "streams" => Scope::Stream(name.clone()),
                _ => Scope::Config,
            };
            let table = table.map_err(|error| vec![error]);
            let value = table.and_then(|mut table| table.read_all(&read));
            values.insert(name, mistakes.keep(&scope, value));
        }
        values
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            server: ServerSettings::default(),
            storage: StorageSettings::default(),
            access: Access::default(),
            compute: EngineSettings::default(),
            fleet: None,
            detectors: [(MOTION.to_owned(), detector::built_in())].into(),
            streams: BTreeMap::new(),
            sinks: BTreeMap::new(),
            locations: KeyLocations::default(),
        }
    }
}

impl Config {
    /// Reads `path`, and the `.toml` files in the `conf.d` beside it. Any mistake is an error.
    pub fn load(path: &Path, secret_files: SecretFiles) -> Result<Self, Error> {
        let (config, mistakes) = Self::load_leniently(path, secret_files);
        let first = mistakes.iter().next().cloned();
        first.map_or(Ok(config), Err)
    }

    /// Reads all that has no mistake. A stream that has one is [`StreamConfig::misconfigured`].
    /// The config must not be run if a mistake is [`ConfigErrors::fatal`].
    pub fn load_leniently(path: &Path, secret_files: SecretFiles) -> (Self, ConfigErrors) {
        let (mut config, mut mistakes) = (Self::default(), ConfigErrors::default());
        match Files::read(path, &mut mistakes) {
            Ok((files, texts)) => {
                if let Some(root) = files.parse(&texts, &mut mistakes) {
                    config.read(Table::root(&files, root), secret_files, &mut mistakes);
                }
                config.locations.files = files;
            }
            Err(error) => mistakes.add(Scope::Config, error),
        }
        config.check_sinks_apart(&mut mistakes);
        config.add_misconfigured_streams(&mistakes);
        (config, mistakes)
    }

    fn read(&mut self, mut root: Table, secret_files: SecretFiles, mistakes: &mut ConfigErrors) {
        let storage = section(&mut root, "storage", mistakes, storage::read);
        self.storage = storage.unwrap_or_default();
        let server = section(&mut root, "server", mistakes, |t| {
            service::server(t, secret_files)
        });
        (self.server, self.access) = server.unwrap_or_default();
        let compute = section(&mut root, "compute", mistakes, service::compute);
        self.compute = compute.unwrap_or_default();
        if root.has("fleet") {
            self.fleet = section(&mut root, "fleet", mistakes, |t| {
                fleet::read(t, secret_files)
            });
        }

        let locations = &mut self.locations;
        let detectors = locations.read(
            &mut root,
            "detectors",
            limits::DETECTORS,
            mistakes,
            detector::read,
        );
        let names = detectors
            .keys()
            .chain(self.detectors.keys())
            .cloned()
            .collect();
        self.detectors
            .retain(|name, _| !detectors.contains_key(name));
        self.detectors.extend(without_errors(detectors));

        let mut defaults = match root.table("defaults") {
            Ok(defaults) => defaults,
            Err(error) => return mistakes.add(Scope::Config, error),
        };
        let mut reader = stream::Reader {
            defaults: defaults.clone(),
            detectors: &names,
            secret_files,
        };
        mistakes.keep(
            &Scope::Config,
            defaults.read_all(|table| reader.check_defaults(table)),
        );
        // Without its mistakes, which every stream would repeat.
        reader.defaults = defaults;
        let streams = locations.read(&mut root, "streams", limits::STREAMS, mistakes, |table| {
            reader.stream(table)
        });
        self.streams = without_errors(streams).collect();

        let node = self.fleet.as_ref().map(|fleet| fleet.node.as_str());
        let sinks = locations.read(&mut root, "sinks", limits::SINKS, mistakes, |table| {
            sink::read(table, node, secret_files)
        });
        self.sinks = without_errors(sinks).collect();
    }

    fn check_sinks_apart(&self, mistakes: &mut ConfigErrors) {
        for (index, (name, sink)) in self.sinks.iter().enumerate() {
            let mut earlier = self.sinks.iter().take(index);
            if let Some((other, _)) = earlier.find(|(_, o)| o.shares_file_with(sink)) {
                let problem = format!("sink `{other}` already writes there");
                mistakes.add(Scope::Config, self.locations.error("sinks", name, problem));
            }
        }
    }

    fn add_misconfigured_streams(&mut self, mistakes: &ConfigErrors) {
        for (scope, error) in mistakes.scoped() {
            let names = match scope {
                Scope::Config => continue,
                Scope::File(names) => &names[..],
                Scope::Stream(name) => {
                    // A stream that is defined twice has been read from its first table.
                    if self
                        .streams
                        .get(name)
                        .is_some_and(|s| s.source.config_error.is_none())
                    {
                        self.streams.remove(name);
                    }
                    std::slice::from_ref(name)
                }
            };
            for name in names {
                let stream = self.streams.entry(errors::reported_name(name));
                stream.or_insert_with(|| StreamConfig::misconfigured(error));
            }
        }
    }

    /// The stream called `name`, or the only one there is.
    pub fn stream(&self, name: Option<&str>) -> Result<(&String, &StreamConfig), Error> {
        let names = self.streams.keys().map(String::as_str);
        match (name, self.streams.first_key_value()) {
            (Some(name), _) => (self.streams.get_key_value(name))
                .ok_or_else(|| Error::new(explain::unknown("stream", name, names))),
            (None, Some(only)) if self.streams.len() == 1 => Ok(only),
            (None, None) => Err(Error::new("the config has no [streams.NAME] table")),
            (None, _) => Err(Error::new(format!(
                "the config has {} streams; name one with --stream",
                self.streams.len()
            ))),
        }
    }

    /// The streams, as a fleet knows them.
    pub fn cameras(&self) -> Arc<CameraList> {
        let camera =
            |(name, stream): (&String, &StreamConfig)| (name.clone(), stream.analysis.priority);
        Arc::new(CameraList::new(self.streams.iter().map(camera)))
    }

    /// The detectors that were written down, but that no stream lists.
    pub fn unused_detectors(&self) -> impl Iterator<Item = &String> {
        let is_used = |name: &String| self.streams.values().any(|s| s.detectors.contains(name));
        (self.detectors.keys()).filter(move |name| *name != MOTION && !is_used(name))
    }

    /// Refuses a rule of the stream `name` that waits for a label that its detectors never give.
    pub fn check_labels(&self, name: &str, given: &[&Label]) -> Result<(), Error> {
        let given = || given.iter().map(|label| label.as_ref());
        let mut wanted = self.streams[name].rules.labels();
        match wanted.find(|&(_, wanted)| !given().any(|label| label == wanted)) {
            Some((rule, label)) => {
                let problem = explain::unknown("label", label, given());
                let problem = format!("rule `{rule}`: {problem}");
                Err(self.locations.error("streams", name, problem))
            }
            None => Ok(()),
        }
    }
}

fn is_plain(name: &str) -> bool {
    (name.chars()).all(|c| c.is_alphanumeric() || c == '-' || c == '_')
}

fn section<'a, T>(
    root: &mut Table<'a>,
    key: &'static str,
    mistakes: &mut ConfigErrors,
    read: impl Fn(Table<'a>) -> Result<T, Error>,
) -> Option<T> {
    let table = root.table(key).map_err(|error| vec![error]);
    mistakes.keep(
        &Scope::Config,
        table.and_then(|mut table| table.read_all(read)),
    )
}

fn without_errors<T>(read: BTreeMap<String, Option<T>>) -> impl Iterator<Item = (String, T)> {
    read.into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
}

/// These names go into URLs, topics and file names, where other characters have meanings.
fn check_name(name: &str, entry: &Entry) -> Result<(), Error> {
    if is_plain(name) {
        Ok(())
    } else {
        Err(entry.error("a name may hold only letters, digits, `-` and `_`"))
    }
}
