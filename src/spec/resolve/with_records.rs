//! Applies the API's records to the resolved config files, and then resolves the alerts of both.
//!
//! It reads no config file and no password file again, so a write never takes up an edit that has
//! not been reloaded.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use super::detect::DetectKeys;
use super::{Resolver, Tables, alert, picture, stream};
use crate::alerts::AlertSettings;
use crate::frame::{PictureSettings, PrivacyMask};
use crate::model::network::ModelSource;
use crate::spec::alert_types::AlertSpec;
use crate::spec::errors::ConfigErrors;
use crate::spec::locations::Location;
use crate::spec::parse::SpecFile;
use crate::spec::stored::{
    Keys, MaskedPicture, Record, Records, Section, effective_keys, rotation,
};
use crate::spec::types::StreamSpec;
use crate::spec::{Config, Error, SecretFiles, StreamConfig, limits};

/// The config files as they were loaded.
pub struct FileConfig {
    /// Without the alerts, which may name streams and rules of the API.
    config: Config,
    files: Vec<SpecFile>,
    /// The index in `files` of each stream's table.
    stream_files: HashMap<String, usize>,
    defaults: stream::Defaults,
    default_detect: DetectKeys,
    default_keys: StreamSpec,
}

impl FileConfig {
    pub(super) fn new(
        config: Config,
        files: Vec<SpecFile>,
        defaults: stream::Defaults,
        default_detect: DetectKeys,
    ) -> Self {
        let mut stream_files = HashMap::new();
        for (index, file) in files.iter().enumerate() {
            stream_files.extend(file.spec.streams.keys().map(|name| (name.clone(), index)));
        }
        let default_keys = files.iter().find_map(|file| file.spec.defaults.as_deref());
        Self {
            default_keys: default_keys.cloned().unwrap_or_default(),
            config,
            files,
            stream_files,
            defaults,
            default_detect,
        }
    }

    /// The sections, the detectors, the sinks and the streams of the files alone.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// The model of `detect` in a stream that names none.
    pub fn default_model(&self) -> &ModelSource {
        self.default_detect.model()
    }

    /// Whether the config names its state folder, or lets the API write.
    pub fn may_have_records(&self) -> bool {
        let mut servers = self
            .files
            .iter()
            .filter_map(|file| file.spec.server.as_deref());
        servers.any(|server| {
            server.state_dir.is_some()
                || server.admin_token_file.is_some()
                || server.admin_token_env.is_some()
        })
    }

    /// The name, without its folder, of the file that has this table.
    pub(in crate::spec) fn file_name(&self, section: Section, name: &str) -> Option<String> {
        let location = self.config.locations.get(&[section.name(), name])?;
        Some(location.file.file_name()?.to_string_lossy().into_owned())
    }

    /// Whether a file has a table of this name, even one with an error.
    pub(in crate::spec) fn defines(&self, section: Section, name: &str) -> bool {
        match section {
            Section::Streams => self.config.streams.contains_key(name),
            Section::Alerts => self.config.locations.get(&["alerts", name]).is_some(),
        }
    }

    pub(in crate::spec) fn names(&self, section: Section) -> Vec<&str> {
        match section {
            Section::Streams => self.config.streams.keys().map(String::as_str).collect(),
            Section::Alerts => self.config.locations.names("alerts").collect(),
        }
    }

    /// What could be read of a stream's table, even if it has an error.
    pub(in crate::spec) fn written_stream(&self, name: &str) -> Option<&StreamSpec> {
        Some(&self.files[*self.stream_files.get(name)?].spec.streams[name])
    }

    /// The table of a stream that has no error, and the folder of its file.
    pub(in crate::spec) fn stream(&self, name: &str) -> Option<(&Path, &StreamSpec)> {
        let file = &self.files[*self.stream_files.get(name)?];
        let is_valid = self.config.streams.get(name)?.source.config_error.is_none();
        is_valid.then(|| (file.folder(), &*file.spec.streams[name]))
    }

    pub(in crate::spec) fn alert(&self, name: &str) -> Option<&AlertSpec> {
        self.files
            .iter()
            .find_map(|file| file.spec.alerts.get(name))
    }

    pub(in crate::spec) fn default_keys(&self) -> &StreamSpec {
        &self.default_keys
    }

    pub(in crate::spec) fn has_default_mask(&self, name: &str) -> bool {
        self.default_keys.masks.contains_key(name)
    }

    /// Whether the files give the stream `name` masks, or may do so in a part that cannot be read.
    pub(in crate::spec) fn may_mask(&self, name: &str) -> bool {
        let of_table = match self.stream_files.get(name).map(|&index| &self.files[index]) {
            Some(file) => {
                !file.spec.streams[name].masks.is_empty() || file.has_errors_in(&["streams", name])
            }
            None => self.defines(Section::Streams, name),
        };
        of_table || !self.default_keys.masks.is_empty()
    }

    /// The config to run. A stream with an error is down and an alert with one is left out; both are
    /// in [`Config::problems`].
    pub fn with_records(self: &Arc<Self>, records: Arc<Records>) -> Config {
        let mut config = Config {
            files: Some(self.clone()),
            records: records.clone(),
            ..self.config.clone()
        };
        for (name, keys, record) in records.iter(Section::Streams) {
            if keys.contains_key("url") || self.defines(Section::Streams, name) {
                self.add_stream(&mut config, name, keys, record);
            } else {
                config.warnings.push(format!(
                    "the API has stored rules or masks for `{name}`, which no config file defines any \
                     longer; they apply again if one does, until DELETE /api/v1/streams/{name}"
                ));
            }
        }
        for (name, keys, record) in records.iter(Section::Streams) {
            self.carry_masks(&mut config, name, keys, record);
        }
        if let Some(unreadable) = &records.unreadable {
            config.warnings.push(unreadable.reason.clone());
            for name in &unreadable.masked {
                if let Some(stream) = config.streams.get_mut(name) {
                    stream.enabled = false;
                }
            }
        }
        // The detector that a file's `detect` made is of no use once a record has replaced that key.
        let keys = config.streams.values().flat_map(|stream| &stream.detectors);
        let used: BTreeSet<_> = keys.collect();
        let is_needed =
            |key: &String| Config::stream_of_detector(key).is_none() || used.contains(key);
        config.detectors.retain(|key, _| is_needed(key));
        self.add_alerts(&mut config, &records);
        config
    }

    fn add_stream(&self, config: &mut Config, name: &str, keys: &Keys, record: &Record) {
        let key = ["streams", name];
        let location = match self.config.locations.get(&key) {
            Some(file) => Location::api_over(file),
            None => Location::api(),
        };
        if self.defines(Section::Streams, name) {
            if keys.contains_key("url") {
                config.warnings.push(format!(
                    "a config file now defines the camera `{name}`, and its connection wins; the API's \
                     other keys still apply, until DELETE /api/v1/streams/{name}"
                ));
            }
            // The file's own error keeps it down.
            if self.stream(name).is_none() {
                return;
            }
        }
        config.locations.insert(&key, location);
        if let Some(MaskedPicture { rotate, .. }) = record.masked
            && rotate != rotation(self, name, keys)
        {
            let problem = format!(
                "the privacy masks that the API stored were drawn with `rotate = {rotate}`, and would \
                 move; remove them through the API first, and draw them again afterwards"
            );
            let error = config.locations.error("streams", name, problem);
            return config.keep_down(name, error.in_field(&["rotate"]));
        }
        match self.resolve_stream(config, name, keys) {
            Ok((mut stream, detect)) => {
                detect.apply(name, &mut stream, config);
                config.streams.insert(name.to_owned(), stream);
            }
            Err(errors) => {
                for error in errors {
                    config.keep_down(name, error);
                }
            }
        }
    }

    fn resolve_stream(
        &self,
        config: &Config,
        name: &str,
        record: &Keys,
    ) -> Result<(StreamConfig, DetectKeys), Vec<Error>> {
        let keys = effective_keys(self, name, record);
        let spec: StreamSpec = keys
            .to_spec(Section::Streams, name)
            .map_err(|error| vec![error])?;
        let of_file = self
            .stream(name)
            .map(|(folder, _)| (folder, &self.config.streams[name]));
        let spec = match of_file {
            Some(_) => stream::without_local_files(spec),
            None => spec,
        };
        let table = SpecFile::of_api(of_file.map_or(self.main_folder(), |(folder, _)| folder));
        resolve_table(&table, ["streams", name], |resolver| {
            let detect = self.default_detect.overwritten(resolver, &spec);
            let stream = match of_file {
                Some((_, stream)) => self.defaults.resolve_again(resolver, &spec, stream),
                None => self.defaults.resolve_without_login(resolver, &spec)?,
            };
            detect.check_used(resolver, &spec, &stream, config);
            Some((stream, detect))
        })
    }

    /// If the file's camera `name` is no longer where its masks were drawn, gives them to the cameras
    /// that are there now. So renaming it uncovers nothing, even if another camera takes its name.
    fn carry_masks(&self, config: &mut Config, name: &str, keys: &Keys, record: &Record) {
        let Some(MaskedPicture {
            address: Some(address),
            rotate,
        }) = &record.masked
        else {
            return;
        };
        let is_there = |stream: &StreamConfig| stream.source.source.without_login() == *address;
        let has_error = self.defines(Section::Streams, name) && self.stream(name).is_none();
        if has_error || self.config.streams.get(name).is_some_and(is_there) {
            return;
        }
        let masks = self.masks_of(name, keys);
        let at_address = config.streams.iter().filter(|(_, stream)| is_there(stream));
        for renamed in Vec::from_iter(at_address.map(|(name, _)| name.clone())) {
            config.warnings.push(format!(
                "`{renamed}` has the address that `{name}` had, so the masks stored for `{name}` cover it too"
            ));
            let its_keys = config.records.keys(Section::Streams, &renamed).cloned();
            let is_turned = *rotate != rotation(self, &renamed, &its_keys.unwrap_or_default());
            let Some(stream) = config.streams.get_mut(&renamed) else {
                continue;
            };
            let own = &mut stream.analysis.picture.masks;
            own.extend(masks.iter().flatten().map(|mask| PrivacyMask {
                name: format!("{} (of {name})", mask.name),
                points: mask.points.clone(),
            }));
            if is_turned || masks.is_none() || own.len() > limits::MASKS {
                let problem = format!(
                    "it cannot take the masks stored for `{name}`, which had its address and `rotate = {rotate}`"
                );
                config.keep_down(
                    &renamed,
                    config.locations.error("streams", &renamed, problem),
                );
            }
        }
    }

    fn masks_of(&self, name: &str, keys: &Keys) -> Option<Vec<PrivacyMask>> {
        let spec: StreamSpec = keys.to_spec(Section::Streams, name).ok()?;
        let table = SpecFile::of_api(self.main_folder());
        let masks = resolve_table(&table, ["streams", name], |resolver| {
            let mut picture = PictureSettings::default();
            picture::set(resolver, &mut picture, &spec);
            Some(picture.masks)
        });
        masks.ok()
    }

    fn add_alerts(&self, config: &mut Config, records: &Records) {
        let known = self.known(config.problems.is_empty().then_some(&config.streams));
        let mut errors = ConfigErrors::default();
        let mut tables = Tables {
            files: &self.files,
            secret_files: SecretFiles::Skip,
            errors: &mut errors,
        };
        let mut alerts: BTreeMap<_, _> = tables.named(
            "alerts",
            |s| &s.alerts,
            |resolver, spec| alert::resolve(resolver, spec, &known),
        );
        let mut problems = Vec::from_iter(errors.iter().cloned());
        for (name, keys, _) in records.iter(Section::Alerts) {
            if self.defines(Section::Alerts, name) {
                config.warnings.push(format!(
                    "a config file now defines the alert `{name}`, and wins; DELETE /api/v1/alerts/{name} drops the API's"
                ));
                continue;
            }
            config.locations.insert(&["alerts", name], Location::api());
            match self.resolve_alert(name, keys, &known) {
                Ok(alert) => alerts.extend([(name.clone(), alert)]),
                Err(errors) => problems.extend(errors),
            }
        }
        config.alerts = alerts;
        config.problems.extend(problems);
    }

    /// The errors of the stored alert `name`, if there is one. While a stream has an error,
    /// [`Self::with_records`] checks no alert's names, but a write must still not store a wrong one.
    pub(in crate::spec) fn check_stored_alert(&self, config: &Config, name: &str) -> Vec<Error> {
        let known = self.known(Some(&config.streams));
        let keys = config.records.keys(Section::Alerts, name);
        let errors = keys.and_then(|keys| self.resolve_alert(name, keys, &known).err());
        errors.unwrap_or_default()
    }

    fn known<'a>(
        &'a self,
        streams: Option<&'a BTreeMap<String, StreamConfig>>,
    ) -> alert::Known<'a> {
        let sinks = self.config.locations.names("sinks").collect();
        alert::Known { sinks, streams }
    }

    fn resolve_alert(
        &self,
        name: &str,
        keys: &Keys,
        known: &alert::Known,
    ) -> Result<AlertSettings, Vec<Error>> {
        let spec: AlertSpec = keys
            .to_spec(Section::Alerts, name)
            .map_err(|error| vec![error])?;
        let table = SpecFile::of_api(self.main_folder());
        resolve_table(&table, ["alerts", name], |resolver| {
            alert::resolve(resolver, &spec, known)
        })
    }

    /// The main config file, unless it could not be read.
    pub(in crate::spec) fn main_path(&self) -> &Path {
        self.files.first().map_or(Path::new(""), |file| &file.path)
    }

    fn main_folder(&self) -> &Path {
        self.files.first().map_or(Path::new(""), SpecFile::folder)
    }
}

impl Default for FileConfig {
    fn default() -> Self {
        let defaults = stream::Defaults::new(BTreeSet::new());
        Self::new(
            Config::default(),
            Vec::new(),
            defaults,
            DetectKeys::default(),
        )
    }
}

impl fmt::Debug for FileConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FileConfig").finish_non_exhaustive()
    }
}

fn resolve_table<'a, T>(
    table: &'a SpecFile,
    key: [&'a str; 2],
    resolve: impl FnOnce(&mut Resolver<'a>) -> Option<T>,
) -> Result<T, Vec<Error>> {
    let mut resolver = Resolver::new(table, key.into(), SecretFiles::Skip);
    let value = resolve(&mut resolver);
    let mut errors = ConfigErrors::default();
    let value = resolver.finish(value, &mut errors);
    value.ok_or_else(|| errors.iter().cloned().collect())
}
