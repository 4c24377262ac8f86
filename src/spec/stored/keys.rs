//! The keys of one table, as a JSON object.

use std::fmt;
use std::ops::{Deref, DerefMut};

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use super::Section;
use crate::spec::locations::Location;
use crate::spec::types::StreamSpec;
use crate::spec::{Error, explain};

/// The keys of a stream or of an alert, as docs/reference/configuration.md describes them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Keys(Map<String, Value>);

impl Keys {
    /// The keys of `spec` that are set. Equal specs give equal keys, however they were written.
    pub(super) fn of(spec: &impl Serialize) -> Self {
        // By way of text, an `f32` keeps its short decimal form.
        let json = serde_json::to_string(spec).expect("every key of a table is a string");
        let mut keys = serde_json::from_str(&json).expect("a table is an object");
        remove_nulls(&mut keys);
        Self(keys)
    }

    /// With the URLs and the password.
    pub(super) fn of_stream(spec: &StreamSpec) -> Self {
        let mut revealed = spec.clone();
        for value in revealed.sensitive_values() {
            value.reveal();
        }
        Self::of(&revealed)
    }

    /// Deserialises them as the table `name`. A key that is null counts as left out.
    pub(in crate::spec) fn to_spec<T: DeserializeOwned>(
        &self,
        section: Section,
        name: &str,
    ) -> Result<T, Error> {
        if let Some(field) = field_of_huge_number(&self.0) {
            return Err(error_at(section, name, &field, "this number is too large"));
        }
        let mut keys = self.0.clone();
        remove_nulls(&mut keys);
        serde_path_to_error::deserialize(Value::Object(keys)).map_err(|error| {
            let field = error.path().iter().filter_map(|segment| match segment {
                Segment::Map { key } => Some(key.as_str()),
                _ => None,
            });
            let problem = explain::value(&error.inner().to_string());
            error_at(section, name, &Vec::from_iter(field), problem)
        })
    }

    pub(super) fn text(&self, key: &str) -> Option<&str> {
        self.get(key)?.as_str()
    }

    /// The entries of the inner table `key`, which need not exist.
    pub(super) fn entries(&self, key: &str) -> impl Iterator<Item = (&String, &Value)> {
        self.get(key)
            .and_then(Value::as_object)
            .into_iter()
            .flatten()
    }

    pub(super) fn entry_of(&self, key: &str, name: &str) -> Option<&Value> {
        self.get(key)?.get(name)
    }

    /// Sets the entry `name` of the inner table `key`, or with no `value` removes it.
    pub(super) fn set_entry(&mut self, key: &str, name: &str, value: Option<Value>) {
        let mut table = match self.remove(key) {
            Some(Value::Object(table)) => table,
            _ => Map::new(),
        };
        match value {
            Some(value) => table.insert(name.to_owned(), value),
            None => table.remove(name),
        };
        if !table.is_empty() {
            self.insert(key.to_owned(), Value::Object(table));
        }
    }
}

/// An error about a `field` of a table that came through the API.
pub(super) fn error_at(
    section: Section,
    name: &str,
    field: &[&str],
    problem: impl fmt::Display,
) -> Error {
    Location::api().error(&[&[section.name(), name], field].concat(), problem)
}

/// A number that no `f32` holds would become infinite, which JSON writes as null.
fn field_of_huge_number(keys: &Map<String, Value>) -> Option<Vec<&str>> {
    fn find(value: &Value) -> Option<Vec<&str>> {
        match value {
            Value::Object(keys) => field_of_huge_number(keys),
            Value::Array(values) => values.iter().find_map(find),
            _ => (value.as_f64()?.abs() > f64::from(f32::MAX)).then(Vec::new),
        }
    }
    keys.iter().find_map(|(key, value)| {
        let mut field = find(value)?;
        field.insert(0, key.as_str());
        Some(field)
    })
}

fn remove_nulls(keys: &mut Map<String, Value>) {
    keys.retain(|_, value| !value.is_null());
    for value in keys.values_mut() {
        let values = match value {
            Value::Array(values) => values.as_mut_slice(),
            value => std::slice::from_mut(value),
        };
        for inner in values.iter_mut().filter_map(Value::as_object_mut) {
            remove_nulls(inner);
        }
    }
}

impl Deref for Keys {
    type Target = Map<String, Value>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Keys {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

/// Only the names, since a value may hold a password.
impl fmt::Debug for Keys {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
