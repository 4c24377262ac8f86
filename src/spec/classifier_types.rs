//! `[classifiers.NAME]` and the `attributes` of rules and alerts, as the user wrote them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The classes that are wanted, by the classifier's name.
pub type AttributesSpec = BTreeMap<String, Classes>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected a class in quotes, or a list of them")]
pub enum Classes {
    One(String),
    Several(Vec<String>),
}

impl Classes {
    pub fn as_slice(&self) -> &[String] {
        match self {
            Self::One(class) => std::slice::from_ref(class),
            Self::Several(classes) => classes,
        }
    }
}
