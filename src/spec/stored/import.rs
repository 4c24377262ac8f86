//! What `sightd cameras import` asks of a config before it adds cameras to it.

use super::{Keys, Section, effective_keys, login};
use crate::spec::Config;
use crate::spec::types::StreamSpec;

impl Keys {
    /// Whether only a config file may have these keys of a stream.
    pub fn names_local_files(&self) -> bool {
        !login::local_names("", self).is_empty()
    }
}

impl Config {
    /// Those of `keys` that the stream `name` lacks, or has with another value. `None` if there is no
    /// such stream.
    pub fn differing_keys(&self, name: &str, keys: &Keys) -> Option<Vec<String>> {
        self.streams.get(name)?;
        let record = self.records.keys(Section::Streams, name).cloned();
        let current = effective_keys(self.files(), name, &record.unwrap_or_default());
        // By way of the stream's type, `5` equals `5.0`.
        let spec = keys.to_spec::<StreamSpec>(Section::Streams, name);
        let wanted = spec.map_or_else(|_| keys.clone(), |spec| Keys::of_stream(&spec));
        let differing = wanted
            .iter()
            .filter(|&(key, value)| current.get(key) != Some(value));
        Some(differing.map(|(key, _)| key.clone()).collect())
    }

    pub fn has_default_password(&self) -> bool {
        login::has_password(&Keys::of_stream(self.files().default_keys()))
    }
}
