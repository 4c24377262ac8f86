//! `[classifiers.NAME]` and the `attributes` of rules and alerts, as the user wrote them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::backend::onnx::Provider;
use crate::model::network::{ColourOrder, Normalization, Precision, Resize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClassifierSpec {
    pub labels: Option<Vec<String>>,
    pub prompts: Option<BTreeMap<String, String>>,
    pub embedding_model: Option<PathBuf>,
    pub model: Option<PathBuf>,
    pub classes: Option<Vec<String>>,
    pub threshold: Option<f32>,
    pub colour_order: Option<ColourOrder>,
    pub normalization: Option<Normalization>,
    pub resize: Option<Resize>,
    pub input_size: Option<Vec<u32>>,
    pub precision: Option<Precision>,
    pub provider: Option<Provider>,
}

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
