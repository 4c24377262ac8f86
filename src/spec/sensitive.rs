//! A config value that is, or may hold, a password.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize, Serializer};

/// A password, or a URL, whose login, path or query may hold one.
///
/// `Debug` shows a mask, and there is no `Display`. It serialises as `{ redacted = true }`, which
/// does not deserialise, so a redacted config cannot be run with the mask for a password. Only
/// [`Spec::to_toml_with_secrets`](super::Spec::to_toml_with_secrets) and the API's records hold the text.
#[derive(Clone, PartialEq, Eq, Deserialize)]
#[serde(from = "String")]
pub struct Sensitive {
    text: Box<str>,
    is_revealed: bool,
}

impl Sensitive {
    pub fn expose(&self) -> &str {
        &self.text
    }

    /// Makes this copy serialise as its text.
    pub(super) fn reveal(&mut self) {
        self.is_revealed = true;
    }
}

impl From<String> for Sensitive {
    fn from(text: String) -> Self {
        Self {
            text: text.into(),
            is_revealed: false,
        }
    }
}

impl fmt::Debug for Sensitive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("***")
    }
}

impl Serialize for Sensitive {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.is_revealed {
            serializer.serialize_str(&self.text)
        } else {
            BTreeMap::from([("redacted", true)]).serialize(serializer)
        }
    }
}
