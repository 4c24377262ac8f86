//! What an import or a connection test asks of a config about the cameras that it has.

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
        let current = self.current_keys(name);
        // By way of the stream's type, `5` equals `5.0`.
        let spec = keys.to_spec::<StreamSpec>(Section::Streams, name);
        let wanted = spec.map_or_else(|_| keys.clone(), |spec| Keys::of_stream(&spec));
        let differing = wanted
            .iter()
            .filter(|&(key, value)| current.get(key) != Some(value));
        Some(differing.map(|(key, _)| key.clone()).collect())
    }

    /// Whether `keys` move the stream `name` to another URL, which its password does not follow, and
    /// give it no new one.
    pub fn would_lose_password(&self, name: &str, keys: &Keys) -> bool {
        let current = self.current_keys(name);
        login::has_password(&current)
            && !login::has_password(keys)
            && !login::is_same_url(keys, &current, "url")
    }

    /// A stream at this host and port that has masks, but is down as `config`. Its settings are a
    /// placeholder, so only its written keys tell.
    pub fn misconfigured_masked_stream_at(&self, address: &str) -> Option<&String> {
        let streams = self.streams.iter();
        let misconfigured = streams.filter(|(_, stream)| stream.source.config_error.is_some());
        misconfigured.map(|(name, _)| name).find(|name| {
            let of_file = self.files().written_stream(name).map(Keys::of_stream);
            let written = [&of_file.unwrap_or_default(), &self.current_keys(name)];
            let urls = written.map(|keys| login::URL_KEYS.map(|key| login::camera_at(keys, key)));
            written.iter().any(|keys| keys.contains_key("masks"))
                && urls
                    .iter()
                    .flatten()
                    .flatten()
                    .any(|url| url.address() == address)
        })
    }

    fn current_keys(&self, name: &str) -> Keys {
        let record = self.records.keys(Section::Streams, name).cloned();
        effective_keys(self.files(), name, &record.unwrap_or_default())
    }

    pub fn has_default_password(&self) -> bool {
        login::has_password(&Keys::of_stream(self.files().default_keys()))
    }
}
