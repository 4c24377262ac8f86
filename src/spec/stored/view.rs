//! What the API shows of the streams and the alerts of a config. It holds no password.

use std::collections::{BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::file_camera::{FIXED_KEYS, file_keys, flattened};
use super::{Keys, Section, effective_keys, login};
use crate::spec::{Config, Error};

/// The keys of a stream or of an alert, and `info`.
#[derive(Serialize, JsonSchema)]
pub struct TableView {
    #[serde(flatten)]
    pub keys: Keys,
    /// A PUT ignores it.
    pub info: Info,
}

#[derive(Serialize, JsonSchema)]
pub struct Info {
    #[serde(flatten)]
    summary: Summary,
    /// The `ETag` header, with its quotes.
    pub etag: String,
    /// The name of the config file that defines it.
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<String>,
    /// Whether the stream has a password of its own.
    has_password: bool,
    /// For a file's camera, the keys and the rules in which the API's record wins, such as `lines.door`.
    overrides: Vec<String>,
    /// The keys and the masks that only a config file can change.
    fixed: Vec<String>,
    /// The keys of `[defaults]`, which apply where the stream's own leave them out.
    inherited: Keys,
}

#[derive(Serialize, JsonSchema)]
pub struct Summary {
    name: String,
    defined_by: DefinedBy,
    /// Whether the API has stored something under this name.
    stored: bool,
    enabled: bool,
    /// The mistake that keeps the stream down or the alert off.
    #[serde(skip_serializing_if = "Option::is_none")]
    problem: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum DefinedBy {
    File,
    Api,
    /// The API has stored rules for a camera that the config files no longer define.
    None,
}

impl Config {
    pub fn view(&self, section: Section, name: &str) -> Option<TableView> {
        let etag = self.etag(section, name)?;
        let record = self
            .records
            .keys(section, name)
            .cloned()
            .unwrap_or_default();
        let mut problems = self.problems.iter();
        let problem = problems.find(|error| error.table() == Some((section.name(), name)));
        let mut info = Info {
            summary: self.summary(section, name, problem),
            etag: format!("\"{etag}\""),
            file: self.files().file_name(section, name),
            has_password: false,
            overrides: Vec::new(),
            fixed: Vec::new(),
            inherited: Keys::default(),
        };
        if section == Section::Alerts {
            let keys = self.files().alert(name).map_or(record, Keys::of);
            return Some(TableView { keys, info });
        }
        info.inherited = login::shown(&Keys::of_stream(self.files().default_keys()));
        info.inherited.remove("username");
        let file = file_keys(self.files(), name);
        if file.is_some() {
            info.fixed.extend(FIXED_KEYS.map(String::from));
            info.overrides
                .extend(flattened(&record).map(|(key, _)| key));
            info.overrides.retain(|key| !info.fixed.contains(key));
        }
        let masks = file
            .iter()
            .chain([&info.inherited])
            .flat_map(|keys| keys.entries("masks"));
        info.fixed
            .extend(masks.map(|(mask, _)| format!("masks.{mask}")));
        let keys = effective_keys(self.files(), name, &record);
        info.has_password = login::has_password(&keys);
        let mut keys = login::shown(&keys);
        // What the record removes of the file's shows as null, so that a PUT of this keeps it removed.
        for (key, value) in record.iter() {
            if value.is_null() {
                keys.insert(key.clone(), Value::Null);
            }
            for (rule, _) in record.entries(key).filter(|(_, rule)| rule.is_null()) {
                keys.set_entry(key, rule, Some(Value::Null));
            }
        }
        Some(TableView { keys, info })
    }

    /// Every name of the section, in the files and in the records.
    pub fn summaries(&self, section: Section) -> Vec<Summary> {
        let stored = self.records.iter(section).map(|(name, ..)| name.as_str());
        let names: BTreeSet<&str> = self
            .files()
            .names(section)
            .into_iter()
            .chain(stored)
            .collect();
        let problems = self.problems.iter().rev();
        let problems: HashMap<_, _> = problems.map(|error| (error.table(), error)).collect();
        let summary = |name| {
            let problem = problems.get(&Some((section.name(), name)));
            self.summary(section, name, problem.copied())
        };
        names.into_iter().map(summary).collect()
    }

    fn summary(&self, section: Section, name: &str, problem: Option<&Error>) -> Summary {
        let record = self.records.keys(section, name);
        let is_whole = |keys: &Keys| section == Section::Alerts || keys.contains_key("url");
        let is_of_file_alone = section == Section::Streams
            && self.files().defines(section, name)
            && (record.is_none() || self.files().stream(name).is_none());
        Summary {
            name: name.to_owned(),
            defined_by: match record {
                _ if self.files().defines(section, name) => DefinedBy::File,
                Some(keys) if is_whole(keys) => DefinedBy::Api,
                _ => DefinedBy::None,
            },
            stored: record.is_some(),
            enabled: match section {
                Section::Streams => self.streams.get(name).is_some_and(|stream| stream.enabled),
                Section::Alerts => self.alerts.contains_key(name),
            },
            problem: problem.map(|error| {
                // A mistake in a file's own table may name a password file, a kernel or a model.
                if is_of_file_alone {
                    return "its config file has a mistake, which `sightd check` describes".into();
                }
                error.without_location()
            }),
        }
    }

    /// Changes with the record and with the file's table, and is the same on all nodes that agree on
    /// them. No password goes into it, so none can be guessed from it. `None` for an unknown name.
    pub(super) fn etag(&self, section: Section, name: &str) -> Option<String> {
        let id = self.records.id(section, name);
        if id.is_none() && !self.files().defines(section, name) {
            return None;
        }
        let file = match section {
            Section::Streams => file_keys(self.files(), name).map(|keys| login::shown(&keys)),
            Section::Alerts => self.files().alert(name).map(Keys::of),
        };
        let digest = Sha256::digest(serde_json::json!([id, file]).to_string());
        let bits = u64::from_be_bytes(std::array::from_fn(|index| digest[index]));
        Some(format!("{bits:016x}"))
    }
}
