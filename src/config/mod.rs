//! The config file and its `conf.d`, read strictly into the settings of the modules below.
//!
//! docs/configuration.md describes every key.

mod access;
mod detector;
mod endpoint;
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
use crate::fleet::{Cameras, FleetSettings};
use crate::object::Label;
use crate::publish::SinkSettings;
pub use access::Access;
pub use detector::model_files;
use files::Files;
pub use service::ServerSettings;
pub use storage::StorageSettings;
pub use stream::StreamConfig;
use table::{Entry, Table};

/// The detector that is there without being defined, for streams that name none.
pub const MOTION: &str = "motion";

/// One line: the file, the line, the key, what is wrong and the likely mend.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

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
    pub places: Places,
}

/// Whether to open password files, which someone who only analyses a recording may not read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Passwords {
    Read,
    Skip,
}

/// Where each stream, detector and sink was written, for faults that show only once it is tried.
#[derive(Clone, Debug, Default)]
pub struct Places {
    files: Files,
    positions: HashMap<String, usize>,
}

impl Places {
    pub fn error(&self, section: &str, name: &str, problem: impl Display) -> Error {
        let key = format!("{section}.{name}");
        let problem = format!("{key}: {problem:#}");
        match self.positions.get(&key) {
            Some(&position) => self.files.error(position, problem),
            None => Error(problem),
        }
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
            places: Places::default(),
        }
    }
}

impl Config {
    /// Reads `path`, and the `.toml` files in the `conf.d` beside it.
    pub fn load(path: &Path, passwords: Passwords) -> Result<Self, Error> {
        let (files, texts) = Files::read(path)?;
        let mut config = Self::default();
        config.read(Table::root(&files, files.parse(&texts)?), passwords)?;
        config.places.files = files;
        config.check_sinks_apart()?;
        Ok(config)
    }

    fn read(&mut self, mut root: Table, passwords: Passwords) -> Result<(), Error> {
        // A misspelt section explains the errors that its absence would cause, so it comes first.
        let mut sections = root.clone();
        for key in [
            "server",
            "storage",
            "compute",
            "fleet",
            "defaults",
            "detectors",
            "streams",
            "sinks",
        ] {
            sections.take(key);
        }
        sections.finish()?;

        self.storage = storage::read(root.table("storage")?)?;
        (self.server, self.access) = service::server(root.table("server")?, passwords)?;
        self.compute = service::compute(root.table("compute")?)?;
        self.fleet = root.optional("fleet", |entry| {
            fleet::read(entry.clone().into_table()?, passwords)
        })?;
        let node = self.fleet.as_ref().map(|fleet| fleet.node.as_str());
        let positions = &mut self.places.positions;
        let mut open = |section: &str, name: &str, entry| {
            positions.insert(format!("{section}.{name}"), Entry::position(&entry));
            check_name(name, &entry)?;
            entry.into_table()
        };
        let detectors = root.named("detectors", limits::DETECTORS, |name, entry| {
            detector::read(open("detectors", name, entry)?)
        })?;
        self.detectors.extend(detectors);
        let reader = stream::Reader {
            defaults: root.table("defaults")?,
            detectors: &self.detectors,
            passwords,
        };
        reader.check_defaults()?;
        self.streams = root.named("streams", limits::STREAMS, |name, entry| {
            reader.stream(open("streams", name, entry)?)
        })?;
        self.sinks = root.named("sinks", limits::SINKS, |name, entry| {
            sink::read(open("sinks", name, entry)?, node, passwords)
        })?;
        Ok(())
    }

    fn check_sinks_apart(&self) -> Result<(), Error> {
        for (index, (name, sink)) in self.sinks.iter().enumerate() {
            let mut earlier = self.sinks.iter().take(index);
            if let Some((other, _)) = earlier.find(|(_, o)| o.shares_file_with(sink)) {
                let problem = format!("sink `{other}` already writes there");
                return Err(self.places.error("sinks", name, problem));
            }
        }
        Ok(())
    }

    /// The stream called `name`, or the only one there is.
    pub fn stream(&self, name: Option<&str>) -> Result<(&String, &StreamConfig), Error> {
        let names = self.streams.keys().map(String::as_str);
        match (name, self.streams.first_key_value()) {
            (Some(name), _) => (self.streams.get_key_value(name))
                .ok_or_else(|| Error(explain::unknown("stream", name, names))),
            (None, Some(only)) if self.streams.len() == 1 => Ok(only),
            (None, None) => Err(Error("the config has no [streams.NAME] table".into())),
            (None, _) => Err(Error(format!(
                "the config has {} streams; name one with --stream",
                self.streams.len()
            ))),
        }
    }

    /// The streams, as a fleet knows them.
    pub fn cameras(&self) -> Arc<Cameras> {
        let camera =
            |(name, stream): (&String, &StreamConfig)| (name.clone(), stream.analysis.priority);
        Arc::new(Cameras::new(self.streams.iter().map(camera)))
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
                Err(self.places.error("streams", name, problem))
            }
            None => Ok(()),
        }
    }
}

fn is_plain(name: &str) -> bool {
    (name.chars()).all(|c| c.is_alphanumeric() || c == '-' || c == '_')
}

/// These names go into URLs, topics and file names, where other characters have meanings.
fn check_name(name: &str, entry: &Entry) -> Result<(), Error> {
    if is_plain(name) {
        Ok(())
    } else {
        Err(entry.error("a name may hold only letters, digits, `-` and `_`"))
    }
}
