//! Turns a request to write into new records. Nothing here has side effects.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::file_camera::{difference, file_keys, flattened};
use super::keys::error_at;
use super::records::MaskedPicture;
use super::{Keys, Records, Section, effective_keys, login, rotation};
use crate::spec::alert_types::AlertSpec;
use crate::spec::resolve::check_name;
use crate::spec::types::StreamSpec;
use crate::spec::{Config, Error, StreamConfig, limits};

#[derive(Clone, Debug)]
pub enum Edit {
    /// Writes one table, or with no `keys` deletes it.
    One {
        section: Section,
        name: String,
        keys: Option<Keys>,
        precondition: Precondition,
    },
    /// Adds many streams. With `replace`, one that exists takes the given keys and keeps its others.
    Many {
        streams: Vec<(String, Keys)>,
        replace: bool,
    },
}

/// The entity tags in a request's `If-Match` and `If-None-Match`, without their quotes.
#[derive(Clone, Debug, Default)]
pub struct Precondition {
    pub if_match: Option<Vec<String>>,
    pub if_none_match: Option<Vec<String>>,
}

#[derive(Debug)]
pub enum EditError {
    NotFound,
    PreconditionMissing,
    PreconditionFailed(&'static str),
    /// Only a config file can make this change.
    Conflict(&'static str),
    Invalid(Vec<Error>),
    /// The change cannot be stored at present.
    Unavailable(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Created,
    Replaced,
    Deleted,
    Unchanged,
}

/// What an edit does to one table.
#[derive(Debug)]
pub struct Change {
    pub section: Section,
    pub name: String,
    pub action: Action,
    /// The names of the keys that are new or have a new value.
    pub set: Vec<String>,
    pub removed: Vec<String>,
}

pub struct Edited {
    pub config: Config,
    pub changes: Vec<Change>,
}

impl Precondition {
    /// `etag` is that of the table, if it exists.
    fn check(&self, etag: Option<&str>) -> Result<(), EditError> {
        let matches = |tags: &Vec<String>| {
            etag.is_some_and(|etag| tags.iter().any(|tag| tag == etag || tag == "*"))
        };
        if self.if_match.as_ref().is_some_and(|tags| !matches(tags)) {
            return Err(EditError::PreconditionFailed(
                "it was changed or deleted after you read it; read it again",
            ));
        }
        if self.if_none_match.as_ref().is_some_and(matches) {
            return Err(EditError::PreconditionFailed("this name is taken"));
        }
        Ok(())
    }
}

impl Config {
    /// This config after `edit`. It fails if the edit is wrong, or breaks another stream or alert.
    pub fn edited(&self, edit: &Edit) -> Result<Edited, EditError> {
        let mut draft = Draft::new(self);
        match edit {
            Edit::One {
                section,
                name,
                keys,
                precondition,
            } => draft.edit_one(*section, name, keys.as_ref(), precondition)?,
            Edit::Many { streams, replace } => draft.add_many(streams, *replace),
        }
        draft.finish().map_err(EditError::Invalid)
    }

    /// The settings that a PUT of `keys` would give the stream `name`.
    pub fn resolve_unsaved(&self, name: &str, keys: Keys) -> Result<StreamConfig, Vec<Error>> {
        let mut draft = Draft::new(self);
        let record = draft.record_for(Section::Streams, name, &keys)?;
        draft.store(Section::Streams, name, record);
        let mut config = self.files().with_records(Arc::new(draft.records));
        config
            .problems
            .retain(|error| error.table() == Some(("streams", name)));
        match config.streams.remove(name) {
            Some(stream) if config.problems.is_empty() => Ok(stream),
            _ => Err(config.problems),
        }
    }

    /// The problems that `changes` to the `earlier` config have caused, or have left in their tables.
    pub fn problems_of(&self, changes: &[Change], earlier: &Self) -> Vec<Error> {
        let mut known: BTreeSet<_> = earlier.problems.iter().map(Error::table).collect();
        for change in changes
            .iter()
            .filter(|change| change.action != Action::Deleted)
        {
            known.remove(&Some((change.section.name(), change.name.as_str())));
        }
        let problems = self.problems.iter();
        problems
            .filter(|error| !known.contains(&error.table()))
            .cloned()
            .collect()
    }
}

/// The records of a config while an edit changes them.
struct Draft<'a> {
    config: &'a Config,
    records: Records,
    changes: Vec<Change>,
    errors: Vec<Error>,
}

impl<'a> Draft<'a> {
    fn new(config: &'a Config) -> Self {
        Self {
            config,
            records: Records::clone(&config.records),
            changes: Vec::new(),
            errors: Vec::new(),
        }
    }

    fn edit_one(
        &mut self,
        section: Section,
        name: &str,
        keys: Option<&Keys>,
        precondition: &Precondition,
    ) -> Result<(), EditError> {
        let etag = self.config.etag(section, name);
        let is_of_file = self.config.files().defines(section, name);
        let Some(keys) = keys else {
            precondition.check(Some(&etag.ok_or(EditError::NotFound)?))?;
            if self.records.keys(section, name).is_none() {
                return Err(EditError::Conflict(
                    "a config file defines this, and the API has stored nothing for it; remove it from the file",
                ));
            }
            self.store(section, name, None);
            return Ok(());
        };
        if section == Section::Alerts && is_of_file {
            return Err(EditError::Conflict(
                "a config file defines this alert; change it there, or choose another name",
            ));
        }
        precondition.check(etag.as_deref())?;
        if etag.is_some() && precondition.if_match.is_none() {
            return Err(EditError::PreconditionMissing);
        }
        let record = self.record_for(section, name, keys);
        self.store(section, name, record.map_err(EditError::Invalid)?);
        Ok(())
    }

    fn add_many(&mut self, streams: &[(String, Keys)], replace: bool) {
        let mut names = BTreeSet::new();
        let mut addresses = self.config.camera_addresses();
        for (name, given) in streams {
            let error = |key, problem: &str| error_at(Section::Streams, name, &[key], problem);
            if !names.insert(name) {
                self.errors
                    .push(error("name", "the list has this name twice"));
                continue;
            }
            let stored = self.config.records.keys(Section::Streams, name);
            let mut keys = stored.map(login::shown).unwrap_or_default();
            if login::camera_at(given, "url").is_some_and(|url| url.username.is_some()) {
                keys.remove("username");
            }
            keys.extend(
                given
                    .iter()
                    .map(|(key, value)| (key.clone(), value.clone())),
            );
            let record = match self.record_for(Section::Streams, name, &keys) {
                Ok(record) => record,
                Err(errors) => {
                    self.errors.extend(errors);
                    continue;
                }
            };
            let exists = stored.is_some() || self.config.files().defines(Section::Streams, name);
            let is_changed = record.as_ref() != stored;
            if exists && is_changed && !replace {
                let problem = "a camera of this name exists, with other keys";
                self.errors.push(error("name", problem));
                continue;
            }
            let rotation_with = |keys: &Keys| rotation(self.config.files(), name, keys);
            let keeps_masks = keys.contains_key("masks") && !given.contains_key("masks");
            if keeps_masks && record.as_ref().map(rotation_with) != stored.map(rotation_with) {
                let problem = "it would move the camera's privacy masks; change both together";
                self.errors.push(error("rotate", problem));
            }
            for key in login::URL_KEYS {
                let Some(url) = record.as_ref().and_then(|keys| login::camera_at(keys, key)) else {
                    continue;
                };
                let users = addresses.entry(url.without_login()).or_default();
                match users.first().filter(|_| !users.contains(name.as_str())) {
                    Some(other) => {
                        let problem = format!("the camera `{other}` has the same address");
                        self.errors.push(error(key, &problem));
                    }
                    None => users.extend([name.as_str()]),
                }
            }
            self.store(Section::Streams, name, record);
        }
    }

    /// The record that gives the table `name` the keys that were `written`; `None` if it needs none.
    fn record_for(
        &self,
        section: Section,
        name: &str,
        written: &Keys,
    ) -> Result<Option<Keys>, Vec<Error>> {
        let error = |field: &[&str], problem: &str| vec![error_at(section, name, field, problem)];
        check_name(name).map_err(|problem| error(&["name"], &problem))?;
        let mut written = written.clone();
        // So that the answer to a GET can be sent back.
        written.remove("info");
        if section == Section::Alerts {
            let spec: AlertSpec = written
                .to_spec(section, name)
                .map_err(|error| vec![error])?;
            return Ok(Some(Keys::of(&spec)));
        }
        let spec: StreamSpec = written
            .to_spec(section, name)
            .map_err(|error| vec![error])?;
        let mut keys = Keys::of_stream(&spec);
        let files = self.config.files();
        let file = file_keys(files, name);
        let mut errors = login::local_names(name, &keys);
        for (mask, _) in keys.entries("masks") {
            let is_of_file = file
                .as_ref()
                .is_some_and(|file| file.entry_of("masks", mask).is_some());
            if files.has_default_mask(mask) && !is_of_file {
                let problem = "[defaults] has a mask of this name, which the API cannot replace";
                errors.extend(error(&["masks", mask], problem));
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        if let Some(file) = file {
            let record = difference(name, &file, &keys, &written)?;
            return Ok(Some(record).filter(|record| !record.is_empty()));
        }
        if files.defines(section, name) {
            let problem = "a config file defines this camera, with a mistake; fix that first";
            return Err(error(&["name"], problem));
        }
        let stored = self.config.records.keys(section, name).cloned();
        login::keep_stored(name, &mut keys, &stored.unwrap_or_default())
            .map_err(|error| vec![error])?;
        if !keys.contains_key("url") {
            return Err(error(&["url"], "a new camera needs a `url`"));
        }
        Ok(Some(keys))
    }

    fn store(&mut self, section: Section, name: &str, record: Option<Keys>) {
        let files = self.config.files();
        let stored = self.config.records.keys(section, name);
        let is_of_file = files.defines(section, name);
        let action = match (stored, &record) {
            (old, new) if old == new.as_ref() => Action::Unchanged,
            (_, None) => Action::Deleted,
            (None, _) if !is_of_file => Action::Created,
            _ => Action::Replaced,
        };
        let in_effect = |record: Option<&Keys>| {
            let record = record.cloned().unwrap_or_default();
            match section {
                Section::Streams => effective_keys(files, name, &record),
                Section::Alerts => record,
            }
        };
        let (before, after) = (in_effect(stored), in_effect(record.as_ref()));
        let mut before: BTreeMap<_, _> = flattened(&before).collect();
        let mut set = Vec::new();
        for (key, value) in flattened(&after) {
            if before.remove(&key) != Some(value) {
                set.push(key);
            }
        }
        self.changes.push(Change {
            section,
            name: name.to_owned(),
            action,
            set,
            removed: before.into_keys().collect(),
        });
        if action != Action::Unchanged {
            let with_masks = record.as_ref().filter(|keys| keys.contains_key("masks"));
            let masked = with_masks.map(|keys| self.masked_picture(name, keys));
            let is_shared = self.config.fleet.is_some();
            self.records.set(section, name, record, masked, is_shared);
        }
    }

    /// The picture on which the masks of `keys` were drawn. While a stored mask stays as it is, a
    /// write must not hide that a config file has since turned its camera or renamed it.
    fn masked_picture(&self, name: &str, keys: &Keys) -> MaskedPicture {
        let files = self.config.files();
        let cameras = &files.config().streams;
        let address_of = |stream: &StreamConfig| stream.source.source.without_login();
        let mut picture = MaskedPicture {
            address: cameras.get(name).map(address_of),
            rotate: rotation(files, name, keys),
        };
        let Some((stored, earlier)) = self.config.records.masked_stream(name) else {
            return picture;
        };
        let mut masks = stored.entries("masks");
        if !masks.any(|(mask, value)| keys.entry_of("masks", mask) == Some(value)) {
            return picture;
        }
        if rotation(files, name, stored) == picture.rotate {
            picture.rotate = earlier.rotate;
        }
        let is_there = |stream: &StreamConfig| Some(address_of(stream)) == earlier.address;
        if earlier.address != picture.address && cameras.values().any(is_there) {
            picture.address.clone_from(&earlier.address);
        }
        picture
    }

    fn finish(mut self) -> Result<Edited, Vec<Error>> {
        self.records.forget_deletions(self.config.fleet.is_some());
        let config = self.config.files().with_records(Arc::new(self.records));
        self.errors
            .extend(config.problems_of(&self.changes, self.config));
        for change in &self.changes {
            if change.section == Section::Alerts && self.errors.is_empty() {
                self.errors = config.files().check_stored_alert(&config, &change.name);
            }
        }
        let mut created = self
            .changes
            .iter()
            .filter(|change| change.action == Action::Created);
        if let Some(Change { section, name, .. }) = created.next_back() {
            let within_limit = match section {
                Section::Streams => limits::check_count(config.streams.len(), limits::STREAMS),
                Section::Alerts => limits::check_count(config.alerts.len(), limits::ALERTS),
            };
            let error = within_limit
                .err()
                .map(|problem| error_at(*section, name, &[], problem));
            self.errors.extend(error);
        }
        if !self.errors.is_empty() {
            return Err(self.errors);
        }
        Ok(Edited {
            config,
            changes: self.changes,
        })
    }
}

impl Config {
    /// The names of the streams at each address.
    pub fn camera_addresses(&self) -> HashMap<String, BTreeSet<&str>> {
        let mut addresses: HashMap<_, BTreeSet<_>> = HashMap::new();
        for (name, stream) in &self.streams {
            for settings in stream.sources() {
                let address = settings.source.without_login();
                addresses.entry(address).or_default().insert(name.as_str());
            }
        }
        addresses
    }
}
