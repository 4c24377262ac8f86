//! The resolved config: the settings that the other modules run with.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio_rustls::rustls::ServerConfig;

use super::locations::KeyLocations;
use super::{Error, FileConfig, MOTION, Records, detector_name, explain};
use crate::alerts::AlertSettings;
use crate::analysis::settings::{DetectorMethod, DetectorSettings, MotionSettings, StreamSettings};
use crate::engine::{ClassifierSettings, EngineSettings};
use crate::evidence::ClipSettings;
use crate::fleet::{CameraList, FleetSettings};
use crate::health::Condition;
use crate::ingest::{Idle, Source, SourceSettings};
use crate::object::Label;
use crate::publish::SinkSettings;
use crate::rules::RuleSettings;
use crate::search::SearchSettings;
use crate::secret::Secret;
use crate::store::Retention;

pub(super) const DAY: Duration = Duration::from_secs(24 * 3600);
/// By default, counts are kept for this much longer than events.
pub(super) const COUNTS_OUTLAST_DAYS: u32 = 400;
pub(super) const MEGABYTE: u64 = 1_000_000;

#[derive(Clone, Debug)]
pub struct Config {
    pub server: ServerSettings,
    pub storage: StorageSettings,
    pub access: Access,
    pub compute: EngineSettings,
    pub fleet: Option<FleetSettings>,
    pub search: SearchSettings,
    pub detectors: BTreeMap<String, DetectorSettings>,
    pub classifiers: BTreeMap<String, ClassifierSettings>,
    pub streams: BTreeMap<String, StreamConfig>,
    pub sinks: BTreeMap<String, SinkSettings>,
    pub alerts: BTreeMap<String, AlertSettings>,
    pub locations: KeyLocations,
    /// The files that it was made from, if any.
    pub files: Option<Arc<FileConfig>>,
    /// What the API has added to them.
    pub records: Arc<Records>,
    /// The errors that keep a stream down or an alert off.
    pub problems: Vec<Error>,
    /// What an operator should know about the records.
    pub warnings: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        let motion = DetectorSettings {
            fps: None,
            skip_still: false,
            method: DetectorMethod::Motion(MotionSettings::default()),
        };
        Self {
            server: ServerSettings::default(),
            storage: StorageSettings::default(),
            access: Access::default(),
            compute: EngineSettings::default(),
            fleet: None,
            search: SearchSettings::default(),
            detectors: [(MOTION.to_owned(), motion)].into(),
            classifiers: BTreeMap::new(),
            streams: BTreeMap::new(),
            sinks: BTreeMap::new(),
            alerts: BTreeMap::new(),
            locations: KeyLocations::default(),
            files: None,
            records: Arc::default(),
            problems: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

impl Config {
    pub fn files(&self) -> &Arc<FileConfig> {
        static NO_FILES: LazyLock<Arc<FileConfig>> = LazyLock::new(Arc::default);
        self.files.as_ref().unwrap_or_else(|| &NO_FILES)
    }

    /// Keeps the stream `name` down because of `error`. Its first error is the cause that it shows.
    pub fn keep_down(&mut self, name: &str, error: Error) {
        let stream = self.streams.get(name);
        if stream.is_none_or(|stream| stream.source.config_error.is_none()) {
            self.streams
                .insert(name.to_owned(), StreamConfig::misconfigured(&error));
        }
        self.problems.push(error);
    }

    /// The streams that may have masks which their settings lack: a stream with an error has no
    /// settings, and a fleet's records may be unreadable.
    pub fn streams_with_unknown_masks(&self) -> BTreeSet<String> {
        let misconfigured = self.streams.iter().filter(|(name, stream)| {
            stream.source.config_error.is_some()
                && (self.records.masked_stream(name).is_some() || self.files().may_mask(name))
        });
        let unreadable = self.records.unreadable.iter().flat_map(|one| &one.masked);
        let names = misconfigured.map(|(name, _)| name).chain(unreadable);
        names.cloned().collect()
    }

    /// The stream called `name`, or the only one there is.
    pub fn stream(&self, name: Option<&str>) -> Result<(&String, &StreamConfig), Error> {
        if let Some(name) = name {
            let names = self.streams.keys().map(String::as_str);
            let stream = self.streams.get_key_value(name);
            return stream.ok_or_else(|| Error::new(explain::unknown("stream", name, names)));
        }
        match self.streams.first_key_value() {
            Some(only) if self.streams.len() == 1 => Ok(only),
            Some(_) => Err(Error::new(format!(
                "the config has {} streams; name one with --stream",
                self.streams.len()
            ))),
            None => Err(Error::new("the config has no [streams.NAME] table")),
        }
    }

    pub fn enabled_streams(&self) -> impl Iterator<Item = (&String, &StreamConfig)> {
        self.streams.iter().filter(|(_, stream)| stream.enabled)
    }

    pub fn alert(&self, name: &str) -> Result<&AlertSettings, Error> {
        let names = self.alerts.keys().map(String::as_str);
        let unknown = || Error::new(explain::unknown("alert", name, names));
        self.alerts.get(name).ok_or_else(unknown)
    }

    pub fn streams_of(
        &self,
        alert: &AlertSettings,
    ) -> impl Iterator<Item = (&String, &StreamConfig)> {
        let streams = self.streams.iter();
        streams.filter(|(name, _)| alert.covers_stream(name))
    }

    /// The alerts that cannot be raised, and why. That is no error, since cameras and rules may be
    /// added later.
    pub fn unused_alerts(&self) -> impl Iterator<Item = (&String, &'static str)> {
        self.alerts.iter().filter_map(|(name, alert)| {
            let mut streams = self.streams_of(alert).peekable();
            if streams.peek().is_none() {
                Some((name, "matches no stream"))
            } else if !streams.any(|(_, stream)| alert.has_events_with(&stream.rules)) {
                Some((name, "needs a line or a zone that none of its streams has"))
            } else {
                None
            }
        })
    }

    /// Fails if the alert `name` names a label that is not among those `given`.
    pub fn check_alert_labels(&self, name: &str, given: &BTreeSet<&str>) -> Result<(), Error> {
        let mut wanted = self.alerts[name].labels.iter();
        match wanted.find(|label| !given.contains(label.as_str())) {
            Some(label) => {
                let problem = explain::unknown("label", label, given.iter().copied());
                Err(self
                    .locations
                    .error("alerts", name, problem)
                    .in_field(&["labels"]))
            }
            None => Ok(()),
        }
    }

    /// The names and priorities of the streams, by which a fleet shares them.
    pub fn cameras(&self) -> Arc<CameraList> {
        let camera =
            |(name, stream): (&String, &StreamConfig)| (name.clone(), stream.analysis.priority);
        Arc::new(CameraList::new(self.enabled_streams().map(camera)))
    }

    /// The detectors that the config defines, but that no stream lists.
    pub fn unused_detectors(&self) -> impl Iterator<Item = &String> {
        let keys = self.streams.values().flat_map(|stream| &stream.detectors);
        let used: BTreeSet<_> = keys.map(|key| detector_name(key)).collect();
        let names = self.detectors.keys();
        names.filter(move |name| *name != MOTION && !used.contains(detector_name(name)))
    }

    /// The streams that list the classifier `name`.
    pub fn users_of_classifier(&self, name: &str) -> impl Iterator<Item = &StreamConfig> {
        let streams = self.streams.values();
        streams.filter(move |stream| stream.classifiers.iter().any(|listed| listed == name))
    }

    /// Whether there is a table for the classifier `name`, even one that has an error.
    pub fn defines_classifier(&self, name: &str) -> bool {
        self.locations.get(&["classifiers", name]).is_some()
    }

    pub fn unused_classifiers(&self) -> impl Iterator<Item = &String> {
        let names = self.classifiers.keys();
        names.filter(|name| self.users_of_classifier(name).next().is_none())
    }

    /// Removes the classifier `name`, and keeps the streams that list it down, with `error` as the
    /// cause. Their rules and alerts would otherwise miss events without a word.
    pub fn withdraw_classifier(&mut self, name: &str, error: &Error) {
        self.classifiers.remove(name);
        for stream in self.streams.values_mut() {
            if stream.classifiers.iter().any(|listed| listed == name) {
                *stream = StreamConfig::misconfigured(error);
            }
        }
    }

    /// Fails if a rule of the stream `name` names a label that is not among those `given`.
    pub fn check_labels(&self, name: &str, given: &[&Label]) -> Result<(), Error> {
        let given = || given.iter().map(|label| label.as_ref());
        let mut wanted = self.streams[name].rules.labels();
        match wanted.find(|&(_, wanted)| !given().any(|label| label == wanted)) {
            Some((rule, label)) => {
                let problem = explain::unknown("label", label, given());
                let problem = format!("rule `{rule}`: {problem}");
                let rules = &self.streams[name].rules;
                let table = match rule {
                    _ if rules.lines.contains_key(rule) => "lines",
                    _ if rules.zones.contains_key(rule) => "zones",
                    _ => "ignore",
                };
                let error = self.locations.error("streams", name, problem);
                Err(error.in_field(&[table, rule, "labels"]))
            }
            None => Ok(()),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServerSettings {
    /// With port 0, the system picks one.
    pub listen: SocketAddr,
    pub metrics_listen: Option<SocketAddr>,
    pub has_tls: bool,
    pub state_dir: Option<PathBuf>,
}

impl Default for ServerSettings {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 9750).into(),
            metrics_listen: None,
            has_tls: false,
            state_dir: None,
        }
    }
}

/// The API's tokens and certificate. Unlike the rest of `[server]`, a reload renews them.
#[derive(Clone, Debug, Default)]
pub struct Access {
    pub tokens: Vec<(Right, Secret)>,
    /// If not, a local caller may read without one.
    pub needs_token: bool,
    pub tls: Option<Arc<ServerConfig>>,
}

impl Access {
    pub fn allows_writing(&self) -> bool {
        self.tokens.iter().any(|(right, _)| *right == Right::Write)
    }
}

/// What a caller of the API may do. Each right includes those before it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    /// Read events, counts and the state of the cameras, but no picture.
    Events,
    /// Read everything.
    Pictures,
    /// Change cameras and alerts.
    Write,
}

impl Right {
    pub const ALL: [Self; 3] = [Self::Events, Self::Pictures, Self::Write];
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StorageSettings {
    pub events: Retention,
    pub evidence: Retention,
    pub counts: Retention,
}

impl Default for StorageSettings {
    fn default() -> Self {
        let retention = |days, megabytes: u64| Retention {
            age: DAY * days,
            bytes: megabytes * MEGABYTE,
        };
        Self {
            events: retention(30, 2000),
            evidence: retention(14, 10_000),
            counts: retention(30 + COUNTS_OUTLAST_DAYS, 2000),
        }
    }
}

/// A stream's settings, grouped by what has to restart when they change.
#[derive(Clone, Debug, PartialEq)]
pub struct StreamConfig {
    /// A stream that is not enabled is checked, and does not run.
    pub enabled: bool,
    pub source: SourceSettings,
    /// The main stream, from which snapshots and clips are taken.
    pub evidence_source: Option<SourceSettings>,
    pub analysis: StreamSettings,
    /// Keys of [`Config::detectors`].
    pub detectors: Vec<String>,
    /// Keys of [`Config::classifiers`].
    pub classifiers: Vec<String>,
    pub rules: RuleSettings,
    pub clip: ClipSettings,
    pub idle: Idle,
    /// The health conditions that the camera is monitored for.
    pub health: Vec<Condition>,
}

impl StreamConfig {
    /// A stream with the default for every key but its URL.
    pub fn new(source: Source) -> Self {
        Self {
            enabled: true,
            source: SourceSettings::new(source),
            evidence_source: None,
            analysis: StreamSettings::default(),
            detectors: vec![MOTION.to_owned()],
            classifiers: Vec::new(),
            rules: RuleSettings::default(),
            clip: ClipSettings::default(),
            idle: Idle::default(),
            health: Condition::ALL.into(),
        }
    }

    /// The analysed stream, and then the main stream if there is one.
    pub fn sources(&self) -> impl Iterator<Item = &SourceSettings> {
        std::iter::once(&self.source).chain(&self.evidence_source)
    }

    /// A stream that stays down, with `error` as its cause.
    pub fn misconfigured(error: &Error) -> Self {
        let mut stream = Self::new(Source::File(PathBuf::new()));
        stream.source.config_error = Some(error.to_string());
        stream.detectors.clear();
        stream
    }
}
