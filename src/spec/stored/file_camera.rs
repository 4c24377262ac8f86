//! A record for a camera that a config file defines. It holds only what differs from the file's
//! table, so that later changes to the rest of the table take effect.

use serde_json::Value;

use super::keys::error_at;
use super::{Keys, Section, login};
use crate::spec::Error;
use crate::spec::resolve::FileConfig;

/// The keys that only the file sets: those of the connection, and `rotate`, which would move its masks.
pub const FIXED_KEYS: [&str; 16] = [
    "url",
    "evidence_url",
    "username",
    "password",
    "password_file",
    "password_env",
    "auth",
    "transport",
    "tls_fingerprint",
    "decode",
    "range",
    "matrix",
    "packet_timeout_seconds",
    "picture_timeout_seconds",
    "kernel",
    "rotate",
];
/// The tables in which each name replaces the file's entry of that name, or as null removes it.
pub const RULE_TABLES: [&str; 3] = ["lines", "zones", "ignore"];

pub fn file_keys(files: &FileConfig, name: &str) -> Option<Keys> {
    files.stream(name).map(|(_, spec)| Keys::of_stream(spec))
}

/// The keys with which the stream `name` runs, given the keys of its `record`.
pub fn effective_keys(files: &FileConfig, name: &str, record: &Keys) -> Keys {
    let file = file_keys(files, name);
    let is_of_file = file.is_some();
    let mut keys = file.unwrap_or_default();
    for (key, value) in record.iter() {
        if RULE_TABLES.contains(&key.as_str()) {
            for (rule, value) in record.entries(key) {
                keys.set_entry(key, rule, (!value.is_null()).then(|| value.clone()));
            }
        } else if value.is_null() {
            keys.remove(key);
        } else if key != "masks" && !(is_of_file && FIXED_KEYS.contains(&key.as_str())) {
            keys.insert(key.clone(), value.clone());
        }
    }
    // If a file has since defined a mask of the same name, both apply.
    for (mask, value) in record.entries("masks") {
        if keys.entry_of("masks", mask) == Some(value) {
            continue;
        }
        let mut mask = mask.clone();
        while keys.entry_of("masks", &mask).is_some() || files.has_default_mask(&mask) {
            mask += " (API)";
        }
        keys.set_entry("masks", &mask, Some(value.clone()));
    }
    keys
}

/// The `rotate` with which the stream `name` runs, given the keys of its `record`.
pub fn rotation(files: &FileConfig, name: &str, record: &Keys) -> i64 {
    let own = match files.stream(name) {
        Some((_, spec)) => spec.rotate,
        None => record.get("rotate").and_then(Value::as_i64),
    };
    own.or(files.default_keys().rotate).unwrap_or(0)
}

/// The record that gives a camera with the keys `file` the keys `wanted`. `written` is `wanted` with
/// its nulls, each of which removes something of the file's.
pub fn difference(
    name: &str,
    file: &Keys,
    wanted: &Keys,
    written: &Keys,
) -> Result<Keys, Vec<Error>> {
    let (mut record, mut errors) = (Keys::default(), Vec::new());
    let mut refuse = |field: &[&str]| {
        let problem = "a config file defines this camera, and only that file can change this";
        errors.push(error_at(Section::Streams, name, field, problem));
    };
    for (key, value) in wanted.iter() {
        let key = key.as_str();
        let is_same_url = login::URL_KEYS.contains(&key) && login::is_same_url(wanted, file, key);
        if is_same_url || file.get(key) == Some(value) {
            continue;
        }
        if FIXED_KEYS.contains(&key) {
            refuse(&[key]);
        } else if key == "masks" || RULE_TABLES.contains(&key) {
            for (entry, value) in wanted.entries(key) {
                match file.entry_of(key, entry) {
                    Some(same) if same == value => {}
                    Some(_) if key == "masks" => refuse(&[key, entry]),
                    _ => record.set_entry(key, entry, Some(value.clone())),
                }
            }
        } else {
            record.insert(key.to_owned(), value.clone());
        }
    }
    for (key, value) in written.iter().filter(|(key, _)| file.contains_key(*key)) {
        let key = key.as_str();
        if key == "masks" || RULE_TABLES.contains(&key) {
            let is_removed =
                |entry| value.is_null() || value.get(entry).is_some_and(Value::is_null);
            for (entry, _) in file.entries(key).filter(|&(entry, _)| is_removed(entry)) {
                match key {
                    "masks" => refuse(&[key, entry]),
                    _ => record.set_entry(key, entry, Some(Value::Null)),
                }
            }
        } else if value.is_null() && !FIXED_KEYS.contains(&key) {
            record.insert(key.to_owned(), Value::Null);
        }
    }
    if errors.is_empty() {
        Ok(record)
    } else {
        Err(errors)
    }
}

/// Each key of `record`, with each rule and each mask as a key of its own, such as `lines.door`.
pub fn flattened(record: &Keys) -> impl Iterator<Item = (String, &Value)> {
    record.iter().flat_map(|(key, value)| {
        if key == "masks" || RULE_TABLES.contains(&key.as_str()) {
            let entries = record.entries(key);
            Vec::from_iter(entries.map(|(entry, value)| (format!("{key}.{entry}"), value)))
        } else {
            vec![(key.clone(), value)]
        }
    })
}
